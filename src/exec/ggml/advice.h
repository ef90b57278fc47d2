/* advice.h: why a graphics card goes unused, and what would mend that. */
#pragma once
#include "exec/ggml/driver.h"

/* Appends the remedy to the error of a library that does not load. */
void advice_add_for_library(error_info *err);
/* Why this driver offers no GPU. */
void advice_for_no_gpu(const driver *d, error_info *out);
/* Logs "<what>, since <cause>", if this machine has a card or if `is_expected`. */
void advice_log_cpu(const char *what, const error_info *cause, bool is_expected);
/* Some GPU runs, but perhaps not through its best backend. */
void advice_log_lost_backend(const driver *d);
