/* folder.h: a Hugging Face folder, seen as a GGUF. No tensor's data is read here. */
#pragma once
#include "format/model_store.h"

/* Fills in `file` from the folder at its path. */
MUST_USE error_code hf_folder_read(model_file *file, hf_family_table *families, error_info *err);
/* The architecture that the folder would have, from its settings alone, which are checked as above.
 */
MUST_USE error_code hf_folder_architecture(arena *mem, const char *path, hf_family_table *families,
                                           str *out, error_info *err);
