/* devices.h: opens the driver, and picks among its devices. */
#pragma once
#include <stdio.h>

#include "exec/ggml/driver.h"

typedef struct {
    size_t items[GPU_MAX_DEVICES];
    size_t count;
} device_choice;

/* Each may be NULL. */
typedef struct {
    const char *ggml_folder; /* as for loader_open */
    const char *workers;     /* "host:port,..." */
    const char *key;         /* that a server shares with its workers */
} device_source;

/* With workers, the driver runs in a process of its own, which inherits the programs that exist. */
MUST_USE error_code devices_open(const device_source *source, driver **out, error_info *err);

/* SIZE_MAX if no device has this name. */
size_t devices_find(const driver *d, str name);
/* `names` is as for -dev. NULL picks the workers and the GPUs, or else the integrated ones. */
MUST_USE error_code devices_choose(const driver *d, const char *names, device_choice *out,
                                   error_info *err);

MUST_USE error_code devices_list(const device_source *source, FILE *out, error_info *err);

/* Takes the next item off a list with one of these separators. False once it is empty. */
bool devices_next_item(const char **list, const char *separators, str *item);
