/* rpc_key.c: the key that a server shares with its workers. */
#include "cli/load/load.h"
#include "exec/ggml/devices.h"
#include "exec/ggml/worker_key.h"

static error_code read_key_file(arena *mem, const char *path, str *key, error_info *err) {
    str text;
    TRY(load_text(mem, path, &text, err));
    const char *lines = arena_copy(mem, text.ptr, text.len);
    size_t n_keys = 0;
    for (str line; devices_next_item(&lines, "\n", &line);) {
        if (line.len > 0 && line.ptr[0] != '#') {
            *key = line;
            n_keys++;
        }
    }
    return n_keys == 1 ? ERROR_NONE
                       : error_set(err, ERROR_INPUT, "%s must hold one key, and has %zu lines",
                                   path, n_keys);
}

error_code load_rpc_key(arena *mem, const flags *f, const char **out, error_info *err) {
    str key = {0};
    if (f->rpc_key != NULL && f->rpc_key_file != NULL) {
        return error_set(err, ERROR_INPUT, "give --rpc-key or --rpc-key-file, and not both");
    }
    if (f->rpc_key_file != NULL) {
        TRY(read_key_file(mem, f->rpc_key_file, &key, err));
    } else if (f->rpc_key != NULL) {
        key = str_trim(str_from(f->rpc_key));
    } else {
        *out = NULL;
        return ERROR_NONE;
    }
    if (key.len < WORKER_KEY_MIN_BYTES) {
        return error_set(err, ERROR_INPUT,
                         "the workers' key has %zu characters, and needs %d against guessing",
                         key.len, WORKER_KEY_MIN_BYTES);
    }
    *out = arena_copy(mem, key.ptr, key.len);
    return *out != NULL ? ERROR_NONE : error_memory(err);
}
