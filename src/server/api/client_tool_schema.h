/* client_tool_schema.h: JSON Schemas as string literals, for the protocols' tables of tools. */
#pragma once

/* clang-format off */
#define SCHEMA(required, properties) \
    "{\"type\":\"object\",\"properties\":{" properties "},\"required\":[" required "]}"
#define KEY(name, type, about) "\"" name "\":{" type ",\"description\":\"" about "\"}"
#define Q(word) "\"" word "\""
#define STRING "\"type\":\"string\""
#define INTEGER "\"type\":\"integer\""
#define BOOLEAN "\"type\":\"boolean\""
#define ONE_OF(words) STRING ",\"enum\":[" words "]"
#define LIST_OF(type) "\"type\":\"array\",\"items\":{" type "}"
/* clang-format on */
