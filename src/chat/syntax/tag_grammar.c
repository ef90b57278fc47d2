/* tag_grammar.c: parameters in any order, each with a raw string or a JSON value. */
#include "chat/syntax/tag_grammar.h"

#include "chat/syntax/tag_text.h"
#include "chat/tools.h"
#include "grammar/gbnf_write.h"

#define INTEGER_TEXT "^-?(0|[1-9]\\d*)$"
#define NUMBER_TEXT "^-?(0|[1-9]\\d*)(\\.\\d+)?([eE][-+]?\\d+)?$"
#define CDATA_RULE "\"<![CDATA[\" ([^\\]] | \"]\" [^\\]] | \"]\"{2,} [^\\]>])* \"]\"{2,} \">\""

/* Begins a rule with a tag. The syntax's markers in it are their rules, as they may be tokens. */
static void begin_rule(strbuf *out, const syntax_grammar *grammar, const char *rule,
                       const char *tag) {
    strbuf_printf(out, "%s ::= ", rule);
    str rest = str_from(tag);
    for (size_t i = 0; i < SYNTAX_MAX_MARKERS && grammar->markers[i].rule != NULL; i++) {
        const str marker = str_from(grammar->markers[i].spelling);
        const size_t at = str_find(rest, marker, 0);
        if (at != SIZE_MAX) {
            gbnf_write_literal(out, str_slice(rest, 0, at));
            strbuf_printf(out, " %s ", grammar->markers[i].rule);
            rest = str_slice(rest, at + marker.len, rest.len);
        }
    }
    gbnf_write_literal(out, rest);
}

static void write_tags(const chat_syntax *syntax, strbuf *out) {
    static const char *const RULES[N_TAGS] = {"tag-key", "tag-function",     "tag-block",
                                              "tag-end", "tag-function-end", "tag-block-end"};
    static const char *const AFTER[N_TAGS] = {" tag-quote",  " tag-quote", "",
                                              " chat-space", "",           ""};
    const tag_syntax *tags = syntax->tags;
    for (size_t tag = 0; tag < N_TAGS; tag++) {
        if (tags->spellings[tag][0] != TAG_ABSENT[0]) {
            begin_rule(out, &syntax->grammar, RULES[tag], tags->spellings[tag]);
            strbuf_printf(out, "%s\n", AFTER[tag]);
        }
    }
    strbuf_printf(out, "tag-quote ::= %s\ntag-name-end ::= tag-quote \">\"\n",
                  tags->has_quotes ? "[\"']?" : "\"\"");
    if (tags->value_start != NULL) {
        begin_rule(out, &syntax->grammar, "tag-key-end", tags->key_end);
        strbuf_add(out, STR(" chat-space tag-value\n"));
        begin_rule(out, &syntax->grammar, "tag-value", tags->value_start);
    } else if (tags->marks_strings) {
        strbuf_add(out, STR("tag-key-end ::= tag-quote "));
        gbnf_write_literal(out, STR(TAG_IS_JSON));
        strbuf_add(out, STR("? \">\"\ntag-string-key-end ::= tag-quote "));
        gbnf_write_literal(out, STR(TAG_IS_STRING ">"));
    } else {
        strbuf_add(out, STR("tag-key-end ::= tag-name-end"));
    }
    strbuf_printf(out, "\ntag-any ::= tag-key [^%c\\n]{1,128} %s tag-text\n", tags->key_end[0],
                  tags->value_start != NULL ? "tag-key-end" : "\">\"");
}

void tag_grammar_write_shared(const chat_syntax *syntax, strbuf *out) {
    const tag_syntax *tags = syntax->tags;
    write_tags(syntax, out);
    tag_text_write(syntax, out);
    strbuf_add(out, tags->cdata_end != NULL ? STR("tag-string ::= tag-text | " CDATA_RULE "\n")
                                            : STR("tag-string ::= tag-text\n"));
    /* On lines, a strict tool's values end with their newline. */
    strbuf_add(out, tags->has_lines ? STR("tag-pad ::= \"\\n\"?\n"
                                          "tag-between ::= \"\\n\"? tag-end | \"\\n\"\n"
                                          "tag-strictly-between ::= tag-end | \"\"\n"
                                          "tag-finish ::= tag-end? ")
                                    : STR("tag-pad ::= \"\"\n"
                                          "tag-between ::= tag-end | \"\\n\"?\n"
                                          "tag-strictly-between ::= tag-end\n"
                                          "tag-finish ::= (tag-end | \"\\n\")? "));
    strbuf_add(out, tags_have_blocks(tags)
                        ? STR("(tag-function-end (chat-space tag-block-end)? | tag-block-end)\n")
                        : STR("tag-function-end\n"));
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

static bool is_writable(const tag_syntax *tags, str key) {
    return key.len > 0 && str_find(key, str_from(tags->key_end), 0) == SIZE_MAX &&
           str_find(key, STR("\n"), 0) == SIZE_MAX;
}

/* Some templates print booleans and null as Python does. */
static void write_literals(strbuf *out, unsigned types) {
    strbuf_add(out, types & TYPE_BOOLEAN ? STR(" | \"True\" | \"False\"") : STR(""));
    strbuf_add(out, types & TYPE_NULL ? STR(" | \"None\"") : STR(""));
}

/* Each of these two writes the rest of a rule: a value of these types. It may define `json`. */

static error_code write_strict_value(const arguments_writer *w, str json, value schema,
                                     unsigned types, error_info *err) {
    const tag_syntax *tags = w->syntax->tags;
    schema_options options = w->options;
    options.free_lines = "tag-text";
    options.is_inline = !tags->has_lines;
    options.text_end = str_from(tags->spellings[TAG_VALUE_END]);
    options.not_text = types == TYPE_ANY       ? NULL
                       : types & TYPE_FRACTION ? NUMBER_TEXT
                       : types & TYPE_INTEGER  ? INTEGER_TEXT
                                               : NULL;
    strbuf_printf(w->out, "%s%.*s\n", tags->has_lines ? "\"\\n\" " : "", STR_ARG(json));
    return schema_write_rules(w->out, json, schema, &options, err);
}

static error_code write_loose_value(const arguments_writer *w, str json, value schema,
                                    unsigned types, error_info *err) {
    strbuf *out = w->out;
    const value choices = value_get(tools_resolve(schema, w->options.root), "enum");
    if ((types & ~(unsigned)TYPE_NULL) == TYPE_STRING && value_count(choices) > 0) {
        for (size_t i = 0; i < value_count(choices); i++) {
            const value choice = value_at(choices, i);
            strbuf_add(out, i > 0 ? STR(" | ") : STR("tag-pad ("));
            gbnf_write_literal(out, choice.kind == VALUE_STRING ? choice.string : STR("null"));
        }
        write_literals(out, types);
        strbuf_add(out, STR(")\n"));
        return ERROR_NONE;
    }
    if (types & TYPE_STRING) {
        strbuf_add(out, STR("tag-string\n"));
        return ERROR_NONE;
    }
    strbuf_printf(out, "\"\\n\"? (%.*s", STR_ARG(json));
    write_literals(out, types);
    strbuf_add(out, w->syntax->tags->has_lines ? STR(")\n") : STR(") \"\\n\"?\n"));
    return schema_write_rules(out, json, schema, &w->options, err);
}

static error_code write_value(const arguments_writer *w, const char *rule, char letter,
                              value schema, unsigned types, error_info *err) {
    const char *json = arena_printf(w->mem, "%s%c", rule, letter);
    if (json == NULL) {
        return error_memory(err);
    }
    return (w->options.is_loose ? write_loose_value : write_strict_value)(w, str_from(json), schema,
                                                                          types, err);
}

static value as_string(arena *mem, value schema) {
    const value parts = value_list_create(mem), both = value_dict_create(mem);
    value_push(mem, parts, schema);
    value_set(mem, both, "allOf", parts);
    value_set(mem, both, "type", value_text("string"));
    return both;
}

/* Where the model marks its strings, the mark matters only if the schema leaves a choice. */
static error_code write_parameter(const arguments_writer *w, const char *rule, str key,
                                  value schema, error_info *err) {
    const unsigned types = tools_schema_types(schema, w->options.root);
    strbuf_printf(w->out, "%s ::= tag-key ", rule);
    gbnf_write_literal(w->out, key);
    if (!w->syntax->tags->marks_strings) {
        strbuf_add(w->out, STR(" tag-key-end "));
    } else if (types == TYPE_STRING || !(types & TYPE_STRING)) {
        strbuf_add(w->out, STR(" (tag-key-end | tag-string-key-end) "));
    } else {
        strbuf_printf(w->out, " (tag-key-end %sa | tag-string-key-end %sb)\n%sb ::= ", rule, rule,
                      rule);
        TRY(write_value(w, rule, 's', w->options.is_loose ? schema : as_string(w->mem, schema),
                        TYPE_STRING, err));
        strbuf_printf(w->out, "%sa ::= ", rule);
    }
    return write_value(w, rule, 'v', schema, types, err);
}

/* The declared ones; in a strict tool, also those that are only required. */
static error_code list_properties(const tag_syntax *tags, value schema, bool is_loose, arena *mem,
                                  value *out, error_info *err) {
    const value declared = value_get(schema, "properties"),
                required = value_get(schema, "required");
    const value others = value_get(schema, "additionalProperties");
    *out = is_loose ? declared : value_dict_create(mem);
    for (size_t i = 0; !is_loose && i < value_count(declared); i++) {
        value_set_key(mem, *out, value_key_at(declared, i), value_at(declared, i));
    }
    for (size_t i = 0; !is_loose && i < value_count(required); i++) {
        const value key = value_at(required, i);
        if (!is_writable(tags, key.string)) {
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
static error_code write_parameters(const arguments_writer *w, error_info *err) {
    const tag_syntax *tags = w->syntax->tags;
    const schema_options *options = &w->options;
    strbuf *out = w->out;
    const str name = w->rule;
    size_t *effort = options->effort;
    const value schema = tools_resolve(options->root, options->root);
    value properties;
    TRY(list_properties(tags, schema, options->is_loose, w->mem, &properties, err));
    const size_t n_properties = properties.kind == VALUE_DICT ? value_count(properties) : 0;
    /* A set has no place for so many required ones, so they keep the schema's order. */
    const bool is_ordered =
        !options->is_loose && value_count(value_get(schema, "required")) >= GBNF_MAX_SET_MEMBERS;
    /* What does not fit in the set may come any number of times; required ones fit first. */
    const bool all_fit = is_ordered || n_properties < GBNF_MAX_SET_MEMBERS;
    bool has_needed = false;
    strbuf members = {0};
    strbuf others = {0};
    strbuf_add(&others, tools_takes_other_keys(schema) ? STR(" | tag-any") : STR(""));
    error_code code = ERROR_NONE;
    for (size_t i = 0, n_members = 0;
         i < n_properties && *effort <= w->max_effort && code == ERROR_NONE; i++) {
        const size_t n_bytes = out->len;
        const value key = value_key_at(properties, i);
        const char *rule = arena_printf(w->mem, "%.*sp%zu", STR_ARG(name), i);
        if (rule == NULL || !is_writable(tags, key.string)) {
            continue;
        }
        const bool has_room = is_ordered || n_members + 1 < GBNF_MAX_SET_MEMBERS;
        const bool is_needed = has_room && is_required(schema, key);
        if (all_fit || is_needed) {
            const bool is_joined = is_ordered && has_needed;
            strbuf_printf(
                &members, "%s (%s%s%s)%s", is_ordered ? "" : ",", is_joined ? "tag-end " : "", rule,
                is_ordered && !has_needed && !is_needed ? " tag-end" : "", is_needed ? "" : "?");
            has_needed |= is_needed;
            n_members++;
        } else {
            strbuf_printf(&others, " | %s", rule);
        }
        code = write_parameter(w, rule, key.string, value_at(properties, i), err);
        *effort += out->len - n_bytes + (has_room ? value_count(value_get(schema, "required")) : 0);
    }
    if (others.len > 0) {
        strbuf_printf(out, "%.*sothers ::=%s\n", STR_ARG(name), others.ptr + 2);
        strbuf_printf(&members, is_ordered ? " (tag-end %.*sothers)*" : ", %.*sothers*",
                      STR_ARG(name));
    }
    const char *form = members.len == 0 || is_ordered ? "%.*s ::= \"\"%s\n"
                       : options->is_loose            ? "%.*s ::= @set(tag-between%s) tag-pad\n"
                                                      : "%.*s ::= @set(tag-strictly-between%s)\n";
    strbuf_printf(out, form, STR_ARG(name), strbuf_str(&members).ptr);
    out->failed |= members.failed || others.failed;
    strbuf_free(&members);
    strbuf_free(&others);
    return code;
}

error_code tag_grammar_write_arguments(const arguments_writer *w, error_info *err) {
    if (!w->options.is_loose) { /* the rules cannot show that nothing satisfies the whole */
        const schema_options options = {.root = w->options.root, .effort = w->options.effort};
        strbuf discarded = {0};
        const error_code code = schema_write_rules(
            &discarded, w->rule, tools_arguments_schema(w->mem, options.root, true), &options, err);
        w->out->failed |= discarded.failed;
        strbuf_free(&discarded);
        TRY(code);
    }
    return write_parameters(w, err);
}
