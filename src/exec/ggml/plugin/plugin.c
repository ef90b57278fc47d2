/* plugin.c: the plug-in's one symbol, and the driver's verbs. */
#include <stdarg.h>

#include "base/mem.h"
#include "exec/ggml/plugin/encoder.h"
#include "exec/ggml/plugin/graph_cache.h"
#include "exec/ggml/plugin/measure.h"
#include "exec/ggml/plugin/transfers.h"

static void (*program_log)(log_level level, const char *format, ...);

static void set_log(void (*write)(log_level level, const char *format, ...)) {
    program_log = write;
}

/* In place of base/log.c's. */
void log_write(log_level level, const char *format, ...) {
    char line[2048];
    va_list args;
    va_start(args, format);
    vsnprintf(line, sizeof line, format, args);
    va_end(args);
    program_log(level, "%s", line);
}

static backend_set *set_of(driver *d) {
    return (backend_set *)d;
}

static void close_driver(driver *d) {
    backends_stop(set_of(d));
    pool_destroy(set_of(d)->workers);
    mem_free(d);
}

static error_code measure(driver *d, const layout *l, const layout *companion,
                          size_t buffer_bytes[GPU_MAX_DEVICES], error_info *err) {
    return measure_buffers(set_of(d), l, companion, buffer_bytes, err);
}

static error_code load(driver *d, size_t net, const layout *l, error_info *err) {
    backend_set *set = set_of(d);
    return network_create(set, l, net > 0 ? set->networks[0] : NULL, &set->networks[net], err);
}

static void unload(driver *d, size_t net) {
    network_destroy(set_of(d)->networks[net]);
    set_of(d)->networks[net] = NULL;
}

static error_code run(driver *d, size_t net, const batch_item *items, size_t n_items,
                      batch_result *out, error_info *err) {
    return graph_cache_run(set_of(d)->networks[net], items, n_items, out, err);
}

static error_code fetch(driver *d, size_t net, size_t row, error_info *err) {
    (void)err;
    graph_cache_fetch(set_of(d)->networks[net], row);
    return ERROR_NONE;
}

static void wait_for_runs(driver *d) {
    queue_drain(set_of(d));
}

static error_code replay(driver *d, size_t net, recurrence kept, error_info *err) {
    return graph_cache_replay(set_of(d)->networks[net], kept, err);
}

static error_code move(driver *d, size_t net, ledger_range from, size_t to, error_info *err) {
    (void)err;
    cells_move(set_of(d)->networks[net], from, to);
    return ERROR_NONE;
}

static error_code read_rows(driver *d, size_t net, const row_run *runs, size_t n_runs,
                            error_info *err) {
    (void)err;
    transfers_read(set_of(d)->networks[net], runs, n_runs);
    return ERROR_NONE;
}

static void finish_read(driver *d, size_t net) {
    transfers_finish_read(set_of(d)->networks[net]);
}

static error_code write_rows(driver *d, size_t net, const row_run *runs, size_t n_runs,
                             error_info *err) {
    (void)err;
    transfers_write(set_of(d)->networks[net], runs, n_runs);
    return ERROR_NONE;
}

static void ping(driver *d) {
    backends_ping(set_of(d));
}

static const driver_verbs verbs = {
    .close = close_driver,
    .measure = measure,
    .load = load,
    .unload = unload,
    .run = run,
    .fetch = fetch,
    .wait = wait_for_runs,
    .replay = replay,
    .move = move,
    .read = read_rows,
    .finish_read = finish_read,
    .write = write_rows,
    .ping = ping,
    .encoder_measure = device_encoder_measure,
    .encoder_create = device_encoder_create,
};

static error_code open_driver(const char *workers, driver **out, error_info *err) {
    backend_set *set = mem_alloc(1, sizeof *set);
    if (set == NULL) {
        return error_memory(err);
    }
    set->base.verbs = &verbs;
    const error_code code = backends_find(set, workers, err);
    if (code != ERROR_NONE) {
        close_driver(&set->base);
        return code;
    }
    *out = &set->base;
    return ERROR_NONE;
}

static error_code serve(driver *d, const size_t *devices, size_t n_devices, const char *endpoint,
                        size_t n_threads, error_info *err) {
    return backends_serve(set_of(d), devices, n_devices, endpoint, n_threads, err);
}

__attribute__((visibility("default"))) const gpu_plugin lockstep_gpu_plugin = {
    LOCKSTEP_VERSION, GPU_PLUGIN_STAMP, set_log, open_driver, serve};
