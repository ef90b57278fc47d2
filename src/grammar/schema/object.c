/* object.c: declared properties, in order or as a set, and those with other keys. */
#include <stdlib.h>

#include "base/utf8.h"
#include "grammar/schema/writer.h"

typedef struct {
    const char *rule;
    const char *repeat; /* "", "?" or "*" */
} member;

/* `source` is a list of keys, or a schema. */
static void add_optional_keys(schema_writer *w, value source, value keys) {
    const value lists[] = {source.kind == VALUE_LIST ? source : value_get(source, "required"),
                           value_get(source, "properties")};
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        w->n_steps += 1 + value_count(lists[i]);
        for (size_t k = 0; k < value_count(lists[i]); k++) {
            const value key =
                lists[i].kind == VALUE_DICT ? value_key_at(lists[i], k) : value_at(lists[i], k);
            if (key.kind == VALUE_STRING && value_find_key(keys, key) == SIZE_MAX) {
                value_set_key(w->mem, keys, key, value_bool(false));
            }
        }
    }
}

/* The grammar does not follow conditions, but must let a reply meet them. */
static void add_conditional_keys(schema_writer *w, value schema, value keys) {
    static const char *const MAPS[] = {"dependentRequired", "dependentSchemas", "dependencies"};
    add_optional_keys(w, value_get(schema, "then"), keys);
    add_optional_keys(w, value_get(schema, "else"), keys);
    for (size_t i = 0; i < COUNT_OF(MAPS); i++) {
        const value map = value_get(schema, MAPS[i]);
        for (size_t k = 0; k < value_count(map); k++) {
            add_optional_keys(w, value_at(map, k), keys);
        }
    }
}

/* Maps each declared or required key to whether it is required. */
static value collect_keys(schema_writer *w, const conjunction *c) {
    const value keys = value_dict_create(w->mem);
    for (size_t i = 0; i < c->count; i++) {
        const value properties = value_get(c->parts[i], "properties");
        for (size_t k = 0; properties.kind == VALUE_DICT && k < value_count(properties); k++) {
            value_set_str(w->mem, keys, value_key_at(properties, k).string, value_bool(false));
        }
    }
    for (size_t i = 0; i < c->count; i++) {
        const value required = value_get(c->parts[i], "required");
        for (size_t k = 0; k < value_count(required); k++) {
            if (value_at(required, k).kind == VALUE_STRING) {
                value_set_str(w->mem, keys, value_at(required, k).string, value_bool(true));
            }
        }
    }
    for (size_t i = 0; i < c->count && value_count(keys) > 0; i++) {
        add_conditional_keys(w, c->parts[i], keys);
    }
    return keys;
}

static error_code add_property_schemas(schema_writer *w, value part, str key,
                                       conjunction *property) {
    const value own = value_get_str(value_get(part, "properties"), key);
    const value patterns = value_get(part, "patternProperties");
    bool is_other = own.kind == VALUE_UNDEFINED;
    TRY(conjunction_add(w, property, own));
    for (size_t i = 0; patterns.kind == VALUE_DICT && i < value_count(patterns); i++) {
        bool is_found = false;
        const error_code code = schema_matches(w, value_key_at(patterns, i).string, key, &is_found);
        TRY(code == ERROR_INPUT && w->options.is_loose ? schema_spend(w, 1) : code);
        TRY(is_found ? conjunction_add(w, property, value_at(patterns, i)) : ERROR_NONE);
        is_other &= !is_found;
    }
    return is_other ? conjunction_add(w, property, value_get(part, "additionalProperties"))
                    : ERROR_NONE;
}

static error_code add_name_schemas(schema_writer *w, const conjunction *c, conjunction *key) {
    for (size_t i = 0; i < c->count; i++) {
        TRY(conjunction_add(w, key, value_get(c->parts[i], "propertyNames")));
    }
    return ERROR_NONE;
}

/* By `propertyNames`, or by a `not` that requires it. */
static error_code is_key_barred(schema_writer *w, const conjunction *c, str key, bool *is_barred) {
    conjunction names = {0};
    value negated;
    bool is_allowed = false;
    TRY(add_name_schemas(w, c, &names));
    TRY(conjunction_allows(w, &names, (value){0}, value_str(key), &is_allowed));
    TRY(negation_list(w, c, &negated));
    *is_barred = names.is_false || !is_allowed;
    for (size_t i = 0; i < value_count(negated); i++) {
        const value required = negation_sole(value_at(negated, i), TYPE_OBJECT, "required");
        *is_barred |= value_count(required) == 1 &&
                      schema_values_equal(value_at(required, 0), value_str(key), &w->n_steps);
    }
    return ERROR_NONE;
}

static error_code write_property(schema_writer *w, const conjunction *c, str key, member *out) {
    conjunction property = {0};
    TRY(w->options.is_loose ? ERROR_NONE : is_key_barred(w, c, key, &property.is_false));
    for (size_t i = 0; i < c->count; i++) {
        TRY(add_property_schemas(w, c->parts[i], key, &property));
    }
    const char *rule = NULL;
    TRY(schema_rule_for(w, &property, &rule));
    out->rule = schema_new_name(w);
    strbuf_printf(w->out, "%s ::= ", out->rule);
    schema_write_key(w, w->out, key);
    strbuf_printf(w->out, "%s\n", rule);
    return ERROR_NONE;
}

/* The keys [begin, end) share their first `n_bytes`. */
typedef struct {
    size_t begin, end, n_bytes;
    const char *rule;
} key_branch;

static int compare_keys(const void *a, const void *b) {
    const str *x = a, *y = b;
    const int order = memcmp(x->ptr, y->ptr, size_min(x->len, y->len));
    return order != 0 ? order : (x->len > y->len) - (x->len < y->len);
}

/* The rest of any key but these, from one node of their trie. Its children join `queue`. A key
 * leaves the trie by a plain character, since an escape could spell a declared key. */
static void write_branch(schema_writer *w, const str *keys, key_branch at, strbuf *queue) {
    const bool is_bare = w->options.quote.len > 0;
    const char *close = is_bare ? "json-bare-end" : "\"\\\"\"";
    const bool is_key = at.begin < at.end && keys[at.begin].len == at.n_bytes;
    /* Past a colon, a bare key holds nothing that could end a value. */
    const bool is_past_colon =
        is_bare && at.n_bytes > 0 && memchr(keys[at.begin].ptr, ':', at.n_bytes) != NULL;
    const char *rest = is_past_colon ? "json-bare-later" : is_bare ? "json-bare" : "json-char";
    const char *close_here = close;
    strbuf taken = {0};
    strbuf_printf(w->out, "%s ::= ", at.rule);
    for (size_t i = at.begin + is_key; i < at.end;) {
        uint32_t point = 0;
        key_branch child = {i, i, at.n_bytes + utf8_decode(keys[i], at.n_bytes, &point), NULL};
        const str step = str_slice(keys[i], at.n_bytes, child.n_bytes);
        while (i < at.end && str_starts_with(str_slice(keys[i], at.n_bytes, keys[i].len), step)) {
            child.end = ++i;
        }
        if (is_bare && point == ':') { /* the child has the keys that go on with one */
            close_here = "\"\"";
        }
        if (point >= ' ' && point != '"' && point != '\\') {
            child.rule = schema_new_name(w);
            strbuf_add(queue, (str){(const char *)&child, sizeof child});
            gbnf_write_char(&taken, point);
            gbnf_write_literal(w->out, step);
            strbuf_printf(w->out, " %s | ", child.rule);
        }
    }
    strbuf_printf(w->out, "[^\"\\\\\\x00-\\x1F%s%.*s] %s* %s", is_bare ? ":,{}<' \\[\\]" : "",
                  STR_ARG(strbuf_str(&taken)), rest, close);
    strbuf_printf(w->out, is_key || at.n_bytes == 0 ? "\n" : " | %s\n", close_here);
    w->out->failed |= taken.failed;
    strbuf_free(&taken);
}

static error_code write_other_keys(schema_writer *w, value keys, const char **rule) {
    const size_t n_keys = value_count(keys);
    str *sorted = arena_alloc(w->mem, n_keys, sizeof *sorted);
    if (sorted == NULL) {
        return error_memory(w->err);
    }
    for (size_t i = 0; i < n_keys; i++) {
        sorted[i] = value_key_at(keys, i).string;
    }
    qsort(sorted, n_keys, sizeof *sorted, compare_keys);

    key_branch at = {0, n_keys, 0, schema_new_name(w)};
    *rule = schema_new_name(w);
    strbuf_printf(w->out, "%s ::= %s%s\n", *rule, w->options.quote.len > 0 ? "" : "\"\\\"\" ",
                  at.rule);
    strbuf queue = {0};
    strbuf_add(&queue, (str){(const char *)&at, sizeof at});
    error_code code = ERROR_NONE;
    for (size_t offset = 0; offset < queue.len && code == ERROR_NONE; offset += sizeof at) {
        memcpy(&at, queue.ptr + offset, sizeof at);
        write_branch(w, sorted, at, &queue);
        code = schema_spend(w, at.end - at.begin);
    }
    w->out->failed |= queue.failed;
    strbuf_free(&queue);
    return code;
}

static value none_of(schema_writer *w, value keys) {
    const value list = value_list_create(w->mem), schema = value_dict_create(w->mem);
    for (size_t i = 0; i < value_count(keys); i++) {
        value_push(w->mem, list, value_key_at(keys, i));
    }
    value_set(w->mem, schema, "enum", list);
    return schema;
}

/* A key that is not one of `keys`, and satisfies `propertyNames`, and `pattern` if that is set. */
static error_code key_rule(schema_writer *w, const conjunction *c, value keys, value pattern,
                           const char **rule) {
    conjunction key = {0};
    TRY(add_name_schemas(w, c, &key));
    bool is_free = !value_is_set(pattern) && !key.is_false;
    for (size_t i = 0; i < key.count; i++) {
        is_free &= value_count(key.parts[i]) == 1 &&
                   value_is_text(value_get(key.parts[i], "type"), "string");
    }
    const bool is_bare = w->options.quote.len > 0, has_keys = value_count(keys) > 0;
    if (w->options.is_loose ? is_bare || (has_keys && !value_is_set(pattern))
                            : is_free && (is_bare || has_keys)) {
        return write_other_keys(w, keys, rule);
    }
    const value own = value_dict_create(w->mem);
    value_set(w->mem, own, "pattern", pattern);
    value_set(w->mem, own, "not", has_keys ? none_of(w, keys) : (value){0});
    TRY(conjunction_add(w, &key, own));
    TRY(conjunction_add(w, &key, w->key_part));
    return schema_rule_for(w, &key, rule);
}

static error_code add_other(schema_writer *w, const conjunction *c, value keys, value pattern,
                            const conjunction *property, strbuf *choices) {
    const char *key = NULL, *rule = NULL;
    TRY(key_rule(w, c, keys, pattern, &key));
    TRY(schema_rule_for(w, property, &rule));
    strbuf_printf(choices, "%s%s %s %s", choices->len > 0 ? " | " : "", key, w->colon, rule);
    return ERROR_NONE;
}

/* An object that declares properties gets others only if it asks for them. */
static error_code list_others(schema_writer *w, const conjunction *c, value keys, strbuf *choices) {
    const value patterns = conjunction_get(c, "patternProperties");
    for (size_t i = 0; patterns.kind == VALUE_DICT && i < value_count(patterns); i++) {
        conjunction property = {0};
        TRY(conjunction_add(w, &property, value_at(patterns, i)));
        TRY(add_other(w, c, keys, value_key_at(patterns, i), &property, choices));
    }
    conjunction property = {0};
    for (size_t i = 0; i < c->count; i++) {
        TRY(conjunction_add(w, &property, value_get(c->parts[i], "additionalProperties")));
    }
    const bool is_wanted = value_is_set(conjunction_get(c, "additionalProperties")) ||
                           value_count(conjunction_get(c, "properties")) == 0;
    if (is_wanted && !property.is_false && (value_count(patterns) == 0 || w->options.is_loose)) {
        return add_other(w, c, keys, (value){0}, &property, choices);
    }
    return ERROR_NONE;
}

/* Leaves `out` alone if there can be no other properties. */
static error_code write_others(schema_writer *w, const conjunction *c, value keys, member *out) {
    strbuf choices = {0};
    const error_code code = list_others(w, c, keys, &choices);
    if (code == ERROR_NONE && choices.len > 0) {
        *out = (member){schema_new_name(w), "*"};
        strbuf_printf(w->out, "%s ::= %s\n", out->rule, choices.ptr);
    }
    w->out->failed |= choices.failed;
    strbuf_free(&choices);
    return code;
}

/* Any member up to the first required one may come first, and a rule holds what can follow it. */
static void write_in_order(schema_writer *w, const member *members, size_t n_members) {
    const char *rest = schema_new_name(w);
    bool may_be_first = true;
    strbuf_add(w->body, STR("( "));
    for (size_t i = 0; i < n_members; i++) {
        const member *m = &members[i];
        const char *after = schema_new_name(w);
        strbuf_printf(w->out, "%s ::= ( %s %s )%s %s\n", rest, w->comma, m->rule, m->repeat, after);
        if (may_be_first) {
            strbuf_printf(w->body, "%s%s %s %s", i > 0 ? " | " : "", m->rule,
                          m->repeat[0] == '*' ? rest : after, w->space);
        }
        may_be_first &= m->repeat[0] != '\0';
        rest = after;
    }
    strbuf_printf(w->out, "%s ::= \"\"\n", rest);
    strbuf_add(w->body, may_be_first ? STR(" )?") : STR(" )"));
}

/* A set is of limited size. Beyond it, the required members get its places first, and the others
 * share one that may repeat. */
static void write_in_any_order(schema_writer *w, const member *members, size_t n_members,
                               const char *bounds) {
    const bool fits = n_members <= GBNF_MAX_SET_MEMBERS;
    const char *shared = schema_new_name(w);
    size_t n_placed = 0;
    strbuf_printf(w->body, "@set%s(%s", bounds, w->comma);
    strbuf_printf(w->out, "%s ::= json-none", shared);
    for (const member *m = members; m < members + n_members; m++) {
        if (fits || (m->repeat[0] == '\0' && n_placed + 1 < GBNF_MAX_SET_MEMBERS)) {
            strbuf_printf(w->body, ", %s%s", m->rule, m->repeat);
            n_placed++;
        } else {
            strbuf_printf(w->out, " | %s", m->rule);
        }
    }
    strbuf_add_char(w->out, '\n');
    if (!fits) {
        strbuf_printf(w->body, ", %s*", shared);
    }
    strbuf_printf(w->body, ") %s", w->space);
}

static error_code write_map(schema_writer *w, const conjunction *c, const char *entry) {
    size_t min = 0, max = 0;
    TRY(conjunction_counts(w, c, "minProperties", "maxProperties", &min, &max));
    if (min > max || max == 0) {
        strbuf_add(w->body, min > max ? STR("json-none") : STR(""));
        return ERROR_NONE;
    }
    strbuf_printf(w->body, "( %s ( %s %s )", entry, w->comma, entry);
    gbnf_write_bounds(w->body, min - (min > 0), max - 1);
    strbuf_printf(w->body, " %s )%s", w->space, min == 0 ? "?" : "");
    return ERROR_NONE;
}

/* A map whose keys come from a short list gets them as optional properties, so that none repeats.
 */
static error_code add_listed_keys(schema_writer *w, const conjunction *c, value keys,
                                  bool *is_listed) {
    conjunction names = {0};
    value listed = {0};
    TRY(w->options.is_loose ? ERROR_NONE : add_name_schemas(w, c, &names));
    if (names.count > 0 && !names.is_false && value_count(conjunction_get(c, "properties")) == 0) {
        TRY(conjunction_add(w, &names, w->key_part));
        TRY(schema_list_values(w, &names, GBNF_MAX_SET_MEMBERS, &listed));
    }
    *is_listed = value_is_set(listed);
    add_optional_keys(w, listed, keys);
    return ERROR_NONE;
}

/* Only a set can count its members, and only if none of them may repeat. */
static error_code write_members(schema_writer *w, const conjunction *c, const member *members,
                                size_t n_members, bool is_map) {
    size_t min = 0, max = SIZE_MAX, n_required = 0;
    for (size_t i = 0; i < n_members; i++) {
        n_required += members[i].repeat[0] == '\0';
    }
    if (!w->options.is_loose && n_members <= GBNF_MAX_SET_MEMBERS &&
        members[n_members - 1].repeat[0] != '*') {
        TRY(conjunction_counts(w, c, "minProperties", "maxProperties", &min, &max));
    }
    if (min > size_min(max, n_members)) {
        strbuf_add(w->body, STR("json-none"));
    } else if (min > n_required || max < n_members) {
        write_in_any_order(w, members, n_members,
                           arena_printf(w->mem, "{%zu,%zu}", min, size_min(max, n_members)));
    } else if ((w->options.any_order || (is_map && n_required < n_members)) &&
               (w->options.is_loose || n_required < GBNF_MAX_SET_MEMBERS)) {
        write_in_any_order(w, members, n_members, "");
    } else {
        write_in_order(w, members, n_members);
    }
    return ERROR_NONE;
}

error_code schema_write_object(schema_writer *w, const conjunction *c) {
    const value keys = collect_keys(w, c);
    bool is_listed = false;
    TRY(add_listed_keys(w, c, keys, &is_listed));
    const size_t n_keys = value_count(keys);
    TRY(schema_spend(w, n_keys + value_count(conjunction_get(c, "required"))));
    member *members = arena_alloc(w->mem, n_keys + 1, sizeof *members);
    if (members == NULL) {
        return error_memory(w->err);
    }
    for (size_t i = 0; i < n_keys; i++) {
        members[i].repeat = value_at(keys, i).boolean ? "" : "?";
        TRY(write_property(w, c, value_key_at(keys, i).string, &members[i]));
    }
    TRY(is_listed ? ERROR_NONE : write_others(w, c, keys, &members[n_keys]));
    const size_t n_members = n_keys + (members[n_keys].rule != NULL);

    strbuf_printf(w->body, "\"{\" %s ", w->space);
    if (n_keys > 0) {
        TRY(write_members(w, c, members, n_members, is_listed));
    } else if (n_members > 0) {
        TRY(write_map(w, c, members[0].rule));
    }
    strbuf_add(w->body, STR(" \"}\""));
    return ERROR_NONE;
}
