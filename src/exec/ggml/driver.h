/* driver.h: all that the ggml executor asks of devices. The plug-in implements it.
 *
 * A driver holds weights and planes, and runs batches on them. It knows nothing of sequences: a
 * batch says which rows of which pool it reads and writes. One thread at a time, but for `health`.
 */
#pragma once
#include "base/log.h"
#include "exec/encoder_runner.h"
#include "exec/ggml/layout.h"

enum {
    /* The target is network 0, and the others are its companions. */
    DRIVER_MAX_NETWORKS = 4,
    NO_ROW = -1,
};

typedef enum { DEVICE_HOST, DEVICE_GPU, DEVICE_INTEGRATED, DEVICE_REMOTE } device_kind;

typedef struct {
    char name[32]; /* "CUDA0" */
    char description[128];
    char id[32]; /* its place on the bus, or empty */
    device_kind kind;
    size_t free_bytes, total_bytes; /* when the driver was opened; 0 if it cannot tell */
} gpu_device;

/* Where one sequence's first `n_entries` lie. */
typedef struct {
    size_t n_entries;
    const uint32_t *device_pages; /* for each of its pages, the page of the global pool's cells */
    size_t ring;
} cell_map;

static inline size_t cell_of(const layout *l, const cell_map *map, pool_kind kind, size_t index) {
    return kind == POOL_WINDOW
               ? map->ring * l->ring_cells + index % l->ring_cells
               : (size_t)map->device_pages[index / PAGE_CELLS] * PAGE_CELLS + index % PAGE_CELLS;
}

typedef struct {
    pool_kind pool;
    ledger_range rows;
    uint8_t *bytes; /* in host memory: [rows][the pool's row_bytes] */
} row_run;

/* Rows of the recurrent pool, which are never the same, and of the tape. */
typedef struct {
    int32_t n_rows;
    int32_t from; /* NO_ROW for the state of an empty sequence */
    int32_t to;
    int32_t tape_row; /* where its inputs are kept, so that some can be run again; or NO_ROW */
} recurrence;

typedef struct {
    exec_item item; /* its handles mean nothing here */
    cell_map own, source;
    recurrence state;
} batch_item;

/* For the rows whose logits are wanted, until the network's next run. */
typedef struct {
    const float *logits; /* [rows][n_vocab]; with `n_best`, only the rows that were fetched */
    const float *extra;
    size_t n_best;               /* of each row's logits; or 0 */
    const uint32_t *best_tokens; /* [rows][n_best] */
    const float *best_values;
    const float *sums; /* [rows], of all the logits */
    bool was_cold;
} batch_result;

/* What has left a device's fast path so far: a sentence each, with its remedy. The log has them
 * too, after "slow path: ". */
typedef struct {
    char lines[8][320];
    size_t count;
} fallback_list;

/* Host memory for a step's inputs, with room to prepare the next step's while that one runs. */
static inline size_t driver_staging_bytes(size_t input_bytes) {
    return input_bytes + size_min(input_bytes, (size_t)64 * MIB);
}

typedef struct {
    char version[32], folder[1024];
    char gpu_backend[32];    /* the first that has loaded, such as "CUDA"; or empty */
    error_info module_error; /* of the first that has not; or empty */
} ggml_facts;

typedef struct driver driver;

typedef struct {
    void (*close)(driver *d);
    /* What a target and its companion, which may be NULL, would take for their steps on each device
     * but the host, beside weights and state. It takes none of that memory. */
    error_code (*measure)(driver *d, const layout *l, const layout *companion,
                          size_t buffer_bytes[GPU_MAX_DEVICES], error_info *err);
    /* `l` must outlive the network. */
    error_code (*load)(driver *d, size_t net, const layout *l, error_info *err);
    void (*unload)(driver *d, size_t net);
    error_code (*run)(driver *d, size_t net, const batch_item *items, size_t n_items,
                      batch_result *out, error_info *err);
    /* Brings one whole row of the last batch's logits, before any replay. */
    error_code (*fetch)(driver *d, size_t net, size_t row, error_info *err);
    /* A batch without logits may still be running when `run` returns. */
    void (*wait)(driver *d);
    /* Runs the first rows of what the last batch taped, in place of all of them. */
    error_code (*replay)(driver *d, size_t net, recurrence kept, error_info *err);
    /* Copies cells of the global pool to others that they do not overlap. */
    error_code (*move)(driver *d, size_t net, ledger_range from, size_t to, error_info *err);
    /* Runs are within layout_max_runs and layout_transfer_bytes. A read may return at once: its
     * bytes have arrived after finish_read, or after the network's next read, write or run. That
     * run must not write the rows. */
    error_code (*read)(driver *d, size_t net, const row_run *runs, size_t n_runs, error_info *err);
    void (*finish_read)(driver *d, size_t net);
    error_code (*write)(driver *d, size_t net, const row_run *runs, size_t n_runs, error_info *err);
    /* Asks each remote device for a sign of life. */
    void (*ping)(driver *d);
    /* NULL in a driver that cannot lose its devices. Otherwise, how often it has: every row of
     * every pool is gone then, and the verbs above fail until it has loaded the networks again. */
    size_t (*count_losses)(driver *d);
    error_code (*health)(driver *d, error_info *err);
    /* NULL in a driver that runs no encoders. The first says what one would take on a device, and
     * fails if that lacks one of its ops. The second takes none of that memory yet. */
    error_code (*encoder_measure)(driver *d, size_t device, const encoder_program *p,
                                  size_t *n_bytes, error_info *err);
    error_code (*encoder_create)(driver *d, size_t device, const encoder_program *p,
                                 size_t n_threads, encoder_runner **out, error_info *err);
} driver_verbs;

struct driver {
    const driver_verbs *verbs;
    gpu_device devices[GPU_MAX_DEVICES]; /* remote ones first; the last is the host */
    size_t n_devices;
    fallback_list fallbacks;
    ggml_facts ggml;
};

/* The plug-in shares these structures with the program, so the two must come from one build. */
#define GPU_PLUGIN_STAMP                                                                           \
    (sizeof(op) ^ sizeof(program) << 10 ^ sizeof(layout) << 20 ^ sizeof(batch_item) << 30 ^        \
     (sizeof(driver_verbs) + sizeof(driver)) << 40 ^ (size_t)OP_KEEP_OUTPUTS << 50)

typedef struct {
    const char *version;
    size_t stamp;
    /* It has its own copy of the code that it needs, but the log is the program's. Call it first.
     */
    void (*set_log)(void (*write)(log_level level, const char *format, ...));
    /* `workers` is "host:port,...", or NULL. One that is reached at another address is
     * "host:port=host:port". */
    error_code (*open)(const char *workers, driver **out, error_info *err);
    /* Offers some of the driver's devices at "host:port". It returns only if that fails. */
    error_code (*serve)(driver *d, const size_t *devices, size_t n_devices, const char *endpoint,
                        size_t n_threads, error_info *err);
} gpu_plugin;

#define GPU_PLUGIN_SYMBOL "lockstep_gpu_plugin"
