/* worker.c: `lockstep worker`, and --list-devices. */
#include "cli/commands/commands.h"
#include "cli/load/load.h"
#include "exec/ggml/workers.h"

error_code devices_main(arena *mem, const flags *f, error_info *err) {
    device_source source = {.ggml_folder = f->ggml_folder, .workers = f->rpc_servers};
    TRY(f->rpc_servers != NULL ? load_rpc_key(mem, f, &source.key, err) : ERROR_NONE);
    return devices_list(&source, stdout, err);
}

error_code worker_main(arena *mem, const flags *f, error_info *err) {
    if (f->port == 0) {
        return error_set(err, ERROR_INPUT, "a worker needs a fixed port");
    }
    device_source source = {.ggml_folder = f->ggml_folder};
    TRY(load_rpc_key(mem, f, &source.key, err));
    TRY(os_signal_set(OS_SIGNAL_BROKEN_PIPE, OS_SIGNAL_IGNORE, err));
    TRY(os_signal_set(OS_SIGNAL_INTERRUPT, OS_SIGNAL_EXIT, err));
    TRY(os_signal_set(OS_SIGNAL_TERMINATE, OS_SIGNAL_EXIT, err));
    const size_t n_threads = f->n_threads > 0 ? (size_t)f->n_threads : os_usable_cores();
    return workers_serve(&source, f->devices, f->host, (uint16_t)f->port, n_threads, err);
}
