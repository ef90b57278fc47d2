/* reply_grammar.c: the rules around the arguments. All are named chat-*. */
#include "chat/reply_grammar.h"

#include "base/json.h"
#include "chat/tools.h"
#include "grammar/gbnf_write.h"
#include "grammar/schema/schema.h"
#include "sample/constraint.h"

/* Tools whose rules would lie past the first take any arguments. So do those past the second, which
 * also counts what is discarded: many parameters may refer to one long enum. */
enum { MAX_SCHEMA_RULE_BYTES = GRAMMAR_MAX_BYTES / 2, MAX_SCHEMA_EFFORT = 4 * GRAMMAR_MAX_BYTES };

enum { MAX_STRICT_EFFORT = 2 * MAX_SCHEMA_EFFORT }; /* past it, the request is refused */

/* Arguments that come before the name are matched against all tools at once. */
enum { MAX_TOOLS_NAMED_LAST = 64 };

typedef struct {
    const reply_spec *spec;
    const chat_options *options;
    const syntax_grammar *rules;
    arena *mem;
    strbuf out;
    strbuf scratch;
} writer;

static const char *or_empty(const char *text) {
    return text != NULL ? text : "";
}

static size_t count_markers(const syntax_grammar *rules) {
    size_t count = 0;
    while (count < SYNTAX_MAX_MARKERS && rules->markers[count].rule != NULL) {
        count++;
    }
    return count;
}

static bool is_control(const tokenizer *tok, const char *spelling) {
    const uint32_t id = tokenizer_find_special(tok, str_from(spelling));
    return id != TOKEN_NONE && tokenizer_is_control(tok, id);
}

bool reply_has_control_markers(const reply_spec *spec) {
    const chat_traits *traits = spec->traits;
    const reasoning_syntax *reasoning = traits->reasoning;
    bool found = reasoning != NULL && is_control(spec->tok, reasoning->close);
    const syntax_grammar *rules = &traits->syntax->grammar;
    for (size_t i = 0; value_count(spec->tools) > 0 && i < count_markers(rules); i++) {
        found |= is_control(spec->tok, rules->markers[i].spelling);
    }
    return found || syntax_has_headers(traits->syntax);
}

static void write_markers(writer *w) {
    for (size_t i = 0; i < count_markers(w->rules); i++) {
        const str spelling = str_from(w->rules->markers[i].spelling);
        strbuf_printf(&w->out, "%s ::= ", w->rules->markers[i].rule);
        const uint32_t token = tokenizer_find_special(w->spec->tok, spelling);
        if (token != TOKEN_NONE) {
            strbuf_printf(&w->out, "<[%u]>", token);
        } else {
            gbnf_write_literal(&w->out, spelling);
        }
        strbuf_add_char(&w->out, '\n');
    }
    strbuf_add(&w->out, str_from(or_empty(w->rules->rules)));
}

/* Calls */

/* The start of a call as the template writes it, with the tool's name. It is in `scratch`. */
static str call_head(writer *w, str name) {
    const syntax_grammar *rules = w->rules;
    strbuf_truncate(&w->scratch, 0);
    if (rules->json_key != NULL) {
        strbuf_add(&w->scratch, STR("{\"name\": "));
        json_write(&w->scratch, value_str(name));
        strbuf_printf(&w->scratch, ", \"%s\":", rules->json_key);
    } else {
        strbuf_printf(&w->scratch, "%s%.*s%s", or_empty(rules->before), STR_ARG(name),
                      or_empty(rules->after));
    }
    return strbuf_str(&w->scratch);
}

static error_code write_arguments(writer *w, str rule, value parameters, bool is_strict,
                                  size_t *effort, error_info *err) {
    const arguments_writer arguments = {.syntax = w->spec->traits->syntax,
                                        .out = &w->out,
                                        .rule = rule,
                                        .options = {.is_loose = !is_strict,
                                                    .any_order = true,
                                                    .root = parameters,
                                                    .effort = effort},
                                        .max_effort =
                                            is_strict ? MAX_STRICT_EFFORT : MAX_SCHEMA_EFFORT,
                                        .tok = w->spec->tok,
                                        .mem = w->mem};
    if (w->rules->write_arguments != NULL) {
        return w->rules->write_arguments(&arguments, err);
    }
    return schema_write_rules(&w->out, rule, tools_arguments_schema(w->mem, parameters, is_strict),
                              &arguments.options, err);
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
    TRY(write_arguments(w, rule, parameters, true, effort, err));
    return *effort <= MAX_STRICT_EFFORT
               ? ERROR_NONE
               : error_set(err, ERROR_INPUT,
                           "the strict tools' schemas take more than the limit of %d steps",
                           MAX_STRICT_EFFORT);
}

static bool is_offered(const writer *w, size_t index) {
    return w->options->tool_choice != CHAT_TOOLS_NAMED ||
           str_equal(value_key_at(w->spec->tools, index).string, w->options->tool_name);
}

static error_code write_tools(writer *w, bool is_strict, error_info *err) {
    const value tools = w->spec->tools;
    for (size_t i = 0, effort = 0; i < value_count(tools); i++) {
        const value name = value_key_at(tools, i);
        if (!is_offered(w, i) ||
            (value_find_key(w->spec->strict_tools, name) != SIZE_MAX) != is_strict) {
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

typedef enum { NAME_FIRST, NAME_LAST, NAME_ALONE, NAME_BARE } choice_order;

/* A choice of each tool's name and its arguments, with `middle` between them. */
static void write_choices(writer *w, const char *middle, choice_order order) {
    const value tools = w->spec->tools;
    for (size_t i = 0, n_written = 0; i < value_count(tools); i++) {
        if (!is_offered(w, i)) {
            continue;
        }
        strbuf_add(&w->out, n_written++ > 0 ? STR(" | ") : STR("("));
        if (order == NAME_LAST) {
            strbuf_printf(&w->out, "chat-tool%zu %s ", i, middle);
        }
        str name = value_key_at(tools, i).string;
        if (w->rules->json_key != NULL || order == NAME_ALONE) {
            strbuf_truncate(&w->scratch, 0);
            json_write(&w->scratch, value_str(name));
            name = strbuf_str(&w->scratch);
        }
        gbnf_write_literal(&w->out, name);
        if (order == NAME_FIRST) {
            strbuf_printf(&w->out, " %s chat-tool%zu", middle, i);
        }
    }
    strbuf_add_char(&w->out, ')');
}

static const char SHARED_RULES[] =
    "chat-space ::= [ \\t\\r\\n]{0,16}\n"
    "chat-id ::= [a-zA-Z0-9]{9}\n"
    "chat-colon ::= \" \"? \":\" chat-space\n"
    "chat-comma ::= \",\" chat-space\n"
    "chat-type ::= \"\\\"type\\\"\" chat-colon \"\\\"function\\\"\" chat-comma\n"
    "chat-name ::= \"\\\"name\\\"\" chat-colon\n"
    "chat-key ::= \"\\\"\" (\"arguments\" | \"parameters\") \"\\\"\" chat-colon\n";

static void write_tool_rule(writer *w) {
    if (w->rules->json_key == NULL) {
        strbuf_printf(&w->out, "chat-tool ::= %s ", or_empty(w->rules->head));
        write_choices(w, or_empty(w->rules->middle), NAME_FIRST);
        strbuf_add_char(&w->out, '\n');
        return;
    }
    strbuf_add(&w->out, STR("chat-tool ::= \"{\" chat-space chat-type? (chat-name "));
    write_choices(w, "chat-comma chat-key", NAME_FIRST);
    if (value_count(w->spec->tools) <= MAX_TOOLS_NAMED_LAST) {
        strbuf_add(&w->out, STR(" | chat-key "));
        write_choices(w, "chat-comma chat-name", NAME_LAST);
    }
    strbuf_add(&w->out, STR(")\n"));
}

static error_code write_calls(writer *w, bool is_lazy, error_info *err) {
    const syntax_grammar *rules = w->rules;
    const bool takes_more = rules->more != NULL && !w->options->single_call &&
                            w->options->tool_choice != CHAT_TOOLS_NAMED;
    strbuf_printf(&w->out, "chat-calls ::= %s", rules->first);
    if (takes_more) {
        strbuf_printf(&w->out, " (%s)*", rules->more);
    }
    strbuf_printf(&w->out, " %s", or_empty(rules->last));
    if (rules->mention != NULL && is_lazy) {
        strbuf_printf(&w->out, " | %s", rules->mention);
    }
    if (rules->json_call != NULL && w->options->tool_choice == CHAT_TOOLS_AUTO &&
        value_count(w->spec->strict_tools) == 0) {
        strbuf_printf(&w->out, " | (%s)%s\nchat-json ::= \"{\" chat-space chat-name ",
                      rules->json_call, takes_more ? "+" : "");
        write_choices(w, "", NAME_ALONE);
        strbuf_add(&w->out, STR(" chat-comma chat-key json-object chat-space \"}\""));
    }
    strbuf_printf(&w->out, "\n%s", SHARED_RULES);
    write_tool_rule(w);
    if (rules->call_rules != NULL) {
        strbuf_printf(&w->out, "%schat-tool-name ::= ", rules->call_rules);
        write_choices(w, "", NAME_BARE);
        strbuf_add_char(&w->out, '\n');
    }
    if (rules->write_shared != NULL) {
        rules->write_shared(w->spec->traits->syntax, &w->out);
    }
    /* The strict ones come first, since only the others can make do with less room. */
    TRY(write_tools(w, true, err));
    return write_tools(w, false, err);
}

static void set_triggers(writer *w, ls_request_options *request) {
    const char *const *fixed = w->rules->triggers;
    const size_t max_fixed = SYNTAX_MAX_SPELLINGS;
    const size_t n_named = size_min(w->rules->names_trigger ? value_count(w->spec->tools) : 0,
                                    CONSTRAINT_MAX_TRIGGERS - max_fixed);
    ls_text *triggers = arena_alloc(w->mem, n_named + max_fixed, sizeof *triggers);
    size_t n = 0;
    for (size_t i = 0; triggers != NULL && i < n_named; i++) {
        str head = call_head(w, value_key_at(w->spec->tools, i).string);
        head.len = size_min(head.len, CONSTRAINT_MAX_MARKER_BYTES);
        triggers[n++] = (ls_text){arena_copy(w->mem, head.ptr, head.len), head.len};
    }
    for (size_t i = 0; triggers != NULL && i < max_fixed && fixed[i] != NULL; i++) {
        triggers[n++] = (ls_text){fixed[i], strlen(fixed[i])};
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
    return w->spec->place != REPLY_IN_TEXT ? or_empty(w->rules->answer_header) : "";
}

static error_code write_grammar(writer *w, bool is_lazy, error_info *err) {
    const chat_options *options = w->options;
    const bool has_calls = value_count(w->spec->tools) > 0;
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
        /* A header keeps calls out. Without one, the reply must not begin with a tag. */
        strbuf_printf(&w->out, "chat-root ::= %s.*\n",
                      w->rules->answer_header != NULL ? "" : "[^<\\n] ");
    }
    write_markers(w);
    TRY(has_calls ? write_calls(w, is_lazy, err) : ERROR_NONE);
    const chat_traits *traits = w->spec->traits;
    const bool may_have_gap = w->spec->thinks || w->spec->lacks_padding;
    const bool has_gap = !is_lazy && may_have_gap && traits->reasoning->gap[0] == '\n';
    strbuf_printf(&w->out, "root ::= %s(", has_gap ? "\"\\n\"{0,2} " : "");
    if (has_calls && !is_lazy && traits->call_lead > 0) {
        strbuf_printf(&w->out, "\"\\n\"{0,%zu} ", traits->call_lead);
    }
    strbuf_printf(&w->out, "%s%s%s%s)\n", has_calls ? "chat-calls" : "",
                  has_calls && has_answer ? " | " : "", has_answer ? answer_header(w) : "",
                  has_answer ? "chat-root" : "");
    return ERROR_NONE;
}

error_code reply_grammar_set(const reply_spec *spec, const chat_options *options, arena *mem,
                             ls_request_options *request, error_info *err) {
    writer w = {
        .spec = spec, .options = options, .rules = &spec->traits->syntax->grammar, .mem = mem};
    const bool has_calls = value_count(spec->tools) > 0;
    const bool has_schema = value_is_set(options->response_schema);
    if (options->grammar.len > 0 && (has_calls || has_schema)) {
        return error_set(err, ERROR_INPUT, "a grammar cannot be used together with %s",
                         has_calls ? "tools" : "a JSON schema");
    }
    const bool bars_calls = spec->bars_calls && spec->place != REPLY_IN_TEXT;
    if (!has_calls && !has_schema && !bars_calls && options->grammar.len == 0) {
        return ERROR_NONE;
    }
    if (options->grammar.len > 0 && !spec->thinks && w.rules->answer_header == NULL) {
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
