/* library.h: the ggml that this plug-in has been loaded with. */
#pragma once
#include "exec/ggml/driver.h"

/* Before any other call of ggml: whether it fits the headers that the plug-in was built with. */
MUST_USE error_code library_check(ggml_facts *facts, error_info *err);
/* Loads its backends, if they are modules. One that does not load is noted in `facts`. */
MUST_USE error_code library_load_backends(ggml_facts *facts, error_info *err);
