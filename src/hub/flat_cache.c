/* flat_cache.c: llama.cpp has written two kinds of record:
 *
 *   <file>.json                        {"url": "https://.../owner/repo/resolve/main/path"}
 *   manifest=owner=repo=<tag>.json     {"ggufFile": {"rfilename": "path"}}
 *
 * The first manifests had '_' between owner and repository. */
#include "hub/flat_cache.h"

#include "base/json.h"
#include "base/os.h"
#include "hub/names.h"

/* Undefined if it cannot be read. */
static value read_record(arena *mem, const char *path) {
    value record = {0};
    error_info ignored;
    return path != NULL && json_parse_file(mem, path, &record, &ignored) == ERROR_NONE ? record
                                                                                       : (value){0};
}

static bool has_url_in_repo(arena *mem, const hub_cache *cache, const char *path) {
    const char *record =
        arena_printf(mem, "%s/%s%s.json", cache->flat_folder, cache->flat_prefix, path);
    const value url = value_get(read_record(mem, record), "url");
    const char *part = arena_printf(mem, "/%s/resolve/main/", cache->repo);
    return url.kind == VALUE_STRING && part != NULL && strstr(url.string.ptr, part) != NULL;
}

static bool is_manifest_of(const char *name, const char *repo) {
    str rest = str_from(name);
    if (!str_strip_prefix(&rest, "manifest=") || rest.len <= strlen(repo)) {
        return false;
    }
    const bool may_join_by_underscore = strchr(repo, '_') == NULL;
    for (size_t i = 0; repo[i] != '\0'; i++) {
        const char c = rest.ptr[i];
        if (repo[i] == '/' ? c != '=' && !(c == '_' && may_join_by_underscore) : c != repo[i]) {
            return false;
        }
    }
    /* Only the tag follows. */
    return strrchr(name, '=') == rest.ptr + strlen(repo);
}

/* Whether `flat` is the file `path`, or another of its parts. */
static bool is_part_of(const char *flat, str path) {
    const char *suffix = hub_name_part_suffix(flat);
    const size_t n_stem_bytes = suffix != NULL ? (size_t)(suffix - flat) : strlen(flat);
    bool is_same = strlen(flat) == path.len;
    for (size_t i = 0; is_same && i < n_stem_bytes; i++) {
        is_same = flat[i] == (path.ptr[i] == '/' ? '_' : path.ptr[i]);
    }
    return is_same;
}

error_code hub_flat_keep_recorded(arena *mem, const hub_cache *cache, hub_listing *listing,
                                  error_info *err) {
    const char **names = NULL;
    size_t n_names = 0;
    TRY(os_list_folder(mem, cache->flat_folder, &names, &n_names, err));
    const value paths = value_list_create(mem);
    for (size_t i = 0; i < n_names; i++) {
        if (is_manifest_of(names[i], cache->repo)) {
            const value manifest =
                read_record(mem, arena_printf(mem, "%s/%s", cache->flat_folder, names[i]));
            value_push(mem, paths, value_get(value_get(manifest, "ggufFile"), "rfilename"));
        }
    }
    hub_file *kept = arena_alloc(mem, listing->n_files + 1, sizeof *kept);
    size_t n_kept = 0;
    for (size_t i = 0; kept != NULL && i < listing->n_files; i++) {
        bool is_recorded = has_url_in_repo(mem, cache, listing->files[i].path);
        for (size_t k = 0; k < value_count(paths); k++) {
            const value path = value_at(paths, k);
            is_recorded |=
                path.kind == VALUE_STRING && is_part_of(listing->files[i].path, path.string);
        }
        if (is_recorded) {
            kept[n_kept++] = listing->files[i];
        }
    }
    if (arena_failed(mem)) {
        return error_memory(err);
    }
    *listing = (hub_listing){kept, n_kept};
    return ERROR_NONE;
}
