/* tensors_experts.c: the matrices of experts, which GGUF stacks in one tensor. A folder may hold
 * them one by one, stacked, joined with another, transposed, or as MXFP4 in two tensors. */
#include "format/hf/tensors.h"

enum { BLOCK_VALUES = 32, BLOCK_CODE_BYTES = 16 };

static const char *const HALF_WEIGHTS[] = {"ffn_gate_exps.weight", "ffn_up_exps.weight"};
static const char *const HALF_BIASES[] = {"ffn_gate_exps.bias", "ffn_up_exps.bias"};

static size_t count_parts(const hf_source *s) {
    return s->role == HF_LATENT_HEADS ? s->all->model.latent.n_heads : s->all->model.n_experts;
}

/* The parts of the stack of such matrices, which is added if this is the first that is seen. */
static error_code find_parts(const hf_source *s, const char *gguf_name, const stored_tensor *matrix,
                             stored_tensor **parts, error_info *err) {
    model_file *file = s->all->file;
    const size_t n_experts = count_parts(s);
    stored_tensor stack = {
        {NULL, matrix->stored_type, 3, {matrix->info.dims[0], matrix->info.dims[1], n_experts, 1}},
        matrix->stored_type,
        .layout = LAYOUT_STACKED,
    };
    const char *name = hf_source_full_name(s, gguf_name);
    if (name == NULL) {
        return error_memory(err);
    }
    const stored_tensor *found = (const stored_tensor *)model_file_find(file, name);
    if (found == NULL) {
        *parts = stack.parts = arena_alloc(file->mem, n_experts, sizeof *stack.parts);
        return *parts != NULL ? hf_source_add(s, gguf_name, stack, err) : error_memory(err);
    }
    if (found->layout != LAYOUT_STACKED || found->stored_type != stack.stored_type ||
        memcmp(found->info.dims, stack.info.dims, sizeof stack.info.dims) != 0) {
        return error_set(err, ERROR_INPUT,
                         "tensor %.100s differs in shape or type from the rest of %s",
                         s->tensor.info.name, name);
    }
    *parts = found->parts;
    return ERROR_NONE;
}

static error_code refuse_repeat(const hf_source *s, error_info *err) {
    return error_set(err, ERROR_INPUT, "tensor %.100s appears twice", s->tensor.info.name);
}

/* Keeps the gate's (0) or up's (1) share of a dimension that holds both. */
static error_code keep_half(const hf_source *s, stored_tensor *t, size_t dim, size_t half,
                            error_info *err) {
    if (t->info.dims[dim] % 2 != 0) {
        return hf_source_misshapen(s, err);
    }
    const size_t n_shown = t->info.dims[dim] / 2;
    uint32_t *sources = hf_source_reorder(s, t, dim, n_shown);
    for (size_t i = 0; sources != NULL && i < n_shown; i++) {
        sources[i] = (uint32_t)(s->role == HF_GATE_AND_UP ? half * n_shown + i : 2 * i + half);
    }
    return sources != NULL ? ERROR_NONE : error_memory(err);
}

static bool is_mxfp4(const hf_source *s) {
    return s->role == HF_MXFP4_CODES || s->role == HF_MXFP4_EXPONENTS;
}

/* As in transformers, a stack that may be either is transposed only if it does not fit as it is. */
static bool is_transposed(const hf_source *s) {
    const hf_model *model = &s->all->model;
    if (!hf_family_has(model->family, HF_EXPERTS_EITHER_WAY)) {
        return s->role == HF_EXPERT_COLUMNS;
    }
    const size_t n_embd = (size_t)value_get(model->config, "hidden_size").integer;
    return s->tensor.info.dims[s->role == HF_GATE_AND_UP ? 0 : 1] != n_embd;
}

/* The first expert's matrix, and the bytes that each expert takes in the stored tensor. */
static error_code describe_matrix(const hf_source *s, stored_tensor *out, size_t *stride_bytes,
                                  error_info *err) {
    const tensor_info *info = &s->tensor.info;
    const bool is_codes = s->role == HF_MXFP4_CODES; /* whose blocks are a dimension more */
    const size_t *dims = info->dims + is_codes;
    if (info->n_dims != (is_codes ? 4 : 3) || dims[2] != s->all->model.n_experts ||
        (is_codes && info->dims[0] != BLOCK_CODE_BYTES)) {
        return hf_source_misshapen(s, err);
    }
    *out = s->tensor;
    out->info = (tensor_info){NULL, info->type, 2, {dims[0], dims[1], 1, 1}};
    *stride_bytes = weight_row_bytes(info->type, dims[0]) * dims[1];
    if (is_mxfp4(s)) {
        out->info.type = out->stored_type = WEIGHT_MXFP4;
        out->info.dims[0] *= BLOCK_VALUES;
        out->layout = LAYOUT_MXFP4_APART;
        *stride_bytes = dims[0] * dims[1] * (is_codes ? BLOCK_CODE_BYTES : 1);
    }
    return is_transposed(s) ? hf_source_transpose(s, out, err) : ERROR_NONE;
}

static error_code fill_part(const hf_source *s, stored_tensor matrix, stored_tensor *part,
                            error_info *err) {
    if (s->role == HF_MXFP4_EXPONENTS || s->role == HF_ONE_MXFP4_EXPONENTS) {
        if (part->exponents_source != NULL) {
            return refuse_repeat(s, err);
        }
        part->exponents_source = matrix.source;
        part->exponents_offset_bytes = matrix.offset_bytes;
        return ERROR_NONE;
    }
    if (part->source != NULL) {
        return refuse_repeat(s, err);
    }
    matrix.exponents_source = part->exponents_source;
    matrix.exponents_offset_bytes = part->exponents_offset_bytes;
    if (matrix.layout == LAYOUT_COLUMNS) {
        matrix.columns = arena_alloc(s->all->file->mem, 1, sizeof *matrix.columns);
        if (matrix.columns == NULL) {
            return error_memory(err);
        }
    }
    *part = matrix;
    return ERROR_NONE;
}

static error_code add_one_expert(const hf_source *s, error_info *err) {
    if (s->expert >= s->all->model.n_experts) {
        return error_set(err, ERROR_INPUT, "tensor %.100s is not of one of the %zu experts",
                         s->tensor.info.name, s->all->model.n_experts);
    }
    stored_tensor matrix = s->tensor;
    const size_t n_block_bytes = s->role == HF_ONE_MXFP4_CODES ? BLOCK_CODE_BYTES : 1;
    if (matrix.info.n_dims != 2 || matrix.info.dims[0] % n_block_bytes != 0) {
        return hf_source_misshapen(s, err);
    }
    if (s->role != HF_ONE_EXPERT) {
        matrix.info.type = matrix.stored_type = WEIGHT_MXFP4;
        matrix.info.dims[0] = matrix.info.dims[0] / n_block_bytes * BLOCK_VALUES;
        matrix.layout = LAYOUT_MXFP4_APART;
    }
    stored_tensor *parts = NULL;
    TRY(find_parts(s, s->gguf_name, &matrix, &parts, err));
    return fill_part(s, matrix, &parts[s->expert], err);
}

static error_code add_parts(const hf_source *s, const char *gguf_name, stored_tensor matrix,
                            size_t stride_bytes, error_info *err) {
    stored_tensor *parts = NULL;
    TRY(find_parts(s, gguf_name, &matrix, &parts, err));
    for (size_t expert = 0; expert < count_parts(s); expert++) {
        TRY(fill_part(s, matrix, &parts[expert], err));
        matrix.offset_bytes += stride_bytes;
    }
    return ERROR_NONE;
}

static error_code add_stack(const hf_source *s, error_info *err) {
    stored_tensor matrix = {0};
    size_t stride_bytes = 0;
    TRY(describe_matrix(s, &matrix, &stride_bytes, err));
    const bool splits = s->role == HF_GATE_AND_UP
                            ? hf_family_has(s->all->model.family, HF_GATE_APART)
                            : s->gguf_name == NULL;
    if (!splits) {
        return matrix.layout == LAYOUT_ROWS ? hf_source_add(s, s->gguf_name, s->tensor, err)
                                            : add_parts(s, s->gguf_name, matrix, stride_bytes, err);
    }
    for (size_t half = 0; half < 2; half++) {
        stored_tensor t = matrix;
        TRY(keep_half(s, &t, 1, half, err));
        TRY(add_parts(s, HALF_WEIGHTS[half], t, stride_bytes, err));
    }
    return ERROR_NONE;
}

static error_code add_biases(const hf_source *s, error_info *err) {
    for (size_t half = 0; half < 2; half++) {
        stored_tensor t = s->tensor;
        TRY(keep_half(s, &t, 0, half, err));
        TRY(hf_source_add(s, HALF_BIASES[half], t, err));
    }
    return ERROR_NONE;
}

/* GGUF has each head's key rows transposed, as the matrix that takes a query into the latent. */
static error_code add_latent_heads(const hf_source *s, error_info *err) {
    const hf_model *model = &s->all->model;
    const size_t head_rows = model->latent.key_width + model->latent.value_width;
    const tensor_info *info = &s->tensor.info;
    if (info->n_dims != 2 || info->dims[1] != model->latent.n_heads * head_rows) {
        return hf_source_misshapen(s, err);
    }
    const size_t row_bytes = weight_row_bytes(info->type, info->dims[0]);
    stored_tensor keys = s->tensor;
    stored_tensor values = s->tensor;
    keys.info.dims[1] = model->latent.key_width;
    values.info.dims[1] = model->latent.value_width;
    values.offset_bytes += model->latent.key_width * row_bytes;
    TRY(hf_source_transpose(s, &keys, err));
    TRY(add_parts(s, "attn_k_b.weight", keys, head_rows * row_bytes, err));
    return add_parts(s, "attn_v_b.weight", values, head_rows * row_bytes, err);
}

error_code hf_experts_add(const hf_source *s, error_info *err) {
    if (s->role == HF_LATENT_HEADS) {
        return add_latent_heads(s, err);
    }
    if (s->role == HF_ONE_EXPERT || s->role >= HF_ONE_MXFP4_CODES) {
        return add_one_expert(s, err);
    }
    return s->role == HF_EXPERT_BIASES ? add_biases(s, err) : add_stack(s, err);
}

error_code hf_experts_check(const model_file *file, error_info *err) {
    for (size_t i = 0; i < file->n_tensors; i++) {
        const stored_tensor *t = &file->tensors[i];
        for (size_t expert = 0; t->parts != NULL && expert < t->info.dims[2]; expert++) {
            const stored_tensor *part = &t->parts[expert];
            if (part->source == NULL ||
                (part->layout == LAYOUT_MXFP4_APART && part->exponents_source == NULL)) {
                return error_set(err, ERROR_INPUT, "%s: expert %zu of %s is missing or incomplete",
                                 file->path, expert, t->info.name);
            }
        }
    }
    return ERROR_NONE;
}
