/* probe.c: asks a template questions, each a small conversation. */
#include "chat/probe.h"

#include "base/json.h"
#include "chat/probe_schemas.h"
#include "chat/prober.h"

static const char TOOLS[] =
    "[{\"type\": \"function\", \"function\": {\"name\": \"zq_tool\", \"description\": \"zq_about\","
    "\"parameters\": {\"type\": \"object\", \"properties\": {\"zq_key\": {\"type\": \"string\","
    "\"description\": \"A key\"}}, \"required\": [\"zq_key\"]}}}]";

static bool contains(str text, const char *part) {
    return str_find(text, str_from(part), 0) != SIZE_MAX;
}

static bool shows(prober *p, const char *letters, const char *text) {
    return contains(prober_render(p, letters), text);
}

static str after(str text, const char *part) {
    const size_t begin = str_find(text, str_from(part), 0);
    return begin != SIZE_MAX ? str_slice(text, begin + strlen(part), text.len) : STR("");
}

static size_t count_of(str text, const char *part) {
    size_t count = 0;
    for (size_t at = 0; (at = str_find(text, str_from(part), at)) != SIZE_MAX; at++) {
        count++;
    }
    return count;
}

static str without_space(prober *p, str text) {
    char *dense = arena_alloc(p->mem, text.len + 1, 1);
    size_t len = 0;
    for (size_t i = 0; dense != NULL && i < text.len; i++) {
        dense[len] = text.ptr[i];
        len += text.ptr[i] != ' ' && text.ptr[i] != '\n';
    }
    return (str){dense, len};
}

/* A template that does not show the tools was seldom tried with them. Some open only the first of
 * a conversation's blocks of calls. */
static const chat_syntax *find_syntax(prober *p) {
    const str text = prober_render(p, "ucr");
    if (!contains(text, "zq_result")) {
        return &SYNTAX_GENERIC;
    }
    const chat_syntax *syntax = syntax_find(without_space(p, text));
    if (syntax == &SYNTAX_GENERIC && !contains(text, "zq_first")) {
        return syntax_find_by_source(p->variant->source);
    }
    const bool has_loop =
        contains(text, "zq_about") ||
        (syntax->history.example != NULL &&
         syntax_count_calls(syntax, without_space(p, prober_render(p, "ucrcr"))) == 2);
    return has_loop ? syntax : syntax_find_by_source(p->variant->source);
}

static str leading_newlines(str text) {
    size_t len = 0;
    while (len < text.len && text.ptr[len] == '\n') {
        len++;
    }
    return str_slice(text, 0, len);
}

/* What `text` has from where it differs from `other`. */
static str past_common_start(str text, str other) {
    size_t len = 0;
    while (len < size_min(text.len, other.len) && text.ptr[len] == other.ptr[len]) {
        len++;
    }
    return str_slice(text, len, text.len);
}

/* Many templates print whatever role they get: that is not knowing it. */
static bool knows_developer(prober *p, const char *letters, const char *with_unknown_role) {
    const str text = prober_render(p, letters);
    const str other = prober_render(p, with_unknown_role);
    const size_t role = str_find(other, STR("zq_nobody"), 0);
    const bool is_echo = role != SIZE_MAX && str_starts_with(text, str_slice(other, 0, role)) &&
                         str_ends_with(text, after(other, "zq_nobody")) && text.len == other.len;
    return contains(p->variant->source, "developer") && contains(text, "zq_late") && !is_echo &&
           !str_equal(text, other);
}

static bool shows_late(prober *p, const char *letters, const char *earlier) {
    const str text = prober_render(p, letters);
    return contains(text, "zq_system") && contains(after(text, earlier), "zq_late");
}

/* Muse Glimmer describes them in every system message. */
static bool repeats_tools(prober *p) {
    return count_of(prober_render(p, "sucrl"), "zq_about") >
           count_of(prober_render(p, "sucr"), "zq_about");
}

static void probe_roles(prober *p, chat_traits *t) {
    const bool has_calls = !t->syntax->history.needs_results_in_text;
    t->takes_system = shows(p, "su", "zq_system");
    t->knows_developer = knows_developer(p, "du", "xu");
    t->knows_late_developer = knows_developer(p, "uadu", "uaxu");
    t->takes_late_system =
        shows_late(p, "sualu", "zq_text") &&
        (!has_calls || (shows_late(p, "sucrl", "zq_result") && !repeats_tools(p)));
    t->keeps_system_in_tool_loop = !has_calls || shows(p, "sucr", "zq_system");
    const str with_unknown_role = prober_render(p, "uaxu");
    t->loses_unknown_role = with_unknown_role.len > 0 && !contains(with_unknown_role, "zq_late");
    t->needs_user = prober_render(p, "s").len == 0;
    t->needs_alternation = prober_render(p, "uu").len == 0;
}

static str render_with_effort(prober *p, const char *effort) {
    value_set(p->mem, p->variables, "reasoning_effort", value_text(effort));
    return prober_render(p, "u");
}

/* A template may refuse a level that it does not know, print it, or pass over it. */
static void probe_efforts(prober *p, chat_traits *t) {
    const str with_unknown = render_with_effort(p, "zq_effort");
    const bool is_echo = contains(with_unknown, "zq_effort");
    bool is_known[N_EFFORTS];
    for (size_t level = 0; level < N_EFFORTS; level++) {
        const str text = render_with_effort(p, EFFORT_NAMES[level]);
        const bool is_of_three = level >= EFFORT_LOW && level <= EFFORT_HIGH;
        t->takes_effort[level] =
            text.len > 0 && (is_of_three || !t->syntax->history.has_three_efforts);
        is_known[level] = text.len > 0 && !str_equal(text, with_unknown);
        t->reads_effort |= is_known[level];
    }
    /* A level that is passed over gets the default, which must not lie on its other side. */
    t->takes_effort[EFFORT_NONE] &= is_known[EFFORT_NONE] && !is_echo;
    t->takes_effort[EFFORT_MINIMAL] &= is_known[EFFORT_MINIMAL] || !is_known[EFFORT_LOW];
    t->takes_effort[EFFORT_XHIGH] &= is_known[EFFORT_XHIGH] || !is_known[EFFORT_HIGH];
    t->takes_effort[EFFORT_MAX] &= is_known[EFFORT_MAX] || !is_known[EFFORT_HIGH];
}

static void probe_thinking(prober *p, chat_traits *t) {
    value_set(p->mem, p->variables, "enable_thinking", value_bool(true));
    value_set(p->mem, p->variables, "preserve_thinking", value_bool(true));
    value_set(p->mem, p->variables, "clear_thinking", value_bool(false));
    value_set(p->mem, p->variables, "truncate_history_thinking", value_bool(false));
    t->can_keep_reasoning = shows(p, "uhu", "zq_thought");
    probe_efforts(p, t);
    p->variables = value_dict_create(p->mem);
}

/* Templates differ in the newlines around <think>'s tags. */
static void probe_padding(prober *p, chat_traits *t, arena *mem) {
    value_set(p->mem, p->variables, "enable_thinking", value_bool(true));
    const str header = after(prober_render(p, "u"), "zq_user");
    const str reply = after(prober_render(p, "uHr"), "zq_user");
    p->variables = value_dict_create(p->mem);
    const str opened = after(reply, t->reasoning->open), closed = after(reply, t->reasoning->close);
    const str pad = leading_newlines(opened), gap = leading_newlines(closed);
    const char *wanted = arena_printf(p->mem, "%.*szq_thought%.*s%s%.*szq_text", STR_ARG(pad),
                                      STR_ARG(pad), t->reasoning->close, STR_ARG(gap));
    reasoning_syntax *own = arena_alloc(mem, 1, sizeof *own);
    if (wanted == NULL || own == NULL || !str_starts_with(opened, str_from(wanted))) {
        return;
    }
    *own = *t->reasoning;
    own->pad = value_str_copy(mem, pad).string.ptr;
    own->gap = value_str_copy(mem, gap).string.ptr;
    t->reasoning = own;
    t->has_newline_before_reasoning =
        str_starts_with(reply, header) &&
        str_starts_with(past_common_start(reply, header), STR("\n<think>"));
}

static void probe_names(prober *p, chat_traits *t) {
    t->shows_system_name = shows(p, "Su", "zq_name");
    t->shows_user_name = shows(p, "U", "zq_name");
    t->shows_assistant_name = shows(p, "uAu", "zq_name");
}

static str first_tag(const char *markup) {
    const str text = str_from(markup);
    const size_t end = str_find(text, STR(">"), 0);
    return markup[0] == '<' && end != SIZE_MAX ? str_slice(text, 0, end + 1) : STR("");
}

/* Many templates cut reasoning out of a reply's text, wherever its markers are. */
static void probe_markers(prober *p, const chat_traits *t, const reasoning_syntax *syntax,
                          str lost[2]) {
    const str open = first_tag(syntax->open), close = first_tag(syntax->close);
    const char *text = arena_printf(p->mem, "a %.*s b %.*s c %.*s d", STR_ARG(open), STR_ARG(close),
                                    STR_ARG(open));
    if (text == NULL) {
        return;
    }
    const chat_message question = {.role = STR("user"), .content = STR("zq_user")};
    const chat_message reply = {.role = STR("assistant"),
                                .content = str_from(text),
                                .reasoning = syntax == t->reasoning ? STR("") : (str){0}};
    const chat_message messages[] = {question, reply, question};
    if (shows(p, "uau", "zq_text") &&
        !contains(prober_render_messages(p, messages, COUNT_OF(messages), (value){0}), text)) {
        lost[0] = open;
        lost[1] = close;
    }
}

/* What the template needs before it renders anything, and so before the other probes. */
static void probe_needs(prober *p, chat_traits *in_use) {
    if (prober_render(p, "u").len == 0) {
        in_use->needs_tool_list = true;
        in_use->needs_tool_list = prober_render(p, "u").len > 0;
    }
    in_use->needs_reasoning_field =
        prober_render(p, "uau").len == 0 && prober_render(p, "uhu").len > 0;
}

static void probe_calls(prober *p, chat_traits *t) {
    const preamble_syntax *preamble = &t->syntax->history.preamble;
    const str with_text = prober_render(p, "utr");
    const bool shows_both = contains(with_text, "zq_text") && contains(with_text, "zq_first");
    t->call_gap = leading_newlines(after(with_text, "zq_text"));
    t->inserts_preamble = preamble->call != NULL && !(preamble->is_fallback && shows_both);
    t->drops_text_before_calls = !t->inserts_preamble && !shows_both;
    t->numbers_calls_anew =
        count_of(prober_render(p, "ucrcr"), "zq_tool:0") > 1 && !shows(p, "ucrcr", "zq_tool:1");
    t->schemas = probe_schemas(p);
    t->needs_short_ids = prober_render(p, "uir").len == 0;
    t->takes_parallel_calls = shows(p, "uprr", "zq_second");
    t->takes_orphan_result = shows(p, "uar", "zq_result") && !t->needs_alternation;

    value_set(p->mem, p->variables, "enable_thinking", value_bool(false));
    const str header = after(prober_render(p, "u"), "zq_user");
    str call = past_common_start(after(prober_render(p, "ucr"), "zq_user"), header);
    str_strip_prefix(&call, "/think>"); /* where only the header has the opening tag */
    t->call_lead = leading_newlines(call).len;
    t->needs_blank_reasoning =
        !str_starts_with(after(prober_render(p, "ucr"), "zq_user"), header) &&
        str_starts_with(after(prober_render(p, "ubr"), "zq_user"), header);
}

error_code probe_traits(chat_variant *variant, arena *mem, error_info *err) {
    prober p = {.variant = variant, .mem = arena_create()};
    if (p.mem == NULL) {
        return error_memory(err);
    }
    p.out_of_memory = json_parse(p.mem, str_from(TOOLS), &p.tools, err) != ERROR_NONE;
    p.variables = value_dict_create(p.mem);
    /* So that the developer's role reaches the template. */
    variant->traits = (chat_traits){.syntax = &SYNTAX_GENERIC, .knows_developer = true};
    probe_needs(&p, &variant->traits);
    if (!shows(&p, "u", "zq_user")) {
        variant->traits.needs_parts = true;
        variant->traits.needs_parts = shows(&p, "u", "zq_user");
    }

    chat_traits t = variant->traits;
    t.source = variant->source;
    t.syntax = find_syntax(&p);
    t.call_gap = STR("\n");
    t.reasoning = syntax_find_reasoning(t.syntax, variant->source);
    t.has_thinking_switch = contains(variant->source, "enable_thinking");
    t.reads_reasoning = contains(variant->source, "reasoning_content");
    t.takes_parallel_calls = t.takes_orphan_result = true;
    probe_roles(&p, &t);
    probe_names(&p, &t);
    probe_thinking(&p, &t);
    probe_markers(&p, &t, &REASONING_THINK, t.lost_markers);
    if (t.reasoning != NULL && t.reasoning != &REASONING_THINK && !t.reasoning->is_message) {
        probe_markers(&p, &t, t.reasoning, t.lost_markers + 2);
    }
    if (t.reasoning == &REASONING_THINK) {
        probe_padding(&p, &t, mem);
    }
    t.shows_tools = t.syntax != &SYNTAX_GENERIC && shows(&p, "ucr", "zq_about");
    if (t.syntax->history.write_calls == NULL) {
        probe_calls(&p, &t);
    }
    t.call_gap = value_str_copy(mem, t.call_gap).string;
    variant->traits = t;

    const bool failed = p.out_of_memory || arena_failed(p.mem) || arena_failed(mem);
    arena_destroy(p.mem);
    return failed ? error_memory(err) : ERROR_NONE;
}
