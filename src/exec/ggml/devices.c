/* devices.c: opens the driver, here or in a child, and reads -dev. */
#include "exec/ggml/devices.h"

#include <strings.h>

#include "base/log.h"
#include "exec/ggml/advice.h"
#include "exec/ggml/isolate.h"
#include "exec/ggml/loader.h"
#include "exec/ggml/workers.h"

error_code devices_open(const device_source *source, driver **out, error_info *err) {
    if (source->workers != NULL) {
        TRY(workers_check_addresses(source->workers, err));
        return isolate_open(source, out, err);
    }
    const gpu_plugin *plugin = NULL;
    return loader_open(source->ggml_folder, NULL, &plugin, out, err);
}

bool devices_next_item(const char **list, const char *separators, str *item) {
    if (*list == NULL || **list == '\0') {
        return false;
    }
    const size_t length = strcspn(*list, separators);
    *item = str_trim((str){*list, length});
    *list += length + ((*list)[length] != '\0');
    return true;
}

size_t devices_find(const driver *d, str name) {
    for (size_t i = 0; i < d->n_devices; i++) {
        const char *known = d->devices[i].name;
        if (strlen(known) == name.len && strncasecmp(known, name.ptr, name.len) == 0) {
            return i;
        }
    }
    return SIZE_MAX;
}

/* One card may appear under several backends. */
static bool is_chosen(const driver *d, const device_choice *choice, size_t index) {
    const char *id = d->devices[index].id;
    for (size_t i = 0; i < choice->count; i++) {
        if (choice->items[i] == index ||
            (id[0] != '\0' && strcmp(d->devices[choice->items[i]].id, id) == 0)) {
            return true;
        }
    }
    return false;
}

static size_t choose_kind(const driver *d, device_kind kind, device_choice *choice) {
    const size_t n_before = choice->count;
    for (size_t i = 0; i < d->n_devices; i++) {
        if (d->devices[i].kind == kind && !is_chosen(d, choice, i)) {
            choice->items[choice->count++] = i;
        }
    }
    return choice->count - n_before;
}

error_code devices_choose(const driver *d, const char *names, device_choice *out, error_info *err) {
    device_choice choice = {0};
    if (names == NULL) {
        choose_kind(d, DEVICE_REMOTE, &choice);
        if (choose_kind(d, DEVICE_GPU, &choice) == 0) {
            choose_kind(d, DEVICE_INTEGRATED, &choice);
        }
    }
    for (str name; devices_next_item(&names, ",", &name);) {
        const size_t index = devices_find(d, name);
        if (index == SIZE_MAX) {
            return error_set(err, ERROR_INPUT, "there is no device '%.*s' (see --list-devices)",
                             STR_ARG(name));
        }
        if (is_chosen(d, &choice, index)) {
            return error_set(err, ERROR_INPUT, "-dev names %s twice", d->devices[index].name);
        }
        choice.items[choice.count++] = index;
    }
    *out = choice;
    return ERROR_NONE;
}

error_code devices_list(const device_source *source, FILE *out, error_info *err) {
    driver *d = NULL;
    const error_code code = devices_open(source, &d, err);
    if (code != ERROR_NONE && (code != ERROR_NOT_FOUND || source->workers != NULL)) {
        return code;
    }
    fprintf(out, "Available devices:\n");
    if (d == NULL) {
        fprintf(out, "  none, since %s\n", err->message);
        return ERROR_NONE;
    }
    for (const gpu_device *device = d->devices; device < d->devices + d->n_devices; device++) {
        fprintf(out, "  %s: %s (%zu MiB, %zu MiB free)\n", device->name, device->description,
                device->total_bytes >> 20, device->free_bytes >> 20);
    }
    if (d->n_devices == 1) {
        advice_for_no_gpu(d, err);
        advice_log_cpu("only the CPU is listed", err, d->ggml.module_error.message[0] != '\0');
    } else {
        advice_log_lost_backend(d);
    }
    d->verbs->close(d);
    return ERROR_NONE;
}
