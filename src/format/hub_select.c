/* hub_select.c: a GGUF file that matches the tag wins; otherwise the repository's safetensors. */
#include "format/hub_select.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "base/json.h"
#include "format/recipe.h"

#define FIRST_PART "-00001-of-"
#define MASK_EMBEDDING "mask_embedding.pt"
#define WEIGHTS "model.safetensors"
#define WEIGHTS_INDEX "model.safetensors.index.json"

static const char *const DEFAULT_TAGS[] = {"Q4_K_M", "Q8_0"};
/* In llama.cpp's order of preference. */
static const char *const DRAFTER_KINDS[] = {"mtp", "dspark", "dflash", "eagle3"};
enum { NO_DRAFTER = COUNT_OF(DRAFTER_KINDS) };

static error_code obtain(const hub_selection *s, const char *path, error_info *err) {
    const hub_file *file = hub_listing_find(s->listing, path);
    return file != NULL ? s->obtain(s->context, file, err)
                        : error_set(err, ERROR_NOT_FOUND, "the repository lacks %s", path);
}

/* GGUF */

/* Where "-00002-of-00003.gguf" starts at the end of `path`, or NULL. */
static const char *part_suffix(const char *path) {
    static const char SHAPE[] = "-#####-of-#####.gguf";
    if (strlen(path) < strlen(SHAPE)) {
        return NULL;
    }
    const char *suffix = path + strlen(path) - strlen(SHAPE);
    for (size_t i = 0; SHAPE[i] != '\0'; i++) {
        if (SHAPE[i] == '#' ? !isdigit((uint8_t)suffix[i]) : suffix[i] != SHAPE[i]) {
            return NULL;
        }
    }
    return suffix;
}

static str name_of(const char *path) {
    const char *slash = strrchr(path, '/');
    return str_from(slash != NULL ? slash + 1 : path);
}

/* Not a later part, a vision projector or an importance matrix. */
static bool is_gguf_network(const char *path) {
    const str name = name_of(path);
    const char *suffix = part_suffix(path);
    return str_ends_with(name, STR(".gguf")) && str_find(name, STR("mmproj"), 0) == SIZE_MAX &&
           str_find(name, STR("imatrix"), 0) == SIZE_MAX &&
           (suffix == NULL || str_starts_with(str_from(suffix), STR(FIRST_PART)));
}

/* The index in DRAFTER_KINDS, or NO_DRAFTER. llama.cpp's converter names a drafter "mtp-*", and
 * some publishers keep theirs in "MTP/". A model with its head inside often has MTP in its name. */
static size_t drafter_kind(const char *path) {
    for (size_t i = 0; i < COUNT_OF(DRAFTER_KINDS); i++) {
        const size_t length = strlen(DRAFTER_KINDS[i]);
        str name = name_of(path);
        if ((str_strip_prefix(&name, DRAFTER_KINDS[i]) && str_starts_with(name, STR("-"))) ||
            (strncasecmp(path, DRAFTER_KINDS[i], length) == 0 && path[length] == '/')) {
            return i;
        }
    }
    return NO_DRAFTER;
}

typedef enum { GROUP_MODELS, GROUP_DRAFTERS, GROUP_WISHED_KIND } file_group;

static bool is_in_group(const hub_selection *s, const char *path, file_group group) {
    const size_t kind = drafter_kind(path);
    if (!is_gguf_network(path) || (kind == NO_DRAFTER) != (group == GROUP_MODELS)) {
        return false;
    }
    return group != GROUP_WISHED_KIND || s->wish.kind == NULL ||
           strcmp(DRAFTER_KINDS[kind], s->wish.kind) == 0;
}

/* As a whole word, so that F16 is not in BF16, nor Q4_K in Q4_K_M. */
static bool has_tag(const char *path, const char *tag) {
    const size_t length = strlen(tag);
    for (const char *at = path; *at != '\0'; at++) {
        if ((at == path || !isalnum((uint8_t)at[-1])) && strncasecmp(at, tag, length) == 0 &&
            (at[length] == '\0' || strchr(".-/", at[length]) != NULL)) {
            return true;
        }
    }
    return false;
}

/* The first of the group with the tag, or with any if that is NULL. */
static const char *find_in(const hub_selection *s, const hub_listing *listing, file_group group,
                           const char *tag) {
    for (size_t i = 0; i < listing->n_files; i++) {
        const char *path = listing->files[i].path;
        if (is_in_group(s, path, group) && (tag == NULL || has_tag(path, tag))) {
            return path;
        }
    }
    return NULL;
}

static bool repository_has(const hub_selection *s, file_group group, const char *tag) {
    return find_in(s, s->known, group, tag) != NULL;
}

/* The files to choose among. A cautious listing cannot show that the preferred ones are absent. */
static file_group group_of(const hub_selection *s) {
    if (s->wish.role == HUB_MODEL) {
        return GROUP_MODELS;
    }
    if (s->wish.role == HUB_DRAFT_MODEL) {
        return s->cautious || repository_has(s, GROUP_MODELS, NULL) ? GROUP_MODELS : GROUP_DRAFTERS;
    }
    if (s->wish.role == HUB_COMPANION || s->cautious ||
        repository_has(s, GROUP_WISHED_KIND, NULL)) {
        return GROUP_WISHED_KIND;
    }
    return repository_has(s, GROUP_DRAFTERS, NULL) ? GROUP_DRAFTERS : GROUP_MODELS;
}

/* The file whose path is the tag, or else whose name is. */
static const char *find_named(const hub_selection *s) {
    if (s->tag == NULL || s->wish.role == HUB_COMPANION ||
        !str_ends_with(str_from(s->tag), STR(".gguf"))) {
        return NULL;
    }
    if (hub_listing_find(s->listing, s->tag) != NULL) {
        return s->tag;
    }
    for (size_t i = 0; i < s->listing->n_files; i++) {
        if (strcasecmp(name_of(s->listing->files[i].path).ptr, s->tag) == 0) {
            return s->listing->files[i].path;
        }
    }
    return NULL;
}

/* Lower is better. A drafter's kind counts most, then that it is not in a folder. */
static size_t rank_of(const char *path) {
    size_t quant = 0;
    while (quant < COUNT_OF(DEFAULT_TAGS) && !has_tag(path, DEFAULT_TAGS[quant])) {
        quant++;
    }
    const size_t kind = drafter_kind(path);
    const size_t place = kind == NO_DRAFTER ? 0 : 2 * kind + (strchr(path, '/') != NULL);
    return place * (COUNT_OF(DEFAULT_TAGS) + 1) + quant;
}

static const char *find_default(const hub_selection *s, file_group group) {
    const char *best = NULL;
    for (size_t i = 0; i < s->listing->n_files; i++) {
        const char *path = s->listing->files[i].path;
        if (is_in_group(s, path, group) && (best == NULL || rank_of(path) < rank_of(best))) {
            best = path;
        }
    }
    return best;
}

/* Drafters come in fewer quants than their model, whose tag therefore only states a preference. */
static bool tag_may_give_way(const hub_selection *s) {
    return s->wish.role == HUB_COMPANION ||
           (s->wish.role == HUB_DRAFTER && !str_ends_with(str_from(s->tag), STR(".gguf")) &&
            group_of(s) != GROUP_MODELS && repository_has(s, GROUP_MODELS, s->tag));
}

static const char *choose_gguf(const hub_selection *s) {
    const file_group group = group_of(s);
    const char *path = find_named(s);
    if (path == NULL && (s->tag != NULL || s->cautious)) {
        path = find_in(s, s->listing, group, s->tag != NULL ? s->tag : DEFAULT_TAGS[0]);
    }
    if (path != NULL || s->cautious) {
        return path;
    }
    return s->tag == NULL || tag_may_give_way(s) ? find_default(s, group) : NULL;
}

static error_code select_gguf(arena *mem, const hub_selection *s, const char *path, hub_model *out,
                              error_info *err) {
    TRY(obtain(s, path, err));
    const char *suffix = part_suffix(path);
    const long n_parts = suffix != NULL ? strtol(suffix + strlen(FIRST_PART), NULL, 10) : 1;
    for (long part = 2; part <= n_parts; part++) {
        const char *next = arena_printf(mem, "%.*s-%05ld-of-%05ld.gguf", (int)(suffix - path), path,
                                        part, n_parts);
        TRY(next != NULL ? obtain(s, next, err) : error_memory(err));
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
                                           "special_tokens_map.json", "chat_template.jinja"};
    if (s->tag != NULL) {
        const recipe *known = NULL; /* a misspelt tag must not cost a download */
        TRY(recipe_find(s->tag, &known, err));
    }
    TRY(obtain(s, "config.json", err));
    if (s->wish.role == HUB_MODEL || s->cautious ||
        hub_listing_find(s->listing, "tokenizer.json") != NULL) {
        TRY(obtain(s, "tokenizer.json", err));
    }
    for (size_t i = 0; i < COUNT_OF(OPTIONAL); i++) {
        if (hub_listing_find(s->listing, OPTIONAL[i]) != NULL || (s->cautious && i == 0)) {
            TRY(obtain(s, OPTIONAL[i], err));
        }
    }
    /* The loader warns of it, which it can do only if it is there. */
    if (s->wish.role != HUB_MODEL && hub_listing_find(s->listing, MASK_EMBEDDING) != NULL) {
        TRY(obtain(s, MASK_EMBEDDING, err));
    }
    /* As the loader does, prefer one file to an index. */
    TRY(hub_listing_find(s->listing, WEIGHTS) != NULL ? obtain(s, WEIGHTS, err)
                                                      : obtain_shards(mem, s, err));
    *out = (hub_model){arena_copy(mem, s->base, strlen(s->base) - 1), s->tag};
    return out->path != NULL ? ERROR_NONE : error_memory(err);
}

static error_code explain_no_match(const hub_selection *s, error_info *err) {
    const file_group group = group_of(s);
    if (s->tag == NULL || find_in(s, s->listing, group, NULL) == NULL) {
        return error_set(err, ERROR_NOT_FOUND, "the repository has no GGUF or safetensors model");
    }
    strbuf names = {0};
    for (size_t i = 0; i < s->listing->n_files; i++) {
        if (is_in_group(s, s->listing->files[i].path, group)) {
            strbuf_printf(&names, " %s", s->listing->files[i].path);
        }
    }
    error_format(err, "no file matches \"%s\"; there are:%.*s", s->tag,
                 STR_ARG(strbuf_str(&names)));
    strbuf_free(&names);
    return ERROR_NOT_FOUND;
}

error_code hub_select(arena *mem, const hub_selection *s, hub_model *out, error_info *err) {
    const char *gguf = choose_gguf(s);
    if (gguf != NULL) {
        return select_gguf(mem, s, gguf, out, err);
    }
    if (s->wish.role == HUB_COMPANION) {
        return error_set(err, ERROR_NOT_FOUND, "the repository has no %s-*.gguf", s->wish.kind);
    }
    if (hub_listing_find(s->listing, WEIGHTS) != NULL ||
        hub_listing_find(s->listing, WEIGHTS_INDEX) != NULL) {
        return select_folder(mem, s, out, err);
    }
    return explain_no_match(s, err);
}
