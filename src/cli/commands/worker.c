/* worker.c: `lockstep worker`, and --list-devices. */
#include "base/log.h"
#include "cli/commands/commands.h"
#include "exec/ggml/devices.h"

error_code devices_main(arena *mem, const flags *f, error_info *err) {
    (void)mem;
    return devices_list(f->rpc_servers, stdout, err);
}

error_code worker_main(arena *mem, const flags *f, error_info *err) {
    if (f->port == 0) {
        return error_set(err, ERROR_INPUT, "a worker needs a fixed port");
    }
    const char *endpoint = arena_printf(mem, "%s:%d", f->host, (int)f->port);
    if (endpoint == NULL) {
        return error_memory(err);
    }
    if (!str_starts_with(str_from(f->host), STR("127.")) && strcmp(f->host, "localhost") != 0) {
        log_write(LOG_WARNING,
                  "the protocol has no authentication: whoever reaches %s controls this process",
                  endpoint);
    }
    TRY(os_signal_set(OS_SIGNAL_BROKEN_PIPE, OS_SIGNAL_IGNORE, err));
    TRY(os_signal_set(OS_SIGNAL_INTERRUPT, OS_SIGNAL_EXIT, err));
    TRY(os_signal_set(OS_SIGNAL_TERMINATE, OS_SIGNAL_EXIT, err));
    const size_t n_threads = f->n_threads > 0 ? (size_t)f->n_threads : os_usable_cores();
    return devices_serve(f->devices, endpoint, n_threads, err);
}
