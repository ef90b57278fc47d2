/* devices.h: loads the plug-in, and picks among its devices. */
#pragma once
#include <stdio.h>

#include "exec/ggml/driver.h"

typedef struct {
    size_t items[GPU_MAX_DEVICES];
    size_t count;
} device_choice;

/* The plug-in is beside the program, or where LOCKSTEP_GPU_PLUGIN says; "none" there hides it.
 * ERROR_NOT_FOUND if there is none. It stays loaded. */
MUST_USE error_code devices_plugin(const gpu_plugin **out, error_info *err);
/* With workers, the driver runs in a process of its own, which inherits the programs that exist. */
MUST_USE error_code devices_open(const char *workers, driver **out, error_info *err);

/* SIZE_MAX if no device has this name. */
size_t devices_find(const driver *d, str name);
/* `names` is as for -dev. NULL picks the workers and the GPUs, or else the integrated ones. */
MUST_USE error_code devices_choose(const driver *d, const char *names, device_choice *out,
                                   error_info *err);

MUST_USE error_code devices_list(const char *workers, FILE *out, error_info *err);
/* Offers devices to other machines, the CPU if there is no other. It returns only if that fails. */
MUST_USE error_code devices_serve(const char *names, const char *endpoint, size_t n_threads,
                                  error_info *err);

/* Takes the next item off a list with one of these separators. False once it is empty. */
bool devices_next_item(const char **list, const char *separators, str *item);
