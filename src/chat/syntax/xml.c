/* xml.c: <tool_call><function=NAME><parameter=KEY>VALUE</parameter>...</function></tool_call>
 *
 * A value is raw text between two newlines, and only the schema gives its type. It ends at a
 * </parameter> that the next tag confirms, so it can hold that tag itself. If the model leaves
 * that out, it ends at the call's closing tags, once the reply's end or the next call confirms
 * them. Tags that belong to an example in the value end nothing: see xml_example.h. */
#include "chat/parse/call.h"
#include "chat/parse/json_call.h"
#include "chat/parse/raw_value.h"
#include "chat/syntax/hermes.h"
#include "chat/tools.h"
#include "grammar/gbnf_write.h"
#include "grammar/grammar.h"

#define PARAMETER "<parameter="

/* The parser */

static const char *const TAGS[] = {"<parameter=", "</function>", NULL};
static const char *const NEXT_CALL[] = {HERMES_OPEN INPUT_ANY_SPACE "<function=", NULL};

static bool in_value(chat_parser *p);
static bool resume_value(chat_parser *p);

static void add_to_value(chat_parser *p, str text) {
    p->call.n_open_tags = xml_example_count_open(p->call.n_open_tags, text);
    raw_value_add(p, text);
}

static bool end_function(chat_parser *p) {
    raw_value_end_call(p);
    p->step = call_after;
    return true;
}

static bool before_value(chat_parser *p) {
    if (input_match(p, (const char *const[]){"\n", NULL}) == MATCH_WAIT) {
        return false;
    }
    p->step = in_value;
    return true;
}

static bool in_key(chat_parser *p) {
    const int found = call_read_name(p, (const char *const[]){">", NULL}, &p->call.key);
    if (found < 0) {
        return found == MATCH_NONE && call_abandon(p);
    }
    input_take(p, 1);
    raw_value_begin(p);
    p->step = before_value;
    return true;
}

static bool follow_tag(chat_parser *p, int tag) {
    strbuf_truncate(&p->call.key, 0);
    p->step = in_key;
    return tag == 0 || end_function(p);
}

static void add_space_to_ending(chat_parser *p) {
    const str rest = p->input;
    input_skip(p, INPUT_SPACE);
    strbuf_add(&p->call.ending, str_slice(rest, 0, rest.len - p->input.len));
}

/* After a tag that closes the call, in a value that is still open. */
static bool after_call_tag(chat_parser *p) {
    add_space_to_ending(p);
    const bool has_closed = str_ends_with(str_trim(strbuf_str(&p->call.ending)), STR(HERMES_CLOSE));
    const int closer = input_peek(p, (const char *const[]){has_closed ? NULL : HERMES_CLOSE, NULL});
    if (closer == 0) {
        strbuf_add(&p->call.ending, input_take(p, strlen(HERMES_CLOSE)));
        return true;
    }
    const int next = p->input.len == 0 && p->is_last ? 0 : input_peek(p, NEXT_CALL);
    if (next == 0) {
        return raw_value_end(p) ? end_function(p) : call_abandon(p);
    }
    return closer != MATCH_WAIT && next != MATCH_WAIT && resume_value(p);
}

static bool after_closing_tag(chat_parser *p) {
    add_space_to_ending(p);
    const bool is_at_end = p->input.len == 0 && p->is_last;
    const int tag = is_at_end ? 1 : input_match(p, TAGS);
    if (tag == MATCH_WAIT) {
        return false;
    }
    if (tag >= 0) {
        return raw_value_end(p) ? follow_tag(p, tag) : call_abandon(p);
    }
    const int closer = input_peek(p, (const char *const[]){HERMES_CLOSE, NULL});
    if (closer == 0) {
        p->step = after_call_tag;
        return true;
    }
    return closer == MATCH_NONE && resume_value(p);
}

/* A newline before a tag is no part of the value. */
static const char *const VALUE_ENDS[] = {("\n" PARAMETER),
                                         "\n</parameter>",
                                         "\n</function>",
                                         ("\n" HERMES_CLOSE),
                                         "</parameter>",
                                         "</function>",
                                         HERMES_CLOSE,
                                         PARAMETER,
                                         "<function=",
                                         HERMES_OPEN,
                                         NULL};
enum {
    NEXT_PARAMETER,
    N_END_TAGS = 3,
    FIRST_BARE_TAG = 4,
    FIRST_OPENING_TAG = 7,
    MAX_KEY_BYTES = 128
};

static bool take_end_tag(chat_parser *p, int found) {
    strbuf_add(&p->call.ending, input_take(p, strlen(VALUE_ENDS[found])));
    p->step = found % N_END_TAGS == 1 ? after_closing_tag : after_call_tag;
    return true;
}

/* `ending` was part of the value. Its last newline may be the one before the real closing tag. */
static bool resume_value(chat_parser *p) {
    const int tag = input_peek(p, VALUE_ENDS + FIRST_BARE_TAG);
    if (tag == MATCH_WAIT) {
        return false;
    }
    const int found = tag + FIRST_BARE_TAG < FIRST_OPENING_TAG ? tag : MATCH_NONE;
    str ending = strbuf_str(&p->call.ending);
    const bool had_newline = found >= 0 && str_strip_suffix(&ending, "\n");
    add_to_value(p, ending);
    strbuf_truncate(&p->call.ending, 0);
    strbuf_add(&p->call.ending, had_newline ? STR("\n") : STR(""));
    p->step = in_value;
    return found == MATCH_NONE || take_end_tag(p, found + FIRST_BARE_TAG);
}

/* A line that opens a parameter ends the open value, if the tool still lacks that parameter. */
static bool at_next_parameter(chat_parser *p) {
    const size_t begin = strlen(VALUE_ENDS[NEXT_PARAMETER]);
    const str rest = str_slice(p->input, begin, size_min(p->input.len, begin + MAX_KEY_BYTES));
    const size_t end = str_find(rest, STR(">"), 0);
    if (end == SIZE_MAX && rest.len < MAX_KEY_BYTES && !p->is_last) {
        return false;
    }
    if (end == SIZE_MAX || !raw_value_may_follow(p, str_slice(rest, 0, end))) {
        add_to_value(p, input_take(p, begin));
        p->step = in_value;
        return true;
    }
    input_take(p, begin);
    return raw_value_end(p) ? follow_tag(p, 0) : call_abandon(p);
}

static bool at_value_end(chat_parser *p) {
    const int found = input_peek(p, VALUE_ENDS);
    strbuf_truncate(&p->call.ending, 0);
    return found == NEXT_PARAMETER ? at_next_parameter(p) : take_end_tag(p, found);
}

static bool at_doubted_end(chat_parser *p) {
    const xml_example_verdict verdict = xml_example_read(&p->call.example, p->input, p->is_last);
    if (verdict == XML_EXAMPLE_YES) {
        add_to_value(p, input_take(p, p->call.example.n_value_bytes));
        p->step = in_value;
    } else if (verdict == XML_EXAMPLE_NO) {
        p->step = at_value_end;
    }
    return verdict != XML_EXAMPLE_UNSURE;
}

static bool in_value(chat_parser *p) {
    str before = {0};
    const int found = input_scan(p, VALUE_ENDS, &before);
    add_to_value(p, before);
    if (found == MATCH_WAIT) {
        return false;
    }
    call_state *c = &p->call;
    if (c->json.state == JSON_IN_STRING || found >= FIRST_OPENING_TAG) {
        add_to_value(p, input_take(p, strlen(VALUE_ENDS[found])));
        return true;
    }
    const bool may_be_example = c->n_open_tags > 0 || found == NEXT_PARAMETER ||
                                markdown_is_code(markdown_code_peek(c->code, p->input.ptr[0]));
    c->example = (xml_example){0};
    p->step = may_be_example && (c->types & TYPE_STRING) ? at_doubted_end : at_value_end;
    return true;
}

/* Without its opener, a call is certain only once a tag follows its name. */
static bool before_parameters(chat_parser *p) {
    static const char *const tags[] = {"<parameter=", "</function>", "</parameter>", HERMES_CLOSE,
                                       NULL};
    const bool has_more = input_skip(p, INPUT_SPACE);
    const bool is_at_end = !has_more && p->is_complete && p->call.is_open;
    const int tag = is_at_end ? 1 : has_more ? input_match(p, tags) : MATCH_WAIT;
    if (tag < 0) {
        return tag == MATCH_NONE && (p->call.is_open ? call_abandon(p) : call_reject(p));
    }
    if (!p->call.is_open) {
        raw_value_begin_call(p);
    }
    return tag == 2 || follow_tag(p, tag);
}

static bool in_name(chat_parser *p) {
    const int found = call_read_name(p, (const char *const[]){">", NULL}, &p->call.name);
    if (found == MATCH_WAIT) {
        return false;
    }
    if (found == MATCH_NONE || (!p->call.is_wrapped && !call_is_known(p))) {
        return call_reject(p);
    }
    input_take(p, 1);
    if (p->call.is_wrapped) {
        raw_value_begin_call(p);
    }
    p->step = before_parameters;
    return true;
}

/* A call in JSON is read too. */
static bool before_function(chat_parser *p) {
    static const char *const starts[] = {"<function=", NULL};
    const int found = input_skip(p, INPUT_SPACE) ? input_match(p, starts) : MATCH_WAIT;
    if (found < 0) {
        return found == MATCH_NONE && json_call_body(p);
    }
    p->step = in_name;
    return true;
}

/* The grammar: parameters in any order, each with a raw string or a JSON value. */

#define INTEGER_TEXT "^-?(0|[1-9]\\d*)$"
#define NUMBER_TEXT "^-?(0|[1-9]\\d*)(\\.\\d+)?([eE][-+]?\\d+)?$"

/* The states that read `word`, named `name` and the count of letters read. A '<' starts again, any
 * other character is text, and the whole word leads to `then`, or nowhere if that is NULL. */
static void write_word(strbuf *out, const char *name, const char *word, const char *then) {
    for (size_t i = 0; word[i] != '\0'; i++) {
        strbuf_printf(out, "%s%zu ::= (\"<\" xml-close0 | [^<%c] xml-plain", name, i, word[i]);
        if (word[i + 1] != '\0') {
            strbuf_printf(out, " | \"%c\" %s%zu", word[i], name, i + 1);
        } else if (then != NULL) {
            strbuf_printf(out, " | \"%c\" %s", word[i], then);
        }
        const bool is_after_bracket = i == 0 && word[0] == '/';
        strbuf_add(out, is_after_bracket ? STR(" | xml-example)?\n") : STR(")?\n"));
    }
}

/* xml-plain is any text in which no </parameter> is followed by one of the two tags, until it
 * opens a parameter itself. xml-text may also have those in closed fences. */
static void write_shared(strbuf *out) {
    strbuf_add(
        out, STR("xml-text ::= (xml-unfenced* xml-fence)* xml-plain\n"
                 "xml-unfenced ::= [^<`~] | \"<\"+ ([^</`~] | \"/\" [^p] | \"/p\" [^a]) | "
                 "\"<\"? (\"`\" \"`\"? [^`] | \"~\" \"~\"? [^~])\n"
                 "xml-fence ::= \"```\" \"`\"* (\"`\"? \"`\"? [^`])+ \"```\" \"`\"* | "
                 "\"~~~\" \"~\"* (\"~\"? \"~\"? [^~])+ \"~~~\" \"~\"*\n"
                 "xml-example ::= \"parameter=\" [^<>\\n]+ \">\" ([^<] | \"<\")*\n"
                 "xml-plain ::= [^<]* (\"<\" xml-close0)?\n"
                 "xml-closed ::= [ \\t\\r\\n]* (\"<\" xml-tag | [^< \\t\\r\\n] xml-plain)?\n"
                 "xml-tag ::= (\"p\" xml-next0 | \"/\" xml-slash | \"<\" xml-close0 | "
                 "[^p/<] xml-plain)?\n"
                 "xml-slash ::= (\"f\" xml-last0 | \"p\" xml-close2 | \"<\" xml-close0 | "
                 "[^fp<] xml-plain)?\n"
                 "xml-end ::= \"</parameter>\" chat-space\n"
                 "xml-between ::= \"\\n\"? xml-end | \"\\n\"\n"
                 "xml-finish ::= xml-end? (\"</function>\" (chat-space chat-close)? | chat-close)\n"
                 "xml-any ::= \"<parameter=\" [^>\\n]{1,128} \">\" xml-text\n"));
    write_word(out, "xml-close", "/parameter>", "xml-closed");
    write_word(out, "xml-next", "arameter=", NULL);
    write_word(out, "xml-last", "unction>", NULL);
}

static bool is_required(value schema, value key) {
    const value required = value_get(schema, "required");
    for (size_t i = 0; i < value_count(required); i++) {
        const value item = value_at(required, i);
        if (item.kind == VALUE_STRING && str_equal(item.string, key.string)) {
            return true;
        }
    }
    return false;
}

static bool is_writable(str key) {
    return key.len > 0 && str_find(key, STR(">"), 0) == SIZE_MAX &&
           str_find(key, STR("\n"), 0) == SIZE_MAX;
}

/* Templates print booleans and null as Python does. */
static void write_literals(strbuf *out, unsigned types) {
    strbuf_add(out, types & TYPE_BOOLEAN ? STR(" | \"True\" | \"False\"") : STR(""));
    strbuf_add(out, types & TYPE_NULL ? STR(" | \"None\"") : STR(""));
}

static error_code write_parameter(strbuf *out, const char *rule, str key, value schema,
                                  const schema_options *options, arena *mem, error_info *err) {
    const unsigned types = tools_schema_types(schema, options->root);
    const value choices = value_get(tools_resolve(schema, options->root), "enum");
    strbuf_printf(out, "%s ::= \"<parameter=\" ", rule);
    gbnf_write_literal(out, key);
    strbuf_add(out, options->is_loose ? STR(" \">\" ") : STR(" \">\\n\" "));
    const char *json = arena_printf(mem, "%sv", rule);
    if (json == NULL) {
        return error_memory(err);
    }
    if (!options->is_loose) {
        schema_options lines = *options;
        lines.free_lines = "xml-text";
        lines.text_end = STR("</parameter>");
        lines.not_text = types == TYPE_ANY       ? NULL
                         : types & TYPE_FRACTION ? NUMBER_TEXT
                         : types & TYPE_INTEGER  ? INTEGER_TEXT
                                                 : NULL;
        strbuf_printf(out, "%s\n", json);
        return schema_write_rules(out, str_from(json), schema, &lines, err);
    }
    if ((types & ~(unsigned)TYPE_NULL) == TYPE_STRING && value_count(choices) > 0) {
        for (size_t i = 0; i < value_count(choices); i++) {
            const value choice = value_at(choices, i);
            strbuf_add(out, i > 0 ? STR(" | ") : STR("\"\\n\"? ("));
            gbnf_write_literal(out, choice.kind == VALUE_STRING ? choice.string : STR("null"));
        }
        write_literals(out, types);
        strbuf_add(out, STR(")\n"));
        return ERROR_NONE;
    }
    if (types & TYPE_STRING) {
        strbuf_add(out, STR("xml-text\n"));
        return ERROR_NONE;
    }
    strbuf_printf(out, "\"\\n\"? (%s", json);
    write_literals(out, types);
    strbuf_add(out, STR(")\n"));
    return schema_write_rules(out, str_from(json), schema, options, err);
}

/* The declared ones; in a strict tool, also those that are only required. */
static error_code list_properties(value schema, bool is_loose, arena *mem, value *out,
                                  error_info *err) {
    const value declared = value_get(schema, "properties"),
                required = value_get(schema, "required");
    const value others = value_get(schema, "additionalProperties");
    *out = is_loose ? declared : value_dict_create(mem);
    for (size_t i = 0; !is_loose && i < value_count(declared); i++) {
        value_set_key(mem, *out, value_key_at(declared, i), value_at(declared, i));
    }
    for (size_t i = 0; !is_loose && i < value_count(required); i++) {
        const value key = value_at(required, i);
        if (!is_writable(key.string)) {
            return error_set(err, ERROR_INPUT,
                             "this model's calls cannot name the parameter '%.*s'",
                             STR_ARG(key.string));
        }
        if (value_find_key(*out, key) == SIZE_MAX) {
            value_set_key(mem, *out, key, others.kind == VALUE_DICT ? others : value_bool(true));
        }
    }
    return ERROR_NONE;
}

/* The rule `name` for the parameters. The last one's closing tag is no part of it. */
static error_code write_parameters(strbuf *out, str name, const schema_options *options,
                                   size_t max_effort, arena *mem, error_info *err) {
    size_t *effort = options->effort;
    const value schema = tools_resolve(options->root, options->root);
    value properties;
    TRY(list_properties(schema, options->is_loose, mem, &properties, err));
    const size_t n_properties = properties.kind == VALUE_DICT ? value_count(properties) : 0;
    /* A set has no place for so many required ones, so they keep the schema's order. */
    const bool is_ordered =
        !options->is_loose && value_count(value_get(schema, "required")) >= GBNF_MAX_SET_MEMBERS;
    /* What does not fit in the set may come any number of times; required ones fit first. */
    const bool all_fit = is_ordered || n_properties < GBNF_MAX_SET_MEMBERS;
    bool has_needed = false;
    strbuf members = {0};
    strbuf others = {0};
    strbuf_add(&others, tools_takes_other_keys(schema) ? STR(" | xml-any") : STR(""));
    error_code code = ERROR_NONE;
    for (size_t i = 0, n_members = 0;
         i < n_properties && *effort <= max_effort && code == ERROR_NONE; i++) {
        const size_t n_bytes = out->len;
        const value key = value_key_at(properties, i);
        const char *rule = arena_printf(mem, "%.*sp%zu", STR_ARG(name), i);
        if (rule == NULL || !is_writable(key.string)) {
            continue;
        }
        const bool has_room = is_ordered || n_members + 1 < GBNF_MAX_SET_MEMBERS;
        const bool is_needed = has_room && is_required(schema, key);
        if (all_fit || is_needed) {
            const bool is_joined = is_ordered && has_needed;
            strbuf_printf(
                &members, "%s (%s%s%s)%s", is_ordered ? "" : ",", is_joined ? "xml-end " : "", rule,
                is_ordered && !has_needed && !is_needed ? " xml-end" : "", is_needed ? "" : "?");
            has_needed |= is_needed;
            n_members++;
        } else {
            strbuf_printf(&others, " | %s", rule);
        }
        code = write_parameter(out, rule, key.string, value_at(properties, i), options, mem, err);
        *effort += out->len - n_bytes + (has_room ? value_count(value_get(schema, "required")) : 0);
    }
    if (others.len > 0) {
        strbuf_printf(out, "%.*sothers ::=%s\n", STR_ARG(name), others.ptr + 2);
        strbuf_printf(&members, is_ordered ? " (xml-end %.*sothers)*" : ", %.*sothers*",
                      STR_ARG(name));
    }
    /* A strict tool's values end with their newline. */
    const char *form = members.len == 0 || is_ordered ? "%.*s ::= \"\"%s\n"
                       : options->is_loose            ? "%.*s ::= @set(xml-between%s) \"\\n\"?\n"
                                                      : "%.*s ::= @set((xml-end | \"\")%s)\n";
    strbuf_printf(out, form, STR_ARG(name), strbuf_str(&members).ptr);
    out->failed |= members.failed || others.failed;
    strbuf_free(&members);
    strbuf_free(&others);
    return code;
}

static error_code write_arguments(const arguments_writer *w, error_info *err) {
    if (!w->options.is_loose) { /* the rules cannot show that nothing satisfies the whole */
        const schema_options options = {.root = w->options.root, .effort = w->options.effort};
        strbuf discarded = {0};
        const error_code code = schema_write_rules(
            &discarded, w->rule, tools_arguments_schema(w->mem, options.root, true), &options, err);
        w->out->failed |= discarded.failed;
        strbuf_free(&discarded);
        TRY(code);
    }
    return write_parameters(w->out, w->rule, &w->options, w->max_effort, w->mem, err);
}

/* Qwen3-Coder sometimes leaves out the first tag. */
const chat_syntax SYNTAX_XML = {
    .name = "xml",
    .signatures = {HERMES_OPEN "<function=zq_tool><parameter=zq_key>"},
    .parser = {.openers = {HERMES_OPEN},
               .bare_openers = {"<function="},
               .body = before_function,
               .closers = {HERMES_CLOSE}},
    .grammar = {.markers = {{"chat-open", HERMES_OPEN}, {"chat-close", HERMES_CLOSE}},
                .head = "\"<function=\"",
                .middle = "\">\" chat-space",
                .first = "(chat-open chat-space)? chat-tool",
                .more = "xml-finish chat-space chat-open chat-space chat-tool",
                .last = "(xml-finish chat-space | xml-end)",
                .json_call = "chat-open chat-space chat-json " HERMES_END " chat-space",
                .triggers = {HERMES_OPEN "\n", HERMES_OPEN "<f"},
                .names_trigger = true,
                .before = "<function=",
                .after = ">\n<",
                .write_arguments = write_arguments,
                .write_shared = write_shared,
                .call_token = HERMES_OPEN},
};
