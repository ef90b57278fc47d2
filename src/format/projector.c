/* projector.c: opens a projector, and gives its few odd tensors the form that is asked for. */
#include "format/projector.h"

#include <float.h>
#include <math.h>

#include "format/gguf/gguf.h"
#include "format/hf/projector_folder.h"
#include "format/recipe.h"

str projector_type(value metadata) {
    const value usual = value_get(metadata, "clip.projector_type");
    const value found = usual.kind == VALUE_STRING && usual.string.len > 0
                            ? usual
                            : value_get(metadata, "clip.vision.projector_type");
    return found.kind == VALUE_STRING ? found.string : STR("");
}

bool projector_is_inside(const model_file *file) {
    bool has_tensors = false;
    for (size_t i = 0; i < file->n_tensors; i++) {
        has_tensors |= str_starts_with(str_from(file->tensors[i].info.name), STR("v.blk."));
    }
    return has_tensors && model_file_find(file, "token_embd.weight") != NULL;
}

static bool is_patch_matrix(const stored_tensor *t) {
    return str_starts_with(str_from(t->info.name), STR("v.patch_embd.weight"));
}

static error_code transpose(model_file *file, stored_tensor *t, error_info *err) {
    const tensor_info stored = t->info;
    t->info.dims[0] = stored.dims[1];
    t->info.dims[1] = stored.dims[0];
    if (t->stored_type != WEIGHT_F32 && weight_row_bytes(t->stored_type, 32) != 64) {
        t->blocks = weight_format_of(t->stored_type);
        t->stored_type = t->info.type = WEIGHT_F32;
    }
    t->layout = LAYOUT_COLUMNS;
    t->columns = arena_alloc(file->mem, 1, sizeof *t->columns);
    return t->columns != NULL ? ERROR_NONE : error_memory(err);
}

/* A bound that was never set is infinite, which reading would take for damage. */
static error_code make_finite(model_file *file, stored_tensor *t, error_info *err) {
    float stored = 0;
    float *bound = arena_alloc(file->mem, 1, sizeof *bound);
    if (bound == NULL) {
        return error_memory(err);
    }
    TRY(os_file_read(t->source, t->offset_bytes, &stored, weight_row_bytes(t->stored_type, 1),
                     err));
    weight_format_of(t->stored_type)->decode(&stored, bound, 1);
    *bound = isinf(*bound) ? copysignf(FLT_MAX, *bound) : *bound;
    t->computed = bound;
    t->stored_type = t->info.type = WEIGHT_F32;
    return ERROR_NONE;
}

static bool is_bound(const stored_tensor *t) {
    const str name = str_from(t->info.name);
    return (str_ends_with(name, STR("put_min")) || str_ends_with(name, STR("put_max"))) &&
           t->info.dims[0] * tensor_row_count(&t->info) == 1;
}

static const char *exchange_up_and_down(void *context, const char *name) {
    const str text = str_from(name);
    const size_t up = str_find(text, STR(".ffn_up."), 0);
    const size_t at = size_min(up, str_find(text, STR(".ffn_down."), 0));
    const char *renamed = at == SIZE_MAX
                              ? name
                              : arena_printf(context, "%.*s.ffn_%s%s", (int)at, name,
                                             at == up ? "down" : "up", strchr(name + at + 1, '.'));
    return renamed != NULL ? renamed : name;
}

/* Only the shapes tell an old file of SigLIP's, whose ffn_up is the matrix that goes down. */
static bool has_exchanged_names(const model_file *file) {
    const tensor_info *up = model_file_find(file, "v.blk.0.ffn_up.weight");
    const value width = value_get(file->metadata, "clip.vision.embedding_length");
    return up != NULL && width.kind == VALUE_INT && up->dims[0] != (size_t)width.integer &&
           up->dims[1] == (size_t)width.integer;
}

static error_code shape_to_run(model_file *file, stored_tensor *t, error_info *err) {
    const size_t *dims = t->info.dims;
    if (is_patch_matrix(t) && t->info.n_dims == 4) {
        t->info = (tensor_info){
            t->info.name, t->info.type, 2, {dims[0] * dims[1] * dims[2], dims[3], 1, 1}};
    }
    const bool is_transposed = strcmp(t->info.name, "mm.input_projection.weight") == 0 &&
                               str_is(projector_type(file->metadata), "gemma3") &&
                               t->info.n_dims == 2;
    return is_transposed ? transpose(file, t, err) : ERROR_NONE;
}

/* llama.cpp convolves with it, but for the model without a tower. Reordered columns are read now,
 * since they are reordered within a row. */
static error_code shape_to_write(model_file *file, stored_tensor *t, error_info *err) {
    if (!is_patch_matrix(t) || t->info.n_dims != 2 ||
        str_is(projector_type(file->metadata), "gemma4uv")) {
        return ERROR_NONE;
    }
    const size_t side = (size_t)sqrt((double)t->info.dims[0] / 3);
    const size_t n_outputs = t->info.dims[1];
    float *values = arena_alloc(file->mem, n_outputs, t->info.dims[0] * sizeof *values);
    if (values == NULL) {
        return error_memory(err);
    }
    t->info.type = WEIGHT_F32;
    TRY(model_store_read_rows(t, 0, n_outputs, values, err));
    *t = (stored_tensor){{t->info.name, WEIGHT_F32, 4, {side, side, 3, n_outputs}},
                         WEIGHT_F32,
                         .computed = values,
                         .file = file};
    return ERROR_NONE;
}

static error_code read_projector(model_file *file, projector_form form, error_info *err) {
    TRY(os_path_kind_of(file->path) == OS_PATH_FOLDER ? hf_projector_read(file, err)
                                                      : gguf_read(file, err));
    TRY(projector_is_inside(file) ? gguf_ollama_show_projector(file, err) : ERROR_NONE);
    TRY(recipe_apply(NULL, file, err));
    for (stored_tensor *t = file->tensors; t < file->tensors + file->n_tensors; t++) {
        TRY(is_bound(t)                ? make_finite(file, t, err)
            : form == PROJECTOR_TO_RUN ? shape_to_run(file, t, err)
                                       : shape_to_write(file, t, err));
    }
    if (has_exchanged_names(file)) {
        TRY(model_store_rename(file, exchange_up_and_down, file->mem, err));
    }
    return arena_failed(file->mem) ? error_memory(err) : ERROR_NONE;
}

error_code projector_open(const char *path, projector_form form, model_file **out,
                          error_info *err) {
    model_file *file = NULL;
    TRY(model_store_create(path, &file, err));
    const error_code code = read_projector(file, form, err);
    if (code != ERROR_NONE) {
        model_file_close(file);
        return code;
    }
    *out = file;
    return ERROR_NONE;
}
