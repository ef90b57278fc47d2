/* weights.c: a network's weights and constants on its devices, each held once on each. */
#include <math.h>
#include <stdatomic.h>

#include "base/log.h"
#include "exec/ggml/plugin/expert_cache.h"
#include "exec/ggml/plugin/handoff.h"

enum { READ_BYTES = 1 << 20, UPLOAD_BYTES = 32 << 20, PROBE_ROWS = 512 };

static error_code check_type(const tensor_info *source, error_info *err) {
    if ((int)source->type >= GGML_TYPE_COUNT) {
        return error_set(
            err, ERROR_UNSUPPORTED,
            "tensor %.100s is of %s, which this ggml lacks; use a newer ggml, or -ngl 0",
            source->name, weight_format_of(source->type)->name);
    }
    return ERROR_NONE;
}

static tensor *new_weight(ggml_context *ctx, op_tensor source) {
    const size_t *dims = source.tensor->dims;
    tensor *t = ggml_new_tensor_4d(
        ctx, source.is_matrix ? (enum ggml_type)source.tensor->type : GGML_TYPE_F32,
        (int64_t)dims[0], (int64_t)dims[1], (int64_t)dims[2], (int64_t)dims[3]);
    return ggml_set_name(t, source.tensor->name);
}

static bool can_multiply(ggml_backend_dev_t handle, ggml_backend_buffer_type_t memory,
                         op_tensor source, const op *o) {
    ggml_context *ctx = ggml_init(
        (struct ggml_init_params){.mem_size = 4 * ggml_tensor_overhead(), .no_alloc = true});
    tensor *w = new_weight(ctx, source);
    w->buffer = ggml_backend_buft_alloc_buffer(memory, 0);
    const int64_t n_used = o->kind == OP_EXPERTS ? (int64_t)o->experts.n_used : 0;
    tensor *product =
        n_used > 0
            ? ggml_mul_mat_id(ctx, w,
                              ggml_new_tensor_3d(ctx, GGML_TYPE_F32, w->ne[0], n_used, PROBE_ROWS),
                              ggml_new_tensor_2d(ctx, GGML_TYPE_I32, n_used, PROBE_ROWS))
            : ggml_mul_mat(ctx, w,
                           ggml_new_tensor_3d(ctx, GGML_TYPE_F32, w->ne[0], PROBE_ROWS, w->ne[2]));
    const bool is_supported = ggml_backend_dev_supports_op(handle, product);
    ggml_backend_buffer_free(w->buffer);
    ggml_free(ctx);
    return is_supported;
}

/* The host repacks the matrices that it can, unless a GPU is to read them too. */
static ggml_backend_buffer_type_t memory_for(const network *net, size_t device, op_tensor source,
                                             const op *o) {
    ggml_backend_dev_t handle = net->set->handles[device];
    if (device == backends_host(net->set) && source.is_matrix && !net->offloads_layers &&
        o->kind != OP_HEAD_MATMUL) {
        void *list = ggml_backend_reg_get_proc_address(ggml_backend_dev_backend_reg(handle),
                                                       "ggml_backend_dev_get_extra_bufts");
        ggml_backend_buffer_type_t *next =
            list != NULL ? ((ggml_backend_dev_get_extra_bufts_t)list)(handle) : NULL;
        for (; next != NULL && *next != NULL; next++) {
            if (can_multiply(handle, *next, source, o)) {
                return *next;
            }
        }
    }
    return ggml_backend_dev_buffer_type(handle);
}

static tensor *find_weight(const network *net, op_tensor source, size_t device) {
    for (; net != NULL; net = net->target) {
        for (const weight *w = net->weights; w < net->weights + net->n_weights; w++) {
            if (w->source.tensor == source.tensor && w->source.is_matrix == source.is_matrix &&
                w->device == device) {
                return w->loaded;
            }
        }
    }
    return NULL;
}

static tensor *declare_weight(network *net, op_tensor source, size_t device, const op *o) {
    tensor *found = find_weight(net, source, device);
    if (found != NULL) {
        return found;
    }
    weight *w = &net->weights[net->n_weights++];
    *w = (weight){.source = source, .device = device};
    return w->loaded =
               new_weight(network_group(net, memory_for(net, device, source, o), true), source);
}

/* The first experts of a matrix that stays in host memory. */
static tensor *declare_held(network *net, op_tensor source, op_place place) {
    const size_t *dims = source.tensor->dims;
    weight *w = &net->weights[net->n_weights++];
    *w = (weight){.source = source, .device = place.device};
    return w->loaded = ggml_new_tensor_3d(network_device_group(net, place.device, true),
                                          (enum ggml_type)source.tensor->type, (int64_t)dims[0],
                                          (int64_t)dims[1], place.n_held_experts);
}

static const lookup_table *find_table(const network *net, const tensor_info *source) {
    for (size_t i = 0; i < net->n_tables; i++) {
        if (net->tables[i].source == source) {
            return &net->tables[i];
        }
    }
    return net->target != NULL ? find_table(net->target, source) : NULL;
}

static error_code open_table(network *net, const tensor_info *source, const lookup_table **out,
                             error_info *err) {
    *out = find_table(net, source);
    if (source == NULL || *out != NULL) {
        return ERROR_NONE;
    }
    TRY(check_type(source, err));
    lookup_table *table = &net->tables[net->n_tables++];
    *table = (lookup_table){.source = source,
                            .is_mapped = !net->l->limits.no_mapping && model_file_can_map(source)};
    *out = table;
    return table->is_mapped ? model_file_map(source, &table->mapping, err) : ERROR_NONE;
}

/* The table that the op rotates by; or NULL. */
static const rope_table *rope_of(const program *prog, const op *o) {
    return o->kind == OP_ROPE ? &prog->ropes[o->rope.table]
           : o->kind == OP_CHOOSE && o->choose.pooling == POOLING_MEAN
               ? &prog->ropes[o->choose.rope]
           : o->kind == OP_COMPRESS ? &prog->ropes[o->compress.rope]
                                    : NULL;
}

/* Neighbouring layers share one constant. */
static tensor *declare_constant(network *net, size_t index, size_t width, size_t n_rows) {
    const layout *l = net->l;
    const op *o = &l->prog->ops[index];
    for (size_t i = 0; i < index; i++) {
        const op *earlier = &l->prog->ops[i];
        tensor *constant = net->parts[i].constant;
        if (constant != NULL && (size_t)constant->ne[0] == width &&
            l->places[i].device == l->places[index].device &&
            rope_of(l->prog, earlier) == rope_of(l->prog, o)) {
            return constant;
        }
    }
    return ggml_new_tensor_2d(network_device_group(net, l->places[index].device, false),
                              o->kind == OP_SCAN ? GGML_TYPE_I32 : GGML_TYPE_F32, (int64_t)width,
                              (int64_t)n_rows);
}

static error_code declare_op(network *net, size_t index, error_info *err) {
    const layout *l = net->l;
    const op *o = &l->prog->ops[index];
    const op_place place = l->places[index];
    op_parts *parts = &net->parts[index];
    op_tensor sources[MAX_OP_TENSORS];
    const bool may_run_here = !place.is_native || net->offloads_experts || place.n_cache_slots > 0;
    for (size_t i = 0, n = may_run_here ? op_tensors(o, sources) : 0; i < n; i++) {
        TRY(check_type(sources[i].tensor, err));
        if (!place.is_native || !sources[i].is_matrix) {
            parts->tensors[i] = declare_weight(net, sources[i], place.device, o);
        } else if (place.n_held_experts > 0) {
            parts->tensors[i] = declare_held(net, sources[i], place);
        }
    }
    if (place.n_cache_slots > 0) {
        TRY(expert_cache_declare(net, index, err));
    }
    if (o->kind == OP_EMBED) {
        TRY(open_table(net, o->embed.tokens, &parts->tokens, err));
        TRY(open_table(net, o->embed.positions, &parts->positions, err));
    } else if (o->kind == OP_SCAN) { /* the index of the one state that a node is given */
        parts->constant = declare_constant(net, index, 1, 1);
    } else if (o->kind == OP_NGRAMS) {
        model_file_keep_on_disk(o->ngrams.table);
    } else if (rope_of(l->prog, o) != NULL) {
        parts->constant = declare_constant(net, index, rope_of(l->prog, o)->n_pairs, 1);
    } else if (o->kind == OP_ATTENTION) {
        const layout *owner = o->attention.reads_source ? net->target->l : l;
        const size_t width = layout_head_width(owner, o->attention.cache);
        /* A latent is rotated apart from the rest of its key. */
        const size_t both = width | program_cache_of(l->prog, o)->latent_width;
        const size_t order = both & -both;
        if (owner->limits.key_type > CACHE_BF16 || owner->limits.value_type > CACHE_BF16) {
            parts->constant = declare_constant(net, index, order, order);
        }
    }
    return ERROR_NONE;
}

/* It takes experts that all of a prompt's rows go through, which the last layer's are not. */
static bool may_offload_experts(const layout *l) {
    bool has_any = false;
    bool has_all_rows = true;
    for (size_t i = 0; i < l->prog->n_ops; i++) {
        if (l->places[i].is_native && !l->places[i].may_offload) {
            return false;
        }
        has_all_rows &= l->prog->ops[i].kind != OP_KEEP_OUTPUTS;
        has_any |= l->places[i].is_native && has_all_rows;
    }
    return has_any;
}

error_code weights_declare(network *net, error_info *err) {
    const size_t n_ops = net->l->prog->n_ops;
    net->weights = arena_alloc(net->mem, n_ops, MAX_OP_TENSORS * sizeof *net->weights);
    net->tables = arena_alloc(net->mem, n_ops, 2 * sizeof *net->tables);
    if (arena_failed(net->mem)) {
        return error_memory(err);
    }
    net->offloads_experts = may_offload_experts(net->l);
    for (size_t i = 0; i < n_ops; i++) {
        TRY(declare_op(net, i, err));
    }
    return ERROR_NONE;
}

typedef struct {
    const tensor_info *source;
    uint8_t *out;
    size_t first_row, n_rows;
    size_t row_bytes, task_rows;
    atomic_int code; /* the first failure's, whose thread then writes `err` */
    error_info *err;
} read_job;

static void read_task(void *context, size_t task, size_t thread) {
    (void)thread;
    read_job *job = context;
    const size_t begin = task * job->task_rows;
    const size_t end = size_min(begin + job->task_rows, job->n_rows);
    error_info err;
    int none = ERROR_NONE;
    const error_code code =
        model_file_read_rows(job->source, job->first_row + begin, job->first_row + end,
                             job->out + begin * job->row_bytes, &err);
    if (code != ERROR_NONE && atomic_compare_exchange_strong(&job->code, &none, (int)code)) {
        *job->err = err;
    }
}

static error_code read_rows(const network *net, const tensor_info *source, size_t first_row,
                            size_t n_rows, void *out, error_info *err) {
    read_job job = {source, out, first_row, n_rows, .err = err};
    job.row_bytes = weight_row_bytes(source->type, source->dims[0]);
    job.task_rows = size_div_up(READ_BYTES, job.row_bytes);
    pool_run(net->set->workers, size_div_up(n_rows, job.task_rows), read_task, &job);
    return (error_code)atomic_load(&job.code);
}

static error_code read_whole(const network *net, const tensor_info *source, void *out,
                             error_info *err) {
    return read_rows(net, source, 0, tensor_row_count(source), out, err);
}

static bool is_streamed(const network *net, const weight *w) {
    return w->source.is_matrix && w->loaded->nb[1] <= UPLOAD_BYTES &&
           uploader_overlaps(net->set, w->device);
}

static error_code stream_weight(const network *net, const weight *w, uploader *u, error_info *err) {
    const size_t row_bytes = w->loaded->nb[1];
    const size_t n_all = (size_t)ggml_nrows(w->loaded);
    for (size_t row = 0, n_rows = 0; row < n_all; row += n_rows) {
        n_rows = n_all - row;
        uint8_t *bytes = uploader_take(u, row_bytes, &n_rows);
        TRY(read_rows(net, w->source.tensor, row, n_rows, bytes, err));
        ggml_backend_tensor_set_async(u->backend, w->loaded, bytes, row * row_bytes,
                                      n_rows * row_bytes);
    }
    return ERROR_NONE;
}

/* One part crosses the bus while the next is read. */
static error_code stream_weights(const network *net, size_t device, error_info *err) {
    uploader u = {0};
    error_code code = ERROR_NONE;
    for (size_t i = 0; code == ERROR_NONE && i < net->n_weights; i++) {
        const weight *w = &net->weights[i];
        if (w->device == device && is_streamed(net, w)) {
            code =
                u.staging == NULL ? uploader_open(net->set, device, UPLOAD_BYTES, &u, err) : code;
            code = code == ERROR_NONE ? stream_weight(net, w, &u, err) : code;
        }
    }
    uploader_close(&u);
    return code;
}

/* `staging` has room for the tensor, and for as much again unless it is a matrix. */
static error_code load_weight(const network *net, const weight *w, uint8_t *staging,
                              error_info *err) {
    const tensor_info *source = w->source.tensor;
    const size_t n_bytes = ggml_nbytes(w->loaded);
    const size_t n_rows = (size_t)ggml_nrows(w->loaded);
    if (w->source.is_matrix && ggml_backend_buffer_is_host(w->loaded->buffer)) {
        return read_rows(net, source, 0, n_rows, w->loaded->data, err);
    }
    TRY(read_rows(net, source, 0, n_rows, w->source.is_matrix ? staging : staging + n_bytes, err));
    if (!w->source.is_matrix) {
        weight_format_of(source->type)
            ->decode(staging + n_bytes, (float *)staging, n_bytes / sizeof(float));
    }
    ggml_backend_tensor_set(w->loaded, staging, 0, n_bytes);
    return ERROR_NONE;
}

static void load_constant(const network *net, const op *o, tensor *constant, float *values) {
    if (o->kind == OP_SCAN) {
        ggml_backend_tensor_set(constant, &(int32_t){0}, 0, sizeof(int32_t));
        return;
    }
    const size_t width = (size_t)constant->ne[0];
    const rope_table *rope = rope_of(net->l->prog, o);
    for (size_t i = 0; i < (size_t)ggml_nelements(constant); i++) {
        if (rope != NULL) {
            /* With a base of 1, ggml rotates pair i by the position over this. */
            values[i] = 1 / (fabsf(rope->frequencies[i]) > 1e-30f ? rope->frequencies[i] : 1e-30f);
        } else {
            const bool is_odd = __builtin_parityl(i / width & i % width);
            values[i] = (is_odd ? -1.0f : 1.0f) / sqrtf((float)width);
        }
    }
    ggml_backend_tensor_set(constant, values, 0, ggml_nbytes(constant));
}

static error_code load_tensors(const network *net, uint8_t *staging, error_info *err) {
    for (size_t device = 0; device < net->set->base.n_devices; device++) {
        TRY(stream_weights(net, device, err));
    }
    for (const weight *w = net->weights; w < net->weights + net->n_weights; w++) {
        if (!is_streamed(net, w)) {
            TRY(load_weight(net, w, staging, err));
        }
    }
    const tensor *last = NULL;
    for (size_t i = 0; i < net->l->prog->n_ops; i++) {
        if (net->parts[i].constant != NULL && net->parts[i].constant != last) {
            load_constant(net, &net->l->prog->ops[i], net->parts[i].constant, (float *)staging);
            last = net->parts[i].constant;
        }
    }
    return ERROR_NONE;
}

static error_code load_tables(network *net, error_info *err) {
    for (lookup_table *table = net->tables; table < net->tables + net->n_tables; table++) {
        if (!table->is_mapped) {
            const size_t n_bytes = op_tensor_bytes((op_tensor){table->source, true});
            void *bytes = os_pages_reserve(n_bytes, false);
            if (bytes == NULL) {
                return error_memory(err);
            }
            table->mapping = (os_mapping){bytes, n_bytes};
            TRY(read_whole(net, table->source, bytes, err));
        }
    }
    return ERROR_NONE;
}

error_code weights_load(network *net, error_info *err) {
    size_t n_bytes = sizeof(float) << 2 * MAX_ROTATION_ORDER_LOG;
    for (const weight *w = net->weights; w < net->weights + net->n_weights; w++) {
        n_bytes = size_max(n_bytes, 2 * op_tensor_bytes(w->source));
    }
    uint8_t *staging = os_pages_reserve(n_bytes, true);
    if (staging == NULL) {
        return error_memory(err);
    }
    const error_code code = load_tensors(net, staging, err);
    os_pages_release(staging, n_bytes);
    TRY(code);
    TRY(load_tables(net, err));
    return handoff_start(net, err);
}

void weights_release(network *net) {
    handoff_stop(net);
    for (size_t i = 0; i < net->n_tables; i++) {
        const os_mapping mapping = net->tables[i].mapping;
        if (net->tables[i].is_mapped) {
            os_unmap(mapping);
        } else {
            os_pages_release((void *)mapping.bytes, mapping.n_bytes);
        }
    }
}

void weights_look_up(const lookup_table *table, size_t row, float *out) {
    const tensor_info *source = table->source;
    ASSERT(row < source->dims[1]);
    const uint8_t *bytes =
        table->mapping.bytes + row * weight_row_bytes(source->type, source->dims[0]);
    if (source->type == WEIGHT_F32) {
        memcpy(out, bytes, source->dims[0] * sizeof *out);
    } else {
        ggml_get_type_traits((enum ggml_type)source->type)
            ->to_float(bytes, out, (int64_t)source->dims[0]);
    }
}
