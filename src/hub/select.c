/* select.c: a GGUF file that matches the tag wins; otherwise the repository's safetensors. */
#include "hub/select.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "base/json.h"
#include "format/hf/tiktoken.h"
#include "format/hf/tokenizer.h"
#include "format/recipe.h"
#include "hub/names.h"

#define MASK_EMBEDDING "mask_embedding.pt"
#define WEIGHTS "model.safetensors"
#define WEIGHTS_INDEX "model.safetensors.index.json"

static const char *const DEFAULT_TAGS[] = {"Q4_K_M", "Q8_0"};

static error_code obtain(const hub_selection *s, const char *path, error_info *err) {
    const hub_file *file = hub_listing_find(s->listing, path);
    return file != NULL ? s->obtain(s->context, file, err)
                        : error_set(err, ERROR_NOT_FOUND, "the repository lacks %s", path);
}

/* GGUF */

typedef enum { GROUP_MODELS, GROUP_DRAFTERS, GROUP_QUERIED_KIND, GROUP_DRAFT_MODELS } file_group;

typedef struct {
    const hub_selection *s;
    hub_words ignored; /* those that are part of a model's name here */
} chooser;

static bool is_in_group(const chooser *c, const char *path, file_group group) {
    const hub_file_kind kind = hub_name_kind(path, c->ignored);
    if (group == GROUP_MODELS || group == GROUP_DRAFT_MODELS) {
        return kind == (group == GROUP_MODELS ? HUB_FILE_MODEL : HUB_FILE_DRAFT_MODEL);
    }
    const char *queried = group == GROUP_QUERIED_KIND ? c->s->query.kind : NULL;
    return queried != NULL ? kind == hub_name_queried_kind(queried) : kind < HUB_FILE_MODEL;
}

/* With the tag, or with any if that is NULL. */
static bool repository_has(const chooser *c, file_group group, const char *tag) {
    for (size_t i = 0; i < c->s->known->n_files; i++) {
        const char *path = c->s->known->files[i].path;
        if (is_in_group(c, path, group) &&
            (tag == NULL || hub_name_fit(path, tag) < HUB_FIT_NONE)) {
            return true;
        }
    }
    return false;
}

static chooser chooser_for(const hub_selection *s) {
    const hub_words shared = s->cautious ? 0 : hub_name_shared_words(s->known);
    const hub_words asked =
        s->query.role == HUB_MODEL && s->tag != NULL ? hub_name_words(s->tag) : 0;
    chooser c = {s, shared | asked | HUB_WORD_MTP};
    /* "m-MTP-Q8_0.gguf" is taken for a head only when one is wanted and there is no other. */
    if (s->query.kind != NULL && hub_name_queried_kind(s->query.kind) == HUB_FILE_MTP &&
        !s->cautious && !repository_has(&c, GROUP_QUERIED_KIND, NULL)) {
        c.ignored = shared;
    }
    return c;
}

/* The files to choose among. A cautious listing cannot show that the preferred ones are absent. */
static file_group group_of(const chooser *c) {
    const hub_selection *s = c->s;
    if (s->query.role == HUB_MODEL) {
        return GROUP_MODELS;
    }
    if (s->query.role == HUB_DRAFT_MODEL) {
        return repository_has(c, GROUP_DRAFT_MODELS, s->tag)          ? GROUP_DRAFT_MODELS
               : s->cautious || repository_has(c, GROUP_MODELS, NULL) ? GROUP_MODELS
                                                                      : GROUP_DRAFTERS;
    }
    if (s->query.role == HUB_COMPANION || s->cautious ||
        repository_has(c, GROUP_QUERIED_KIND, NULL)) {
        return GROUP_QUERIED_KIND;
    }
    return repository_has(c, GROUP_DRAFTERS, NULL) ? GROUP_DRAFTERS : GROUP_MODELS;
}

/* The file whose path is the tag, or else whose name is. */
static const char *find_named(const hub_selection *s) {
    if (s->tag == NULL || s->query.role == HUB_COMPANION ||
        !str_ends_with(str_from(s->tag), STR(".gguf"))) {
        return NULL;
    }
    if (hub_listing_find(s->listing, s->tag) != NULL) {
        return s->tag;
    }
    for (size_t i = 0; i < s->listing->n_files; i++) {
        if (strcasecmp(hub_name_of(s->listing->files[i].path).ptr, s->tag) == 0) {
            return s->listing->files[i].path;
        }
    }
    return NULL;
}

/* Lower is better, and SIZE_MAX does not fit. Without a tag, a drafter's kind counts most, then
 * that it is not in a folder. A model whose name has a word of `doubted` comes after those without.
 */
static size_t rank_of(const chooser *c, const char *path, const char *tag, hub_words doubted) {
    const hub_file_kind kind = hub_name_kind(path, c->ignored);
    const bool is_doubtful =
        hub_name_has_imatrix(path) || (kind == HUB_FILE_MODEL && (hub_name_words(path) & doubted));
    if (tag != NULL) {
        const unsigned fit = hub_name_fit(path, tag);
        const unsigned limit = c->s->cautious ? HUB_FIT_MIXED : HUB_FIT_NONE;
        return fit < limit ? (size_t)is_doubtful * HUB_FIT_NONE + fit : SIZE_MAX;
    }
    size_t quant = 0;
    unsigned fit = HUB_FIT_NONE;
    while (quant < COUNT_OF(DEFAULT_TAGS) &&
           (fit = hub_name_fit(path, DEFAULT_TAGS[quant])) == HUB_FIT_NONE) {
        quant++;
    }
    const size_t place = kind == HUB_FILE_MODEL ? 0 : 2 * kind + (strchr(path, '/') != NULL);
    return ((2 * place + is_doubtful) * (COUNT_OF(DEFAULT_TAGS) + 1) + quant) * HUB_FIT_NONE +
           fit % HUB_FIT_NONE;
}

static const char *find_lowest(const chooser *c, file_group group, const char *tag,
                               hub_words doubted) {
    const char *best = NULL;
    size_t best_rank = SIZE_MAX;
    for (size_t i = 0; i < c->s->listing->n_files; i++) {
        const char *path = c->s->listing->files[i].path;
        const size_t rank = is_in_group(c, path, group) ? rank_of(c, path, tag, doubted) : SIZE_MAX;
        if (rank < best_rank) {
            best = path;
            best_rank = rank;
        }
    }
    return best;
}

/* Of all its parts; 0 if it is not known. */
static uint64_t total_bytes(const hub_listing *listing, const char *path) {
    const char *suffix = hub_name_part_suffix(path);
    const size_t n_stem_bytes = suffix != NULL ? (size_t)(suffix - path) : strlen(path);
    uint64_t n_bytes = 0;
    for (const hub_file *f = listing->files; f < listing->files + listing->n_files; f++) {
        if (strlen(f->path) == strlen(path) && strncmp(f->path, path, n_stem_bytes) == 0) {
            n_bytes += f->size_bytes;
        }
    }
    return n_bytes;
}

/* A file with "MTP" in its name that is larger than the plain model is no mere head. */
static const char *find_best(const chooser *c, file_group group, const char *tag) {
    const char *plain = find_lowest(c, group, tag, HUB_WORD_MTP);
    const char *any = find_lowest(c, group, tag, 0);
    return any != plain && total_bytes(c->s->known, any) > total_bytes(c->s->known, plain) ? any
                                                                                           : plain;
}

/* Drafters come in fewer quants than their model, whose tag therefore only states a preference. */
static bool tag_may_give_way(const chooser *c) {
    const hub_selection *s = c->s;
    return s->query.role == HUB_COMPANION ||
           (s->query.role == HUB_DRAFTER && !str_ends_with(str_from(s->tag), STR(".gguf")) &&
            group_of(c) != GROUP_MODELS && repository_has(c, GROUP_MODELS, s->tag));
}

static const char *choose_gguf(const chooser *c) {
    const hub_selection *s = c->s;
    const file_group group = group_of(c);
    const char *path = find_named(s);
    if (path == NULL && (s->tag != NULL || s->cautious)) {
        path = find_best(c, group, s->tag != NULL ? s->tag : DEFAULT_TAGS[0]);
    }
    if (path != NULL || s->cautious) {
        return path;
    }
    return s->tag == NULL || tag_may_give_way(c) ? find_best(c, group, NULL) : NULL;
}

/* `path` may be any part. The first comes first, since it says what the model is. */
static error_code select_gguf(arena *mem, const hub_selection *s, const char *path, hub_model *out,
                              error_info *err) {
    const char *suffix = hub_name_part_suffix(path);
    const long n_parts = suffix != NULL ? strtol(suffix + strlen("-00001-of-"), NULL, 10) : 0;
    for (long part = 1; part <= n_parts; part++) {
        const char *next = arena_printf(mem, "%.*s-%05ld-of-%05ld.gguf", (int)(suffix - path), path,
                                        part, n_parts);
        TRY(next != NULL ? obtain(s, next, err) : error_memory(err));
    }
    if (n_parts == 0) {
        TRY(obtain(s, path, err));
    }
    *out = (hub_model){arena_printf(mem, "%s%s", s->base, path), NULL};
    return out->path != NULL ? ERROR_NONE : error_memory(err);
}

/* Safetensors */

static error_code obtain_shards(arena *mem, const hub_selection *s, error_info *err) {
    TRY(obtain(s, WEIGHTS_INDEX, err));
    const char *path = arena_printf(mem, "%s%s", s->base, WEIGHTS_INDEX);
    value index = {0};
    TRY(path != NULL ? json_parse_file(mem, path, &index, err) : error_memory(err));
    const value shards = value_get(index, "weight_map");
    if (value_count(shards) == 0) {
        return error_set(err, ERROR_INPUT, "%s has no weight_map", WEIGHTS_INDEX);
    }
    const value seen = value_dict_create(mem);
    for (size_t i = 0; i < value_count(shards); i++) {
        const value name = value_at(shards, i);
        if (name.kind != VALUE_STRING) {
            return error_set(err, ERROR_INPUT, "%s has %s for a file name", WEIGHTS_INDEX,
                             value_kind_name(name));
        }
        if (!value_is_set(value_get_str(seen, name.string))) {
            TRY(obtain(s, name.string.ptr, err));
            value_set_str(mem, seen, name.string, value_bool(true));
        }
    }
    return ERROR_NONE;
}

static error_code select_folder(arena *mem, const hub_selection *s, hub_model *out,
                                error_info *err) {
    static const char *const OPTIONAL[] = {"tokenizer_config.json", "generation_config.json",
                                           "special_tokens_map.json", "chat_template.jinja",
                                           HF_TOOL_TEMPLATE_FILE};
    if (s->tag != NULL) {
        const recipe *known = NULL; /* a misspelt tag must not cost a download */
        TRY(recipe_find(s->tag, &known, err));
    }
    TRY(obtain(s, "config.json", err));
    const bool has_json = hub_listing_find(s->listing, "tokenizer.json") != NULL;
    if (!has_json && hub_listing_find(s->listing, HF_TIKTOKEN_FILE) != NULL) {
        TRY(obtain(s, HF_TIKTOKEN_FILE, err));
    } else if (s->query.role == HUB_MODEL || s->cautious || has_json) {
        TRY(obtain(s, "tokenizer.json", err));
    }
    for (size_t i = 0; i < COUNT_OF(OPTIONAL); i++) {
        if (hub_listing_find(s->listing, OPTIONAL[i]) != NULL || (s->cautious && i == 0)) {
            TRY(obtain(s, OPTIONAL[i], err));
        }
    }
    /* The loader warns of it, which it can do only if it is there. */
    if (s->query.role != HUB_MODEL && hub_listing_find(s->listing, MASK_EMBEDDING) != NULL) {
        TRY(obtain(s, MASK_EMBEDDING, err));
    }
    /* As the loader does, prefer one file to an index. */
    TRY(hub_listing_find(s->listing, WEIGHTS) != NULL ? obtain(s, WEIGHTS, err)
                                                      : obtain_shards(mem, s, err));
    *out = (hub_model){arena_copy(mem, s->base, strlen(s->base) - 1), s->tag};
    return out->path != NULL ? ERROR_NONE : error_memory(err);
}

static error_code explain_no_match(const chooser *c, error_info *err) {
    const hub_listing *listing = c->s->listing;
    const file_group group = group_of(c);
    const bool has_group = c->s->tag != NULL && repository_has(c, group, NULL);
    strbuf names = {0};
    for (const hub_file *f = listing->files; f < listing->files + listing->n_files; f++) {
        if (has_group ? is_in_group(c, f->path, group)
                      : str_ends_with(str_from(f->path), STR(".gguf"))) {
            strbuf_printf(&names, " %s", f->path);
        }
    }
    if (has_group) {
        error_format(err, "no file matches \"%s\"; there are:%.*s", c->s->tag,
                     STR_ARG(strbuf_str(&names)));
    } else {
        error_format(err, "the repository has no GGUF or safetensors model%s%.*s",
                     names.len > 0 ? "; give a drafter with -hfd, or put a file's name after the "
                                     "colon if one of these is a model:"
                                   : "",
                     STR_ARG(strbuf_str(&names)));
    }
    strbuf_free(&names);
    return ERROR_NOT_FOUND;
}

static error_code select_model(arena *mem, const hub_selection *s, hub_model *out,
                               error_info *err) {
    const chooser c = chooser_for(s);
    const char *gguf = choose_gguf(&c);
    if (gguf != NULL) {
        return select_gguf(mem, s, gguf, out, err);
    }
    if (s->query.role == HUB_COMPANION) {
        return error_set(err, ERROR_NOT_FOUND, "the repository has no %s-*.gguf", s->query.kind);
    }
    if (hub_listing_find(s->listing, WEIGHTS) != NULL ||
        hub_listing_find(s->listing, WEIGHTS_INDEX) != NULL) {
        return select_folder(mem, s, out, err);
    }
    return explain_no_match(&c, err);
}

/* A folder of the repository */

typedef struct {
    const hub_selection *whole;
    size_t n_folder_bytes;
} subfolder;

static error_code obtain_in_subfolder(void *context, const hub_file *file, error_info *err) {
    const subfolder *sub = context;
    /* list_subfolder left the folder's name in front of the path. */
    return obtain(sub->whole, file->path - sub->n_folder_bytes, err);
}

static hub_listing list_subfolder(arena *mem, const hub_listing *listing, str folder) {
    hub_file *files = arena_alloc(mem, listing->n_files + 1, sizeof *files);
    size_t n_files = 0;
    for (size_t i = 0; files != NULL && i < listing->n_files; i++) {
        if (str_starts_with(str_from(listing->files[i].path), folder)) {
            files[n_files] = listing->files[i];
            files[n_files++].path += folder.len;
        }
    }
    return (hub_listing){files, n_files};
}

/* The tag is "folder/", which is searched as a repository is, or the path of its safetensors. */
static error_code select_in_subfolder(arena *mem, const hub_selection *s, hub_model *out,
                                      error_info *err) {
    const str name = hub_name_of(s->tag);
    const str folder = {s->tag, strlen(s->tag) - name.len};
    const hub_listing listing = list_subfolder(mem, s->listing, folder);
    const hub_listing known = list_subfolder(mem, s->known, folder);
    subfolder context = {s, folder.len};
    const hub_selection inner = {.listing = &listing,
                                 .known = &known,
                                 .base = arena_printf(mem, "%s%.*s", s->base, STR_ARG(folder)),
                                 .query = s->query,
                                 .cautious = s->cautious,
                                 .obtain = obtain_in_subfolder,
                                 .context = &context};
    if (arena_failed(mem)) {
        return error_memory(err);
    }
    if (name.len > 0 ? hub_listing_find(&listing, name.ptr) == NULL : listing.n_files == 0) {
        return error_set(err, ERROR_NOT_FOUND, "the repository lacks %s", s->tag);
    }
    return name.len > 0 ? select_folder(mem, &inner, out, err)
                        : select_model(mem, &inner, out, err);
}

error_code hub_select(arena *mem, const hub_selection *s, hub_model *out, error_info *err) {
    const bool names_folder = s->tag != NULL && s->query.role != HUB_COMPANION &&
                              (hub_name_of(s->tag).len == 0 || hub_name_is_safetensors(s->tag));
    return names_folder ? select_in_subfolder(mem, s, out, err) : select_model(mem, s, out, err);
}
