/* encoder.c: an encoder's memory on a device, the loading of its weights, and its slices. */
#include "exec/ggml/plugin/encoder.h"

#include "base/mem.h"

/* Weights and inputs are sent in pieces of at most this size. */
enum { STAGING_BYTES = 4 * MIB };

static void list_tensors(const op *o, op_tensor out[2]) {
    const op_info info = op_describe(o);
    const bool is_matrix = o->kind == OP_MATMUL;
    out[0] = (op_tensor){is_matrix ? o->matmul.weight : info.vectors[0], is_matrix};
    out[1] = (op_tensor){is_matrix ? o->matmul.bias : info.vectors[1], false};
}

static weight_type type_of(op_tensor t) {
    return t.is_matrix ? t.tensor->type : WEIGHT_F32;
}

static size_t slice_end(const encoder_program *p, size_t begin) {
    return size_min(encoder_next_attention(p, begin) + 1, p->prog.n_ops);
}

static void declare_tensors(device_encoder *e) {
    const program *prog = &e->p->prog;
    for (size_t i = 0; i < 2 * prog->n_ops; i++) {
        op_tensor tensors[2];
        list_tensors(&prog->ops[i / 2], tensors);
        const tensor_info *t = tensors[i % 2].tensor;
        if (t != NULL) {
            e->weights[i] = ggml_new_tensor_2d(e->lasting, (enum ggml_type)type_of(tensors[i % 2]),
                                               (int64_t)t->dims[0], (int64_t)t->dims[1]);
        }
    }
    for (size_t i = 0; i < prog->n_buffers; i++) {
        if (i == prog->ops->dst.buffer || encoder_buffer_is_kept(e->p, i, 1)) {
            const size_t n_rows = e->p->max_rows / encoder_buffer_divisor(e->p, i);
            e->kept[i] = ggml_new_tensor_2d(e->lasting, GGML_TYPE_F32,
                                            (int64_t)prog->buffer_widths[i], (int64_t)n_rows);
        }
    }
}

static ggml_backend_buffer_type_t memory_kind(const device_encoder *e) {
    return ggml_backend_dev_buffer_type(e->set->handles[e->device]);
}

static error_code declare(device_encoder *e, error_info *err) {
    const program *prog = &e->p->prog;
    size_t n_ops = 0;
    for (size_t begin = 0; begin < prog->n_ops; begin = slice_end(e->p, begin)) {
        n_ops = size_max(n_ops, slice_end(e->p, begin) - begin);
    }
    const size_t n_nodes = ENCODER_OP_TENSORS * n_ops;
    const size_t graph_bytes =
        n_nodes * ggml_tensor_overhead() + ggml_graph_overhead_custom(n_nodes, false);
    const size_t lasting_bytes = (2 * prog->n_ops + prog->n_buffers) * ggml_tensor_overhead();
    e->ctx = ggml_init((struct ggml_init_params){graph_bytes, NULL, true});
    e->lasting = ggml_init((struct ggml_init_params){lasting_bytes, NULL, true});
    e->weights = mem_alloc(2 * prog->n_ops, sizeof(tensor *));
    e->kept = mem_alloc(prog->n_buffers, sizeof(tensor *));
    e->pieces = mem_alloc(n_ops, sizeof *e->pieces);
    e->scratch = ggml_gallocr_new(memory_kind(e));
    if (e->weights == NULL || e->kept == NULL || e->pieces == NULL) {
        return error_memory(err);
    }
    declare_tensors(e);
    return ERROR_NONE;
}

static error_code out_of_memory(const device_encoder *e, error_info *err) {
    return error_set(err, ERROR_MEMORY,
                     "%s has no room for the image encoder: close what else uses it, lower "
                     "--image-max-tokens, or use --no-mmproj-offload",
                     e->set->base.devices[e->device].name);
}

static error_code take_memory(device_encoder *e, error_info *err) {
    TRY(backends_start(e->set, e->device, e->n_threads, err));
    e->staging = e->staging != NULL ? e->staging : mem_resize(NULL, 2, STAGING_BYTES);
    if (e->staging == NULL) {
        return error_memory(err);
    }
    e->memory = ggml_backend_alloc_ctx_tensors_from_buft(e->lasting, memory_kind(e));
    return e->memory != NULL ? ERROR_NONE : out_of_memory(e, err);
}

static error_code upload(const device_encoder *e, op_tensor t, tensor *to, error_info *err) {
    const size_t width = t.tensor->dims[0];
    const size_t row_bytes = weight_row_bytes(type_of(t), width);
    const size_t run_rows = STAGING_BYTES / row_bytes;
    float *floats = (float *)((uint8_t *)e->staging + STAGING_BYTES);
    for (size_t begin = 0; begin < t.tensor->dims[1]; begin += run_rows) {
        const size_t n_rows = size_min(run_rows, t.tensor->dims[1] - begin);
        TRY(model_file_read_rows(t.tensor, begin, begin + n_rows, e->staging, err));
        if (!t.is_matrix) {
            weight_format_of(t.tensor->type)->decode(e->staging, floats, n_rows * width);
        }
        ggml_backend_tensor_set(to, t.is_matrix ? e->staging : floats, begin * row_bytes,
                                n_rows * row_bytes);
    }
    return ERROR_NONE;
}

static error_code load(encoder_runner *r, error_info *err) {
    device_encoder *e = (device_encoder *)r;
    const program *prog = &e->p->prog;
    if (e->memory == NULL) {
        TRY(take_memory(e, err));
    }
    for (size_t n_bytes = 0; e->n_loaded_ops < prog->n_ops && n_bytes < ENCODER_LOAD_SLICE_BYTES;) {
        op_tensor tensors[2];
        list_tensors(&prog->ops[e->n_loaded_ops], tensors);
        for (size_t i = 0; i < COUNT_OF(tensors); i++) {
            if (tensors[i].tensor != NULL) {
                TRY(upload(e, tensors[i], e->weights[2 * e->n_loaded_ops + i], err));
            }
        }
        n_bytes += op_weights_bytes(&prog->ops[e->n_loaded_ops++]);
    }
    r->is_loaded = e->n_loaded_ops == prog->n_ops;
    return ERROR_NONE;
}

static void send_inputs(const device_encoder *e, const encoder_pass *run) {
    const operand input = e->p->prog.ops->dst;
    const size_t row_bytes = input.width * sizeof(float);
    const size_t run_rows = STAGING_BYTES / row_bytes;
    for (size_t begin = 0; begin < run->n_rows; begin += run_rows) {
        const size_t n_rows = size_min(run_rows, run->n_rows - begin);
        for (size_t row = 0; row < n_rows; row++) {
            run->fill(run->context, begin + row, (float *)e->staging + row * input.width);
        }
        ggml_backend_tensor_set(e->kept[input.buffer], e->staging, begin * row_bytes,
                                n_rows * row_bytes);
    }
}

static error_code advance(encoder_runner *r, encoder_pass *run, error_info *err) {
    device_encoder *e = (device_encoder *)r;
    const size_t end = slice_end(e->p, run->next_op);
    ASSERT(run->n_rows <= e->p->max_rows && run->n_rows % e->p->join_rows == 0);
    if (run->next_op == 0) {
        send_inputs(e, run);
    }
    encoder_graph_build(e, run->next_op, end, run->n_rows);
    /* Planned anew, since the allocator takes graphs of as many nodes for the same. */
    if (!ggml_gallocr_reserve(e->scratch, e->graph) ||
        !ggml_gallocr_alloc_graph(e->scratch, e->graph)) {
        return out_of_memory(e, err);
    }
    if (ggml_backend_graph_compute(e->set->backends[e->device], e->graph) != GGML_STATUS_SUCCESS) {
        return error_set(err, ERROR_INTERNAL, "%s failed to run the image encoder",
                         e->set->base.devices[e->device].name);
    }
    run->next_op = end;
    if (end == e->p->prog.n_ops) {
        const operand result = e->p->prog.logits;
        const size_t n_rows = run->n_rows / encoder_buffer_divisor(e->p, result.buffer);
        ggml_backend_tensor_get(e->kept[result.buffer], run->outputs, 0,
                                n_rows * result.width * sizeof(float));
    }
    return ERROR_NONE;
}

static void destroy(encoder_runner *r) {
    device_encoder *e = (device_encoder *)r;
    ggml_gallocr_free(e->scratch);
    ggml_backend_buffer_free(e->memory);
    ggml_free(e->lasting);
    ggml_free(e->ctx);
    mem_free(e->weights);
    mem_free(e->kept);
    mem_free(e->pieces);
    mem_free(e->staging);
    mem_free(e);
}

static error_code check_sizes(const encoder_program *p, error_info *err) {
    for (size_t i = 0; i < p->prog.n_buffers; i++) {
        const size_t row_bytes = p->prog.buffer_widths[i] * sizeof(float);
        if (row_bytes > STAGING_BYTES || row_bytes * p->max_rows > INT32_MAX) {
            return error_set(err, ERROR_LIMIT, "%zu patches are too many for a device",
                             p->max_rows);
        }
    }
    return ERROR_NONE;
}

error_code device_encoder_create(driver *d, size_t device, const encoder_program *p,
                                 size_t n_threads, encoder_runner **out, error_info *err) {
    TRY(check_sizes(p, err));
    device_encoder *e = mem_alloc(1, sizeof *e);
    if (e == NULL) {
        return error_memory(err);
    }
    *e = (device_encoder){
        {destroy, load, advance, false}, (backend_set *)d, device, n_threads, .p = p};
    const error_code code = declare(e, err);
    if (code != ERROR_NONE) {
        destroy(&e->base);
        return code;
    }
    *out = &e->base;
    return ERROR_NONE;
}

static error_code check_nodes(const device_encoder *e, error_info *err) {
    for (int i = 0; i < ggml_graph_n_nodes(e->graph); i++) {
        const tensor *node = ggml_graph_node(e->graph, i);
        if (!ggml_backend_dev_supports_op(e->set->handles[e->device], node)) {
            return error_set(err, ERROR_UNSUPPORTED, "%s cannot run %s in its shape",
                             e->set->base.devices[e->device].name, ggml_op_desc(node));
        }
    }
    return ERROR_NONE;
}

/* The allocator passes over a tensor that has a buffer, so the lasting ones get an empty one. */
static error_code measure(device_encoder *e, size_t *n_bytes, error_info *err) {
    const size_t lasting_bytes =
        ggml_backend_alloc_ctx_tensors_from_buft_size(e->lasting, memory_kind(e));
    e->memory = ggml_backend_buft_alloc_buffer(memory_kind(e), 0);
    for (tensor *t = ggml_get_first_tensor(e->lasting); t != NULL;
         t = ggml_get_next_tensor(e->lasting, t)) {
        t->buffer = e->memory;
    }
    size_t most_bytes = 0;
    for (size_t begin = 0; begin < e->p->prog.n_ops; begin = slice_end(e->p, begin)) {
        size_t scratch_bytes = 0;
        encoder_graph_build(e, begin, slice_end(e->p, begin), e->p->max_rows);
        TRY(check_nodes(e, err));
        ggml_gallocr_reserve_n_size(e->scratch, e->graph, NULL, NULL, &scratch_bytes);
        most_bytes = size_max(most_bytes, scratch_bytes);
    }
    *n_bytes = lasting_bytes + most_bytes;
    return ERROR_NONE;
}

error_code device_encoder_measure(driver *d, size_t device, const encoder_program *p,
                                  size_t *n_bytes, error_info *err) {
    encoder_runner *r = NULL;
    TRY(device_encoder_create(d, device, p, 1, &r, err));
    const error_code code = measure((device_encoder *)r, n_bytes, err);
    destroy(r);
    return code;
}
