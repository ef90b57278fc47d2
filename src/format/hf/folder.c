/* folder.c: joins a folder's settings, tensors and tokenizer under GGUF's names. */
#include "format/hf/folder.h"

#include "base/mem.h"
#include "format/hf/tensors.h"
#include "format/hf/tokenizer.h"

static const size_t MAX_SCRATCH_BYTES = (size_t)1 << 30;

static error_code compare(const stored_tensor *a, const stored_tensor *b, bool *same,
                          error_info *err) {
    *same = a->fp8 == NULL && b->fp8 == NULL && a->stored_type == b->stored_type &&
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
static error_code settle_head(const hf_tensors *f, const stored_tensor *embedding,
                              error_info *err) {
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
    while (str_strip_suffix(&name, "/")) {
    }
    for (size_t at = 0; (at = str_find(name, STR("/"), 0)) != SIZE_MAX;) {
        name = str_slice(name, at + 1, name.len);
    }
    const size_t owner_end =
        str_strip_prefix(&name, "models--") ? str_find(name, STR("--"), 0) : SIZE_MAX;
    return owner_end != SIZE_MAX ? str_slice(name, owner_end + 2, name.len) : name;
}

static error_code read_settings(hf_tensors *f, hf_family_table *families, arena *scratch,
                                error_info *err) {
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
    value config;
    TRY(model_store_read_json(file->mem, path, &config, err));
    const error_code code = hf_config_import(file, families, config, &f->model, err);
    if (code != ERROR_NONE) {
        return error_wrap(err, code, "%s", path);
    }
    value_set(file->mem, file->metadata, "general.name",
              value_str_copy(file->mem, model_name(file->path)));
    if (os_path_kind_of(sampling_path) != OS_PATH_MISSING) {
        value generation_config;
        TRY(model_store_read_json(scratch, sampling_path, &generation_config, err));
        if (hf_config_import_sampling(file, generation_config, err) != ERROR_NONE) {
            return error_wrap(err, ERROR_INPUT, "%s", sampling_path);
        }
    }
    return ERROR_NONE;
}

/* Some DFlash drafters keep a trained row for the mask token there, as a PyTorch pickle. The
 * target's row is untrained, so their drafts would only cost time. */
static error_code refuse_mask_embedding(const model_file *file, arena *scratch, error_info *err) {
    const char *path = arena_printf(scratch, "%s/mask_embedding.pt", file->path);
    if (path == NULL) {
        return error_memory(err);
    }
    if (os_path_kind_of(path) != OS_PATH_MISSING) {
        return error_set(err, ERROR_UNSUPPORTED,
                         "%s cannot be read: use a GGUF of this drafter from llama.cpp's "
                         "converter, which includes it",
                         path);
    }
    return ERROR_NONE;
}

static error_code read_folder(model_file *file, hf_family_table *families, arena *scratch,
                              error_info *err) {
    hf_tensors f = {.file = file};
    TRY(read_settings(&f, families, scratch, err));
    TRY(hf_tensors_read(&f, scratch, err));
    if (hf_family_has(f.model.family, HF_DRAFTER)) {
        return refuse_mask_embedding(file, scratch, err);
    }
    const tensor_info *embedding = model_file_find(file, "token_embd.weight");
    if (embedding == NULL) {
        return error_set(err, ERROR_INPUT, "%s: the token embedding is missing", file->path);
    }
    const size_t n_vocab = embedding->dims[1];
    TRY(settle_head(&f, (const stored_tensor *)embedding, err));
    return hf_tokenizer_import(file->mem, file->path, f.model.config, n_vocab, file->metadata, err);
}

error_code hf_folder_read(model_file *file, hf_family_table *families, error_info *err) {
    arena *scratch = arena_create();
    if (scratch == NULL) {
        return error_memory(err);
    }
    arena_set_limit(scratch, MAX_SCRATCH_BYTES);
    const error_code code = read_folder(file, families, scratch, err);
    arena_destroy(scratch);
    return code;
}

error_code hf_folder_architecture(arena *mem, const char *path, hf_family_table *families, str *out,
                                  error_info *err) {
    model_file file = {.mem = mem,
                       .path = path,
                       .metadata = value_dict_create(mem),
                       .tensor_index = value_dict_create(mem)};
    hf_tensors f = {.file = &file};
    const error_code code =
        arena_failed(mem) ? error_memory(err) : read_settings(&f, families, mem, err);
    mem_free(file.tensors);
    TRY(code);
    *out = str_from(f.model.family->architecture);
    return ERROR_NONE;
}
