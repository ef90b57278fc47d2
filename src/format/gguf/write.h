/* write.h: writes an open model as one GGUF file, which llama.cpp also runs. */
#pragma once
#include "format/model_file.h"

/* The file appears at `path` whole or not at all. Threads share the conversion of rows.
 * `cancelled` may be NULL; it is asked before each tensor, and a yes is an error. */
MUST_USE error_code gguf_write(const model_file *file, const char *path, size_t n_threads,
                               bool (*cancelled)(void), error_info *err);
