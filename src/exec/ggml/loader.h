/* loader.h: finds the plug-in and a ggml for it. Both stay loaded.
 *
 * There are two builds of the plug-in. lockstep_ggml.so, from `make gpu`, is linked with one ggml.
 * lockstep_ggml-1.so is linked with none, and takes the ggml 1.x that is loaded before it. */
#pragma once
#include "exec/ggml/driver.h"

/* Opens the driver, on the ggml in `folder`. If that is NULL: on the one that LOCKSTEP_GGML names,
 * or the plug-in's own, or the one beside a llama-server on the PATH. LOCKSTEP_GPU_PLUGIN may name
 * the plug-in, and "none" hides it. The error is ERROR_NOT_FOUND where the user has set nothing up
 * that could have failed, and ERROR_INPUT where a ggml that was named cannot be used. */
MUST_USE error_code loader_open(const char *folder, const char *workers, const gpu_plugin **plugin,
                                driver **out, error_info *err);
bool loader_is_off(void); /* by "none" */
