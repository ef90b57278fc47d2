/* tensors_delta_net.c: DeltaNet's tensors. A folder keeps the value heads of each key head
 * together. Qwen3.5's GGUF has the first of every key head, then the second, and so on. */
#include "format/hf/tensors.h"

/* The last indices of dimension `dim` belong to the value heads, `head_size` to each. */
static error_code tile_heads(const hf_source *s, stored_tensor *t, size_t dim, size_t head_size,
                             error_info *err) {
    const hf_model *model = &s->all->model;
    const size_t n_key_heads = model->delta_net.n_key_heads;
    const size_t n_sharing = model->delta_net.n_value_heads / n_key_heads;
    const size_t n_moved = n_sharing * n_key_heads * head_size;
    const size_t n_indices = t->info.dims[dim];
    if (n_moved > n_indices) {
        return hf_source_misshapen(s, err);
    }
    if (!hf_family_has(model->family, HF_TILED_HEADS) || n_sharing == 1) {
        return ERROR_NONE;
    }
    uint32_t *sources = hf_source_reorder(s, t, dim, n_indices);
    if (sources == NULL) {
        return error_memory(err);
    }
    const size_t n_fixed = n_indices - n_moved;
    for (size_t i = 0; i < n_fixed; i++) {
        sources[i] = (uint32_t)i;
    }
    for (size_t i = 0; i < n_moved; i++) {
        const size_t head = i / head_size;
        const size_t stored_head = head % n_key_heads * n_sharing + head / n_key_heads;
        sources[n_fixed + i] = (uint32_t)(n_fixed + stored_head * head_size + i % head_size);
    }
    return ERROR_NONE;
}

/* Each key head has a group of rows, in parts of `sizes`. Adds the tensor that shows parts
 * [begin, end), each from all groups in turn. */
static error_code add_ungrouped(const hf_source *s, const char *gguf_name, const size_t *sizes,
                                size_t begin, size_t end, error_info *err) {
    const size_t n_groups = s->all->model.delta_net.n_key_heads;
    const size_t group_rows = s->tensor.info.dims[1] / n_groups;
    size_t offset = 0;
    size_t n_shown = 0;
    for (size_t part = 0; part < end; part++) {
        *(part < begin ? &offset : &n_shown) += sizes[part];
    }
    stored_tensor t = s->tensor;
    uint32_t *sources = hf_source_reorder(s, &t, 1, n_groups * n_shown);
    if (sources == NULL) {
        return error_memory(err);
    }
    for (size_t part = begin; part < end; offset += sizes[part++]) {
        for (size_t i = 0; i < n_groups * sizes[part]; i++) {
            *sources++ = (uint32_t)(i / sizes[part] * group_rows + offset + i % sizes[part]);
        }
    }
    return hf_source_add(s, gguf_name, t, err);
}

static error_code add_qkvz(const hf_source *s, error_info *err) {
    const hf_model *model = &s->all->model;
    const size_t n_groups = model->delta_net.n_key_heads;
    const size_t n_keys = model->delta_net.key_width;
    const size_t n_values =
        model->delta_net.n_value_heads / n_groups * model->delta_net.value_width;
    const size_t sizes[] = {n_keys, n_keys, n_values, n_values};
    if (hf_family_has(model->family, HF_TILED_HEADS) ||
        s->tensor.info.dims[1] != 2 * n_groups * (n_keys + n_values)) {
        return hf_source_misshapen(s, err);
    }
    TRY(add_ungrouped(s, s->gguf_name, sizes, 0, 3, err));
    return add_ungrouped(s, "attn_gate.weight", sizes, 3, 4, err);
}

error_code hf_delta_net_add(const hf_source *s, error_info *err) {
    stored_tensor t = s->tensor;
    if (s->role == HF_CONVOLUTION && t.info.n_dims == 3 && t.info.dims[1] == 1) {
        t.info = (tensor_info){t.info.name, t.info.type, 2, {t.info.dims[0], t.info.dims[2], 1, 1}};
    }
    const bool is_vector = s->role == HF_HEAD_VALUES || s->role == HF_LOG_DECAY;
    if (t.info.n_dims != (is_vector ? 1 : 2)) {
        return hf_source_misshapen(s, err);
    }
    if (s->role == HF_GROUPED_QKVZ) {
        return add_qkvz(s, err);
    }
    t.change = s->role == HF_LOG_DECAY ? CHANGE_NEGATIVE_EXP : CHANGE_NONE;
    const size_t dim = is_vector || s->role == HF_VALUE_COLUMNS ? 0 : 1;
    const bool has_one_each = is_vector || s->role == HF_HEAD_ROWS;
    TRY(tile_heads(s, &t, dim, has_one_each ? 1 : s->all->model.delta_net.value_width, err));
    return hf_source_add(s, s->gguf_name, t, err);
}
