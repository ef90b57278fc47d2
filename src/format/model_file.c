/* model_file.c: opens a model with the reader that its path calls for, and answers questions. */
#include "format/model_file.h"

#include "base/mem.h"
#include "format/gguf/gguf.h"
#include "format/hf/folder.h"
#include "format/recipe.h"

/* Far above any real model's: a value takes more room in memory than in a file. */
static const size_t MAX_METADATA_BYTES = (size_t)1 << 30;

error_code model_store_create(const char *path, model_file **out, error_info *err) {
    model_file *file = mem_alloc(1, sizeof *file);
    if (file == NULL) {
        return error_memory(err);
    }
    file->mem = arena_create();
    file->monitor = os_monitor_create();
    if (file->mem != NULL) {
        arena_set_limit(file->mem, MAX_METADATA_BYTES);
        file->path = arena_printf(file->mem, "%s", path);
        file->metadata = value_dict_create(file->mem);
        file->key_types = value_dict_create(file->mem);
        file->tensor_index = value_dict_create(file->mem);
    }
    if (file->mem == NULL || file->monitor == NULL || arena_failed(file->mem)) {
        model_file_close(file);
        return error_memory(err);
    }
    *out = file;
    return ERROR_NONE;
}

static error_code load(model_file *file, const char *path, const char *quant,
                       hf_family_table *families, error_info *err) {
    const recipe *wanted = NULL;
    if (quant != NULL) {
        TRY(recipe_find(quant, &wanted, err));
    }
    TRY(os_path_kind_of(path) == OS_PATH_FOLDER ? hf_folder_read(file, families, err)
                                                : gguf_read(file, err));
    const error_code code = recipe_apply(wanted, file, err);
    if (code != ERROR_NONE) {
        return error_wrap(err, code, "%s", path);
    }
    return arena_failed(file->mem) ? error_memory(err) : ERROR_NONE;
}

error_code model_file_open(const char *path, const char *quant, hf_family_table *families,
                           model_file **out, error_info *err) {
    model_file *file = NULL;
    TRY(model_store_create(path, &file, err));
    const error_code code = load(file, path, quant, families, err);
    if (code != ERROR_NONE) {
        model_file_close(file);
        return code;
    }
    *out = file;
    return ERROR_NONE;
}

error_code model_file_quantise_floats(model_file *file, const char *quant, error_info *err) {
    if (quant == NULL || !recipe_finds_floats(file)) {
        return ERROR_NONE;
    }
    const recipe *wanted = NULL;
    TRY(recipe_find(quant, &wanted, err));
    TRY(recipe_apply(wanted, file, err));
    return arena_failed(file->mem) ? error_memory(err) : ERROR_NONE;
}

const char *model_file_path(const model_file *file) {
    return file->path;
}

value model_file_metadata(const model_file *file) {
    return file->metadata;
}

const char *model_file_type_name(const model_file *file) {
    return file->type_name;
}

const model_source_file *model_file_sources(const model_file *file) {
    return file->sources;
}

const model_source_file *model_file_changed_source(const model_file *file) {
    const model_source_file *source = file->sources;
    while (source != NULL && os_file_stamp_equal(source->stamp, os_file_stamp_of(source->file))) {
        source = source->next;
    }
    return source;
}

size_t model_file_tensor_count(const model_file *file) {
    return file->n_tensors;
}

const tensor_info *model_file_tensor_at(const model_file *file, size_t index) {
    ASSERT(index < file->n_tensors);
    return &file->tensors[index].info;
}

const tensor_info *model_file_find(const model_file *file, const char *name) {
    const value index = value_get(file->tensor_index, name);
    return index.kind == VALUE_INT ? &file->tensors[index.integer].info : NULL;
}
