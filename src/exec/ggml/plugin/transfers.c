/* transfers.c: copies planes to and from the pinned buffer, and regroups them by row there. */
#include "exec/ggml/plugin/transfers.h"

/* A *block* is runs whose rows are adjacent. */
typedef struct {
    row_run run;
    ledger_range block;
    uint8_t *block_bytes; /* in the buffer */
} staged_run;

struct transfers {
    const layout *l;
    ggml_backend_buffer_t buffer;
    ggml_backend_t readers[GPU_MAX_DEVICES]; /* NULL where the steps' backend reads too */
    staged_run *staged;
    size_t n_staged;
    bool is_reading;
};

error_code transfers_create(network *net, error_info *err) {
    const layout *l = net->l;
    transfers *t = net->transfers = arena_alloc(net->mem, 1, sizeof *t);
    staged_run *staged = arena_alloc(net->mem, layout_max_runs(l), sizeof *staged);
    if (arena_failed(net->mem)) {
        return error_memory(err);
    }
    *t = (transfers){.l = l, .staged = staged};
    size_t device = backends_host(net->set);
    for (const plane *p = l->planes; p < l->planes + l->n_planes; p++) {
        if (backends_is_local_gpu(net->set, p->device)) {
            device = p->device;
            if (p->pool != POOL_GLOBAL && t->readers[device] == NULL) {
                t->readers[device] = ggml_backend_dev_init(net->set->handles[device], NULL);
            }
        } else if (net->set->base.devices[p->device].kind == DEVICE_INTEGRATED) {
            device = p->device;
        }
    }
    ggml_backend_buffer_type_t memory = backends_host_memory(net->set, device);
    const size_t n_bytes = layout_transfer_bytes(l);
    if (n_bytes > 0 && (t->buffer = ggml_backend_buft_alloc_buffer(memory, n_bytes)) == NULL) {
        return backends_out_of_memory(ggml_backend_buft_name(memory), n_bytes, "checkpoints", err);
    }
    return ERROR_NONE;
}

void transfers_destroy(transfers *t) {
    if (t != NULL) {
        ASSERT(!t->is_reading);
        for (size_t d = 0; d < GPU_MAX_DEVICES; d++) {
            ggml_backend_free(t->readers[d]);
        }
        ggml_backend_buffer_free(t->buffer);
    }
}

/* Earlier steps and transfers end first. */
static void stage(const network *net, const row_run *runs, size_t n_runs) {
    transfers *t = net->transfers;
    transfers_finish_read(net);
    backends_wait(net->set);
    ASSERT(n_runs <= layout_max_runs(t->l));
    uint8_t *base = ggml_backend_buffer_get_base(t->buffer);
    size_t n_bytes = 0;
    for (size_t begin = 0, end = 1; begin < n_runs; begin = end++) {
        while (end < n_runs && runs[end].pool == runs[begin].pool &&
               runs[end].rows.begin == runs[end - 1].rows.end) {
            end++;
        }
        const ledger_range block = {runs[begin].rows.begin, runs[end - 1].rows.end};
        for (size_t i = begin; i < end; i++) {
            t->staged[i] = (staged_run){runs[i], block, base + n_bytes};
        }
        n_bytes += ledger_range_count(block) * t->l->row_bytes[runs[begin].pool];
    }
    ASSERT(n_bytes <= ggml_backend_buffer_get_size(t->buffer));
    t->n_staged = n_runs;
}

static ggml_backend_t reader_of(const network *net, size_t device) {
    ggml_backend_t own = net->transfers->readers[device];
    return own != NULL ? own : net->set->backends[device];
}

static void copy_block(const network *net, const staged_run *s, bool to_host) {
    const size_t n_rows = ledger_range_count(s->block);
    for (size_t i = 0; i < net->l->n_planes; i++) {
        const plane *p = &net->l->planes[i];
        if (p->pool != s->run.pool || p->row_bytes == 0) {
            continue;
        }
        uint8_t *bytes = s->block_bytes + n_rows * p->offset_bytes;
        const size_t offset_bytes = s->block.begin * p->row_bytes;
        if (to_host) {
            ggml_backend_tensor_get_async(reader_of(net, p->device), net->planes[i], bytes,
                                          offset_bytes, n_rows * p->row_bytes);
        } else {
            ggml_backend_tensor_set_async(net->set->backends[p->device], net->planes[i], bytes,
                                          offset_bytes, n_rows * p->row_bytes);
        }
    }
}

static void start_copies(const network *net, bool to_host) {
    const transfers *t = net->transfers;
    for (const staged_run *s = t->staged; s < t->staged + t->n_staged; s++) {
        if (s->run.rows.begin == s->block.begin) {
            copy_block(net, s, to_host);
        }
    }
}

/* One plane of one run. Threads share these out, since fresh pages are slow to touch. */
static void regroup(void *context, size_t task, size_t thread) {
    (void)thread;
    const transfers *t = context;
    const staged_run *s = &t->staged[task / t->l->n_planes];
    const plane *p = &t->l->planes[task % t->l->n_planes];
    if (p->pool != s->run.pool) {
        return;
    }
    uint8_t *by_plane = s->block_bytes + ledger_range_count(s->block) * p->offset_bytes +
                        (s->run.rows.begin - s->block.begin) * p->row_bytes;
    uint8_t *by_row = s->run.bytes + p->offset_bytes;
    for (size_t row = s->run.rows.begin; row < s->run.rows.end; row++) {
        memcpy(t->is_reading ? by_row : by_plane, t->is_reading ? by_plane : by_row, p->row_bytes);
        by_plane += p->row_bytes;
        by_row += t->l->row_bytes[p->pool];
    }
}

void transfers_read(const network *net, const row_run *runs, size_t n_runs) {
    stage(net, runs, n_runs);
    start_copies(net, true);
    net->transfers->is_reading = true;
}

void transfers_finish_read(const network *net) {
    transfers *t = net->transfers;
    if (!t->is_reading) {
        return;
    }
    bool has_waited[GPU_MAX_DEVICES] = {false};
    for (const plane *p = t->l->planes; p < t->l->planes + t->l->n_planes; p++) {
        if (!has_waited[p->device]) {
            ggml_backend_synchronize(reader_of(net, p->device));
            has_waited[p->device] = true;
        }
    }
    pool_run(net->set->workers, t->n_staged * t->l->n_planes, regroup, t);
    t->is_reading = false;
}

/* On the steps' own queue, so the next step follows the copies without a wait. */
void transfers_write(const network *net, const row_run *runs, size_t n_runs) {
    stage(net, runs, n_runs);
    pool_run(net->set->workers, n_runs * net->l->n_planes, regroup, net->transfers);
    start_copies(net, false);
}
