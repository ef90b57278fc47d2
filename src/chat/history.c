/* history.c: a few passes over the messages, each from one list to the next. */
#include "chat/history.h"

#include "chat/generic_tools.h"
#include "chat/json_stream.h"

enum { SHORT_ID_BYTES = 9, MAX_SEARCHED_CALLS = 256 };

/* Text at the end of an allocation, which can grow in place. */
typedef struct {
    char *ptr;
    size_t capacity_bytes;
} growing_text;

typedef struct {
    const history_options *options;
    const chat_traits *traits;
    const syntax_history *quirks;
    arena *mem;
    message_list in;
    message_list out;
    chat_tool_call *calls; /* all, in order: so those of neighbouring messages are adjacent */
    size_t n_calls;
    growing_text content;
    growing_text reasoning;
    strbuf scratch;
    bool out_of_memory;
} adapter;

static bool has_role(const chat_message *m, const char *role) {
    return m != NULL && str_is(m->role, role);
}

static bool is_instruction(const chat_message *m) {
    return has_role(m, "system") || has_role(m, "developer");
}

static chat_message *last_out(const adapter *a) {
    return a->out.count > 0 ? &a->out.items[a->out.count - 1] : NULL;
}

static const chat_message *in_at(const adapter *a, size_t index) {
    return index < a->in.count ? &a->in.items[index] : NULL;
}

static void put(adapter *a, chat_message m) {
    a->out.items[a->out.count++] = m;
}

static str keep_scratch(adapter *a) {
    const str text = value_str_copy(a->mem, strbuf_str(&a->scratch)).string;
    a->out_of_memory |= a->scratch.failed;
    strbuf_truncate(&a->scratch, 0);
    return text;
}

/* Two paragraphs. Joining many in a row takes linear time. */
static str join(adapter *a, growing_text *room, str first, str second) {
    if (first.len == 0 || second.len == 0) {
        return first.len > 0 || second.ptr == NULL ? first : second;
    }
    const size_t len = first.len + 2 + second.len;
    if (first.ptr != room->ptr || len > room->capacity_bytes) {
        char *grown = arena_alloc(a->mem, len, 2);
        if (grown == NULL) {
            return first;
        }
        memcpy(grown, first.ptr, first.len);
        *room = (growing_text){grown, 2 * len};
    }
    memset(room->ptr + first.len, '\n', 2);
    memcpy(room->ptr + first.len + 2, second.ptr, second.len);
    return (str){room->ptr, len};
}

static void append_content(adapter *a, chat_message *m, str text) {
    m->content = join(a, &a->content, m->content, text);
}

/* Single messages */

bool history_split_reasoning(const reasoning_syntax *syntax, chat_message *message) {
    str text = message->content;
    if (syntax == NULL) {
        return false;
    }
    if (str_starts_with(text, str_from(REASONING_THINK.open))) {
        syntax = &REASONING_THINK; /* from CHAT_REASONING_BOTH */
    }
    if (!str_strip_prefix(&text, syntax->open)) {
        return syntax->answer[0] != '\0' && str_strip_prefix(&message->content, syntax->answer);
    }
    const size_t end = size_min(str_find(text, str_from(syntax->close), 0), text.len);
    str reasoning = str_slice(text, 0, end);
    text = str_slice(text, end, text.len);
    const bool is_closed = str_strip_prefix(&text, syntax->close);
    str_strip_prefix(&reasoning, syntax->pad);
    str_strip_suffix(&reasoning, is_closed ? syntax->pad : "");
    str_strip_prefix(&text, syntax->gap);
    str_strip_prefix(&text, syntax->answer);
    message->content = text;
    message->reasoning = message->reasoning.len > 0 ? message->reasoning : reasoning;
    return is_closed;
}

static bool is_json_object(adapter *a, str text) {
    arena *scratch = arena_create();
    value v = {0};
    error_info ignored;
    a->out_of_memory |= scratch == NULL || json_parse(scratch, text, &v, &ignored) == ERROR_MEMORY;
    arena_destroy(scratch);
    return v.kind == VALUE_DICT;
}

/* Templates take only objects. One that was cut off is closed; anything else is wrapped. */
static str object_arguments(adapter *a, str text) {
    str rest = str_trim(text);
    if (rest.len == 0 || is_json_object(a, text)) {
        return rest.len == 0 ? STR("{}") : text;
    }
    if (rest.ptr[0] == '{') {
        json_stream stream = {0};
        json_stream_add(&stream, &rest, true, &a->scratch);
        json_stream_close(&stream, &a->scratch);
        json_stream_free(&stream);
    }
    if (rest.len > 0) {
        strbuf_truncate(&a->scratch, 0);
        strbuf_add(&a->scratch, STR("{\"arguments\": "));
        json_write(&a->scratch, value_str(text));
        strbuf_add_char(&a->scratch, '}');
    }
    return keep_scratch(a);
}

static str short_id(adapter *a, uint64_t bits) {
    static const char digits[] = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    for (size_t i = 0; i < SHORT_ID_BYTES; i++, bits /= sizeof digits - 1) {
        strbuf_add_char(&a->scratch, digits[bits % (sizeof digits - 1)]);
    }
    return keep_scratch(a);
}

static str fitting_id(adapter *a, str id) {
    const bool fits = !a->traits->needs_short_ids || id.len == SHORT_ID_BYTES;
    return fits ? id : short_id(a, str_hash(id));
}

static void clean_reply(adapter *a, chat_message *m) {
    history_split_reasoning(a->traits->reasoning, m);
    chat_tool_call *calls = a->calls + a->n_calls;
    for (size_t i = 0; i < m->n_tool_calls; i++, a->n_calls++) {
        const chat_tool_call *call = &m->tool_calls[i];
        calls[i] = (chat_tool_call){
            .id = call->id.len > 0 ? fitting_id(a, call->id) : short_id(a, a->n_calls),
            .name = call->name,
            .arguments = object_arguments(a, call->arguments),
        };
    }
    m->tool_calls = calls;
}

static void clean_messages(adapter *a) {
    const chat_message *caller = NULL;
    size_t n_results = 0;
    for (size_t i = 0; i < a->in.count; i++) {
        put(a, a->in.items[i]);
        chat_message *m = last_out(a);
        m->role = has_role(m, "function") ? STR("tool") : m->role;
        if (has_role(m, "assistant")) {
            clean_reply(a, m);
            caller = m;
            n_results = 0;
            continue;
        }
        m->n_tool_calls = 0;
        if (has_role(m, "tool")) {
            const bool has_call = caller != NULL && n_results < caller->n_tool_calls;
            m->tool_call_id = m->tool_call_id.len == 0 && has_call
                                  ? caller->tool_calls[n_results].id
                                  : fitting_id(a, m->tool_call_id);
            n_results++;
        }
    }
}

static void put_name_in_text(adapter *a, chat_message *m) {
    const str rest = m->content;
    const bool has_label = str_starts_with(rest, m->name) &&
                           str_starts_with(str_slice(rest, m->name.len, rest.len), STR(":"));
    if (m->name.len > 0 && !has_label) {
        strbuf_add(&a->scratch, m->name);
        strbuf_add(&a->scratch, rest.len > 0 ? STR(": ") : STR(":"));
        strbuf_add(&a->scratch, rest);
        m->content = keep_scratch(a);
    }
    m->name = (str){0};
}

/* Some clients send one reply as several messages: its reasoning, its text, each of its calls. */
static void join_replies(adapter *a) {
    const bool takes_two = !a->traits->needs_alternation && !a->quirks->needs_joined_replies;
    str speaker = {0};
    for (size_t i = 0; i < a->in.count; i++) {
        const chat_message *m = &a->in.items[i];
        chat_message *last = last_out(a);
        if (!has_role(last, "assistant") || !has_role(m, "assistant") ||
            (takes_two && last->content.len > 0 && last->n_tool_calls + m->n_tool_calls == 0)) {
            put(a, *m);
            speaker = m->name;
            continue;
        }
        chat_message part = *m;
        if (!str_equal(part.name, speaker)) {
            put_name_in_text(a, &part);
        }
        speaker = m->name;
        append_content(a, last, part.content);
        last->reasoning = join(a, &a->reasoning, last->reasoning, m->reasoning);
        last->n_tool_calls += m->n_tool_calls;
    }
}

/* A name stays a field only where the template shows it and no later pass joins the message to
 * another. A result's name is its tool's, which the call has told. */
static void place_names(adapter *a) {
    const chat_traits *t = a->traits;
    for (size_t i = 0; i < a->in.count; i++) {
        put(a, a->in.items[i]);
        chat_message *m = last_out(a);
        const bool is_shown =
            is_instruction(m) ? t->shows_system_name && i == 0 && t->keeps_system_in_tool_loop
            : has_role(m, "assistant") ? t->shows_assistant_name
                                       : t->shows_user_name && !t->needs_alternation;
        if (!is_shown && !has_role(m, "tool")) {
            put_name_in_text(a, m);
        }
    }
}

static void place_reasoning(adapter *a) {
    const reasoning_syntax *syntax = a->traits->reasoning;
    for (size_t i = 0; i < a->in.count; i++) {
        put(a, a->in.items[i]);
        chat_message *m = last_out(a);
        if (syntax == NULL || !has_role(m, "assistant")) {
            continue;
        }
        if (m->reasoning.len == 0 && a->options->is_thinking_off &&
            a->traits->needs_blank_reasoning) {
            m->reasoning = STR("\n");
        } else if (m->reasoning.ptr == NULL &&
                   str_find(m->content, str_from(syntax->close), 0) != SIZE_MAX) {
            m->reasoning = STR(""); /* or the template takes the text before it for reasoning */
        } else if (m->reasoning.len > 0 && syntax->is_in_content && !a->traits->reads_reasoning) {
            strbuf_add(&a->scratch, str_from(syntax->open));
            strbuf_add(&a->scratch, m->reasoning);
            strbuf_add(&a->scratch, str_from(syntax->close));
            strbuf_add(&a->scratch, m->content);
            m->content = keep_scratch(a);
        }
    }
}

/* System and developer messages */

/* A late one stays where it is. If the template cannot show it there, it joins the message before
 * it: as a user's turn of its own, it would make the template drop all earlier reasoning. */
static void place_late_instruction(adapter *a, size_t index, str *waiting) {
    chat_message m = a->in.items[index];
    chat_message *last = last_out(a);
    const bool is_amid_results =
        (last->n_tool_calls > 0 || has_role(last, "tool")) && has_role(in_at(a, index + 1), "tool");
    const bool has_place = a->traits->takes_late_system && !is_amid_results &&
                           !(a->quirks->has_results_in_reply && has_role(last, "tool"));
    if (has_place) {
        m.role = a->traits->knows_late_developer ? m.role : STR("system");
        put(a, m);
    } else if (has_role(last, "user") || has_role(last, "tool")) {
        append_content(a, last, m.content);
    } else if (is_amid_results) {
        *waiting = m.content;
    } else {
        m.role = STR("user");
        put(a, m);
    }
}

static void place_instructions(adapter *a) {
    /* Llama puts the tools into the second message, whatever its role. */
    const bool takes_several = a->traits->takes_late_system && value_count(a->options->tools) == 0;
    str waiting = {0};
    for (size_t i = 0; i < a->in.count; i++) {
        const chat_message *m = &a->in.items[i];
        if (!is_instruction(m) || i == 0) {
            put(a, *m);
            append_content(a, last_out(a), waiting);
            waiting = (str){0};
        } else if (a->out.count == 1 && is_instruction(last_out(a)) && !takes_several) {
            append_content(a, last_out(a), m->content);
        } else {
            place_late_instruction(a, i, &waiting);
        }
    }
}

/* Calls and results */

static void describe_tools(adapter *a) {
    size_t next = is_instruction(in_at(a, 0));
    put(a, next > 0 ? a->in.items[0] : (chat_message){.role = STR("system")});
    /* A model that was not trained on the example's markers has no use for their tokens. */
    generic_write_tools(&a->scratch, a->options->tools,
                        a->traits->syntax == &SYNTAX_GENERIC ? a->quirks->example
                                                             : GENERIC_EXAMPLE_MARK);
    append_content(a, last_out(a), keep_scratch(a));
    for (; next < a->in.count; next++) {
        put(a, a->in.items[next]);
    }
}

static void spell_out_calls(adapter *a) {
    for (size_t i = 0; i < a->in.count; i++) {
        chat_message m = a->in.items[i];
        if (m.n_tool_calls > 0) {
            strbuf_add(&a->scratch, m.content);
            a->quirks->write_calls(&a->scratch, &m);
            m.content = keep_scratch(a);
            m.n_tool_calls = 0;
        } else if (has_role(&m, "tool") && a->quirks->needs_results_in_text) {
            for (; has_role(in_at(a, i), "tool"); i++) {
                generic_write_result(&a->scratch, a->in.items[i].content);
            }
            i--;
            generic_end_results(&a->scratch);
            m = (chat_message){.role = STR("user"), .content = keep_scratch(a)};
        }
        put(a, m);
    }
}

/* The index of the call that a result answers: the one with its id, or else that at its place. */
static size_t find_call(const chat_message *caller, const chat_message *result, size_t place) {
    for (size_t i = 0; i < size_min(caller->n_tool_calls, MAX_SEARCHED_CALLS); i++) {
        const size_t index = (place + i) % caller->n_tool_calls;
        if (str_equal(caller->tool_calls[index].id, result->tool_call_id)) {
            return index;
        }
    }
    return place;
}

static str numbered_id(adapter *a, str name, size_t number) {
    strbuf_printf(&a->scratch, "%s%.*s:%zu", a->quirks->id_prefix, STR_ARG(name), number);
    return keep_scratch(a);
}

/* Results get their calls' names, and both get the ids that the model writes, as the syntax needs.
 */
static void match_results(adapter *a) {
    const bool has_ids = a->quirks->id_prefix != NULL;
    chat_message caller = {0}, numbered = {0};
    for (size_t i = 0, n_results = 0, n_calls = 0; i < a->in.count; i++) {
        put(a, a->in.items[i]);
        chat_message *m = last_out(a);
        if (has_role(m, "assistant")) {
            chat_tool_call *calls =
                arena_copy(a->mem, m->tool_calls, m->n_tool_calls * sizeof *calls);
            n_calls = a->traits->numbers_calls_anew ? 0 : n_calls;
            for (size_t k = 0; has_ids && calls != NULL && k < m->n_tool_calls; k++) {
                calls[k].id = numbered_id(a, calls[k].name, n_calls++);
            }
            caller = *m;
            m->tool_calls = calls != NULL ? calls : m->tool_calls;
            numbered = *m;
            n_results = 0;
        } else if (has_role(m, "tool")) {
            const size_t index = find_call(&caller, m, n_results++);
            const chat_tool_call *call =
                index < caller.n_tool_calls ? &numbered.tool_calls[index] : NULL;
            m->tool_call_id = has_ids && call != NULL ? call->id : m->tool_call_id;
            if (m->name.len == 0 && a->quirks->needs_result_names) {
                m->name = call != NULL ? call->name : STR("unknown");
            }
        }
    }
}

/* Each call becomes a turn, followed by its result. Returns the number of results that follow. */
static size_t split_calls(adapter *a, size_t index) {
    chat_message m = a->in.items[index];
    chat_message *results = &a->in.items[index + 1];
    size_t n_results = 0;
    while (has_role(in_at(a, index + 1 + n_results), "tool")) {
        n_results++;
    }
    const size_t n_calls = m.n_tool_calls;
    m.n_tool_calls = 1;
    for (size_t i = 0; i < n_calls; i++, m.tool_calls++) {
        put(a, m);
        m.content = m.reasoning = (str){0};
        for (size_t k = i; k < n_results; k++) {
            if (str_equal(results[k].tool_call_id, m.tool_calls->id)) {
                const chat_message found = results[k];
                results[k] = results[i];
                results[i] = found;
                break;
            }
        }
        if (i < n_results) {
            put(a, results[i]);
        }
    }
    return size_min(n_calls, n_results);
}

static void pair_results(adapter *a) {
    for (size_t i = 0; i < a->in.count; i++) {
        chat_message m = a->in.items[i];
        const chat_message *last = last_out(a);
        const bool follows_call =
            has_role(last, "tool") || (last != NULL && last->n_tool_calls > 0);
        if (m.n_tool_calls > 1 && !a->traits->takes_parallel_calls) {
            i += split_calls(a, i);
        } else if (has_role(&m, "tool") && !follows_call && !a->traits->takes_orphan_result) {
            generic_write_result(&a->scratch, m.content);
            put(a, (chat_message){.role = STR("user"), .content = keep_scratch(a)});
        } else {
            put(a, m);
        }
    }
}

static void separate_text_from_calls(adapter *a) {
    for (size_t i = 0; i < a->in.count; i++) {
        chat_message m = a->in.items[i];
        if (m.n_tool_calls > 0 && m.content.len > 0) {
            put(a, (chat_message){.role = m.role, .content = m.content, .name = m.name});
            m.content = (str){0};
        }
        put(a, m);
    }
}

/* The order of turns */

/* Qwen's templates take a user's message in these tags for a tool's. */
static bool is_query(const adapter *a, const chat_message *m) {
    if (!has_role(m, "user")) {
        return false;
    }
    const str text = str_trim(m->content);
    return !a->traits->needs_user || a->traits->needs_alternation ||
           !str_starts_with(text, STR("<tool_response>")) ||
           !str_ends_with(text, STR("</tool_response>"));
}

static void open_with_user(adapter *a) {
    const chat_traits *t = a->traits;
    const bool has_tools = value_count(a->options->tools) > 0;
    const size_t first = is_instruction(in_at(a, 0));
    bool has_user = false;
    for (size_t i = first; i < a->in.count; i++) {
        has_user |= is_query(a, &a->in.items[i]);
    }
    /* Mistral Nemo shows it in the last message only, and only if that is the user's. */
    const bool may_lose_system = !t->keeps_system_in_tool_loop &&
                                 (has_tools || !has_role(in_at(a, a->in.count - 1), "user"));
    const bool moves_system = first > 0 && (!t->takes_system || may_lose_system);
    const bool must_open = moves_system || t->needs_alternation ||
                           (t->needs_user && (!has_user || has_role(in_at(a, first), "user"))) ||
                           (a->quirks->needs_user_for_tools && has_tools);
    if (first > 0 && !moves_system) {
        put(a, a->in.items[0]);
    }
    size_t next = first;
    if (must_open) {
        const bool exists = is_query(a, in_at(a, first));
        put(a, exists ? a->in.items[next++] : (chat_message){.role = STR("user")});
    }
    if (moves_system) {
        last_out(a)->content = join(a, &a->reasoning, a->in.items[0].content, last_out(a)->content);
    }
    for (; next < a->in.count; next++) {
        put(a, a->in.items[next]);
    }
}

static void alternate(adapter *a) {
    bool is_users_turn = true;
    for (size_t i = 0; i < a->in.count; i++) {
        chat_message m = a->in.items[i];
        const bool is_user = has_role(&m, "user");
        const bool is_answer = has_role(&m, "assistant") && m.n_tool_calls == 0;
        if (is_user && has_role(last_out(a), "user")) {
            append_content(a, last_out(a), m.content);
            continue;
        }
        if (is_user && !is_users_turn) {
            put(a, (chat_message){.role = STR("assistant"), .content = STR("OK.")});
        } else if (is_answer && is_users_turn) {
            put(a, (chat_message){.role = STR("user")});
        }
        m.content = is_answer && m.content.len == 0 ? STR(" ") : m.content; /* some refuse none */
        is_users_turn = is_answer || (is_users_turn && !is_user);
        put(a, m);
    }
}

/* No pass more than doubles the messages, besides one for each call and one at the start. */
static void run_pass(adapter *a, void (*pass)(adapter *), size_t n_calls) {
    chat_message *items = arena_alloc(a->mem, 2 * a->out.count + n_calls + 1, sizeof *items);
    if (items != NULL && !arena_failed(a->mem)) {
        a->in = a->out;
        a->out = (message_list){items, 0};
        pass(a);
    }
}

/* Whether the template spells the word as a string of its own. */
static bool quotes(str source, str word) {
    for (size_t at = word.len > 0 ? str_find(source, word, 1) : SIZE_MAX; at != SIZE_MAX;
         at = str_find(source, word, at + 1)) {
        const char before = source.ptr[at - 1];
        if ((before == '"' || before == '\'') && at + word.len < source.len &&
            source.ptr[at + word.len] == before) {
            return true;
        }
    }
    return false;
}

static error_code check_role(const chat_traits *traits, const chat_message *m, error_info *err) {
    const bool is_standard = is_instruction(m) || has_role(m, "user") || has_role(m, "assistant") ||
                             has_role(m, "tool") || has_role(m, "function");
    if (is_standard || !traits->loses_unknown_role || quotes(traits->source, m->role)) {
        return ERROR_NONE;
    }
    return error_set(err, ERROR_INPUT,
                     "the chat template has no place for the role '%.*s'; use system, user, "
                     "assistant or tool",
                     (int)size_min(m->role.len, 48), m->role.ptr);
}

error_code history_adapt(const chat_message *messages, size_t n_messages,
                         const history_options *options, arena *mem, message_list *out,
                         error_info *err) {
    size_t n_calls = 0;
    for (size_t i = 0; i < n_messages; i++) {
        TRY(check_role(options->traits, &messages[i], err));
        n_calls += messages[i].n_tool_calls;
    }
    const chat_traits *traits = options->traits;
    adapter a = {.options = options,
                 .traits = traits,
                 .quirks = &traits->syntax->history,
                 .mem = mem,
                 .out = {(chat_message *)messages, n_messages}, /* the first pass only reads */
                 .calls = arena_alloc(mem, n_calls + 1, sizeof *a.calls)};
    run_pass(&a, clean_messages, 0);
    run_pass(&a, join_replies, 0);
    if (a.quirks->needs_result_names || a.quirks->id_prefix != NULL) {
        run_pass(&a, match_results, 0);
    }
    run_pass(&a, place_names, 0);
    run_pass(&a, place_reasoning, 0);
    run_pass(&a, place_instructions, 0);
    if (!traits->shows_tools && value_count(options->tools) > 0) {
        run_pass(&a, describe_tools, 0);
    }
    run_pass(&a, a.quirks->write_calls != NULL ? spell_out_calls : pair_results, n_calls);
    if (traits->drops_text_before_calls) {
        run_pass(&a, separate_text_from_calls, 0);
    }
    run_pass(&a, open_with_user, 0);
    if (traits->needs_alternation) {
        run_pass(&a, alternate, 0);
    }
    strbuf_free(&a.scratch);
    if (a.out_of_memory || arena_failed(mem)) {
        return error_memory(err);
    }
    *out = a.out;
    return ERROR_NONE;
}
