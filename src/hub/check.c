/* check.c: a GGUF's header cannot be parsed until all of it is there, so keys are searched. */
#include "hub/check.h"

#include "format/gguf/gguf.h"
#include "format/hf/folder.h"

/* A key with a string is stored as: the key's length, the key, GGUF_STRING, a length, the text. */
static value find_text(str header, const char *key) {
    struct {
        uint64_t key_bytes;
        uint32_t type;
        uint64_t text_bytes;
    } found;
    for (size_t at = sizeof found.key_bytes;
         at < header.len && (at = str_find(header, str_from(key), at)) != SIZE_MAX; at++) {
        const size_t type_at = at + strlen(key);
        const size_t text_at = type_at + sizeof found.type + sizeof found.text_bytes;
        if (text_at > header.len) {
            break;
        }
        memcpy(&found.key_bytes, header.ptr + at - sizeof found.key_bytes, sizeof found.key_bytes);
        memcpy(&found.type, header.ptr + type_at, sizeof found.type);
        memcpy(&found.text_bytes, header.ptr + type_at + sizeof found.type,
               sizeof found.text_bytes);
        if (found.key_bytes == strlen(key) && found.type == GGUF_STRING &&
            found.text_bytes <= header.len - text_at) {
            return value_str(str_slice(header, text_at, text_at + found.text_bytes));
        }
    }
    return (value){0};
}

static error_code check_architecture(arena *mem, const hub_options *options, str architecture,
                                     error_info *err) {
    const value metadata = value_dict_create(mem);
    value_set(mem, metadata, "general.architecture", value_str_copy(mem, architecture));
    return arena_failed(mem)
               ? error_memory(err)
               : options->check_architecture(metadata, options->query.role != HUB_MODEL, err);
}

error_code hub_check_gguf(arena *mem, const hub_options *options, const os_file *start,
                          error_info *err) {
    if (options->check_architecture == NULL) {
        return ERROR_NONE;
    }
    const size_t n_bytes = size_min(HUB_CHECK_BYTES, os_file_size_bytes(start));
    char *bytes = arena_alloc(mem, n_bytes + 1, 1);
    TRY(bytes != NULL ? os_file_read(start, 0, bytes, n_bytes, err) : error_memory(err));
    const value type = find_text((str){bytes, n_bytes}, "general.type");
    if (value_is_text(type, "adapter") || value_is_text(type, "imatrix") ||
        value_is_text(type, "mmproj")) {
        return error_set(err, ERROR_UNSUPPORTED, "this is an %.*s, not a model",
                         STR_ARG(type.string));
    }
    const value name = find_text((str){bytes, n_bytes}, "general.architecture");
    return value_is_set(name)
               ? check_architecture(mem, options, gguf_dialect_architecture(name.string), err)
               : ERROR_NONE;
}

error_code hub_check_folder(arena *mem, const hub_options *options, const char *folder,
                            error_info *err) {
    if (options->check_architecture == NULL) {
        return ERROR_NONE;
    }
    str architecture = {0};
    TRY(hf_folder_architecture(mem, folder, options->families, &architecture, err));
    return check_architecture(mem, options, architecture, err);
}
