/* hub.c: the order of things: the cache, then the hub, then whatever the cache can offer.
 * refs/main moves last, so a download that fails leaves the revision in use as it was. */
#include "hub/hub.h"

#include <ctype.h>
#include <strings.h>

#include "base/json.h"
#include "base/log.h"
#include "base/os.h"
#include "hub/check.h"
#include "hub/download.h"
#include "hub/names.h"
#include "hub/select.h"

/* An owner's or a repository's name. "--" would be ambiguous in the cache's folder names. */
static bool is_name(str name) {
    for (size_t i = 0; i < name.len; i++) {
        const uint8_t c = (uint8_t)name.ptr[i];
        if (c >= 0x80 || !(isalnum(c) || c == '-' || c == '_' || c == '.')) {
            return false;
        }
    }
    return name.len > 0 && name.ptr[0] != '.' && str_find(name, STR(".."), 0) == SIZE_MAX &&
           str_find(name, STR("--"), 0) == SIZE_MAX;
}

bool hub_is_spec(const char *spec) {
    const str name = {spec, strcspn(spec, ":")};
    const size_t slash = str_find(name, STR("/"), 0);
    return slash != SIZE_MAX && is_name(str_slice(name, 0, slash)) &&
           is_name(str_slice(name, slash + 1, name.len));
}

static error_code parse_spec(arena *mem, const char *spec, const char **repo, const char **tag,
                             error_info *err) {
    const str name = {spec, strcspn(spec, ":")};
    if (!hub_is_spec(spec)) {
        return error_set(err, ERROR_INPUT, "\"%s\" is not of the form owner/repo[:quant]", spec);
    }
    const char *rest = spec + name.len + (spec[name.len] == ':');
    *repo = arena_copy(mem, name.ptr, name.len);
    *tag = rest[0] == '\0' || strcmp(rest, "latest") == 0 ? NULL : arena_printf(mem, "%s", rest);
    return arena_failed(mem) ? error_memory(err) : ERROR_NONE;
}

bool hub_is_offline(const hub_options *options) {
    static const char *const YES[] = {"1", "true", "yes", "on"};
    const char *given = os_env("HF_HUB_OFFLINE");
    for (size_t i = 0; given != NULL && i < COUNT_OF(YES); i++) {
        if (strcasecmp(given, YES[i]) == 0) {
            return true;
        }
    }
    return options->offline;
}

/* Fills in the latest commit. */
static error_code ask_hub(hub_revision *r, value *tree, error_info *err) {
    TRY(hub_http_create(r->mem, r->options->token, r->cache->token_path, &r->http, err));
    value answer = {0};
    const char *path = arena_printf(r->mem, "api/models/%s/revision/main", r->repo);
    TRY(path != NULL ? hub_http_get_json(r->http, path, &answer, err) : error_memory(err));
    const value commit = value_get(answer, "sha");
    if (commit.kind != VALUE_STRING || !hub_is_commit(commit.string)) {
        return error_set(err, ERROR_IO, "the hub names no valid commit for the main branch");
    }
    r->commit = commit.string.ptr;
    r->snapshot = arena_printf(r->mem, "%s/snapshots/%s/", r->cache->folders[0], r->commit);
    path = arena_printf(r->mem, "api/models/%s/tree/%s?recursive=true", r->repo, r->commit);
    TRY(arena_failed(r->mem) ? error_memory(err) : hub_http_get_json(r->http, path, &answer, err));
    return hub_tree_from_api(r->mem, answer, tree, err);
}

/* It goes in before any file, so that a snapshot that was left half done is known as such. A
 * listing whose checksums the hub hides, as it does for a gated model, would mislead other clients.
 */
static error_code record_tree(const hub_revision *r, value tree, const hub_listing *listing,
                              error_info *err) {
    for (size_t i = 0; i < listing->n_files; i++) {
        if (listing->files[i].hash == NULL) {
            return ERROR_NONE;
        }
    }
    const char *name = arena_printf(r->mem, "%s.json", r->commit);
    strbuf text = {0};
    json_write(&text, tree);
    const error_code code =
        name == NULL || text.failed
            ? error_memory(err)
            : hub_cache_write(r->mem, r->cache, "trees", name, strbuf_str(&text), err);
    strbuf_free(&text);
    return code;
}

static error_code obtain(void *revision, const hub_file *file, error_info *err) {
    const hub_revision *r = revision;
    TRY(hub_download(r, file, err));
    const str name = hub_name_of(file->path);
    if (!str_is(name, "config.json")) {
        return ERROR_NONE;
    }
    const char *path = arena_printf(r->mem, "%s%s", r->snapshot, file->path);
    const char *folder =
        path != NULL ? arena_copy(r->mem, path, strlen(path) - name.len - 1) : NULL;
    return folder != NULL ? hub_check_folder(r->mem, r->options, folder, err) : error_memory(err);
}

static error_code download_model(hub_revision *r, value tree, const char *tag, hub_model *out,
                                 error_info *err) {
    hub_listing listing = {0};
    TRY(hub_listing_from_tree(r->mem, tree, &listing, err));
    TRY(record_tree(r, tree, &listing, err));
    const hub_selection selection = {.listing = &listing,
                                     .known = &listing,
                                     .base = r->snapshot,
                                     .tag = tag,
                                     .query = r->options->query,
                                     .obtain = obtain,
                                     .context = r};
    TRY(hub_select(r->mem, &selection, out, err));
    return hub_cache_write(r->mem, r->cache, "refs", "main", str_from(r->commit), err);
}

static error_code resolve(hub_revision *r, const char *tag, hub_model *out, error_info *err) {
    const bool offline = hub_is_offline(r->options);
    hub_model cached = {0};
    const hub_query query = r->options->query;
    const bool is_cached = hub_cache_find(r->mem, r->cache, tag, query, HUB_MATCH_AS_HUB, &cached);
    if (is_cached && (offline || !r->options->update)) {
        *out = cached;
        return ERROR_NONE;
    }
    value tree = {0};
    error_code code = offline ? error_set(err, ERROR_NOT_FOUND, "offline, and not cached in %s",
                                          r->cache->folders[0])
                              : ask_hub(r, &tree, err);
    const bool hub_answers = code == ERROR_NONE;
    if (hub_answers) {
        code = download_model(r, tree, tag, out, err);
    }
    if (code == ERROR_NONE || (hub_answers && !is_cached)) {
        return code;
    }
    if (!is_cached && !hub_cache_find(r->mem, r->cache, tag, query, HUB_MATCH_ANY, &cached)) {
        if (hub_cache_find(r->mem, r->cache, tag, query, HUB_MATCH_NAME_ONLY, &cached)) {
            error_format(err, "%s; %s may be another repository's, so give its path if you mean it",
                         err->message, cached.path);
        }
        return code;
    }
    if (!offline || !is_cached) {
        log_write(LOG_WARNING, "%s; using the cached %s", err->message, cached.path);
    }
    *out = cached;
    return ERROR_NONE;
}

error_code hub_fetch(arena *mem, const char *spec, const hub_options *options, hub_model *out,
                     error_info *err) {
    hub_cache cache = {0};
    hub_revision revision = {.mem = mem, .cache = &cache, .options = options};
    const char *tag = NULL;
    TRY(parse_spec(mem, spec, &revision.repo, &tag, err));
    TRY(hub_cache_locate(mem, revision.repo, &cache, err));
    hub_model model = {0};
    const error_code code = resolve(&revision, tag, &model, err);
    hub_http_destroy(revision.http);
    if (code != ERROR_NONE) {
        return error_wrap(err, code, "%s", spec);
    }
    *out = model;
    return ERROR_NONE;
}
