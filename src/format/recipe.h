/* recipe.h: which type each matrix gets under a name such as Q4_K_M. */
#pragma once
#include "format/model_store.h"

typedef struct recipe recipe;

/* Ignores case. The error lists the names. */
MUST_USE error_code recipe_find(const char *name, const recipe **out, error_info *err);

/* Whether the file is not quantised yet, so that any recipe applies. */
bool recipe_finds_floats(const model_file *file);

/* Sets the types that the file's matrices show, its type name and `general.file_type`.
 * With no recipe, tensors keep their types. */
MUST_USE error_code recipe_apply(const recipe *r, model_file *file, error_info *err);
