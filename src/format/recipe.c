/* recipe.c: the type of each matrix. A name means what it means to llama-quantize, so that
 * "Q4_K_M" has the size and quality that users know. */
#include "format/recipe.h"

#include <stdlib.h>
#include <strings.h>

/* The layers whose value and down projections get more bits. */
typedef enum { FAVOUR_NONE, FAVOUR_FIRST, FAVOUR_SPREAD } favour;

struct recipe {
    const char *name;
    const char *alias;
    int file_type; /* the value of general.file_type */
    weight_type usual;
    weight_type head;
    favour favoured_layers;
    weight_type favoured;
    bool mxfp4_experts;
};

static const recipe RECIPES[] = {
    {"F32", NULL, 0, WEIGHT_F32, .head = WEIGHT_F32},
    {"F16", NULL, 1, WEIGHT_F16, .head = WEIGHT_F16},
    {"BF16", NULL, 32, WEIGHT_BF16, .head = WEIGHT_BF16},
    {"Q8_0", NULL, 7, WEIGHT_Q8_0, .head = WEIGHT_Q8_0},
    {"Q4_0", NULL, 2, WEIGHT_Q4_0, .head = WEIGHT_Q6_K},
    {"Q4_1", NULL, 3, WEIGHT_Q4_1, .head = WEIGHT_Q6_K},
    {"Q5_0", NULL, 8, WEIGHT_Q5_0, .head = WEIGHT_Q6_K},
    {"Q5_1", NULL, 9, WEIGHT_Q5_1, .head = WEIGHT_Q6_K},
    {"Q4_K_M", "Q4_K", 15, WEIGHT_Q4_K, WEIGHT_Q6_K, FAVOUR_SPREAD, .favoured = WEIGHT_Q6_K},
    {"Q4_K_S", NULL, 14, WEIGHT_Q4_K, WEIGHT_Q6_K, FAVOUR_FIRST, .favoured = WEIGHT_Q5_K},
    {"Q5_K_M", "Q5_K", 17, WEIGHT_Q5_K, WEIGHT_Q6_K, FAVOUR_SPREAD, .favoured = WEIGHT_Q6_K},
    {"Q5_K_S", NULL, 16, WEIGHT_Q5_K, .head = WEIGHT_Q6_K},
    {"Q6_K", NULL, 18, WEIGHT_Q6_K, .head = WEIGHT_Q6_K},
    {"MXFP4_MOE", NULL, 38, WEIGHT_Q8_0, WEIGHT_Q8_0, .mxfp4_experts = true},
};

/* Files of these run, but we do not make them. */
static const recipe READ_ONLY_RECIPES[] = {
    {"Q2_K", NULL, 10, .usual = WEIGHT_Q2_K},       {"Q2_K_S", NULL, 21, .usual = WEIGHT_Q2_K},
    {"Q3_K_M", NULL, 12, .usual = WEIGHT_Q3_K},     {"Q3_K_S", NULL, 11, .usual = WEIGHT_Q3_K},
    {"Q3_K_L", NULL, 13, .usual = WEIGHT_Q3_K},     {"IQ1_S", NULL, 24, .usual = WEIGHT_IQ1_S},
    {"IQ1_M", NULL, 31, .usual = WEIGHT_IQ1_M},     {"IQ2_XXS", NULL, 19, .usual = WEIGHT_IQ2_XXS},
    {"IQ2_XS", NULL, 20, .usual = WEIGHT_IQ2_XS},   {"IQ2_S", NULL, 28, .usual = WEIGHT_IQ2_S},
    {"IQ2_M", NULL, 29, .usual = WEIGHT_IQ2_S},     {"IQ3_XXS", NULL, 23, .usual = WEIGHT_IQ3_XXS},
    {"IQ3_S", NULL, 26, .usual = WEIGHT_IQ3_S},     {"IQ3_XS", NULL, 22, .usual = WEIGHT_IQ3_S},
    {"IQ3_M", NULL, 27, .usual = WEIGHT_IQ3_S},     {"IQ4_NL", NULL, 25, .usual = WEIGHT_IQ4_NL},
    {"IQ4_XS", NULL, 30, .usual = WEIGHT_IQ4_XS},   {"NVFP4", NULL, 39, .usual = WEIGHT_NVFP4},
    {"Q1_0", NULL, 40, .usual = WEIGHT_Q1_0},       {"Q2_0", NULL, 41, .usual = WEIGHT_Q2_0},
    {"F8_E4M3", NULL, 42, .usual = WEIGHT_F8_E4M3},
};

/* For rows that are not a whole number of a type's blocks; F16 fits any row. */
static const weight_type FALLBACKS[][2] = {
    {WEIGHT_Q4_K, WEIGHT_Q5_0},
    {WEIGHT_Q5_K, WEIGHT_Q5_1},
    {WEIGHT_Q6_K, WEIGHT_Q8_0},
};

error_code recipe_find(const char *name, const recipe **out, error_info *err) {
    for (const recipe *r = RECIPES; r < RECIPES + COUNT_OF(RECIPES); r++) {
        if (strcasecmp(name, r->name) == 0 ||
            (r->alias != NULL && strcasecmp(name, r->alias) == 0)) {
            *out = r;
            return ERROR_NONE;
        }
    }
    error_format(err, "cannot quantise to \"%.64s\"; the choices are %s", name, RECIPES[0].name);
    for (size_t i = 1; i < COUNT_OF(RECIPES); i++) {
        error_format(err, "%s, %s", err->message, RECIPES[i].name);
    }
    return ERROR_INPUT;
}

static bool is_role(const tensor_info *tensor, const char *suffix) {
    return str_ends_with(str_from(tensor->name), str_from(suffix));
}

/* SIZE_MAX outside the layers. */
static size_t layer_of(const tensor_info *tensor) {
    const str prefix = STR("blk.");
    return str_starts_with(str_from(tensor->name), prefix)
               ? (uint16_t)strtoul(tensor->name + prefix.len, NULL, 10)
               : SIZE_MAX;
}

static bool makes_values(const tensor_info *tensor) {
    return is_role(tensor, ".attn_v.weight") || is_role(tensor, ".attn_qkv.weight");
}

/* Some of Gemma 4's layers have no value projection, so those are counted apart. */
typedef struct {
    size_t n_layers;
    uint64_t with_values[(UINT16_MAX + 1) / 64]; /* a bit for each layer */
} census;

static void take_census(const model_file *file, census *out) {
    for (size_t i = 0; i < file->n_tensors; i++) {
        const size_t layer = layer_of(&file->tensors[i].info);
        if (layer != SIZE_MAX) {
            out->n_layers = size_max(out->n_layers, layer + 1);
            out->with_values[layer / 64] |= (uint64_t)makes_values(&file->tensors[i].info)
                                            << layer % 64;
        }
    }
}

static size_t count_with_values(const census *c, size_t layer_end) {
    size_t count = 0;
    for (size_t word = 0; word * 64 < layer_end; word++) {
        const size_t n_bits = size_min(layer_end - word * 64, 64);
        count += (size_t)__builtin_popcountll(c->with_values[word] << (64 - n_bits));
    }
    return count;
}

static bool is_favoured(const recipe *r, const tensor_info *tensor, const census *c) {
    const bool has_values = makes_values(tensor);
    const size_t layer = layer_of(tensor);
    if (r->favoured_layers == FAVOUR_NONE || layer == SIZE_MAX ||
        !(has_values || strstr(tensor->name, ".ffn_down") != NULL)) {
        return false;
    }
    const size_t rank = has_values ? count_with_values(c, layer) : layer;
    const size_t count = has_values ? count_with_values(c, c->n_layers) : c->n_layers;
    const size_t eighth = count / 8;
    if (r->favoured_layers == FAVOUR_FIRST) {
        return rank < (has_values ? 4 : eighth);
    }
    return rank < eighth || rank >= 7 * count / 8 || (rank - eighth) % 3 == 2;
}

static bool fits(weight_type type, const tensor_info *tensor) {
    return tensor->dims[0] % weight_format_of(type)->block_values == 0;
}

/* GLM-5.3-Flash's small matrices, which llama-quantize keeps at 8 bits or more. */
static bool is_sensitive(const model_file *file, const tensor_info *tensor) {
    static const char *const parts[] = {".indexer",  ".ssm_",     ".attn_q_a",      ".attn_q_b",
                                        ".attn_k_b", ".attn_v_b", ".attn_kv_a_mqa", ".eh_proj"};
    bool is_listed = false;
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        is_listed |= strstr(tensor->name, parts[i]) != NULL;
    }
    return is_listed &&
           value_is_text(value_get(file->metadata, "general.architecture"), "glm5-next");
}

static weight_type choose_type(const recipe *r, const model_file *file, const tensor_info *tensor,
                               const census *c) {
    const bool is_tied = model_file_find(file, "output.weight") == NULL;
    weight_type type = r->usual;
    if (is_tied ? is_role(tensor, "token_embd.weight")
                : strcmp(tensor->name, "output.weight") == 0) {
        type = r->head;
    } else if (weight_format_of(type)->block_values > 1 && is_sensitive(file, tensor)) {
        type = WEIGHT_Q8_0;
    } else if (r->mxfp4_experts && tensor->dims[2] > 1) {
        type = WEIGHT_MXFP4;
    } else if (is_favoured(r, tensor, c)) {
        type = r->favoured;
    } else if (type == WEIGHT_Q4_K && c->n_layers == 80 && is_role(tensor, ".attn_v.weight") &&
               tensor->dims[1] < tensor->dims[0]) {
        type = WEIGHT_Q5_K; /* in the 70B models, eight query heads share these few rows */
    }
    for (size_t i = 0; i < COUNT_OF(FALLBACKS); i++) {
        if (type == FALLBACKS[i][0] && !fits(type, tensor)) {
            type = FALLBACKS[i][1];
        }
    }
    return fits(type, tensor) ? type : WEIGHT_F16;
}

static bool is_float(weight_type type) {
    return type == WEIGHT_F32 || type == WEIGHT_F16 || type == WEIGHT_BF16;
}

/* MXFP4 does not count: a folder may have experts of it among floats. */
static weight_type commonest_type(const model_file *file, bool *has_mxfp4) {
    size_t n_matrices[WEIGHT_TYPE_LIMIT] = {0};
    weight_type commonest = WEIGHT_F32;
    for (size_t i = 0; i < file->n_tensors; i++) {
        const tensor_info *tensor = &file->tensors[i].info;
        if (tensor->type == WEIGHT_MXFP4) {
            *has_mxfp4 = true;
        } else if (model_store_is_matrix(tensor) &&
                   ++n_matrices[tensor->type] > n_matrices[commonest]) {
            commonest = tensor->type;
        }
    }
    return commonest;
}

/* The recipe that the file declares, or else the one that its matrices suggest. */
static const recipe *stored_recipe(const model_file *file, weight_type commonest, bool has_mxfp4) {
    const value declared = value_get(file->metadata, "general.file_type");
    const recipe *suggested = NULL;
    for (size_t i = 0; i < COUNT_OF(RECIPES) + COUNT_OF(READ_ONLY_RECIPES); i++) {
        const recipe *r =
            i < COUNT_OF(RECIPES) ? &RECIPES[i] : &READ_ONLY_RECIPES[i - COUNT_OF(RECIPES)];
        if (declared.kind == VALUE_INT && declared.integer == r->file_type) {
            return r;
        }
        const bool is_like = has_mxfp4 ? r->mxfp4_experts : r->usual == commonest;
        suggested = suggested == NULL && is_like ? r : suggested;
    }
    ASSERT(suggested != NULL);
    return suggested;
}

static void choose_types(const recipe *r, model_file *file) {
    census c = {0};
    take_census(file, &c);
    for (size_t i = 0; i < file->n_tensors; i++) {
        tensor_info *tensor = &file->tensors[i].info;
        const bool is_kept =
            !is_float(r->usual) && (is_role(tensor, "per_layer_model_proj.weight") ||
                                    is_role(tensor, ".indexer.q_proj.weight") ||
                                    is_role(tensor, ".indexer.k_proj.weight"));
        if (model_store_is_matrix(tensor) && is_float(tensor->type) && !is_kept) {
            tensor->type = choose_type(r, file, tensor, &c);
        }
    }
}

bool recipe_finds_floats(const model_file *file) {
    bool has_mxfp4 = false;
    const weight_type commonest = commonest_type(file, &has_mxfp4);
    const recipe *stored = stored_recipe(file, commonest, has_mxfp4);
    return is_float(stored->mxfp4_experts ? commonest : stored->usual);
}

error_code recipe_apply(const recipe *r, model_file *file, error_info *err) {
    bool has_mxfp4 = false;
    const weight_type commonest = commonest_type(file, &has_mxfp4);
    const recipe *stored = stored_recipe(file, commonest, has_mxfp4);
    if (r == NULL) {
        r = stored;
    } else if (recipe_finds_floats(file)) {
        choose_types(r, file);
    } else if (r != stored) {
        return error_set(err, ERROR_UNSUPPORTED,
                         "it is already quantised to %s; make %s from the original weights",
                         stored->name, r->name);
    }
    file->type_name = r->name;
    value_set(file->mem, file->metadata, "general.file_type", value_int(r->file_type));
    value_set(file->mem, file->key_types, "general.file_type", value_null());
    if (!value_is_set(value_get(file->metadata, "general.quantization_version"))) {
        value_set(file->mem, file->metadata, "general.quantization_version", value_int(2));
    }
    return ERROR_NONE;
}
