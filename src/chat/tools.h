/* tools.h: reading a request's tools, whose schemas may be anything that is JSON. */
#pragma once
#include "base/error.h"
#include "base/value.h"

enum {
    TYPE_STRING = 1,
    TYPE_INTEGER = 2,
    TYPE_FRACTION = 4,
    TYPE_BOOLEAN = 8,
    TYPE_NULL = 16,
    TYPE_ARRAY = 32,
    TYPE_OBJECT = 64,
    TYPE_ANY = 127,
};

/* The dict that has the name, description and parameters. */
value tools_function(value tool);

/* Adds to a dict from each name to its parameters' schema. The first tool of a name counts. The
 * strict ones are also added to `strict`; one without a schema takes no arguments.
 * Fails if a tool's `strict` is not a boolean. */
MUST_USE error_code tools_index(arena *mem, value index, value strict, value tools,
                                error_info *err);

/* Gives `tool`, in the form that templates take, the `strict` of the client's `source`, unless
 * that is false or absent. */
void tools_copy_strict(arena *mem, value tool, value source);

/* Follows `$ref`s into `root`. */
value tools_resolve(value schema, value root);
/* The TYPE_ bits that a schema allows, through `$ref`, `anyOf`, `oneOf`, `allOf` and type lists. */
unsigned tools_schema_types(value schema, value root);
unsigned tools_parameter_types(value parameters, str name);
/* Beside its `properties`. Unlike JSON Schema, one that lists some must ask for others. */
bool tools_takes_other_keys(value schema);
unsigned tools_value_type(value v);
/* A list of JSON Schema's names for the TYPE_ bits. */
value tools_type_names(arena *mem, unsigned types);
/* Arguments are an object, whatever a tool's `parameters` say. */
value tools_arguments_schema(arena *mem, value parameters, bool is_strict);
