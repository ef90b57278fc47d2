/* expert_upload.c: sends a device the experts that a large step uses. The workers unpack some into
 * pinned memory while those before them cross the bus, and those that the device has are copied
 * there. */
#include "exec/ggml/plugin/expert_cache.h"
#include "exec/ggml/plugin/handoff.h"

enum { BATCH_BYTES = 32 * MIB, TASKS_PER_EXPERT = 8 };

typedef struct {
    const network *net;
    uploader *u;
    size_t op_index;
    const tensor_info *source;
    tensor *matrix, *slots; /* the slots are a cache's, or have the held experts */
    size_t n_held;
    bool is_in_use; /* the matrix's memory, by the segment before */
    const int32_t *ids;
    size_t n_ids;
    const int32_t *batch; /* of experts */
    uint8_t *room;
} matrix_upload;

static void unpack_task(void *context, size_t task, size_t thread) {
    (void)thread;
    const matrix_upload *m = context;
    const size_t index = task / TASKS_PER_EXPERT;
    const expert_part part = {m->op_index, m->source, (size_t)m->batch[index],
                              task % TASKS_PER_EXPERT, TASKS_PER_EXPERT};
    host_experts_unpack(m->net->experts, part, m->room + index * m->matrix->nb[2]);
}

/* Some backends upload in a queue of their own, which would overtake that segment. */
static void await_matrix(matrix_upload *m) {
    if (m->is_in_use) {
        ggml_backend_synchronize(m->u->backend);
        m->is_in_use = false;
    }
}

/* Neighbours go as one copy. */
static void send_batch(matrix_upload *m, size_t n_experts) {
    const size_t n_bytes = m->matrix->nb[2];
    pool_run(m->net->set->workers, n_experts * TASKS_PER_EXPERT, unpack_task, m);
    await_matrix(m);
    for (size_t first = 0, end = 1; end <= n_experts; end++) {
        if (end == n_experts || m->batch[end] != m->batch[end - 1] + 1) {
            ggml_backend_tensor_set_async(m->u->backend, m->matrix, m->room + first * n_bytes,
                                          (size_t)m->batch[first] * n_bytes,
                                          (end - first) * n_bytes);
            first = end;
        }
    }
}

static void send_all(matrix_upload *m, const int32_t *experts, size_t n_experts) {
    const size_t n_bytes = m->matrix->nb[2];
    for (size_t first = 0, n = 0; first < n_experts; first += n) {
        n = size_min(n_experts - first, size_div_up(BATCH_BYTES, n_bytes));
        m->room = uploader_take(m->u, n_bytes, &n);
        m->batch = experts + first;
        send_batch(m, n);
    }
}

static tensor experts_in(const tensor *matrix, size_t first, size_t n_experts) {
    tensor some = *matrix;
    some.ne[2] = (int64_t)n_experts;
    some.nb[3] = n_experts * some.nb[2];
    some.data = (uint8_t *)matrix->data + first * matrix->nb[2];
    return some;
}

static void copy_from_slots(const matrix_upload *m, size_t expert, size_t slot, size_t n_experts) {
    tensor from = experts_in(m->slots, slot, n_experts);
    tensor to = experts_in(m->matrix, expert, n_experts);
    ggml_backend_tensor_copy_async(m->u->backend, m->u->backend, &from, &to);
}

/* Some kernels read past a row's end, and multiply that by zero. So it must be finite. */
static void clear_start(const matrix_upload *m, size_t expert) {
    const size_t padded_bytes = ggml_backend_buffer_get_alloc_size(m->matrix->buffer, m->matrix);
    const size_t n_bytes = size_min(padded_bytes - ggml_nbytes(m->matrix), m->matrix->nb[2]);
    if (n_bytes > 0) {
        size_t n_items = 1;
        uint8_t *zeros = memset(uploader_take(m->u, n_bytes, &n_items), 0, n_bytes);
        ggml_backend_tensor_set_async(m->u->backend, m->matrix, zeros, expert * m->matrix->nb[2],
                                      n_bytes);
    }
}

static void flag_used(const matrix_upload *m, int32_t *is_used) {
    memset(is_used, 0, (size_t)m->matrix->ne[2] * sizeof *is_used);
    for (size_t i = 0; i < m->n_ids; i++) {
        is_used[m->ids[i]] = true;
    }
}

/* `experts` is first a flag for each expert, and then the list of those that cross the bus. */
static void send_missing(matrix_upload *m, int32_t *experts) {
    flag_used(m, experts);
    size_t n_sent = 0;
    for (size_t expert = m->n_held; expert < (size_t)m->matrix->ne[2]; expert++) {
        if (experts[expert] && expert_cache_slot(m->net->cache, m->op_index, expert) == NO_SLOT) {
            experts[n_sent++] = (int32_t)expert;
        }
    }
    send_all(m, experts, n_sent);
}

static void write_others(matrix_upload *m, int32_t *is_used) {
    flag_used(m, is_used);
    await_matrix(m);
    if (m->n_held > 0) {
        copy_from_slots(m, 0, 0, m->n_held);
    }
    for (size_t expert = m->n_held; expert < (size_t)m->matrix->ne[2]; expert++) {
        const int32_t slot = expert_cache_slot(m->net->cache, m->op_index, expert);
        if (is_used[expert] && slot != NO_SLOT) {
            copy_from_slots(m, expert, (size_t)slot, 1);
        } else if (!is_used[expert] && expert > 0 && is_used[expert - 1]) {
            clear_start(m, expert);
        }
    }
}

void experts_upload(const network *net, const segment *s, const int32_t *ids, uploader *u,
                    int32_t *scratch) {
    const experts_call *call = &s->experts;
    op_tensor sources[MAX_OP_TENSORS];
    size_t index = op_tensors(&net->l->prog->ops[call->op_index], sources) - 1;
    while (sources[index].tensor != call->source) {
        index--;
    }
    matrix_upload m = {net,
                       u,
                       call->op_index,
                       call->source,
                       call->matrix,
                       .slots = net->parts[call->op_index].tensors[index],
                       .n_held = net->l->places[call->op_index].n_held_experts,
                       .is_in_use = call->is_routed,
                       .ids = ids,
                       .n_ids = call->ids.n_bytes / sizeof *ids};
    send_missing(&m, scratch);
    write_others(&m, scratch);
}
