/* projector.c: chooses a model's projector, and downloads it. */
#include "hub/projector.h"

#include <stdlib.h>

#include "base/json.h"
#include "base/os.h"
#include "hub/download.h"
#include "hub/names.h"

enum { MAX_DEPTH = 4096, MAX_BITS = 1000 };

/* The first number in the last word of a name: 4 for "m-Q4_K_M-00001-of-00002.gguf". */
static long bits_of(const char *path) {
    const char *suffix = hub_name_part_suffix(path);
    const char *end = suffix != NULL ? suffix : path + strlen(path) - strlen(".gguf");
    const char *word = end;
    while (word > path && strchr("-./", word[-1]) == NULL) {
        word--;
    }
    word += strcspn(word, "0123456789");
    return word < end ? strtol(word, NULL, 10) % MAX_BITS : 0;
}

/* llama.cpp's choice: of those in the model's folder or above it, the deepest, and then the one
 * whose bits are nearest the model's. Lower is better, and SIZE_MAX is no projector. */
static size_t rank_of(const char *path, const char *model_path) {
    const size_t n_folder_bytes = strlen(path) - hub_name_of(path).len;
    if (!str_ends_with(str_from(path), STR(".gguf")) || strstr(path, "mmproj") == NULL ||
        strncmp(path, model_path, n_folder_bytes) != 0 || strcmp(path, model_path) == 0) {
        return SIZE_MAX;
    }
    return (MAX_DEPTH - size_min(n_folder_bytes, MAX_DEPTH)) * MAX_BITS +
           (size_t)labs(bits_of(path) - bits_of(model_path));
}

typedef struct {
    hub_cache cache;
    hub_revision revision; /* without a commit for a file of llama.cpp's flat cache */
    const char *model;     /* its path in the repository */
    hub_listing listing;
    const hub_file *wanted[2];
} search;

/* That cache's names begin with the repository's, as another's may, so the rest must be usual. */
static error_code list_flat(search *s, const char *model_path, error_info *err) {
    arena *mem = s->revision.mem;
    const char *prefix = arena_printf(mem, "%smmproj", s->cache.flat_prefix);
    s->revision.snapshot = arena_printf(mem, "%s/%s", s->cache.flat_folder, s->cache.flat_prefix);
    if (arena_failed(mem) ||
        !str_starts_with(str_from(model_path), str_from(s->revision.snapshot))) {
        return ERROR_NONE;
    }
    s->model = model_path + strlen(s->revision.snapshot);
    TRY(hub_listing_from_folder(mem, s->cache.flat_folder, prefix, &s->listing, err));
    for (hub_file *f = s->listing.files; f < s->listing.files + s->listing.n_files; f++) {
        f->path = arena_printf(mem, "mmproj%s", f->path);
    }
    return arena_failed(mem) ? error_memory(err) : ERROR_NONE;
}

static error_code list_revision(search *s, const char *model_path, error_info *err) {
    hub_revision *r = &s->revision;
    const str marker = STR("/snapshots/");
    const size_t at = str_find_last(str_from(model_path), marker);
    if (at == SIZE_MAX) {
        return list_flat(s, model_path, err);
    }
    const char *commit = model_path + at + marker.len;
    const int n_commit_bytes = (int)strcspn(commit, "/");
    s->model = commit + n_commit_bytes + (commit[n_commit_bytes] == '/');
    r->commit = arena_printf(r->mem, "%.*s", n_commit_bytes, commit);
    r->snapshot =
        arena_printf(r->mem, "%.*s/", (int)(commit - model_path) + n_commit_bytes, model_path);
    s->cache.folders[0] = arena_copy(r->mem, model_path, at);
    const char *tree_path =
        arena_printf(r->mem, "%.*s/trees/%.*s.json", (int)at, model_path, n_commit_bytes, commit);
    if (arena_failed(r->mem)) {
        return error_memory(err);
    }
    value tree = {0};
    return json_parse_file(r->mem, tree_path, &tree, err) == ERROR_NONE
               ? hub_listing_from_tree(r->mem, tree, &s->listing, err)
               : hub_listing_from_folder(r->mem, r->snapshot, "", &s->listing, err);
}

static const char *place_of(const search *s, const hub_file *file) {
    return arena_printf(s->revision.mem, "%s%s", s->revision.snapshot, file->path);
}

static bool is_cached(const search *s, const hub_file *file) {
    const char *path = file != NULL ? place_of(s, file) : NULL;
    return file == NULL || (path != NULL && hub_cache_holds(path, file));
}

/* One that is cached already, as after a download by name, saves fetching a better one. */
static void choose_projector(search *s) {
    size_t best_rank = SIZE_MAX;
    for (const hub_file *f = s->listing.files; f < s->listing.files + s->listing.n_files; f++) {
        size_t rank = rank_of(f->path, s->model);
        rank += rank != SIZE_MAX && !is_cached(s, f) ? (MAX_DEPTH + 1) * MAX_BITS : 0;
        if (rank < best_rank) {
            s->wanted[0] = f;
            best_rank = rank;
        }
    }
}

static void choose_settings(search *s) {
    static const char *const names[] = {"preprocessor_config.json", "processor_config.json"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const char *path = arena_printf(s->revision.mem, "%s%s%s", s->model,
                                        s->model[0] != '\0' ? "/" : "", names[i]);
        s->wanted[i] = path != NULL ? hub_listing_find(&s->listing, path) : NULL;
    }
}

static error_code find(arena *mem, const char *spec, const char *model_path, search *s,
                       error_info *err) {
    s->revision = (hub_revision){.mem = mem, .cache = &s->cache};
    s->revision.repo = arena_copy(mem, spec, strcspn(spec, ":"));
    TRY(s->revision.repo != NULL ? hub_cache_locate(mem, s->revision.repo, &s->cache, err)
                                 : error_memory(err));
    TRY(list_revision(s, model_path, err));
    if (s->listing.n_files > 0) {
        (os_path_kind_of(model_path) == OS_PATH_FOLDER ? choose_settings : choose_projector)(s);
    }
    return arena_failed(mem) ? error_memory(err) : ERROR_NONE;
}

error_code hub_projector_find(arena *mem, const char *spec, const char *model_path,
                              hub_projector *out, error_info *err) {
    search s = {0};
    TRY(find(mem, spec, model_path, &s, err));
    const bool is_folder = os_path_kind_of(model_path) == OS_PATH_FOLDER;
    *out = (hub_projector){is_folder             ? model_path
                           : s.wanted[0] != NULL ? place_of(&s, s.wanted[0])
                                                 : NULL,
                           is_cached(&s, s.wanted[0]) && is_cached(&s, s.wanted[1])};
    return arena_failed(mem) ? error_memory(err) : ERROR_NONE;
}

error_code hub_projector_download(arena *mem, const char *spec, const char *model_path,
                                  const hub_options *options, error_info *err) {
    search s = {0};
    TRY(find(mem, spec, model_path, &s, err));
    s.revision.options = options;
    error_code code =
        hub_is_offline(options) || s.revision.commit == NULL
            ? error_set(err, ERROR_NOT_FOUND, "offline, and not cached")
            : hub_http_create(mem, options->token, s.cache.token_path, &s.revision.http, err);
    for (size_t i = 0; code == ERROR_NONE && i < COUNT_OF(s.wanted); i++) {
        code =
            is_cached(&s, s.wanted[i]) ? ERROR_NONE : hub_download(&s.revision, s.wanted[i], err);
    }
    hub_http_destroy(s.revision.http);
    return code;
}
