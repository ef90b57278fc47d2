/* tensors.c: finds each stored name in the family's tables, and adds the tensor by its role. */
#include "format/hf/tensors.h"

#include <stdio.h>
#include <stdlib.h>

#include "format/hf/drafter.h"

enum { MAX_MTP_LAYERS = 10 };

static const char DIGITS[] = "0123456789";
static const char LANGUAGE_PREFIX[] = "language_model.";

/* "model.layers.3.mlp.up_proj.weight" is layer "3", a row of a table, and ending ".weight". */
typedef struct {
    str layer;
    const hf_tensor *row;
    const char *ending;
    size_t expert;
} parsed_name;

static bool matches(const char *pattern, str name, size_t *expert) {
    const char *hole = strchr(pattern, '#');
    if (hole == NULL) {
        return str_is(name, pattern);
    }
    const size_t begin = (size_t)(hole - pattern);
    if (!str_starts_with(name, (str){pattern, begin})) {
        return false;
    }
    const size_t end = begin + strspn(name.ptr + begin, DIGITS);
    *expert = strtoul(name.ptr + begin, NULL, 10);
    return end > begin && str_is(str_slice(name, end, name.len), hole + 1);
}

static bool find_row(const hf_tensor *rows, str name, parsed_name *out) {
    for (out->row = rows; rows != NULL && out->row->name != NULL; out->row++) {
        if (matches(out->row->name, name, &out->expert)) {
            return true;
        }
    }
    return false;
}

static bool find_name(const hf_names *names, str name, parsed_name *out) {
    if (names == NULL) {
        return false;
    }
    out->ending = "";
    if (find_row(names->parameters, name, out)) {
        return true;
    }
    out->ending = str_ends_with(name, STR(".bias")) ? ".bias" : ".weight";
    str module = name;
    return (str_strip_suffix(&module, out->ending) && find_row(names->modules, module, out)) ||
           find_name(names->more, name, out) || find_name(names->others, name, out);
}

/* With an image encoder, the body is "model.language_model.", "language_model.model." or
 * "model.text_model.". */
static str without_prefixes(const hf_layout *layout, const char *name) {
    str rest = str_from(name);
    if (!str_strip_prefix(&rest, layout->body_prefix)) {
        str_strip_prefix(&rest, "model."); /* transformers' own name for any body */
    }
    if (str_strip_prefix(&rest, LANGUAGE_PREFIX) || str_strip_prefix(&rest, "text_model.")) {
        str_strip_prefix(&rest, layout->body_prefix);
    }
    return rest;
}

static bool parse_name(const hf_family *family, str rest, parsed_name *out) {
    const hf_layout *layout = family->layout;
    const bool is_drafter = hf_family_has(family, HF_DRAFTER);
    if (is_drafter && str_strip_prefix(&rest, "midlayer")) {
        out->layer = STR("0");
    } else if (str_strip_prefix(&rest, layout->layer_prefix)) {
        out->layer = str_slice(rest, 0, strspn(rest.ptr, DIGITS));
        rest = str_slice(rest, out->layer.len, rest.len);
    } else {
        return (is_drafter && find_name(&HF_DRAFTER_NAMES, rest, out)) ||
               find_name(family->tensors, rest, out) || find_name(&layout->tensors, rest, out);
    }
    if (out->layer.len == 0 || !str_strip_prefix(&rest, ".")) {
        return false;
    }
    return (is_drafter && find_name(&HF_DRAFTER_LAYER_NAMES, rest, out)) ||
           find_name(family->layer_tensors, rest, out) ||
           find_name(&layout->layer_tensors, rest, out);
}

/* `rest` follows "mtp.". */
static bool parse_mtp_name(hf_tensors *all, str rest, parsed_name *out) {
    const bool is_in_layer =
        str_starts_with(rest, str_from(all->model.family->layout->layer_prefix));
    if (is_in_layer ? !parse_name(all->model.family, rest, out) || out->layer.len > 1
                    : !find_name(&HF_MTP_NAMES, rest, out)) {
        return false;
    }
    out->layer = hf_mtp_block(all, is_in_layer ? (size_t)(out->layer.ptr[0] - '0') : 0);
    return out->layer.len > 0;
}

static bool parse_mtp_part_name(hf_tensors *all, str rest, parsed_name *out) {
    if (!find_name(&HF_MTP_PART_NAMES, rest, out) &&
        !(parse_name(all->model.family, rest, out) &&
          (str_is(out->layer, "0") || str_is(out->layer, "1")))) {
        return false;
    }
    out->layer = hf_mtp_block(all, 0);
    return out->layer.len > 0;
}

/* Of a draft head that we do not run, or of anything beside the language model in a folder that
 * holds more. */
static bool is_foreign(const hf_model *model, const char *name, str rest) {
    if (str_starts_with(rest, STR("mtp."))) {
        return true;
    }
    return !hf_family_has(model->family, HF_DRAFTER) &&
           value_is_set(value_get(model->config, "text_config")) &&
           strstr(name, LANGUAGE_PREFIX) == NULL &&
           !str_starts_with(rest, str_from(model->family->layout->layer_prefix));
}

const char *hf_source_full_name(const hf_source *s, const char *gguf_name) {
    arena *mem = s->all->file->mem;
    return s->layer.len > 0 ? arena_printf(mem, "blk.%.*s.%s", STR_ARG(s->layer), gguf_name)
                            : arena_printf(mem, "%s", gguf_name);
}

error_code hf_source_add(const hf_source *s, const char *gguf_name, stored_tensor tensor,
                         error_info *err) {
    tensor.info.name = hf_source_full_name(s, gguf_name);
    if (tensor.info.name == NULL) {
        return error_memory(err);
    }
    tensor.info.type = model_store_is_matrix(&tensor.info) ? tensor.stored_type : WEIGHT_F32;
    if (s->all->model.is_tied && strcmp(tensor.info.name, "output.weight") == 0) {
        s->all->tied_head = tensor;
        return ERROR_NONE;
    }
    return model_store_add(s->all->file, &tensor, err);
}

error_code hf_source_misshapen(const hf_source *s, error_info *err) {
    const tensor_info *info = &s->tensor.info;
    error_format(err, "tensor %.100s has %zu dimensions, [%zu", info->name, info->n_dims,
                 info->dims[info->n_dims - 1]);
    for (size_t dim = info->n_dims - 1; dim > 0; dim--) {
        error_format(err, "%s, %zu", err->message, info->dims[dim - 1]);
    }
    return error_set(err, ERROR_INPUT, "%s], which do not fit the settings", err->message);
}

uint32_t *hf_source_reorder(const hf_source *s, stored_tensor *t, size_t dim, size_t n_shown) {
    uint32_t *sources = arena_alloc(s->all->file->mem, n_shown, sizeof *sources);
    *(dim == 0 ? &t->column_order : &t->row_order) = (reordering){sources, t->info.dims[dim]};
    t->info.dims[dim] = n_shown;
    return sources;
}

error_code hf_source_transpose(const hf_source *s, stored_tensor *t, error_info *err) {
    const size_t stored_width = t->info.dims[0];
    t->info.dims[0] = t->info.dims[1];
    t->info.dims[1] = stored_width;
    t->layout = LAYOUT_COLUMNS;
    t->columns = arena_alloc(s->all->file->mem, 1, sizeof *t->columns);
    return t->columns != NULL ? ERROR_NONE : error_memory(err);
}

static error_code add_simple(const hf_source *s, error_info *err) {
    const hf_model *model = &s->all->model;
    stored_tensor t = s->tensor;
    const size_t n_rows = tensor_row_count(&t.info);
    if (s->role == HF_TAPS) {
        t.info = (tensor_info){t.info.name, t.info.type, 4, {t.info.dims[0], 1, n_rows, 1}};
    } else if (s->role == HF_LOG_VALUES) {
        t.info = (tensor_info){t.info.name, t.info.type, 1, {t.info.dims[0] * n_rows, 1, 1, 1}};
        t.change = CHANGE_NEGATIVE_EXP;
    } else if (t.info.n_dims > (s->role == HF_KERNELS ? 3 : 2)) {
        return hf_source_misshapen(s, err);
    }
    if (s->role == HF_TRANSPOSED && t.info.n_dims == 2) {
        TRY(hf_source_transpose(s, &t, err));
    }
    if (s->role == HF_NORM && hf_family_has(model->family, HF_NORMS_LESS_ONE)) {
        t.change = CHANGE_ADD_ONE;
    }
    if (s->role == HF_ROTATED && hf_family_has(model->family, HF_ADJACENT_PAIRS)) {
        t.layout = LAYOUT_SPLIT_HEADS;
        t.head_rows = model->head_width;
        const size_t n_outputs = t.info.dims[t.info.n_dims - 1];
        if (n_outputs % t.head_rows != 0) {
            return error_set(err, ERROR_INPUT, "tensor %s has %zu outputs, for heads of %zu",
                             t.info.name, n_outputs, t.head_rows);
        }
    }
    return hf_source_add(s, s->gguf_name, t, err);
}

static error_code add_named(hf_tensors *all, const safetensors_entry *entry, parsed_name name,
                            error_info *err) {
    hf_source s = {all, name.row->role, name.layer, .expert = name.expert};
    if (s.role == HF_IGNORED) {
        return ERROR_NONE;
    }
    char gguf_name[64];
    if (name.row->gguf_name != NULL) {
        snprintf(gguf_name, sizeof gguf_name, "%s%s", name.row->gguf_name, name.ending);
        s.gguf_name = gguf_name;
    }
    if (s.role == HF_KEY_INTEGERS) {
        return hf_streams_add_key(&s, entry, err);
    }
    if (s.role == HF_ONE_EXPERT && all->model.fp8.has_fp4_experts) {
        s.role = HF_ONE_MXFP4_CODES;
    }
    if (s.role == HF_TOKEN_OFFSETS || s.role == HF_INTEGERS) {
        TRY(safetensors_describe_ids(entry, &s.tensor, err));
        TRY(model_store_read_ids(all->file, &s.tensor, s.role == HF_TOKEN_OFFSETS, err));
        return hf_source_add(&s, s.gguf_name, s.tensor, err);
    }
    TRY(s.role >= HF_MXFP4_CODES
            ? safetensors_describe_bytes(entry, &s.tensor, err)
            : hf_fp8_describe(&all->model.fp8, all->file->mem, entry, &s.tensor, err));
    if (s.role >= HF_ONE_EXPERT) {
        return hf_experts_add(&s, err);
    }
    if (s.role >= HF_INDEX_QK && s.role <= HF_HIDDEN_HALF) {
        return hf_streams_add(&s, err);
    }
    if (s.role >= HF_COLUMN && s.role <= HF_GROUP_NORM) {
        return hf_mamba_add(&s, err);
    }
    return s.role >= HF_VALUE_ROWS ? hf_delta_net_add(&s, err) : add_simple(&s, err);
}

static error_code refuse_name(const hf_tensors *all, const char *name, error_info *err) {
    return error_set(err, ERROR_UNSUPPORTED, "tensor %.100s has no place in a %s model", name,
                     all->model.family->model_type);
}

/* Its index among the layers after the last; SIZE_MAX for any other tensor. */
static size_t mtp_layer_of(const hf_model *model, str rest) {
    if (!hf_family_has(model->family, HF_MTP_LAYERS) ||
        !str_strip_prefix(&rest, model->family->layout->layer_prefix)) {
        return SIZE_MAX;
    }
    const size_t index =
        strtoul(rest.ptr, NULL, 10) - (size_t)value_get(model->config, "num_hidden_layers").integer;
    return index < MAX_MTP_LAYERS ? index : SIZE_MAX;
}

static bool parse_mtp_layer_name(hf_tensors *all, str rest, parsed_name *out) {
    const size_t index = mtp_layer_of(&all->model, rest);
    if (!parse_name(all->model.family, rest, out)) {
        const size_t dot =
            str_find(rest, STR("."), strlen(all->model.family->layout->layer_prefix));
        if (dot == SIZE_MAX ||
            !find_name(&HF_MTP_LAYER_NAMES, str_slice(rest, dot + 1, rest.len), out)) {
            return false;
        }
    }
    out->layer = hf_mtp_block(all, index);
    return out->layer.len > 0;
}

/* The model runs without its head, so a fault there is only noted. */
static error_code add_mtp_entry(hf_tensors *all, const safetensors_entry *entry, str rest,
                                error_info *err) {
    if (all->mtp_is_broken) {
        return ERROR_NONE;
    }
    parsed_name name = {0};
    const bool is_layer = hf_family_has(all->model.family, HF_MTP_LAYERS);
    const bool has_parts = hf_family_has(all->model.family, HF_MAMBA);
    const error_code code = (is_layer    ? parse_mtp_layer_name
                             : has_parts ? parse_mtp_part_name
                                         : parse_mtp_name)(all, rest, &name)
                                ? add_named(all, entry, name, &all->mtp_fault)
                                : refuse_name(all, entry->name, &all->mtp_fault);
    all->mtp_is_broken = code != ERROR_NONE;
    return code == ERROR_MEMORY || arena_failed(all->file->mem) ? error_memory(err) : ERROR_NONE;
}

static error_code add_entry(void *context, const safetensors_entry *entry, error_info *err) {
    hf_tensors *all = context;
    const hf_family *family = all->model.family;
    bool is_taken = false;
    TRY(hf_fp8_take_scales(&all->model.fp8, all->file->mem, entry, &is_taken, err));
    if (is_taken) {
        return ERROR_NONE;
    }
    str rest = without_prefixes(family->layout, entry->name);
    if (mtp_layer_of(&all->model, rest) != SIZE_MAX ||
        (hf_family_has(family, HF_DELTA_NET | HF_MAMBA) && str_strip_prefix(&rest, "mtp."))) {
        return add_mtp_entry(all, entry, rest, err);
    }
    parsed_name name = {0};
    if (parse_name(family, rest, &name)) {
        return add_named(all, entry, name, err);
    }
    return is_foreign(&all->model, entry->name, rest) ? ERROR_NONE
                                                      : refuse_name(all, entry->name, err);
}

error_code hf_tensors_read(hf_tensors *all, arena *scratch, error_info *err) {
    TRY(safetensors_scan(all->file, scratch, add_entry, all, err));
    TRY(hf_fp8_finish(&all->model.fp8, all->file->path, err));
    TRY(hf_streams_finish(all, err));
    TRY(hf_mtp_finish(all, err));
    return hf_experts_check(all->file, err);
}
