/* tensors_mamba.c: Mamba-2's vectors, to which GGUF gives a row for each head or group. */
#include "format/hf/tensors.h"

error_code hf_mamba_add(const hf_source *s, error_info *err) {
    stored_tensor t = s->tensor;
    const size_t n_values = t.info.dims[0];
    const size_t n_rows = s->role == HF_GROUP_NORM ? s->all->model.delta_net.n_key_heads : n_values;
    if (t.info.n_dims != 1 || n_rows == 0 || n_values % n_rows != 0) {
        return hf_source_misshapen(s, err);
    }
    t.info = (tensor_info){t.info.name, t.info.type, 2, {n_values / n_rows, n_rows, 1, 1}};
    t.change = s->role == HF_LOG_COLUMN ? CHANGE_NEGATIVE_EXP : CHANGE_NONE;
    return hf_source_add(s, s->gguf_name, t, err);
}
