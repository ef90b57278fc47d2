/* hub_select.c: a GGUF file that matches the tag wins; otherwise the repository's safetensors. */
#include "format/hub_select.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "base/json.h"
#include "format/recipe.h"

#define FIRST_PART "-00001-of-"
#define WEIGHTS "model.safetensors"
#define WEIGHTS_INDEX "model.safetensors.index.json"

static const char *const DEFAULT_TAGS[] = {"Q4_K_M", "Q8_0"};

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

/* As llama.cpp names a drafter that lies beside its model. */
static bool is_named_as_drafter(const char *path) {
    static const char *const PREFIXES[] = {"mtp-", "dflash-", "dspark-", "eagle3-"};
    for (size_t i = 0; i < COUNT_OF(PREFIXES); i++) {
        if (str_starts_with(name_of(path), str_from(PREFIXES[i]))) {
            return true;
        }
    }
    return false;
}

/* Such drafters are chosen only where there is no model, which could itself be meant to draft. */
static bool offers_only_drafters(const hub_selection *s) {
    bool has_model = false;
    for (size_t i = 0; i < s->listing->n_files; i++) {
        const char *path = s->listing->files[i].path;
        has_model = has_model || (is_gguf_network(path) && !is_named_as_drafter(path));
    }
    return s->is_drafter && !s->cautious && !has_model;
}

static bool is_offered(const char *path, bool only_drafters) {
    return is_gguf_network(path) && is_named_as_drafter(path) == only_drafters;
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

/* Any model, if `tag` is NULL. */
static const char *find_gguf(const hub_selection *s, const char *tag) {
    const bool only_drafters = offers_only_drafters(s);
    for (size_t i = 0; i < s->listing->n_files; i++) {
        const char *path = s->listing->files[i].path;
        if (is_offered(path, only_drafters) && (tag == NULL || has_tag(path, tag))) {
            return path;
        }
    }
    return NULL;
}

static const char *choose_gguf(const hub_selection *s) {
    if (s->tag != NULL && hub_listing_find(s->listing, s->tag) != NULL &&
        str_ends_with(str_from(s->tag), STR(".gguf"))) {
        return s->tag;
    }
    const char *path = find_gguf(s, s->tag != NULL ? s->tag : DEFAULT_TAGS[0]);
    if (path != NULL || s->tag != NULL || s->cautious) {
        return path;
    }
    path = find_gguf(s, DEFAULT_TAGS[1]);
    return path != NULL ? path : find_gguf(s, NULL);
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
    if (!s->is_drafter || s->cautious || hub_listing_find(s->listing, "tokenizer.json") != NULL) {
        TRY(obtain(s, "tokenizer.json", err));
    }
    for (size_t i = 0; i < COUNT_OF(OPTIONAL); i++) {
        if (hub_listing_find(s->listing, OPTIONAL[i]) != NULL || (s->cautious && i == 0)) {
            TRY(obtain(s, OPTIONAL[i], err));
        }
    }
    /* As the loader does, prefer one file to an index. */
    TRY(hub_listing_find(s->listing, WEIGHTS) != NULL ? obtain(s, WEIGHTS, err)
                                                      : obtain_shards(mem, s, err));
    *out = (hub_model){arena_copy(mem, s->base, strlen(s->base) - 1), s->tag};
    return out->path != NULL ? ERROR_NONE : error_memory(err);
}

static error_code explain_no_match(const hub_selection *s, error_info *err) {
    if (s->tag == NULL || find_gguf(s, NULL) == NULL) {
        return error_set(err, ERROR_NOT_FOUND, "the repository has no GGUF or safetensors model");
    }
    const bool only_drafters = offers_only_drafters(s);
    strbuf names = {0};
    for (size_t i = 0; i < s->listing->n_files; i++) {
        if (is_offered(s->listing->files[i].path, only_drafters)) {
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
    if (hub_listing_find(s->listing, WEIGHTS) != NULL ||
        hub_listing_find(s->listing, WEIGHTS_INDEX) != NULL) {
        return select_folder(mem, s, out, err);
    }
    return explain_no_match(s, err);
}
