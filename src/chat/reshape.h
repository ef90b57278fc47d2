/* reshape.h: tools for a template that shows only part of a schema, or fails on one.
 *
 * References are written out, and `allOf` and optional types become plain schemas. What the
 * template still cannot show goes, as JSON, to the end of the nearest description that it does.
 * Only the prompt gets these tools: calls are parsed and checked against the client's. */
#pragma once
#include "base/value.h"

/* Follows a name that the template would take for a keyword. It is never part of UTF-8. Remove it
 * from the prompt. */
#define RESHAPE_NAME_GUARD '\xFE'

/* What a template shows, besides each parameter's name, one type and description. */
typedef struct {
    bool everything;         /* of a schema that has properties: such a tool is left as it is */
    bool without_properties; /* and of any other */
    bool type_lists;
    bool nullable;
    bool choices; /* of a string */
    bool defaults;
    bool nested_names;
    bool nested_descriptions;
    bool items;         /* as fully as a parameter; otherwise their type at most */
    bool keyword_names; /* a parameter named `type` or `description` */
} schema_support;

/* The result lives in `mem`, and borrows from `tools`. False if memory ran out. */
MUST_USE bool reshape_tools(arena *mem, value tools, const schema_support *shows, value *out);
