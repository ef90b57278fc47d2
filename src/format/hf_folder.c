/* hf_folder.c: joins a folder's settings, tensors and tokenizer under GGUF's names. */
#include "format/hf_folder.h"

#include "base/json.h"
#include "format/hf_config.h"
#include "format/hf_tokenizer.h"
#include "format/safetensors.h"

static const size_t MAX_SCRATCH_BYTES = (size_t)1 << 30;

typedef struct {
    model_file *file;
    hf_model model;
    stored_tensor tied_head; /* a head that was stored although the settings tie it, if any */
} folder;

/* "model.layers.3.mlp.up_proj.weight" is layer "3", a row of a table, and kind "weight". */
typedef struct {
    str layer; /* empty outside the layers */
    const hf_tensor *row;
    const char *kind;
} parsed_name;

static bool strip_prefix(str *s, const char *prefix) {
    const bool found = str_starts_with(*s, str_from(prefix));
    *s = found ? str_slice(*s, strlen(prefix), s->len) : *s;
    return found;
}

static bool strip_suffix(str *s, const char *suffix) {
    const bool found = str_ends_with(*s, str_from(suffix));
    *s = found ? str_slice(*s, 0, s->len - strlen(suffix)) : *s;
    return found;
}

static bool parse_name(const hf_layout *layout, const char *name, parsed_name *out) {
    str rest = str_from(name);
    *out = (parsed_name){.row = layout->tensors};
    strip_prefix(&rest, layout->body_prefix);
    if (strip_prefix(&rest, layout->layer_prefix)) {
        out->row = layout->layer_tensors;
        out->layer = str_slice(rest, 0, strspn(rest.ptr, "0123456789"));
        rest = str_slice(rest, out->layer.len, rest.len);
        if (out->layer.len == 0 || !strip_prefix(&rest, ".")) {
            return false;
        }
    }
    out->kind = strip_suffix(&rest, ".weight") ? "weight"
                : strip_suffix(&rest, ".bias") ? "bias"
                                               : NULL;
    while (out->row->name != NULL && !str_is(rest, out->row->name)) {
        out->row++;
    }
    return out->row->name != NULL && (out->kind != NULL || out->row->role == HF_IGNORED);
}

static error_code arrange(const folder *f, hf_role role, stored_tensor *t, error_info *err) {
    tensor_info *info = &t->info;
    if (info->n_dims > 2) {
        return error_set(err, ERROR_INPUT, "tensor %s has %zu dimensions", info->name,
                         info->n_dims);
    }
    if (role == HF_TRANSPOSED && info->n_dims == 2) {
        const size_t stored_width = info->dims[0];
        info->dims[0] = info->dims[1];
        info->dims[1] = stored_width;
        t->layout = LAYOUT_COLUMNS;
        t->columns = arena_alloc(f->file->mem, 1, sizeof *t->columns);
        return t->columns != NULL ? ERROR_NONE : error_memory(err);
    }
    if (role == HF_ROTATED && f->model.family->adjacent_pairs) {
        t->layout = LAYOUT_SPLIT_HEADS;
        t->head_rows = f->model.head_width;
        const size_t n_outputs = info->dims[info->n_dims - 1];
        if (n_outputs % t->head_rows != 0) {
            return error_set(err, ERROR_INPUT, "tensor %s has %zu outputs, for heads of %zu",
                             info->name, n_outputs, t->head_rows);
        }
    }
    return ERROR_NONE;
}

static error_code add_tensor(void *context, const safetensors_entry *entry, error_info *err) {
    folder *f = context;
    parsed_name name;
    if (!parse_name(f->model.family->layout, entry->name, &name)) {
        return error_set(err, ERROR_UNSUPPORTED, "tensor %.100s has no place in a %s model",
                         entry->name, f->model.family->model_type);
    }
    if (name.row->role == HF_IGNORED) {
        return ERROR_NONE;
    }
    stored_tensor t;
    TRY(safetensors_describe(entry, &t, err));
    TRY(arrange(f, name.row->role, &t, err));
    arena *mem = f->file->mem;
    t.info.name = name.layer.len > 0 ? arena_printf(mem, "blk.%.*s.%s.%s", STR_ARG(name.layer),
                                                    name.row->gguf_name, name.kind)
                                     : arena_printf(mem, "%s.%s", name.row->gguf_name, name.kind);
    if (t.info.name == NULL) {
        return error_memory(err);
    }
    t.info.type = model_store_is_matrix(&t.info) ? t.stored_type : WEIGHT_F32;
    if (f->model.is_tied && strcmp(t.info.name, "output.weight") == 0) {
        f->tied_head = t;
        return ERROR_NONE;
    }
    return model_store_add(f->file, &t, err);
}

static error_code compare(const stored_tensor *a, const stored_tensor *b, bool *same,
                          error_info *err) {
    *same = a->stored_type == b->stored_type &&
            memcmp(a->info.dims, b->info.dims, sizeof a->info.dims) == 0;
    const size_t n_bytes = weight_row_bytes(a->stored_type, a->info.dims[0]) * a->info.dims[1];
    uint8_t runs[2][32 << 10];
    for (size_t done = 0; *same && done < n_bytes; done += sizeof *runs) {
        const size_t run_bytes = size_min(sizeof *runs, n_bytes - done);
        TRY(os_file_read(a->source, a->offset_bytes + done, runs[0], run_bytes, err));
        TRY(os_file_read(b->source, b->offset_bytes + done, runs[1], run_bytes, err));
        *same = memcmp(runs[0], runs[1], run_bytes) == 0;
    }
    return ERROR_NONE;
}

/* As in transformers, a stored head that differs from the embedding is used, whatever the settings
 * say. A mere copy is dropped, which saves its memory. */
static error_code settle_head(const folder *f, const stored_tensor *embedding, error_info *err) {
    if (f->tied_head.source != NULL) {
        bool is_copy = false;
        TRY(compare(embedding, &f->tied_head, &is_copy, err));
        return is_copy ? ERROR_NONE : model_store_add(f->file, &f->tied_head, err);
    }
    if (!f->model.is_tied && model_file_find(f->file, "output.weight") == NULL) {
        return error_set(err, ERROR_INPUT,
                         "%s: tensor lm_head.weight is missing, and tie_word_embeddings is not set",
                         f->file->path);
    }
    return ERROR_NONE;
}

/* The folder's name, or the repository's in the hub's cache: "models--owner--name/snapshots/id". */
static str model_name(const char *path) {
    str name = str_from(path);
    const size_t snapshots_at = str_find(name, STR("/snapshots/"), 0);
    name = str_slice(name, 0, size_min(snapshots_at, name.len));
    while (strip_suffix(&name, "/")) {
    }
    for (size_t at = 0; (at = str_find(name, STR("/"), 0)) != SIZE_MAX;) {
        name = str_slice(name, at + 1, name.len);
    }
    const size_t owner_end =
        strip_prefix(&name, "models--") ? str_find(name, STR("--"), 0) : SIZE_MAX;
    return owner_end != SIZE_MAX ? str_slice(name, owner_end + 2, name.len) : name;
}

static error_code read_settings(folder *f, arena *scratch, value *config, error_info *err) {
    model_file *file = f->file;
    const char *path = arena_printf(scratch, "%s/config.json", file->path);
    const char *sampling_path = arena_printf(scratch, "%s/generation_config.json", file->path);
    if (path == NULL || sampling_path == NULL) {
        return error_memory(err);
    }
    if (os_path_kind_of(path) == OS_PATH_MISSING) {
        return error_set(err, ERROR_NOT_FOUND,
                         "%s: the folder has no config.json; give a GGUF file, or the folder of a "
                         "Hugging Face model",
                         file->path);
    }
    TRY(json_parse_file(file->mem, path, config, err));
    const error_code code = hf_config_import(file, *config, &f->model, err);
    if (code != ERROR_NONE) {
        return error_wrap(err, code, "%s", path);
    }
    value_set(file->mem, file->metadata, "general.name",
              value_str_copy(file->mem, model_name(file->path)));
    if (os_path_kind_of(sampling_path) != OS_PATH_MISSING) {
        value generation_config;
        TRY(json_parse_file(scratch, sampling_path, &generation_config, err));
        hf_config_import_sampling(file, generation_config);
    }
    return ERROR_NONE;
}

static error_code read_folder(model_file *file, arena *scratch, error_info *err) {
    folder f = {.file = file};
    value config;
    TRY(read_settings(&f, scratch, &config, err));
    TRY(safetensors_scan(file, scratch, add_tensor, &f, err));
    const tensor_info *embedding = model_file_find(file, "token_embd.weight");
    if (embedding == NULL) {
        return error_set(err, ERROR_INPUT, "%s: the token embedding is missing", file->path);
    }
    const size_t n_vocab = embedding->dims[1];
    TRY(settle_head(&f, (const stored_tensor *)embedding, err));
    return hf_tokenizer_import(file->mem, file->path, config, n_vocab, file->metadata, err);
}

error_code hf_folder_read(model_file *file, error_info *err) {
    arena *scratch = arena_create();
    if (scratch == NULL) {
        return error_memory(err);
    }
    arena_set_limit(scratch, MAX_SCRATCH_BYTES);
    const error_code code = read_folder(file, scratch, err);
    arena_destroy(scratch);
    return code;
}
