/* devices.c: finds the plug-in, and reads -dev. */
#include "exec/ggml/devices.h"

#include <strings.h>

#include "base/log.h"
#include "exec/ggml/isolate.h"

#define PLUGIN_FILE "lockstep_ggml.so"

static const char *find_plugin(char *path, size_t n_bytes) {
    /* In a build folder, and installed with the program or with the library. */
    static const char *const places[] = {PLUGIN_FILE, "../lib/lockstep/" PLUGIN_FILE,
                                         "lockstep/" PLUGIN_FILE};
    const char *named = os_env("LOCKSTEP_GPU_PLUGIN");
    if (named != NULL) {
        return strcmp(named, "none") != 0 ? named : NULL;
    }
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        if (os_path_beside_code(places[i], path, n_bytes) && os_path_is_regular(path)) {
            return path;
        }
    }
    return NULL;
}

error_code devices_plugin(const gpu_plugin **out, error_info *err) {
    char found[4096];
    const char *path = find_plugin(found, sizeof found);
    if (path == NULL) {
        return error_set(err, ERROR_NOT_FOUND, "there is no GPU plug-in (`make gpu` builds it)");
    }
    const void *symbol = NULL;
    TRY(os_library_symbol(path, GPU_PLUGIN_SYMBOL, &symbol, err));
    const gpu_plugin *plugin = symbol;
    if (plugin->stamp != GPU_PLUGIN_STAMP || strcmp(plugin->version, LOCKSTEP_VERSION) != 0) {
        return error_set(err, ERROR_UNSUPPORTED, "%s is of another build: run `make gpu`", path);
    }
    plugin->set_log(log_write);
    *out = plugin;
    return ERROR_NONE;
}

static error_code check_endpoints(const char *workers, error_info *err) {
    for (str item; devices_next_item(&workers, ",", &item);) {
        size_t colon = item.len;
        unsigned long port = 0;
        for (unsigned long unit = 1; colon > 0 && unit <= 10000; unit *= 10, colon--) {
            const unsigned digit = (unsigned)(item.ptr[colon - 1] - '0');
            if (digit > 9) {
                break;
            }
            port += digit * unit;
        }
        if (colon < 2 || item.ptr[colon - 1] != ':' || port == 0 || port > UINT16_MAX ||
            memchr(item.ptr, ':', colon - 1) != NULL) {
            return error_set(err, ERROR_INPUT, "--rpc: '%.*s' is not HOST:PORT", STR_ARG(item));
        }
    }
    return ERROR_NONE;
}

error_code devices_open(const char *workers, driver **out, error_info *err) {
    if (workers != NULL) {
        TRY(check_endpoints(workers, err));
        return isolate_open(workers, out, err);
    }
    const gpu_plugin *plugin = NULL;
    TRY(devices_plugin(&plugin, err));
    return plugin->open(NULL, out, err);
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

error_code devices_list(const char *workers, FILE *out, error_info *err) {
    driver *d = NULL;
    const error_code code = devices_open(workers, &d, err);
    if (code != ERROR_NONE && code != ERROR_NOT_FOUND) {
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
    d->verbs->close(d);
    return ERROR_NONE;
}

error_code devices_serve(const char *names, const char *endpoint, size_t n_threads,
                         error_info *err) {
    const gpu_plugin *plugin = NULL;
    driver *d = NULL;
    TRY(devices_plugin(&plugin, err));
    TRY(plugin->open(NULL, &d, err));
    device_choice choice;
    error_code code = devices_choose(d, names, &choice, err);
    if (code == ERROR_NONE) {
        if (choice.count == 0) {
            choice.items[choice.count++] = d->n_devices - 1;
        }
        code = plugin->serve(d, choice.items, choice.count, endpoint, n_threads, err);
    }
    d->verbs->close(d);
    return code;
}
