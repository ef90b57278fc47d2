/* reply_grammar.c: the rules around the arguments. All are named chat-*. */
#include "chat/reply_grammar.h"

#include "base/json.h"
#include "chat/tools.h"
#include "chat/xml_grammar.h"
#include "grammar/gbnf_write.h"
#include "grammar/schema/schema.h"
#include "sample/constraint.h"

/* Tools whose rules would lie past the first take any arguments. So do those past the second, which
 * also counts what is discarded: many parameters may refer to one long enum. */
enum { MAX_SCHEMA_RULE_BYTES = GRAMMAR_MAX_BYTES / 2, MAX_SCHEMA_EFFORT = 4 * GRAMMAR_MAX_BYTES };

enum { MAX_STRICT_EFFORT = 2 * MAX_SCHEMA_EFFORT }; /* past it, the request is refused */

/* Each is a rule, since the vocabulary decides whether it is a token or text. */
static const struct {
    unsigned syntaxes;
    const char *rule;
    const char *spelling;
} MARKERS[] = {
    {1 << CALLS_GENERIC | 1 << CALLS_HERMES | 1 << CALLS_XML, "chat-open", "<tool_call>"},
    {1 << CALLS_GENERIC | 1 << CALLS_HERMES | 1 << CALLS_XML, "chat-close", "</tool_call>"},
    {1 << CALLS_GEMMA, "chat-open", "<|tool_call>"},
    {1 << CALLS_GEMMA, "chat-close", "<tool_call|>"},
    {1 << CALLS_GEMMA, "chat-quote", "<|\"|>"},
    {1 << CALLS_HARMONY, "chat-start", "<|start|>"},
    {1 << CALLS_HARMONY, "chat-channel", "<|channel|>"},
    {1 << CALLS_HARMONY, "chat-constrain", "<|constrain|>"},
    {1 << CALLS_HARMONY, "chat-message", "<|message|>"},
    {1 << CALLS_LLAMA, "chat-open", "<|python_tag|>"},
    {1 << CALLS_MISTRAL_LIST | 1 << CALLS_MISTRAL, "chat-open", "[TOOL_CALLS]"},
    {1 << CALLS_MISTRAL, "chat-call-id", "[CALL_ID]"},
    {1 << CALLS_MISTRAL, "chat-args", "[ARGS]"},
};

/* `chat-tool` is any tool's head, then `middle`, then its arguments. NULL is nothing. */
typedef struct {
    const char *json_key; /* the head is {"name": NAME, "`json_key`": */
    const char *before;   /* or else the name between these two */
    const char *after;
    const char *middle; /* from here on, GBNF */
    const char *first;  /* call */
    const char *more;   /* each further one */
    const char *last;   /* after them all */
    /* A marker alone is no trigger, since prose may mention it, unless any name may follow it. */
    const char *triggers[5];
    bool names_trigger; /* each tool's head is one too */
} call_rules;

#define HERMES_CALL "chat-open [ \\n]? chat-tool \"}\" chat-gap chat-close"
#define HERMES_TRIGGERS "<tool_call>\n", "<tool_call>{", "<tool_call> {"
#define XML_CALL_END "chat-tool \"</function>\\n\" chat-close"
#define LISTED_CALL "chat-tool (\", \\\"id\\\": \\\"\" chat-id \"\\\"\")? \"}\""

/* A newline after the last call must not commit the model to another: hence the final gaps. */
static const call_rules RULES[] = {
    [CALLS_GENERIC] = {.json_key = "arguments",
                       .first = "(" HERMES_CALL " | chat-open \"[\" chat-tool \"}]\" chat-close)",
                       .more = "\"\\n\" " HERMES_CALL,
                       .last = "chat-gap",
                       .triggers = {HERMES_TRIGGERS, "<tool_call>["}},
    [CALLS_HERMES] = {.json_key = "arguments",
                      .first = HERMES_CALL,
                      .more = "\"\\n\" " HERMES_CALL,
                      .last = "chat-gap",
                      .triggers = {HERMES_TRIGGERS}},
    /* Qwen3-Coder sometimes leaves out the first tag. */
    [CALLS_XML] = {.before = "<function=",
                   .after = ">\n",
                   .first = "(chat-open chat-gap)? " XML_CALL_END,
                   .more = "\"\\n\" chat-open \"\\n\" " XML_CALL_END,
                   .last = "chat-gap",
                   .triggers = {"<tool_call>\n", "<tool_call><f"},
                   .names_trigger = true},
    [CALLS_GEMMA] = {.before = "call:",
                     .first = "chat-open chat-tool chat-close",
                     .more = "chat-open chat-tool chat-close",
                     .triggers = {"<|tool_call>c"}},
    [CALLS_HARMONY] = {.before = " to=functions.",
                       .middle =
                           "(chat-channel \"commentary\")? "
                           "(\" \"? chat-constrain \"json\" | \" json\" | \" code\")? chat-message",
                       .first =
                           "chat-header (chat-channel (\"commentary\" | \"analysis\"))? chat-tool",
                       .triggers = {"<|start|>assistant to=", "<|channel|>commentary to=",
                                    "<|channel|>analysis to="}},
    [CALLS_LLAMA] = {.json_key = "parameters",
                     .first = "chat-open? chat-tool \"}\"",
                     .names_trigger = true},
    [CALLS_MISTRAL_LIST] = {.json_key = "arguments",
                            .first = "chat-open \" \"? \"[\" " LISTED_CALL,
                            .more = "\", \" " LISTED_CALL,
                            .last = "\"]\"",
                            .triggers = {"[TOOL_CALLS][", "[TOOL_CALLS] ["}},
    [CALLS_MISTRAL] = {.middle = "(chat-call-id chat-id)? chat-args",
                       .first = "chat-open chat-tool",
                       .more = "chat-open chat-tool",
                       .triggers = {"[TOOL_CALLS]"}},
};

typedef struct {
    const reply_plan *plan;
    const chat_options *options;
    call_syntax syntax;
    arena *mem;
    strbuf out;
    strbuf scratch;
} writer;

static bool is_control(const tokenizer *tok, const char *spelling) {
    const uint32_t id = tokenizer_find_special(tok, str_from(spelling));
    return id != TOKEN_NONE && tokenizer_is_control(tok, id);
}

bool reply_has_control_markers(const reply_plan *plan) {
    const chat_traits *traits = plan->traits;
    const reasoning_syntax *reasoning = traits->reasoning;
    bool found = reasoning != NULL && is_control(plan->tok, reasoning->close);
    for (size_t i = 0; value_count(plan->tools) > 0 && i < COUNT_OF(MARKERS); i++) {
        found |= (MARKERS[i].syntaxes >> traits->calls & 1) &&
                 is_control(plan->tok, MARKERS[i].spelling);
    }
    return found || traits->calls == CALLS_HARMONY;
}

static void write_markers(writer *w) {
    for (size_t i = 0; i < COUNT_OF(MARKERS); i++) {
        const str spelling = str_from(MARKERS[i].spelling);
        if (!(MARKERS[i].syntaxes >> w->syntax & 1)) {
            continue;
        }
        strbuf_printf(&w->out, "%s ::= ", MARKERS[i].rule);
        if (is_control(w->plan->tok, spelling.ptr)) {
            strbuf_printf(&w->out, "<[%u]>", tokenizer_find_special(w->plan->tok, spelling));
        } else {
            gbnf_write_literal(&w->out, spelling);
        }
        strbuf_add_char(&w->out, '\n');
    }
    if (w->syntax == CALLS_HARMONY) {
        strbuf_add(&w->out, STR("chat-header ::= (chat-start \"assistant\")?\n"));
    }
}

/* Calls */

static const char *or_empty(const char *text) {
    return text != NULL ? text : "";
}

/* The start of a call, up to and with the tool's name. It is in `scratch`. */
static str call_head(writer *w, str name) {
    const call_rules *rules = &RULES[w->syntax];
    strbuf_truncate(&w->scratch, 0);
    if (rules->json_key != NULL) {
        strbuf_add(&w->scratch, STR("{\"name\": "));
        json_write(&w->scratch, value_str(name));
        strbuf_printf(&w->scratch, ", \"%s\": ", rules->json_key);
    } else {
        strbuf_printf(&w->scratch, "%s%.*s%s", or_empty(rules->before), STR_ARG(name),
                      or_empty(rules->after));
    }
    return strbuf_str(&w->scratch);
}

/* Arguments are an object, whatever the schema says. */
static value object_schema(arena *mem, value parameters, bool is_strict) {
    const value schema = value_dict_create(mem);
    for (size_t i = 0; parameters.kind == VALUE_DICT && i < value_count(parameters); i++) {
        value_set_key(mem, schema, value_key_at(parameters, i), value_at(parameters, i));
    }
    value_set(mem, schema, "type", value_text("object"));
    /* A key may be required and not declared. */
    const bool may_close = !is_strict || value_count(value_get(parameters, "required")) == 0;
    if (may_close && !tools_takes_other_keys(parameters)) {
        value_set(mem, schema, "additionalProperties", value_bool(false));
    }
    return schema;
}

static error_code write_arguments(writer *w, str rule, value parameters, bool is_strict,
                                  size_t *effort, error_info *err) {
    schema_options options = {
        .is_loose = !is_strict, .any_order = true, .root = parameters, .effort = effort};
    if (w->syntax == CALLS_XML) {
        return xml_grammar_write_parameters(&w->out, rule, &options,
                                            is_strict ? MAX_STRICT_EFFORT : MAX_SCHEMA_EFFORT,
                                            w->mem, err);
    }
    if (w->syntax == CALLS_GEMMA) {
        const uint32_t quote = tokenizer_find_special(w->plan->tok, STR("<|\"|>"));
        const char *literal = arena_printf(w->mem, "<[%u]>", quote);
        if (quote == TOKEN_NONE || literal == NULL) {
            strbuf_printf(&w->out, "%.*s ::= \"{\" .* \"}\"\n", STR_ARG(rule));
            return ERROR_NONE;
        }
        options.quote = str_from(literal);
        options.text_end = STR("<|\"|>");
    }
    return schema_write_rules(&w->out, rule, object_schema(w->mem, parameters, is_strict), &options,
                              err);
}

static error_code write_loose_tool(writer *w, str rule, value parameters, size_t *effort,
                                   error_info *err) {
    const size_t begin = w->out.len;
    if (*effort <= MAX_SCHEMA_EFFORT) {
        TRY(write_arguments(w, rule, parameters, false, effort, err));
    }
    if (w->out.len > MAX_SCHEMA_RULE_BYTES || *effort > MAX_SCHEMA_EFFORT) {
        strbuf_truncate(&w->out, begin);
        TRY(write_arguments(w, rule, value_null(), false, &(size_t){0}, err));
    }
    return ERROR_NONE;
}

static error_code write_strict_tool(writer *w, str rule, value parameters, size_t *effort,
                                    error_info *err) {
    TRY(value_is_set(parameters) ? schema_check_form(parameters, effort, err) : ERROR_NONE);
    if ((parameters.kind == VALUE_BOOL && !parameters.boolean) ||
        !(tools_schema_types(parameters, parameters) & TYPE_OBJECT)) {
        return error_set(err, ERROR_INPUT, "its schema must allow an object");
    }
    if (w->syntax == CALLS_XML) { /* whose rules cannot show that nothing satisfies the whole */
        const schema_options options = {.root = parameters, .effort = effort};
        strbuf_truncate(&w->scratch, 0);
        TRY(schema_write_rules(&w->scratch, rule, object_schema(w->mem, parameters, true), &options,
                               err));
    }
    TRY(write_arguments(w, rule, parameters, true, effort, err));
    return *effort <= MAX_STRICT_EFFORT
               ? ERROR_NONE
               : error_set(err, ERROR_INPUT,
                           "the strict tools' schemas take more than the limit of %d steps",
                           MAX_STRICT_EFFORT);
}

static bool is_offered(const writer *w, size_t index) {
    return w->options->tool_choice != CHAT_TOOLS_NAMED ||
           str_equal(value_key_at(w->plan->tools, index).string, w->options->tool_name);
}

static error_code write_tools(writer *w, bool is_strict, error_info *err) {
    const value tools = w->plan->tools;
    for (size_t i = 0, effort = 0; i < value_count(tools); i++) {
        const value name = value_key_at(tools, i);
        if (!is_offered(w, i) ||
            (value_find_key(w->plan->strict_tools, name) != SIZE_MAX) != is_strict) {
            continue;
        }
        const char *rule = arena_printf(w->mem, "chat-tool%zu", i);
        const error_code code = rule == NULL
                                    ? error_memory(err)
                                    : (is_strict ? write_strict_tool : write_loose_tool)(
                                          w, str_from(rule), value_at(tools, i), &effort, err);
        if (code != ERROR_NONE) {
            return error_wrap(err, code, "the tool '%.*s'", (int)size_min(name.string.len, 100),
                              name.string.ptr);
        }
    }
    return ERROR_NONE;
}

static error_code write_calls(writer *w, error_info *err) {
    const value tools = w->plan->tools;
    const call_rules *rules = &RULES[w->syntax];
    const bool takes_more = rules->more != NULL && !w->options->single_call &&
                            w->options->tool_choice != CHAT_TOOLS_NAMED;
    strbuf_printf(&w->out, "chat-calls ::= %s", rules->first);
    if (takes_more) {
        strbuf_printf(&w->out, " (%s)*", rules->more);
    }
    strbuf_printf(&w->out, " %s\n", or_empty(rules->last));
    strbuf_add(&w->out, STR("chat-gap ::= \"\\n\"?\nchat-id ::= [a-zA-Z0-9]{9}\nchat-tool ::="));
    for (size_t i = 0, n_written = 0; i < value_count(tools); i++) {
        if (is_offered(w, i)) {
            strbuf_add(&w->out, n_written++ > 0 ? STR(" | ") : STR(" "));
            gbnf_write_literal(&w->out, call_head(w, value_key_at(tools, i).string));
            strbuf_printf(&w->out, " %s chat-tool%zu", or_empty(rules->middle), i);
        }
    }
    strbuf_add_char(&w->out, '\n');
    if (w->syntax == CALLS_XML) {
        xml_grammar_write_shared(&w->out);
    }
    /* The strict ones come first, since only the others can make do with less room. */
    TRY(write_tools(w, true, err));
    return write_tools(w, false, err);
}

static void set_triggers(writer *w, ls_request_options *request) {
    const char *const *fixed = RULES[w->syntax].triggers;
    const size_t max_fixed = COUNT_OF(RULES[0].triggers) - 1;
    const size_t n_named =
        size_min(RULES[w->syntax].names_trigger ? value_count(w->plan->tools) : 0,
                 CONSTRAINT_MAX_TRIGGERS - max_fixed);
    ls_text *triggers = arena_alloc(w->mem, n_named + max_fixed, sizeof *triggers);
    size_t n = 0;
    for (size_t i = 0; triggers != NULL && i < n_named; i++) {
        str head = call_head(w, value_key_at(w->plan->tools, i).string);
        str_strip_suffix(&head, " "); /* which the next token begins with */
        str_strip_suffix(&head, "\n");
        head.len = size_min(head.len, CONSTRAINT_MAX_MARKER_BYTES);
        triggers[n++] = (ls_text){arena_copy(w->mem, head.ptr, head.len), head.len};
    }
    for (; triggers != NULL && *fixed != NULL; fixed++) {
        triggers[n++] = (ls_text){*fixed, strlen(*fixed)};
    }
    request->grammar_triggers = triggers;
    request->n_grammar_triggers = n;
}

/* The answer */

static bool is_name_char(char c) {
    return c == '-' || c == '_' || (c >= '0' && c <= '9') ||
           ((c | 0x20) >= 'a' && (c | 0x20) <= 'z');
}

/* The end of the name, literal, class, token or comment that begins at `begin`. */
static size_t gbnf_item_end(str text, size_t begin) {
    static const char openers[] = "\"[<#";
    static const char closers[] = "\"]>\n";
    const char *opener = text.ptr[begin] != '\0' ? strchr(openers, text.ptr[begin]) : NULL;
    size_t end = begin + 1;
    if (opener == NULL) {
        while (end < text.len && is_name_char(text.ptr[begin]) && is_name_char(text.ptr[end])) {
            end++;
        }
        return end;
    }
    while (end < text.len && text.ptr[end] != closers[opener - openers]) {
        end += text.ptr[end] == '\\' && opener < openers + 2 ? 2 : 1;
    }
    return size_min(end + 1, text.len);
}

/* The client's grammar comes first, so that an error's line is the client's own. */
static void write_with_root_renamed(strbuf *out, str text) {
    for (size_t begin = 0, end = 0; begin < text.len; begin = end) {
        end = gbnf_item_end(text, begin);
        const str item = str_slice(text, begin, end);
        strbuf_add(out, str_is(item, "root") ? STR("chat-root") : item);
    }
    strbuf_add_char(out, '\n');
}

/* What comes between the reasoning and the answer. */
static const char *answer_header(const writer *w) {
    return w->syntax == CALLS_HARMONY && w->plan->place != REPLY_IN_TEXT
               ? "chat-header chat-channel \"final\" (\" \" chat-constrain \"json\")? chat-message "
               : "";
}

static error_code write_grammar(writer *w, bool is_lazy, error_info *err) {
    const chat_options *options = w->options;
    const bool has_calls = value_count(w->plan->tools) > 0;
    const bool has_answer = !is_lazy && (!has_calls || options->tool_choice == CHAT_TOOLS_AUTO);
    if (has_answer && options->grammar.len > 0) {
        write_with_root_renamed(&w->out, options->grammar);
    } else {
        schema_write_shared(&w->out);
    }
    if (has_answer && value_is_set(options->response_schema)) {
        TRY(schema_write_rules(&w->out, STR("chat-root"), options->response_schema,
                               &(schema_options){0}, err));
    } else if (has_answer && options->grammar.len == 0) {
        /* Harmony's header keeps calls out. Elsewhere the reply must not begin with a tag. */
        strbuf_printf(&w->out, "chat-root ::= %s.*\n",
                      w->syntax == CALLS_HARMONY ? "" : "[^<\\n] ");
    }
    write_markers(w);
    TRY(has_calls ? write_calls(w, err) : ERROR_NONE);
    const bool has_gap = !is_lazy && w->plan->thinks && w->plan->traits->reasoning->gap[0] == '\n';
    strbuf_printf(&w->out, "root ::= %s(%s%s%s%s)\n", has_gap ? "\"\\n\"{0,2} " : "",
                  has_calls ? "chat-calls" : "", has_calls && has_answer ? " | " : "",
                  has_answer ? answer_header(w) : "", has_answer ? "chat-root" : "");
    return ERROR_NONE;
}

error_code reply_grammar_set(const reply_plan *plan, const chat_options *options, arena *mem,
                             ls_request_options *request, error_info *err) {
    writer w = {.plan = plan, .options = options, .syntax = plan->traits->calls, .mem = mem};
    const bool has_calls = value_count(plan->tools) > 0;
    const bool has_schema = value_is_set(options->response_schema);
    if (options->grammar.len > 0 && (has_calls || has_schema)) {
        return error_set(err, ERROR_INPUT, "a grammar cannot be used together with %s",
                         has_calls ? "tools" : "a JSON schema");
    }
    const bool bars_calls = plan->bars_calls && plan->place != REPLY_IN_TEXT;
    if (!has_calls && !has_schema && !bars_calls && options->grammar.len == 0) {
        return ERROR_NONE;
    }
    if (options->grammar.len > 0 && !plan->thinks && w.syntax != CALLS_HARMONY) {
        request->grammar = (ls_text){options->grammar.ptr, options->grammar.len};
        return ERROR_NONE;
    }
    const bool is_lazy = has_calls && !has_schema && options->tool_choice == CHAT_TOOLS_AUTO;
    error_code code = write_grammar(&w, is_lazy, err);
    if (code == ERROR_NONE) {
        request->grammar = (ls_text){arena_copy(mem, w.out.ptr, w.out.len), w.out.len};
        if (is_lazy) {
            set_triggers(&w, request);
        }
        code = w.out.failed || w.scratch.failed ? error_memory(err) : ERROR_NONE;
    }
    strbuf_free(&w.out);
    strbuf_free(&w.scratch);
    return code;
}
