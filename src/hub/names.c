/* names.c: publishers put these words anywhere in a name or its folders. */
#include "hub/names.h"

#include <ctype.h>
#include <strings.h>

typedef struct {
    const char *word;
    hub_file_kind kind;
} kind_word;

/* The first that a path has counts. */
static const kind_word CERTAIN[] = {{"mmproj", HUB_FILE_OTHER},
                                    {"dspark", HUB_FILE_DSPARK},
                                    {"dflash", HUB_FILE_DFLASH},
                                    {"eagle3", HUB_FILE_EAGLE3}};
/* In the order of the bits of hub_words. */
static const kind_word UNCERTAIN[] = {
    {"mtp", HUB_FILE_MTP},           {"assistant", HUB_FILE_MTP},
    {"eagle", HUB_FILE_EAGLE3},      {"lora", HUB_FILE_OTHER},
    {"adapter", HUB_FILE_OTHER},     {"projector", HUB_FILE_OTHER},
    {"draft", HUB_FILE_DRAFT_MODEL}, {"drafter", HUB_FILE_DRAFT_MODEL}};
enum { ADAPTER_WORDS = 1 << 3 | 1 << 4 };
enum { MAX_SHRINK = 8 }; /* from 16 bits for a weight to 2 */

str hub_name_of(const char *path) {
    const char *slash = strrchr(path, '/');
    return str_from(slash != NULL ? slash + 1 : path);
}

bool hub_name_is_safetensors(const char *path) {
    const str name = hub_name_of(path);
    return str_starts_with(name, STR("model")) && str_ends_with(name, STR(".safetensors"));
}

/* In `shape`, '#' is any digit. */
static bool starts_as(const char *text, const char *shape) {
    for (; *shape != '\0'; text++, shape++) {
        if (*shape == '#' ? !isdigit((uint8_t)*text)
                          : tolower((uint8_t)*text) != tolower((uint8_t)*shape)) {
            return false;
        }
    }
    return true;
}

const char *hub_name_part_suffix(const char *path) {
    static const char SHAPE[] = "-#####-of-#####.gguf";
    const char *suffix = path + strlen(path) - size_min(strlen(SHAPE), strlen(path));
    return starts_as(suffix, SHAPE) ? suffix : NULL;
}

static bool starts_word(const char *text, const char *at) {
    return at == text || !isalnum((uint8_t)at[-1]);
}

/* Digits may follow, as in "DFlash2". */
static bool has_word(const char *text, const char *word) {
    for (const char *at = text; *at != '\0'; at++) {
        if (starts_word(text, at) && starts_as(at, word) && !isalpha((uint8_t)at[strlen(word)])) {
            return true;
        }
    }
    return false;
}

static bool starts_quantised_type(const char *at) {
    return starts_as(at, "q#_") || starts_as(at, "iq#_") || starts_as(at, "tq#_") ||
           starts_as(at, "mxfp4") || starts_as(at, "nvfp4");
}

static bool starts_float_type(const char *at) {
    return starts_as(at, "f16") || starts_as(at, "bf16") || starts_as(at, "f32") ||
           starts_as(at, "fp16") || starts_as(at, "fp32");
}

static bool names_quantised_type(const char *text) {
    for (const char *at = text; *at != '\0'; at++) {
        if (starts_word(text, at) && starts_quantised_type(at)) {
            return true;
        }
    }
    return false;
}

bool hub_name_has_imatrix(const char *path) {
    return has_word(hub_name_of(path).ptr, "imatrix");
}

/* llama.cpp's converter names a head "mtp-*", and some publishers keep theirs in "MTP/". */
static bool is_named_as_head(const char *path) {
    for (const char *at = path; *at != '\0'; at++) {
        if ((at == path || at[-1] == '/') && starts_as(at, "mtp/")) {
            return true;
        }
    }
    const char *name = hub_name_of(path).ptr;
    return starts_as(name, "mtp") && !isalnum((uint8_t)name[strlen("mtp")]);
}

hub_words hub_name_words(const char *text) {
    hub_words words = 0;
    for (size_t i = 0; i < COUNT_OF(UNCERTAIN); i++) {
        words |= (hub_words)has_word(text, UNCERTAIN[i].word) << i;
    }
    /* An adapter that was merged into its model is a model. */
    const bool is_merged = has_word(text, "merged") || has_word(text, "merge");
    return is_merged ? words & ~(hub_words)ADAPTER_WORDS : words;
}

hub_file_kind hub_name_kind(const char *path, hub_words ignored) {
    const str name = hub_name_of(path);
    const char *suffix = hub_name_part_suffix(path);
    if (!str_ends_with(name, STR(".gguf")) || (suffix != NULL && !starts_as(suffix, "-00001")) ||
        str_find(name, STR("mmproj"), 0) != SIZE_MAX ||
        (hub_name_has_imatrix(path) && !names_quantised_type(name.ptr))) {
        return HUB_FILE_OTHER;
    }
    for (size_t i = 0; i < COUNT_OF(CERTAIN); i++) {
        if (has_word(path, CERTAIN[i].word)) {
            return CERTAIN[i].kind;
        }
    }
    if (is_named_as_head(path)) {
        return HUB_FILE_MTP;
    }
    const hub_words words = hub_name_words(path) & ~ignored;
    for (size_t i = 0; i < COUNT_OF(UNCERTAIN); i++) {
        if (words >> i & 1) {
            return UNCERTAIN[i].kind;
        }
    }
    return HUB_FILE_MODEL;
}

/* The converter's default, which says nothing of the model's name. */
static bool is_unnamed(const char *path) {
    return starts_as(hub_name_of(path).ptr, "ggml-model");
}

static bool is_model_or_doubtful(const hub_file *file) {
    return hub_name_kind(file->path, ~0u) == HUB_FILE_MODEL;
}

/* Whether a file with a name is large enough to be the same model. */
static bool has_named_quant(const hub_listing *listing, const hub_file *unnamed) {
    for (const hub_file *f = listing->files; f < listing->files + listing->n_files; f++) {
        if (is_model_or_doubtful(f) && !is_unnamed(f->path) && names_quantised_type(f->path) &&
            f->size_bytes > unnamed->size_bytes / MAX_SHRINK) {
            return true;
        }
    }
    return false;
}

hub_words hub_name_shared_words(const hub_listing *listing) {
    hub_words shared = ~0u;
    for (const hub_file *f = listing->files; f < listing->files + listing->n_files; f++) {
        if (is_model_or_doubtful(f) && !(is_unnamed(f->path) && has_named_quant(listing, f))) {
            shared &= hub_name_words(f->path);
        }
    }
    return shared;
}

hub_file_kind hub_name_queried_kind(const char *kind) {
    for (size_t i = 0; i < COUNT_OF(CERTAIN); i++) {
        if (strcmp(kind, CERTAIN[i].word) == 0) {
            return CERTAIN[i].kind;
        }
    }
    ASSERT(strcmp(kind, "mtp") == 0);
    return HUB_FILE_MTP;
}

/* As a whole word, so that F16 is not in BF16, nor Q4_K in Q4_K_M. */
static bool is_tag_at(const char *path, const char *at, const char *tag) {
    const size_t length = strlen(tag);
    return starts_word(path, at) && strncasecmp(at, tag, length) == 0 &&
           (at[length] == '\0' || strchr(".-/", at[length]) != NULL);
}

unsigned hub_name_fit(const char *path, const char *tag) {
    const char *name = hub_name_of(path).ptr;
    const char *first = NULL;
    bool is_mixed = false;
    bool is_dynamic = false; /* Unsloth's "UD-Q4_K_M" is another recipe than Q4_K_M */
    for (const char *at = path; *at != '\0'; at++) {
        if (is_tag_at(path, at, tag)) {
            first = first != NULL ? first : at;
            is_dynamic |= at - path >= 3 && starts_word(path, at - 3) && starts_as(at - 3, "ud");
            at += strlen(tag) - 1;
        } else if (starts_word(path, at)) {
            is_mixed |= starts_quantised_type(at) || starts_float_type(at);
        }
    }
    /* "m-BF16-Q4_K_M.gguf" was made from BF16, and is not in it. */
    if (first == NULL ||
        (starts_float_type(tag) && !names_quantised_type(tag) && names_quantised_type(name))) {
        return HUB_FIT_NONE;
    }
    const bool is_in_other_folder = name != path && first >= name;
    return HUB_FIT_MIXED * is_mixed + 2u * is_dynamic + is_in_other_folder;
}
