/* fp8.c: pairs matrices with their scales, as transformers, compressed-tensors and ModelOpt name
 * them. Whatever its name says, a scale multiplies. */
#include "format/hf/fp8.h"

enum { USUAL_BLOCK = 128 };

/* These serve to round inputs and caches to FP8, which we never do. */
static const char *const ACTIVATION_SCALES[] = {
    ".input_scale", ".input_scale_ub", "activation_scale", ".q_scale",
    ".k_scale",     ".v_scale",        ".kv_scale"};

static bool is_fp8(value quantization) {
    const value method = value_get(quantization, "quant_method");
    if (value_is_text(method, "compressed-tensors")) {
        const value rotations = value_get(quantization, "transform_config");
        return value_is_text(value_get(quantization, "format"), "float-quantized") &&
               value_count(rotations) == 0;
    }
    return value_is_text(method, "fp8") || value_is_text(method, "fbgemm_fp8") ||
           (value_is_text(method, "modelopt") &&
            value_is_text(value_get(quantization, "quant_algo"), "FP8"));
}

static size_t block_size(value quantization, size_t index) {
    const value group = value_at(value_get(quantization, "config_groups"), 0);
    const value own = value_get(quantization, "weight_block_size");
    const value size = value_at(
        value_is_set(own) ? own : value_get(value_get(group, "weights"), "block_structure"), index);
    return size.kind == VALUE_INT && size.integer > 0 && size.integer <= INT32_MAX
               ? (size_t)size.integer
               : USUAL_BLOCK;
}

hf_fp8 hf_fp8_create(arena *mem, value quantization) {
    return (hf_fp8){is_fp8(quantization), block_size(quantization, 0), block_size(quantization, 1),
                    .index = value_dict_create(mem)};
}

/* It is added if it is new. NULL without memory. */
static fp8_matrix *matrix_named(hf_fp8 *f, arena *mem, str name) {
    const value found = value_get_str(f->index, name);
    if (found.kind == VALUE_INT) {
        return f->matrices[found.integer];
    }
    const size_t count = value_count(f->index);
    if (count == f->capacity_matrices) {
        fp8_matrix **grown = arena_alloc(mem, 2 * count + 1, sizeof(fp8_matrix *));
        if (grown == NULL) {
            return NULL;
        }
        for (size_t i = 0; i < count; i++) {
            grown[i] = f->matrices[i];
        }
        f->matrices = grown;
        f->capacity_matrices = 2 * count + 1;
    }
    f->matrices[count] = arena_alloc(mem, 1, sizeof(fp8_matrix));
    const char *key = arena_printf(mem, "%.*s", STR_ARG(name));
    if (key != NULL) {
        value_set(mem, f->index, key, value_int((int64_t)count));
    }
    return arena_failed(mem) ? NULL : f->matrices[count];
}

/* The entry's name does not outlive the scan. */
static error_code keep(stored_tensor t, stored_tensor *place, error_info *err) {
    if (place->source != NULL) {
        return error_set(err, ERROR_INPUT, "tensor %.100s appears twice", t.info.name);
    }
    t.info.name = NULL;
    *place = t;
    return ERROR_NONE;
}

/* Turns the name of scales into that of their matrix. DeepSeek's own are "wkv.scale" and the like.
 */
static bool find_scaled(const hf_fp8 *f, arena *mem, str *name) {
    if (str_strip_suffix(name, "_scale_inv") || str_strip_suffix(name, "_scale")) {
        return str_ends_with(*name, STR(".weight")) || str_ends_with(*name, STR("_proj"));
    }
    if (!f->has_plain_scales || !str_strip_suffix(name, ".scale") ||
        (f->has_fp4_experts && str_find(*name, STR(".experts."), 0) != SIZE_MAX)) {
        return false;
    }
    const char *matrix = arena_printf(mem, "%.*s.weight", STR_ARG(*name));
    *name = str_from(matrix != NULL ? matrix : "");
    return matrix != NULL;
}

error_code hf_fp8_take_scales(hf_fp8 *f, arena *mem, const safetensors_entry *entry, bool *is_taken,
                              error_info *err) {
    str name = str_from(entry->name);
    *is_taken = false;
    for (size_t i = 0; f->is_on && i < COUNT_OF(ACTIVATION_SCALES); i++) {
        *is_taken |= str_ends_with(name, str_from(ACTIVATION_SCALES[i]));
    }
    if (!f->is_on || !find_scaled(f, mem, &name)) {
        return arena_failed(mem) ? error_memory(err) : ERROR_NONE;
    }
    *is_taken = true;
    stored_tensor scales;
    TRY(safetensors_describe_scales(entry, &scales, err));
    fp8_matrix *m = matrix_named(f, mem, name);
    return m != NULL ? keep(scales, &m->scales, err) : error_memory(err);
}

error_code hf_fp8_describe(hf_fp8 *f, arena *mem, const safetensors_entry *entry,
                           stored_tensor *out, error_info *err) {
    if (!f->is_on) {
        return safetensors_describe(entry, out, err);
    }
    TRY(safetensors_describe_fp8(entry, out, err));
    fp8_matrix *m = matrix_named(f, mem, str_from(entry->name));
    if (m == NULL) {
        return error_memory(err);
    }
    TRY(keep(*out, &m->values, err));
    if (out->stored_type == WEIGHT_F8_E4M3) {
        out->fp8 = m;
        out->info.type = out->stored_type = WEIGHT_BF16;
    }
    return ERROR_NONE;
}

/* Scales may lack the last dimensions of their matrix, as [n_rows] stands for [n_rows, 1]. */
static bool find_blocks(const hf_fp8 *f, fp8_matrix *m) {
    const tensor_info *values = &m->values.info;
    const tensor_info stored = m->scales.info;
    if (values->n_dims < 2 || values->n_dims > FP8_DIMS || stored.n_dims > values->n_dims) {
        return false;
    }
    const size_t n_lacking = values->n_dims - stored.n_dims;
    const size_t declared[FP8_DIMS] = {f->block_columns, f->block_rows, 1};
    for (size_t i = 0; i < FP8_DIMS; i++) {
        const size_t count = m->scales.info.dims[i] =
            i < n_lacking ? 1 : stored.dims[i - n_lacking];
        const bool is_declared = size_div_up(values->dims[i], declared[i]) == count;
        if (!is_declared && values->dims[i] % count != 0) {
            return false;
        }
        m->block[i] = is_declared ? declared[i] : values->dims[i] / count;
    }
    return true;
}

/* Scales whose matrix was never asked for are of an encoder, which is skipped. */
static const char *fault_of(const hf_fp8 *f, fp8_matrix *m) {
    const bool has_scales = m->scales.source != NULL;
    if (m->values.source == NULL) {
        return NULL;
    }
    if (m->values.stored_type != WEIGHT_F8_E4M3) {
        return has_scales ? "has scales, but is not of F8_E4M3" : NULL;
    }
    if (!has_scales) {
        return "is of F8_E4M3, but its scales are missing";
    }
    return find_blocks(f, m) ? NULL : "has scales whose shape does not fit it";
}

error_code hf_fp8_finish(const hf_fp8 *f, const char *path, error_info *err) {
    for (size_t i = 0; i < value_count(f->index); i++) {
        const char *fault = fault_of(f, f->matrices[i]);
        if (fault != NULL) {
            return error_set(err, ERROR_INPUT, "%s: tensor %.100s %s", path,
                             value_key_at(f->index, i).string.ptr, fault);
        }
    }
    return ERROR_NONE;
}
