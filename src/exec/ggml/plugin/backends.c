/* backends.c: finds devices, here and on workers, and starts their backends. */
#include "exec/ggml/plugin/backends.h"

#include <stdio.h>

#include "base/log.h"
#include "exec/ggml/plugin/library.h"
#include "exec/ggml/plugin/notices.h"

typedef ggml_backend_reg_t add_server_function(const char *endpoint);
typedef void start_server_function(const char *endpoint, const char *cache_folder, size_t n_threads,
                                   size_t n_devices, ggml_backend_dev_t *devices);

static void add_device(backend_set *set, ggml_backend_dev_t handle, device_kind kind) {
    if (set->base.n_devices + (kind != DEVICE_HOST) >= GPU_MAX_DEVICES) {
        return;
    }
    struct ggml_backend_dev_props props;
    ggml_backend_dev_get_props(handle, &props);
    set->handles[set->base.n_devices] = handle;
    gpu_device *d = &set->base.devices[set->base.n_devices++];
    *d = (gpu_device){
        .kind = kind, .free_bytes = props.memory_free, .total_bytes = props.memory_total};
    snprintf(d->name, sizeof d->name, "%s", props.name);
    snprintf(d->description, sizeof d->description, "%s", props.description);
    snprintf(d->id, sizeof d->id, "%s", props.device_id != NULL ? props.device_id : "");
}

static error_code find_rpc_function(const char *name, void **out, error_info *err) {
    ggml_backend_reg_t rpc = ggml_backend_reg_by_name("RPC");
    *out = rpc != NULL ? ggml_backend_reg_get_proc_address(rpc, name) : NULL;
    return *out != NULL ? ERROR_NONE
                        : error_set(err, ERROR_UNSUPPORTED,
                                    "this ggml has no RPC backend: build it with -DGGML_RPC=ON");
}

static error_code add_worker(backend_set *set, add_server_function *add_server, char *name,
                             error_info *err) {
    char *route = strchr(name, '=');
    if (route != NULL) {
        *route++ = '\0';
    }
    ggml_backend_reg_t worker = add_server(route != NULL ? route : name);
    if (worker == NULL) {
        return error_set(err, ERROR_IO, "no worker of this ggml version answers at %s%s", name,
                         route != NULL ? "" : "; if it has a key, give that with --rpc-key-file");
    }
    const size_t n_before = set->base.n_devices;
    for (size_t i = 0; i < ggml_backend_reg_dev_count(worker); i++) {
        add_device(set, ggml_backend_reg_dev_get(worker, i), DEVICE_REMOTE);
    }
    for (gpu_device *d = set->base.devices + n_before; d < set->base.devices + set->base.n_devices;
         d++) {
        snprintf(d->description, sizeof d->description, "%.127s", name);
    }
    return ERROR_NONE;
}

static error_code add_workers(backend_set *set, const char *list, error_info *err) {
    void *function = NULL;
    TRY(find_rpc_function("ggml_backend_rpc_add_server", &function, err));
    for (const char *next = list; *next != '\0'; next += *next == ',') {
        char item[300];
        const size_t length = strcspn(next, ",");
        snprintf(item, sizeof item, "%.*s", (int)length, next);
        next += length;
        TRY(add_worker(set, (add_server_function *)function, item, err));
    }
    return ERROR_NONE;
}

error_code backends_find(backend_set *set, const char *workers, error_info *err) {
    ggml_facts *facts = &set->base.ggml;
    TRY(library_check(facts, err));
    notices_start(&set->base);
    TRY(library_load_backends(facts, err));
    ggml_backend_dev_t host = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
    if (host == NULL && facts->module_error.message[0] != '\0') {
        return error_set(err, ERROR_UNSUPPORTED, "%s", facts->module_error.message);
    }
    if (host == NULL) {
        return error_set(err, ERROR_UNSUPPORTED, "the ggml in %s has no backend for this CPU",
                         facts->folder);
    }
    if (workers != NULL) {
        TRY(add_workers(set, workers, err));
    }
    for (size_t i = 0; i < ggml_backend_dev_count(); i++) {
        const enum ggml_backend_dev_type type = ggml_backend_dev_type(ggml_backend_dev_get(i));
        if (type == GGML_BACKEND_DEVICE_TYPE_GPU || type == GGML_BACKEND_DEVICE_TYPE_IGPU) {
            add_device(set, ggml_backend_dev_get(i),
                       type == GGML_BACKEND_DEVICE_TYPE_GPU ? DEVICE_GPU : DEVICE_INTEGRATED);
        }
    }
    add_device(set, host, DEVICE_HOST);
    return ERROR_NONE;
}

error_code backends_start(backend_set *set, size_t device, size_t n_threads, error_info *err) {
    if (set->backends[device] != NULL) {
        return ERROR_NONE;
    }
    set->backends[device] = ggml_backend_dev_init(set->handles[device], NULL);
    if (set->backends[device] == NULL) {
        return error_set(err, ERROR_IO, "cannot start %s", set->base.devices[device].name);
    }
    void *set_threads = ggml_backend_reg_get_proc_address(
        ggml_backend_dev_backend_reg(set->handles[device]), "ggml_backend_set_n_threads");
    if (set_threads != NULL) {
        ((ggml_backend_set_n_threads_t)set_threads)(set->backends[device], (int)n_threads);
    }
    return ERROR_NONE;
}

void backends_stop(backend_set *set) {
    for (size_t i = 0; i < set->base.n_devices; i++) {
        ggml_backend_free(set->backends[i]);
    }
    notices_stop(&set->base);
}

void backends_wait(const backend_set *set) {
    for (size_t i = 0; i < set->base.n_devices; i++) {
        if (set->backends[i] != NULL) {
            ggml_backend_synchronize(set->backends[i]);
        }
    }
}

void backends_ping(const backend_set *set) {
    for (size_t i = 0; i < set->base.n_devices; i++) {
        size_t free_bytes = 0;
        size_t total_bytes = 0;
        if (set->base.devices[i].kind == DEVICE_REMOTE && set->backends[i] != NULL) {
            ggml_backend_dev_memory(set->handles[i], &free_bytes, &total_bytes);
        }
    }
}

error_code backends_serve(const backend_set *set, const size_t *devices, size_t n_devices,
                          const char *endpoint, size_t n_threads, error_info *err) {
    void *function = NULL;
    TRY(find_rpc_function("ggml_backend_rpc_start_server", &function, err));
    ggml_backend_dev_t handles[GPU_MAX_DEVICES];
    for (size_t i = 0; i < n_devices; i++) {
        handles[i] = set->handles[devices[i]];
    }
    ((start_server_function *)function)(endpoint, NULL, n_threads, n_devices, handles);
    return error_set(err, ERROR_IO, "cannot serve at %s", endpoint);
}

ggml_backend_buffer_type_t backends_host_memory(const backend_set *set, size_t device) {
    ggml_backend_buffer_type_t pinned = ggml_backend_dev_host_buffer_type(set->handles[device]);
    return pinned != NULL ? pinned : ggml_backend_cpu_buffer_type();
}

error_code backends_out_of_memory(const char *memory, size_t n_bytes, const char *what,
                                  error_info *err) {
    return error_set(err, ERROR_MEMORY,
                     "cannot allocate %zu MiB on %s for %s: lower -c, -ub or -ngl, use --cpu-moe, "
                     "or raise -fitt",
                     size_div_up(n_bytes, MIB), memory, what);
}

tensor backends_bytes(ggml_backend_buffer_t buffer, void *address, size_t n_bytes) {
    /* Every backend copies f16, and every plane's pages are a whole number of them. */
    ASSERT(n_bytes % sizeof(ggml_fp16_t) == 0);
    return (tensor){
        .type = GGML_TYPE_F16,
        .buffer = buffer,
        .ne = {(int64_t)(n_bytes / sizeof(ggml_fp16_t)), 1, 1, 1},
        .nb = {sizeof(ggml_fp16_t), n_bytes, n_bytes, n_bytes},
        .data = address,
    };
}
