/* tools.c: the names and types of tools. */
#include "chat/tools.h"

#include "grammar/schema/schema.h"

/* References may form cycles, or double at each level: a walk visits at most this many schemas.
 * Many parameters may refer to one long list, so its items count too. */
enum { MAX_VISITS = 512, ITEMS_PER_VISIT = 16, MAX_REFERENCES = 16 };

static const struct {
    const char *name;
    unsigned types;
} TYPE_NAMES[] = {
    {"string", TYPE_STRING},   {"integer", TYPE_INTEGER}, {"number", TYPE_INTEGER | TYPE_FRACTION},
    {"boolean", TYPE_BOOLEAN}, {"array", TYPE_ARRAY},     {"object", TYPE_OBJECT},
    {"null", TYPE_NULL},
};

value tools_function(value tool) {
    const value function = value_get(tool, "function");
    return function.kind == VALUE_DICT ? function : tool;
}

static bool is_off(value flag) {
    return !value_is_set(flag) || (flag.kind == VALUE_BOOL && !flag.boolean);
}

static value no_parameters(arena *mem) {
    const value schema = value_dict_create(mem);
    value_set(mem, schema, "properties", value_dict_create(mem));
    value_set(mem, schema, "additionalProperties", value_bool(false));
    return schema;
}

error_code tools_index(arena *mem, value index, value strict, value tools, error_info *err) {
    for (size_t i = 0; i < value_count(tools); i++) {
        const value function = tools_function(value_at(tools, i));
        const value name = value_get(function, "name"), given = value_get(function, "parameters");
        const value own_flag = value_get(function, "strict");
        const value flag =
            value_is_set(own_flag) ? own_flag : value_get(value_at(tools, i), "strict");
        if (name.kind != VALUE_STRING || name.string.len == 0 ||
            value_find_key(index, name) != SIZE_MAX) {
            continue;
        }
        if (!is_off(flag) && flag.kind != VALUE_BOOL) {
            return error_set(err, ERROR_INPUT,
                             "the tool '%.*s': 'strict' must be a boolean, not %s",
                             STR_ARG(name.string), value_kind_name(flag));
        }
        const value parameters = value_is_set(given) ? given
                                 : is_off(flag)      ? value_null()
                                                     : no_parameters(mem);
        value_set_key(mem, index, name, parameters);
        if (!is_off(flag)) {
            value_set_key(mem, strict, name, parameters);
        }
    }
    return ERROR_NONE;
}

void tools_copy_strict(arena *mem, value tool, value source) {
    if (!is_off(value_get(source, "strict"))) {
        value_set(mem, tools_function(tool), "strict", value_get(source, "strict"));
    }
}

value tools_resolve(value schema, value root) {
    for (size_t i = 0; i < MAX_REFERENCES && value_get(schema, "$ref").kind == VALUE_STRING; i++) {
        schema = schema_follow(root, value_get(schema, "$ref").string);
    }
    return schema;
}

unsigned tools_value_type(value v) {
    static const unsigned types[VALUE_OBJECT + 1] = {
        [VALUE_NULL] = TYPE_NULL,      [VALUE_BOOL] = TYPE_BOOLEAN,   [VALUE_INT] = TYPE_INTEGER,
        [VALUE_BIGINT] = TYPE_INTEGER, [VALUE_FLOAT] = TYPE_FRACTION, [VALUE_STRING] = TYPE_STRING,
        [VALUE_LIST] = TYPE_ARRAY,     [VALUE_DICT] = TYPE_OBJECT,
    };
    return types[v.kind];
}

static unsigned named_type(value type) {
    unsigned types = 0;
    for (size_t i = 0; i < COUNT_OF(TYPE_NAMES); i++) {
        types |= value_is_text(type, TYPE_NAMES[i].name) ? TYPE_NAMES[i].types : 0;
    }
    return types;
}

static unsigned named_types(value type) {
    unsigned types = named_type(type);
    for (size_t i = 0; type.kind == VALUE_LIST && i < value_count(type); i++) {
        types |= named_type(value_at(type, i));
    }
    return types;
}

/* A keyword that says nothing, or contradicts the others, is passed over. */
static unsigned narrowed(unsigned types, unsigned by) {
    return (types & by) != 0 ? types & by : types;
}

static const char *const COMBINERS[] = {"anyOf", "oneOf", "allOf"};

/* zod writes `undefined` as {"not": {}}. */
static bool allows_nothing(value schema) {
    const value negated = value_get(schema, "not");
    return schema.kind == VALUE_BOOL ? !schema.boolean
                                     : negated.kind == VALUE_DICT && value_count(negated) == 0;
}

static unsigned types_of(value schema, value root, size_t *n_visits) {
    const value type = value_get(schema, "type"), choices = value_get(schema, "enum");
    *n_visits += 1 + value_count(type) / ITEMS_PER_VISIT;
    if (*n_visits > MAX_VISITS) {
        return TYPE_ANY;
    }
    unsigned types = narrowed(TYPE_ANY, named_types(type));
    if (value_get(schema, "$ref").kind == VALUE_STRING) {
        types = narrowed(types, types_of(tools_resolve(schema, root), root, n_visits));
    }
    unsigned listed = tools_value_type(value_get(schema, "const"));
    *n_visits += value_count(choices) / ITEMS_PER_VISIT;
    for (size_t i = 0; *n_visits <= MAX_VISITS && i < value_count(choices); i++) {
        listed |= tools_value_type(value_at(choices, i));
    }
    types = narrowed(types, listed);
    for (size_t k = 0; k < COUNT_OF(COMBINERS); k++) {
        const value branches = value_get(schema, COMBINERS[k]);
        unsigned any = 0;
        for (size_t i = 0;
             i < value_count(branches) && (*n_visits <= MAX_VISITS || any != TYPE_ANY); i++) {
            const unsigned branch = types_of(value_at(branches, i), root, n_visits);
            types = strcmp(COMBINERS[k], "allOf") == 0 ? narrowed(types, branch) : types;
            any |= allows_nothing(value_at(branches, i)) ? 0 : branch;
        }
        types = narrowed(types, any);
    }
    const value nullable = value_get(schema, "nullable");
    return types | (nullable.kind == VALUE_BOOL && nullable.boolean ? TYPE_NULL : 0);
}

unsigned tools_schema_types(value schema, value root) {
    size_t n_visits = 0;
    return types_of(schema, root, &n_visits);
}

/* 0 if no branch of the schema has the property. */
static unsigned property_types(value schema, value root, str name, size_t *n_visits) {
    schema = tools_resolve(schema, root);
    const value property = value_get_str(value_get(schema, "properties"), name);
    if (value_is_set(property)) {
        return tools_schema_types(property, root);
    }
    unsigned types = 0;
    for (size_t k = 0; k < COUNT_OF(COMBINERS); k++) {
        const value branches = value_get(schema, COMBINERS[k]);
        for (size_t i = 0; i < value_count(branches) && ++*n_visits <= MAX_VISITS; i++) {
            types |= property_types(value_at(branches, i), root, name, n_visits);
        }
    }
    return types;
}

unsigned tools_parameter_types(value parameters, str name) {
    size_t n_visits = 0;
    const unsigned types = property_types(parameters, parameters, name, &n_visits);
    const value others = value_get(tools_resolve(parameters, parameters), "additionalProperties");
    return types != 0 ? types : tools_schema_types(others, parameters);
}

bool tools_takes_other_keys(value schema) {
    static const char *const SOURCES[] = {
        "patternProperties", "$ref",        "anyOf", "oneOf", "allOf", "if", "dependentRequired",
        "dependentSchemas",  "dependencies"};
    bool has_more = false;
    for (size_t k = 0; k < COUNT_OF(SOURCES); k++) {
        has_more |= value_is_set(value_get(schema, SOURCES[k]));
    }
    const value others = value_get(schema, "additionalProperties");
    if (has_more || others.kind == VALUE_BOOL) {
        return has_more || others.boolean;
    }
    return value_is_set(others) || value_get(schema, "properties").kind != VALUE_DICT;
}

value tools_type_names(arena *mem, unsigned types) {
    const value names = value_list_create(mem);
    for (size_t i = 0; i < COUNT_OF(TYPE_NAMES); i++) {
        const unsigned named = TYPE_NAMES[i].types;
        const bool is_in_number = named == TYPE_INTEGER && (types & TYPE_FRACTION) != 0;
        if (!is_in_number && (types & (named & TYPE_FRACTION ? TYPE_FRACTION : named)) != 0) {
            value_push(mem, names, value_text(TYPE_NAMES[i].name));
        }
    }
    return names;
}

value tools_arguments_schema(arena *mem, value parameters, bool is_strict) {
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
