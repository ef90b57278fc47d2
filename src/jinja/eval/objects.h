/* objects.h: the methods of every type, and the attributes of loops and macros. */
#pragma once
#include "jinja/builtins/builtin.h"

extern const vm_object_protocol objects_protocol;

/* NULL if there is none. */
const builtin *objects_find_method(value owner, str name);
