/* probe_schemas.c: each question is a tool with one parameter. */
#include "chat/probe_schemas.h"

#include "base/json.h"

static bool contains(str text, const char *part) {
    return str_find(text, str_from(part), 0) != SIZE_MAX;
}

/* The prompt for a tool with these properties, which may refer to `D`. */
static str render_schema(prober *p, const char *properties) {
    const char *json = arena_printf(
        p->mem,
        "[{\"type\": \"function\", \"function\": {\"name\": \"f\", \"description\": \"d\","
        "\"parameters\": {\"type\": \"object\", \"properties\": {%s}, \"required\": [],"
        "\"$defs\": {\"D\": {\"type\": \"string\", \"description\": \"zq_defined\"}}}}}]",
        properties);
    value tools = {0};
    error_info ignored;
    p->out_of_memory |=
        json == NULL || json_parse(p->mem, str_from(json), &tools, &ignored) != ERROR_NONE;
    const chat_message question = {.role = STR("user"), .content = STR("zq_user")};
    return prober_render_messages(p, &question, 1, tools);
}

#define PARAMETER(type, more) "\"p\": {\"description\": \"d\", \"type\": " type more "}"
#define RECORD(more)                                                                               \
    ", \"properties\": {\"zq_a_name_of_some_length_as_some_templates_shorten_long_types\": "       \
    "{\"type\": \"string\"" more "}}"
#define LIST(type) PARAMETER("\"array\"", ", \"items\": {\"type\": " type "}")
#define DESCRIBED ", \"description\": \"zq_seen\""

static bool shows_schema(prober *p, const char *properties, const char *text) {
    return contains(render_schema(p, properties), text);
}

static bool tells_apart(prober *p, const char *properties, const char *others) {
    const str text = render_schema(p, properties), other = render_schema(p, others);
    return text.len > 0 && other.len > 0 && !str_equal(text, other);
}

schema_support probe_schemas(prober *p) {
    schema_support s = {
        .type_lists = tells_apart(p, PARAMETER("[\"string\", \"integer\"]", ""),
                                  PARAMETER("[\"string\", \"boolean\"]", "")),
        .nullable = tells_apart(p, PARAMETER("\"integer\"", ", \"nullable\": true"),
                                PARAMETER("\"integer\"", "")),
        .choices = shows_schema(p, PARAMETER("\"string\"", ", \"enum\": [\"zq_seen\"]"), "zq_seen"),
        .defaults =
            shows_schema(p, PARAMETER("\"string\"", ", \"default\": \"zq_seen\""), "zq_seen"),
        .nested_names = shows_schema(p, PARAMETER("\"object\"", RECORD("")), "zq_a_name"),
        .nested_descriptions =
            shows_schema(p, PARAMETER("\"object\"", RECORD(DESCRIBED)), "zq_seen"),
        .items = shows_schema(p, LIST("\"object\"" RECORD(DESCRIBED)), "zq_seen") &&
                 shows_schema(p, LIST("\"string\"" DESCRIBED), "zq_seen"),
        .keyword_names =
            shows_schema(p, "\"type\": {\"type\": \"string\"" DESCRIBED "}", "zq_seen"),
    };
    const str text = render_schema(
        p, PARAMETER("\"string\"",
                     ", \"anyOf\": [{\"$ref\": \"#/$defs/D\"}, {\"const\": \"zq_seen\"}]"));
    s.everything = contains(text, "zq_defined") && contains(text, "zq_seen") && s.choices &&
                   s.nested_descriptions && s.items && s.keyword_names;
    s.without_properties = shows_schema(p, "", "zq_defined");
    return s;
}
