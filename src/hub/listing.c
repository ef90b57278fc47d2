/* listing.c: listings from the hub's API, from the client's trees and from folders. */
#include "hub/listing.h"

#include <stdlib.h>

#include "base/os.h"
#include "hub/digest.h"

enum { TREE_VERSION = 1, MAX_FOLDER_DEPTH = 4 };

static bool is_hex(str text, size_t n_digits) {
    for (size_t i = 0; i < text.len; i++) {
        const char c = text.ptr[i];
        if (!(c >= '0' && c <= '9') && !(c >= 'a' && c <= 'f')) {
            return false;
        }
    }
    return text.len == n_digits;
}

bool hub_is_commit(str text) {
    return is_hex(text, SHA1_HEX_DIGITS);
}

static bool is_safe_path(str path) {
    for (size_t begin = 0, end = 0; end <= path.len; end++) {
        if (end == path.len || path.ptr[end] == '/') {
            const str part = str_slice(path, begin, end);
            if (part.len == 0 || str_is(part, ".") || str_is(part, "..")) {
                return false;
            }
            begin = end + 1;
        } else if ((uint8_t)path.ptr[end] < ' ' || path.ptr[end] == '\\') {
            return false;
        }
    }
    return true;
}

static value tree_create(arena *mem) {
    const value tree = value_dict_create(mem);
    value_set(mem, tree, "format_version", value_int(TREE_VERSION));
    value_set(mem, tree, "files", value_dict_create(mem));
    return tree;
}

error_code hub_tree_from_api(arena *mem, value entries, value *out, error_info *err) {
    if (entries.kind != VALUE_LIST) {
        return error_set(err, ERROR_IO, "the hub's list of files is %s", value_kind_name(entries));
    }
    const value tree = tree_create(mem);
    for (size_t i = 0; i < value_count(entries); i++) {
        const value entry = value_at(entries, i);
        const value path = value_get(entry, "path");
        const value lfs = value_get(entry, "lfs");
        if (value_is_text(value_get(entry, "type"), "file") && path.kind == VALUE_STRING) {
            const value file = value_dict_create(mem);
            value_set(mem, file, "size", value_get(entry, "size"));
            value_set(mem, file, "blob_id", value_get(entry, "oid"));
            value_set(mem, file, "lfs_sha256", value_get(lfs, "oid"));
            value_set(mem, file, "lfs_size", value_get(lfs, "size"));
            value_set(mem, file, "xet_hash", value_get(entry, "xetHash"));
            value_set_str(mem, value_get(tree, "files"), path.string, file);
        }
    }
    *out = tree;
    return arena_failed(mem) ? error_memory(err) : ERROR_NONE;
}

static int compare_files(const void *a, const void *b) {
    return strcmp(((const hub_file *)a)->path, ((const hub_file *)b)->path);
}

error_code hub_listing_from_tree(arena *mem, value tree, hub_listing *out, error_info *err) {
    const value version = value_get(tree, "format_version");
    const value entries = value_get(tree, "files");
    if (version.kind != VALUE_INT || version.integer != TREE_VERSION ||
        entries.kind != VALUE_DICT) {
        return error_set(err, ERROR_UNSUPPORTED, "unknown form of a list of files");
    }
    const size_t n_files = value_count(entries);
    hub_file *files = arena_alloc(mem, n_files + 1, sizeof *files);
    if (files == NULL) {
        return error_memory(err);
    }
    for (size_t i = 0; i < n_files; i++) {
        const str path = value_key_at(entries, i).string;
        if (!is_safe_path(path)) {
            return error_set(err, ERROR_INPUT, "the hub lists the unsafe path \"%s\"", path.ptr);
        }
        const value entry = value_at(entries, i);
        const value size = value_get(entry, "size");
        const bool is_large = value_is_set(value_get(entry, "lfs_sha256"));
        const value hash = value_get(entry, is_large ? "lfs_sha256" : "blob_id");
        files[i].path = path.ptr;
        if (size.kind == VALUE_INT && size.integer >= 0 && hash.kind == VALUE_STRING &&
            is_hex(hash.string, is_large ? SHA256_HEX_DIGITS : SHA1_HEX_DIGITS)) {
            files[i].hash = hash.string.ptr;
            files[i].size_bytes = (uint64_t)size.integer;
        }
    }
    qsort(files, n_files, sizeof *files, compare_files);
    *out = (hub_listing){files, n_files};
    return ERROR_NONE;
}

/* `n_root_bytes` of each path are left out of its name. */
static error_code add_folder(arena *mem, const char *folder, const char *prefix,
                             size_t n_root_bytes, size_t depth, value files, error_info *err) {
    const char **names = NULL;
    size_t n_names = 0;
    TRY(os_list_folder(mem, folder, &names, &n_names, err));
    for (size_t i = 0; i < n_names; i++) {
        if (!str_starts_with(str_from(names[i]), str_from(prefix))) {
            continue;
        }
        const char *path = arena_printf(mem, "%s/%s", folder, names[i]);
        if (path == NULL) {
            return error_memory(err);
        }
        const os_path_kind kind = os_path_kind_of(path);
        if (kind == OS_PATH_FILE && is_safe_path(str_from(path + n_root_bytes))) {
            value_set(mem, files, path + n_root_bytes, value_null());
        } else if (kind == OS_PATH_FOLDER && depth < MAX_FOLDER_DEPTH) {
            TRY(add_folder(mem, path, "", n_root_bytes, depth + 1, files, err));
        }
    }
    return ERROR_NONE;
}

error_code hub_listing_from_folder(arena *mem, const char *folder, const char *prefix,
                                   hub_listing *out, error_info *err) {
    const value tree = tree_create(mem);
    const size_t n_root_bytes = strlen(folder) + 1 + strlen(prefix);
    TRY(add_folder(mem, folder, prefix, n_root_bytes, 0, value_get(tree, "files"), err));
    return arena_failed(mem) ? error_memory(err) : hub_listing_from_tree(mem, tree, out, err);
}

const hub_file *hub_listing_find(const hub_listing *listing, const char *path) {
    const hub_file wanted = {.path = path};
    return bsearch(&wanted, listing->files, listing->n_files, sizeof wanted, compare_files);
}
