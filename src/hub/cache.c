/* cache.c: finds the caches, and models in them. A look-up writes nothing. */
#include "hub/cache.h"

#include <inttypes.h>

#include "base/json.h"
#include "base/os.h"
#include "hub/flat_cache.h"
#include "hub/select.h"

/* The variable's value, or else `name` in `parent`. NULL when memory runs out. */
static const char *place(arena *mem, const char *variable, const char *parent, const char *name) {
    const char *given = os_env(variable);
    if (given == NULL) {
        return parent != NULL ? arena_printf(mem, "%s/%s", parent, name) : NULL;
    }
    const bool in_home = given[0] == '~' && given[1] == '/' && os_env("HOME") != NULL;
    return in_home ? arena_printf(mem, "%s%s", os_env("HOME"), given + 1) : given;
}

error_code hub_cache_locate(arena *mem, const char *repo, hub_cache *out, error_info *err) {
    const char *home = os_env("HOME") != NULL ? os_env("HOME") : ".";
    const char *caches = place(mem, "XDG_CACHE_HOME", home, ".cache");
    const char *hf_home = place(mem, "HF_HOME", caches, "huggingface");
    const char *variable = os_env("HF_HUB_CACHE") ? "HF_HUB_CACHE" : "HUGGINGFACE_HUB_CACHE";
    const char *hf_root = place(mem, variable, hf_home, "hub");
    const char *llama_root = place(mem, "LLAMA_CACHE", caches, "llama.cpp");
    const char *slash = strchr(repo, '/');
    const int n_owner_bytes = (int)(slash - repo);
    const char *name = arena_printf(mem, "models--%.*s--%s", n_owner_bytes, repo, slash + 1);
    if (arena_failed(mem)) {
        return error_memory(err);
    }
    const bool prefers_llama = os_env("LLAMA_CACHE") != NULL;
    const char *root = prefers_llama ? llama_root : hf_root;
    *out = (hub_cache){
        .repo = repo,
        .folders = {arena_printf(mem, "%s/%s", root, name),
                    prefers_llama ? arena_printf(mem, "%s/%s", hf_root, name) : NULL},
        .lock_folder = arena_printf(mem, "%s/.locks/%s", root, name),
        .flat_folder = llama_root,
        .flat_prefix = arena_printf(mem, "%.*s_%s_", n_owner_bytes, repo, slash + 1),
        .token_path = place(mem, "HF_TOKEN_PATH", hf_home, "token"),
    };
    return arena_failed(mem) ? error_memory(err) : ERROR_NONE;
}

bool hub_cache_holds(const char *path, const hub_file *file) {
    return os_path_kind_of(path) == OS_PATH_FILE &&
           (file->hash == NULL || os_path_size_bytes(path) == file->size_bytes);
}

/* A failure of any kind only means that the model is not to be had from there. */
typedef struct {
    arena *mem;
    const char *tag;
    hub_query query;
    hub_match match;
    const char *base;
    const hub_listing *recorded; /* the revision's own listing, or NULL */
    hub_model *out;
    error_info ignored;
} search;

static error_code require_cached(void *context, const hub_file *file, error_info *err) {
    const search *s = context;
    const hub_file *known = s->recorded != NULL ? hub_listing_find(s->recorded, file->path) : NULL;
    const char *path = arena_printf(s->mem, "%s%s", s->base, file->path);
    return path != NULL && hub_cache_holds(path, known != NULL ? known : file)
               ? ERROR_NONE
               : error_set(err, ERROR_NOT_FOUND, "%s is not cached", file->path);
}

static bool search_listing(search *s, const hub_listing *listing, bool cautious) {
    const hub_selection selection = {.listing = listing,
                                     .known = s->recorded != NULL ? s->recorded : listing,
                                     .base = s->base,
                                     .tag = s->tag,
                                     .query = s->query,
                                     .cautious = cautious,
                                     .obtain = require_cached,
                                     .context = s};
    return hub_select(s->mem, &selection, s->out, &s->ignored) == ERROR_NONE;
}

static bool list_folder(search *s, const char *folder, const char *prefix, hub_listing *out) {
    s->base = arena_printf(s->mem, "%s/%s", folder, prefix);
    return s->base != NULL &&
           hub_listing_from_folder(s->mem, folder, prefix, out, &s->ignored) == ERROR_NONE;
}

static bool search_folder(search *s, const char *folder) {
    hub_listing present = {0};
    return list_folder(s, folder, "", &present) &&
           search_listing(s, &present, s->match == HUB_MATCH_AS_HUB);
}

static bool search_flat(search *s, const hub_cache *cache) {
    hub_listing present = {0};
    return list_folder(s, cache->flat_folder, cache->flat_prefix, &present) &&
           (s->match == HUB_MATCH_NAME_ONLY ||
            hub_flat_keep_recorded(s->mem, cache, &present, &s->ignored) == ERROR_NONE) &&
           search_listing(s, &present, false);
}

static bool search_snapshot(search *s, const char *repo_folder, const char *commit) {
    const char *folder = arena_printf(s->mem, "%s/snapshots/%s", repo_folder, commit);
    const char *tree_path = arena_printf(s->mem, "%s/trees/%s.json", repo_folder, commit);
    s->base = arena_printf(s->mem, "%s/snapshots/%s/", repo_folder, commit);
    if (arena_failed(s->mem)) {
        return false;
    }
    value tree = {0};
    hub_listing recorded = {0};
    const bool has_tree = json_parse_file(s->mem, tree_path, &tree, &s->ignored) == ERROR_NONE &&
                          hub_listing_from_tree(s->mem, tree, &recorded, &s->ignored) == ERROR_NONE;
    s->recorded = has_tree ? &recorded : NULL;
    const bool found = has_tree && s->match == HUB_MATCH_AS_HUB
                           ? search_listing(s, &recorded, false)
                           : search_folder(s, folder);
    s->recorded = NULL;
    return found;
}

/* The commit in use comes first. A model fetched before the reference last moved is in another
 * snapshot; of those, the newest wins. */
static bool search_repo(search *s, const char *folder) {
    const char *ref_path = arena_printf(s->mem, "%s/refs/main", folder);
    const char *snapshots = arena_printf(s->mem, "%s/snapshots", folder);
    const char **commits = NULL;
    size_t n_commits = 0;
    if (arena_failed(s->mem) ||
        os_list_folder(s->mem, snapshots, &commits, &n_commits, &s->ignored) != ERROR_NONE) {
        return false;
    }
    str ref = {0};
    if (os_read_whole(s->mem, ref_path, &ref, &s->ignored) == ERROR_NONE) {
        ref = str_trim(ref);
    }
    bool found = false;
    uint64_t best_ns = 0;
    for (size_t i = 0; i < n_commits; i++) {
        const char *path = arena_printf(s->mem, "%s/%s", snapshots, commits[i]);
        if (path == NULL) {
            return false;
        }
        const uint64_t time_ns = str_is(ref, commits[i]) ? UINT64_MAX : os_path_modified_ns(path);
        if (time_ns >= best_ns && search_snapshot(s, folder, commits[i])) {
            found = true;
            best_ns = time_ns;
        }
    }
    return found;
}

bool hub_cache_find(arena *mem, const hub_cache *cache, const char *tag, hub_query query,
                    hub_match match, hub_model *out) {
    search s = {.mem = mem, .tag = tag, .query = query, .match = match, .out = out};
    for (size_t i = 0; i < COUNT_OF(cache->folders) && cache->folders[i] != NULL; i++) {
        if (search_repo(&s, cache->folders[i])) {
            return true;
        }
    }
    /* While the hub can be asked, its hash decides whether a flat file is used. */
    return match != HUB_MATCH_AS_HUB && search_flat(&s, cache);
}

error_code hub_cache_write(arena *mem, const hub_cache *cache, const char *subfolder,
                           const char *name, str content, error_info *err) {
    const char *repo = cache->folders[0];
    const char *folder = arena_printf(mem, "%s/%s", repo, subfolder);
    const char *path = arena_printf(mem, "%s/%s/%s", repo, subfolder, name);
    const char *draft = arena_printf(mem, "%s/%016" PRIx64 ".tmp", repo, os_random_seed());
    if (arena_failed(mem)) {
        return error_memory(err);
    }
    TRY(os_make_folders(folder, err));
    os_file *file = NULL;
    TRY(os_file_open(draft, OS_FILE_CREATE, &file, err));
    error_code code = os_file_write(file, content.ptr, content.len, err);
    os_file_close(file);
    if (code == ERROR_NONE) {
        code = os_rename(draft, path, err);
    }
    os_remove(draft);
    return code;
}
