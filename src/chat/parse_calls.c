/* parse_calls.c: tool calls whose arguments are one object, and what all calls share.
 *
 * A call is tentative until its name is known and its arguments open. Until then it can still turn
 * out to be text. Afterwards its arguments are passed on as they come. */
#include "chat/parser_state.h"

#define SPACE " \t\r\n"

const char *const *calls_openers(const reply_plan *plan) {
    static const char *const openers[][4] = {
        [CALLS_GENERIC] = {"<tool_call>"},
        [CALLS_HERMES] = {"<tool_call>"},
        [CALLS_XML] = {"<tool_call>", "<function="},
        [CALLS_GEMMA] = {"<|tool_call>"},
        [CALLS_HARMONY] = {NULL}, /* its calls open in a header */
        [CALLS_LLAMA] = {"<|python_tag|>", "{\"name\"", "{\"type\": \"function\""},
        [CALLS_MISTRAL_LIST] = {"[TOOL_CALLS]"},
        [CALLS_MISTRAL] = {"[TOOL_CALLS]"},
    };
    return openers[value_count(plan->tools) > 0 ? plan->traits->calls : CALLS_HARMONY];
}

static call_syntax syntax_of(const chat_parser *p) {
    return p->plan->traits->calls;
}

static void start_call(chat_parser *p) {
    call_state *c = &p->call;
    strbuf *const buffers[] = {&c->raw, &c->name, &c->id, &c->arguments};
    for (size_t i = 0; i < COUNT_OF(buffers); i++) {
        strbuf_truncate(buffers[i], 0);
    }
    c->is_tentative = true;
    c->n_parameters = 0;
}

bool call_is_known(const chat_parser *p) {
    return value_find_key(p->plan->tools, value_str(strbuf_str(&p->call.name))) != SIZE_MAX;
}

void call_begin(chat_parser *p) {
    prose_end_before_call(p);
    p->call.is_tentative = false;
    p->call.is_open = true;
    p->outcome.n_calls++;
    output_emit(p, CHAT_EVENT_CALL_BEGIN, strbuf_str(&p->call.name));
}

void call_end(chat_parser *p) {
    output_emit(p, CHAT_EVENT_CALL_END, STR(""));
    p->call.is_open = false;
    p->is_after_call = true;
}

bool call_reject(chat_parser *p) {
    if (p->call.is_tentative) {
        p->call.is_tentative = false;
        prose_add_text(p, strbuf_str(&p->call.raw));
    }
    p->step = prose_text;
    return true;
}

static bool ignore_rest(chat_parser *p) {
    input_take(p, p->input.len);
    return false;
}

bool call_abandon(chat_parser *p) {
    p->step = ignore_rest;
    return true;
}

int call_read_name(chat_parser *p, const char *const *markers, strbuf *name) {
    const char *ends[4] = {"\n"};
    for (size_t i = 0; markers[i] != NULL; i++) {
        ends[i + 1] = markers[i];
    }
    str before = {0};
    const int found = input_scan(p, ends, &before);
    strbuf_add(name, before);
    if (found == MATCH_WAIT) {
        return MATCH_WAIT;
    }
    return found == 0 || name->len == 0 || name->len > MAX_NAME_BYTES ? MATCH_NONE : found - 1;
}

/* Passes input through the JSON stream. Whether the value has ended, well or not. */
static bool read_json(chat_parser *p, strbuf *out) {
    str rest = p->input;
    json_stream_add(&p->call.json, &rest, p->is_last, out);
    input_take(p, p->input.len - rest.len);
    return p->call.json.state >= JSON_DONE;
}

static bool in_arguments(chat_parser *p) {
    json_stream *json = &p->call.json;
    strbuf_truncate(&p->scratch, 0);
    const bool has_ended = read_json(p, &p->scratch);
    /* Closing brackets are the one thing that is safe to supply. */
    const bool is_at_end = has_ended ? json->state == JSON_DONE || p->input.ptr[0] == '<'
                                     : p->is_last && p->is_complete;
    const bool is_whole = is_at_end && json_stream_is_whole(json);
    if (is_whole) {
        json_stream_close(json, &p->scratch);
    }
    output_emit(p, CHAT_EVENT_CALL_ARGUMENTS, strbuf_str(&p->scratch));
    if (!is_whole) {
        return has_ended && call_abandon(p);
    }
    call_end(p);
    p->step = p->call.after_arguments;
    return true;
}

static bool begin_arguments(chat_parser *p, parser_step *then) {
    call_begin(p);
    json_stream_reset(&p->call.json);
    p->call.json.allows_colons = syntax_of(p) == CALLS_GEMMA;
    p->call.after_arguments = then;
    p->step = in_arguments;
    return true;
}

/* NAME{...} and its kin */

static bool before_arguments(chat_parser *p) {
    if (!input_skip(p, SPACE)) {
        return false;
    }
    return p->input.ptr[0] == '{' ? begin_arguments(p, call_after) : call_reject(p);
}

void calls_open_named(chat_parser *p, str name) {
    start_call(p);
    strbuf_add(&p->call.name, name);
    p->step = before_arguments;
}

static bool in_mistral_id(chat_parser *p) {
    static const char *const ends[] = {"[ARGS]", NULL};
    const int found = call_read_name(p, ends, &p->call.id);
    if (found < 0) {
        return found == MATCH_NONE && call_reject(p);
    }
    input_match(p, ends);
    p->step = before_arguments;
    return true;
}

static bool in_mistral_name(chat_parser *p) {
    static const char *const ends[] = {"[ARGS]", "[CALL_ID]", NULL};
    const int found = call_read_name(p, ends, &p->call.name);
    if (found < 0) {
        return found == MATCH_NONE && call_reject(p);
    }
    p->step = input_match(p, ends) == 0 ? before_arguments : in_mistral_id;
    return true;
}

static bool in_gemma_name(chat_parser *p) {
    const int found = call_read_name(p, (const char *const[]){"{", NULL}, &p->call.name);
    if (found < 0) {
        return found == MATCH_NONE && call_reject(p);
    }
    return begin_arguments(p, call_after);
}

static bool before_gemma_name(chat_parser *p) {
    const int found = input_match(p, (const char *const[]){"call:", NULL});
    if (found < 0) {
        return found == MATCH_NONE && call_reject(p);
    }
    p->step = in_gemma_name;
    return true;
}

/* {"name": NAME, "arguments": {...}}, with its members in any order */

static bool before_member(chat_parser *p);

static value parsed(chat_parser *p, const strbuf *json) {
    value v = {0};
    error_info ignored;
    const error_code code = json_parse(p->mem, strbuf_str(json), &v, &ignored);
    p->scratch.failed |= code == ERROR_MEMORY;
    return v;
}

static bool is_arguments_key(const chat_parser *p) {
    const str key = strbuf_str(&p->call.key);
    return str_is(key, "\"arguments\"") || str_is(key, "\"parameters\"");
}

/* Llama's calls have no marker, so only their name tells them from other JSON. */
static bool may_begin(const chat_parser *p) {
    return p->call.is_tentative && p->call.name.len > 0 &&
           (syntax_of(p) != CALLS_LLAMA || call_is_known(p));
}

static void keep_member(chat_parser *p) {
    call_state *c = &p->call;
    const value member = parsed(p, &c->member);
    const str key = strbuf_str(&c->key);
    strbuf *place = is_arguments_key(p)       ? &c->arguments
                    : str_is(key, "\"name\"") ? &c->name
                    : str_is(key, "\"id\"")   ? &c->id
                                              : NULL;
    if (place != NULL && (member.kind == VALUE_STRING || place == &c->arguments)) {
        strbuf_truncate(place, 0);
        strbuf_add(place, member.kind == VALUE_STRING ? member.string : strbuf_str(&c->member));
    }
}

static bool in_member(chat_parser *p) {
    if (!read_json(p, &p->call.member)) {
        return false;
    }
    if (p->call.json.state == JSON_BROKEN) {
        return call_reject(p);
    }
    keep_member(p);
    p->step = before_member;
    return true;
}

static bool after_key(chat_parser *p) {
    if (!input_skip(p, ":" SPACE)) {
        return false;
    }
    if (is_arguments_key(p) && p->input.ptr[0] == '{' && may_begin(p)) {
        return begin_arguments(p, before_member);
    }
    if (syntax_of(p) == CALLS_LLAMA && p->call.name.len > 0 && !call_is_known(p)) {
        return call_reject(p);
    }
    json_stream_reset(&p->call.json);
    strbuf_truncate(&p->call.member, 0);
    p->step = in_member;
    return true;
}

static bool in_key(chat_parser *p) {
    if (!read_json(p, &p->call.key)) {
        return false;
    }
    p->step = after_key;
    return true;
}

/* The arguments came first, came as a string, or never came. */
static bool end_object(chat_parser *p) {
    call_state *c = &p->call;
    if (c->is_tentative) {
        if (c->arguments.len == 0 && syntax_of(p) != CALLS_LLAMA) {
            strbuf_add(&c->arguments, STR("{}"));
        }
        if (!may_begin(p) || parsed(p, &c->arguments).kind != VALUE_DICT) {
            return call_reject(p);
        }
        call_begin(p);
        output_emit(p, CHAT_EVENT_CALL_ARGUMENTS, strbuf_str(&c->arguments));
        call_end(p);
    }
    p->step = call_after;
    return true;
}

static bool before_member(chat_parser *p) {
    if (!input_skip(p, "," SPACE)) {
        return false;
    }
    if (p->input.ptr[0] == '}') {
        input_take(p, 1);
        return end_object(p);
    }
    if (p->input.ptr[0] != '"' && p->input.ptr[0] != '\'') {
        p->step = call_after;
        return !p->call.is_tentative || call_reject(p);
    }
    json_stream_reset(&p->call.json);
    strbuf_truncate(&p->call.key, 0);
    p->step = in_key;
    return true;
}

/* After the opening marker */

static bool before_body(chat_parser *p) {
    const bool is_xml = syntax_of(p) == CALLS_XML;
    const char *const starts[] = {"{", p->call.is_in_list ? "{" : "[", is_xml ? "<function=" : NULL,
                                  NULL};
    const int found = input_skip(p, SPACE) ? input_match(p, starts) : MATCH_WAIT;
    if (found < 0) {
        return found == MATCH_NONE && call_reject(p);
    }
    p->call.is_in_list |= found == 1;
    p->step = found == 0 ? before_member : found == 1 ? before_body : xml_function;
    return true;
}

void calls_open(chat_parser *p) {
    start_call(p);
    p->call.is_in_list = false;
    p->call.is_wrapped = p->input.ptr[0] != '{' && !str_starts_with(p->input, STR("<function="));
    if (p->call.is_wrapped) {
        input_match(p, calls_openers(p->plan));
    }
    p->step = syntax_of(p) == CALLS_GEMMA     ? before_gemma_name
              : syntax_of(p) == CALLS_MISTRAL ? in_mistral_name
                                              : before_body;
}

bool call_after(chat_parser *p) {
    static const char *const closers[] = {"</tool_call>", "<tool_call|>", "<|call|>", "<|end|>",
                                          NULL};
    const char *between = p->call.is_in_list            ? ",]" SPACE
                          : syntax_of(p) == CALLS_LLAMA ? ";" SPACE
                                                        : SPACE;
    if (p->plan->single_call) { /* no grammar holds the calls in unclosed reasoning */
        return call_abandon(p);
    }
    const int found = input_skip(p, between) ? input_match(p, closers) : MATCH_WAIT;
    if (found == MATCH_WAIT) {
        return false;
    }
    if (found == MATCH_NONE && p->call.is_in_list && p->input.ptr[0] == '{') {
        start_call(p);
        p->step = before_body;
    } else {
        p->step = syntax_of(p) == CALLS_HARMONY ? prose_header : prose_text;
    }
    return true;
}

void calls_finish(chat_parser *p) {
    /* The start of a call that was cut off is not for the user to read. */
    const bool is_markup = !p->is_complete && (p->call.is_wrapped || call_is_known(p));
    if (p->call.is_tentative && !is_markup) {
        input_take(p, p->input.len);
        call_reject(p);
    }
    p->outcome.is_cut_off = p->call.is_open;
}
