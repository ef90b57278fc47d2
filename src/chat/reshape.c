/* reshape.c: splits each schema into what the template shows and the rest. */
#include "chat/reshape.h"

#include "base/json.h"
#include "chat/schema_inline.h"
#include "chat/tools.h"

enum { MAX_SHOWN_DEPTH = 8, MAX_MERGED_DEPTH = 4, MAX_MERGED_BRANCHES = 8 };

typedef struct {
    arena *mem;
    const schema_support *shows;
    value root;
    size_t n_descriptions; /* written so far */
    bool out_of_memory;
} reshaper;

static bool is_one_of(value key, const char *const *words) {
    while (*words != NULL && !value_is_text(key, *words)) {
        words++;
    }
    return *words != NULL;
}

/* Removes a keyword from a schema of our own making. */
static value take(reshaper *r, value schema, const char *key) {
    const value v = value_get(schema, key);
    if (v.kind != VALUE_UNDEFINED) {
        value_set(r->mem, schema, key, (value){0});
    }
    return v;
}

static void set_all(reshaper *r, value dict, value from) {
    for (size_t i = 0; from.kind == VALUE_DICT && i < value_count(from); i++) {
        if (value_at(from, i).kind != VALUE_UNDEFINED) {
            value_set_key(r->mem, dict, value_key_at(from, i), value_at(from, i));
        }
    }
}

static value keep(reshaper *r, strbuf *text) {
    const value kept = value_str_copy(r->mem, strbuf_str(text));
    r->out_of_memory |= text->failed;
    strbuf_free(text);
    return kept;
}

static void add_sentence(strbuf *text, value sentence) {
    if (sentence.kind == VALUE_STRING && sentence.string.len > 0) {
        strbuf_add(text, text->len > 0 ? STR(" ") : STR(""));
        strbuf_add(text, sentence.string);
    }
}

static value joined(reshaper *r, value first, value second) {
    if (!value_is_set(first) || !value_is_set(second)) {
        return value_is_set(first) ? first : second;
    }
    strbuf text = {0};
    add_sentence(&text, first);
    add_sentence(&text, second);
    return keep(r, &text);
}

/* One schema from several */

static value flatten(reshaper *r, value schema, size_t depth);

/* False, changing nothing, if both have the same keyword. */
static bool merge(reshaper *r, value schema, value branch) {
    const value type = value_get(schema, "type");
    for (size_t i = 0; i < value_count(branch); i++) {
        const value key = value_key_at(branch, i), v = value_at(branch, i);
        const bool is_same_type = value_is_text(key, "type") && type.kind == VALUE_STRING &&
                                  v.kind == VALUE_STRING && str_equal(type.string, v.string);
        if (value_is_set(v) && value_is_set(value_get_str(schema, key.string)) && !is_same_type &&
            !value_is_text(key, "description")) {
            return false;
        }
    }
    const value description =
        joined(r, value_get(schema, "description"), value_get(branch, "description"));
    set_all(r, schema, branch);
    value_set(r->mem, schema, "description", description);
    return true;
}

/* Merges the branches of an `allOf`, or the only branch of a union that is not null. */
static void merge_branches(reshaper *r, value schema, const char *keyword, size_t depth) {
    const bool is_union = strcmp(keyword, "allOf") != 0;
    const value branches = value_get(schema, keyword);
    value only = {0};
    size_t n_left = 0;
    for (size_t i = 0; branches.kind == VALUE_LIST && i < value_count(branches); i++) {
        const value branch = value_at(branches, i);
        if (!is_union || value_count(branch) != 1 ||
            !value_is_text(value_get(branch, "type"), "null")) {
            only = branch;
            n_left++;
        }
    }
    if (n_left == 0 || n_left > (is_union ? 1 : MAX_MERGED_BRANCHES) || depth == MAX_MERGED_DEPTH) {
        return;
    }
    take(r, schema, keyword);
    bool is_whole = true;
    for (size_t i = 0; i < n_left; i++) {
        is_whole &=
            merge(r, schema, flatten(r, is_union ? only : value_at(branches, i), depth + 1));
    }
    if (!is_whole) {
        value_set(r->mem, schema, keyword, branches);
    }
}

/* A copy, without the keywords that tell a model nothing. */
static value flatten(reshaper *r, value schema, size_t depth) {
    static const char *const IDLE[] = {"title", "$schema", "$id", "$comment", NULL};
    const value out = value_dict_create(r->mem);
    for (size_t i = 0; schema.kind == VALUE_DICT && i < value_count(schema); i++) {
        const value key = value_key_at(schema, i), v = value_at(schema, i);
        const bool is_idle = is_one_of(key, IDLE) ||
                             (!value_is_set(v) && !value_is_text(key, "const")) ||
                             (v.kind == VALUE_BOOL && value_is_text(key, "additionalProperties"));
        if (!is_idle) {
            value_set_key(r->mem, out, key, v);
        }
    }
    merge_branches(r, out, "allOf", depth);
    merge_branches(r, out, "anyOf", depth);
    merge_branches(r, out, "oneOf", depth);
    return out;
}

/* Each of these moves keywords from `rest` to `out`, if the template shows them. */

static value reshape(reshaper *r, value schema, size_t depth);

static void move_choices(reshaper *r, value rest, value out) {
    const value listed = value_get(rest, "enum"), only = value_get(rest, "const");
    const value choices = value_list_create(r->mem);
    for (size_t i = 0; listed.kind == VALUE_LIST && i < value_count(listed); i++) {
        if (value_at(listed, i).kind == VALUE_STRING) {
            value_push(r->mem, choices, value_at(listed, i));
        } else if (value_is_set(value_at(listed, i))) {
            return;
        }
    }
    if (!value_is_set(listed) && only.kind == VALUE_STRING) {
        value_push(r->mem, choices, take(r, rest, "const"));
    }
    if (value_count(choices) > 0) {
        take(r, rest, "enum");
        value_set(r->mem, out, "enum", choices);
    }
}

static value shown_name(reshaper *r, value name) {
    static const char *const KEYWORDS[] = {"description", "type",     "properties",
                                           "required",    "nullable", NULL};
    /* Without nested names, a template has no cause to mistake one. */
    if (r->shows->keyword_names || !r->shows->nested_names || !is_one_of(name, KEYWORDS)) {
        return name;
    }
    strbuf text = {0};
    strbuf_add(&text, name.string);
    strbuf_add_char(&text, RESHAPE_NAME_GUARD);
    return keep(r, &text);
}

static void move_properties(reshaper *r, value rest, value out, size_t depth) {
    const value given = value_get(rest, "properties"), listed = value_get(rest, "required");
    const value properties = value_dict_create(r->mem), required = value_list_create(r->mem);
    const size_t n_descriptions = r->n_descriptions;
    for (size_t i = 0; given.kind == VALUE_DICT && i < value_count(given); i++) {
        value_set_key(r->mem, properties, shown_name(r, value_key_at(given, i)),
                      reshape(r, value_at(given, i), depth + 1));
    }
    if (depth > 0 && r->n_descriptions > n_descriptions && !r->shows->nested_descriptions) {
        return;
    }
    for (size_t i = 0; i < value_count(listed); i++) {
        if (value_at(listed, i).kind == VALUE_STRING) {
            value_push(r->mem, required, value_at(listed, i));
        }
    }
    take(r, rest, "properties");
    take(r, rest, "required");
    value_set(r->mem, out, "properties", properties);
    value_set(r->mem, out, "required", depth == 0 || value_is_set(listed) ? required : (value){0});
}

static void move_items(reshaper *r, value rest, value out, size_t depth) {
    const value given = value_get(rest, "items");
    if (given.kind != VALUE_DICT) {
        return;
    }
    const value items = reshape(r, given, depth + 1);
    const bool is_one_type = value_count(items) == 1 && r->shows->type_lists &&
                             value_get(items, "type").kind == VALUE_STRING;
    if (r->shows->items || is_one_type) {
        take(r, rest, "items");
        value_set(r->mem, out, "items", items);
    }
}

static void move_type(reshaper *r, value rest, value out, unsigned types) {
    const bool is_nullable = types != TYPE_NULL && types != TYPE_ANY && (types & TYPE_NULL) != 0;
    /* Templates look for choices, properties and items under a single type only. */
    const bool lists_null = !r->shows->nullable && r->shows->type_lists && value_count(out) == 0;
    const value names =
        tools_type_names(r->mem, is_nullable && !lists_null ? types - TYPE_NULL : types);
    take(r, rest, "type");
    take(r, rest, "nullable");
    if (is_nullable && !lists_null) {
        value_set(r->mem, r->shows->nullable ? out : rest, "nullable", value_bool(true));
    }
    if (value_count(names) == 1 || !r->shows->type_lists) {
        value_set(r->mem, out, "type", value_at(names, 0));
        value_set(r->mem, rest, "type", value_count(names) > 1 ? names : (value){0});
    } else if (types != TYPE_ANY) {
        value_set(r->mem, out, "type", names);
    }
}

static value describe(reshaper *r, value description, value rest) {
    const value left = value_dict_create(r->mem);
    set_all(r, left, rest);
    strbuf text = {0};
    add_sentence(&text, description);
    if (value_count(left) > 0) {
        add_sentence(&text, value_text("Schema: "));
        json_write(&text, left);
    }
    r->n_descriptions += text.len > 0;
    return keep(r, &text);
}

/* A parameter is at depth 1. */
static value reshape(reshaper *r, value schema, size_t depth) {
    const schema_support *shows = r->shows;
    const value rest = flatten(r, schema, 0), out = value_dict_create(r->mem);
    const bool has_properties = value_get(rest, "properties").kind == VALUE_DICT;
    unsigned types = tools_schema_types(schema, r->root);
    types = types == TYPE_ANY && has_properties ? TYPE_OBJECT : types;
    const unsigned type = types & ~(unsigned)TYPE_NULL;
    if (type == TYPE_STRING && shows->choices) {
        move_choices(r, rest, out);
    } else if (type == TYPE_OBJECT && has_properties && shows->nested_names &&
               depth < MAX_SHOWN_DEPTH) {
        move_properties(r, rest, out, depth);
    } else if (type == TYPE_ARRAY && depth < MAX_SHOWN_DEPTH) {
        move_items(r, rest, out, depth);
    }
    move_type(r, rest, out, types);
    const value usual = value_get(rest, "default");
    if (shows->defaults && depth == 1 && value_is_set(usual) &&
        (usual.kind == VALUE_STRING || !value_is_set(value_get(out, "enum")))) {
        value_set(r->mem, out, "default", take(r, rest, "default"));
    }
    const value description = describe(r, take(r, rest, "description"), rest);
    if (description.string.len > 0 || depth == 1) {
        value_set(r->mem, out, "description", description);
    }
    return out;
}

static value reshape_tool(reshaper *r, value given) {
    r->root = value_get(given, "parameters");
    const inlined_schema inlined = schema_inline(r->mem, r->root);
    const value rest = flatten(r, inlined.schema, 0), parameters = value_dict_create(r->mem);
    take(r, rest, "type");
    value_set(r->mem, parameters, "type", value_text("object"));
    move_properties(r, rest, parameters, 0);
    set_all(r, rest, inlined.definitions);
    const value about = joined(r, value_get(given, "description"), take(r, rest, "description"));

    const value function = value_dict_create(r->mem), tool = value_dict_create(r->mem);
    value_set(r->mem, function, "name", value_text(""));
    set_all(r, function, given);
    value_set(r->mem, function, "description", describe(r, about, rest));
    value_set(r->mem, function, "parameters", parameters);
    value_set(r->mem, tool, "type", value_text("function"));
    value_set(r->mem, tool, "function", function);
    return tool;
}

bool reshape_tools(arena *mem, value tools, const schema_support *shows, value *out) {
    reshaper r = {.mem = mem, .shows = shows};
    *out = value_list_create(mem);
    for (size_t i = 0; i < value_count(tools); i++) {
        const value tool = value_at(tools, i), function = tools_function(tool);
        const value properties = value_get(value_get(function, "parameters"), "properties");
        const bool is_shown =
            shows->everything && (shows->without_properties || value_count(properties) > 0);
        value_push(mem, *out, is_shown ? tool : reshape_tool(&r, function));
    }
    return !r.out_of_memory && !arena_failed(mem);
}
