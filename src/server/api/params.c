/* params.c: request fields to ls_request_options, and back. */
#include "server/api/params.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "sample/settings.h"
#include "server/fields.h"

#define OPTION(member) offsetof(ls_request_options, member)
/* llama-server's seeds have 32 bits, so its clients may write -1 this way. */
#define SEED_RANDOM_32 UINT32_MAX

typedef enum {
    PARAM_FLOAT,
    PARAM_INT,
    PARAM_LIMIT, /* a size; a negative one asks for the server's own */
    PARAM_SIZE,  /* -1 is SIZE_MAX */
    PARAM_BOOL,
} param_kind;

typedef struct {
    const char *name;
    param_kind kind;
    size_t offset;
    double min, max;
} param;

/* Of several names for one option, the later wins. */
static const param params[] = {
    {"temperature", PARAM_FLOAT, OPTION(sampling.temperature), -1e6, 1e6},
    {"top_k", PARAM_INT, OPTION(sampling.top_k), -1, INT32_MAX},
    {"top_p", PARAM_FLOAT, OPTION(sampling.top_p), 0, 1},
    {"min_p", PARAM_FLOAT, OPTION(sampling.min_p), 0, 1},
    {"repeat_last_n", PARAM_INT, OPTION(sampling.repeat_last_n), -1, INT32_MAX},
    {"repeat_penalty", PARAM_FLOAT, OPTION(sampling.repeat_penalty), 1e-3, 1e6},
    {"presence_penalty", PARAM_FLOAT, OPTION(sampling.presence_penalty), -1e6, 1e6},
    {"frequency_penalty", PARAM_FLOAT, OPTION(sampling.frequency_penalty), -1e6, 1e6},
    {"dry_multiplier", PARAM_FLOAT, OPTION(sampling.dry_multiplier), -1e6, 1e6},
    {"dry_base", PARAM_FLOAT, OPTION(sampling.dry_base), 0, 1e6},
    {"dry_allowed_length", PARAM_INT, OPTION(sampling.dry_allowed_length), 0, INT32_MAX},
    {"dry_penalty_last_n", PARAM_INT, OPTION(sampling.dry_penalty_last_n), -1, INT32_MAX},
    {"top_n_sigma", PARAM_FLOAT, OPTION(sampling.top_n_sigma), -1e6, 1e6},
    {"typical_p", PARAM_FLOAT, OPTION(sampling.typical_p), 0, 1},
    {"xtc_probability", PARAM_FLOAT, OPTION(sampling.xtc_probability), 0, 1},
    {"xtc_threshold", PARAM_FLOAT, OPTION(sampling.xtc_threshold), 0, 1},
    {"dynatemp_range", PARAM_FLOAT, OPTION(sampling.dynatemp_range), -1e6, 1e6},
    {"dynatemp_exponent", PARAM_FLOAT, OPTION(sampling.dynatemp_exponent), 0, 1e6},
    {"min_keep", PARAM_INT, OPTION(sampling.min_keep), 0, INT32_MAX},
    {"max_tokens", PARAM_LIMIT, OPTION(max_tokens), -1, 0x1p53},
    {"max_completion_tokens", PARAM_LIMIT, OPTION(max_tokens), -1, 0x1p53},
    {"n_predict", PARAM_LIMIT, OPTION(max_tokens), -2, 0x1p53},
    {"n_keep", PARAM_SIZE, OPTION(n_keep), -1, INT32_MAX},
    {"ignore_eos", PARAM_BOOL, OPTION(ignore_eos), 0, 0},
    {"cache_prompt", PARAM_BOOL, OPTION(reuse_cache), 0, 0},
};

static error_code read_param(value body, const param *p, void *target, error_info *err) {
    if (p->kind == PARAM_BOOL) {
        return field_bool(body, p->name, target, err);
    }
    if (p->kind == PARAM_FLOAT) {
        double real = *(float *)target;
        TRY(field_float(body, p->name, p->min, p->max, &real, err));
        *(float *)target = (float)real;
        return ERROR_NONE;
    }
    int64_t integer = p->kind == PARAM_INT ? *(int32_t *)target : *(int64_t *)target;
    TRY(field_int(body, p->name, (int64_t)p->min, (int64_t)p->max, &integer, err));
    if (p->kind == PARAM_INT) {
        *(int32_t *)target = (int32_t)integer;
    } else if (integer >= 0 || p->kind == PARAM_SIZE) {
        *(size_t *)target = (size_t)integer;
    }
    return ERROR_NONE;
}

static value describe_param(const param *p, const void *source) {
    switch (p->kind) {
    case PARAM_FLOAT:
        return value_float(*(const float *)source);
    case PARAM_INT:
        return value_int(*(const int32_t *)source);
    case PARAM_LIMIT:
    case PARAM_SIZE:
        return value_int(*(const size_t *)source == SIZE_MAX ? -1 : *(const int64_t *)source);
    default:
        return value_bool(*(const bool *)source);
    }
}

error_code params_read_numbers(value body, ls_request_options *options, error_info *err) {
    for (size_t i = 0; i < COUNT_OF(params); i++) {
        TRY(read_param(body, &params[i], (char *)options + params[i].offset, err));
    }
    int64_t seed = (int64_t)options->sampling.seed;
    TRY(field_int(body, "seed", INT64_MIN, INT64_MAX, &seed, err));
    options->sampling.seed = seed == SEED_RANDOM_32 ? LS_SEED_RANDOM : (uint64_t)seed;
    int64_t mirostat = 0;
    if (field_int(body, "mirostat", 0, 0, &mirostat, err) != ERROR_NONE) {
        return error_set(err, ERROR_INPUT, "'mirostat' must be 0: that sampler is not supported");
    }
    const value order = value_get(body, "samplers");
    const error_code code =
        value_is_set(order) ? sampling_set_order(&options->sampling, order, err) : ERROR_NONE;
    return code == ERROR_NONE ? code : error_wrap(err, code, "'samplers'");
}

static error_code read_texts(value body, const char *name, arena *mem, const ls_text **out,
                             size_t *n_out, error_info *err) {
    const value given = value_get(body, name);
    if (!value_is_set(given)) {
        return ERROR_NONE;
    }
    const value list = given.kind == VALUE_LIST ? given : fields_list_of(mem, given);
    ls_text *texts = arena_alloc(mem, value_count(list) + 1, sizeof *texts);
    if (arena_failed(mem)) {
        return error_memory(err);
    }
    *out = texts;
    *n_out = 0;
    for (size_t i = 0; i < value_count(list); i++) {
        const value word = value_at(list, i);
        if (word.kind != VALUE_STRING) {
            return field_mismatch(err, name, "a string or an array of strings", word);
        }
        if (word.string.len > 0) {
            texts[(*n_out)++] = (ls_text){word.string.ptr, word.string.len};
        }
    }
    return ERROR_NONE;
}

/* An object's key is a token id if it is all digits, and otherwise text. */
static value key_as_target(value key) {
    const bool is_id = key.string.len > 0 && strspn(key.string.ptr, "0123456789") == key.string.len;
    return is_id ? value_int(strtoll(key.string.ptr, NULL, 10)) : key;
}

error_code params_append_tokens(const tokenizer *tok, value part, const encode_options *options,
                                token_list *ids, error_info *err) {
    if (part.kind == VALUE_STRING && options != NULL) {
        return tokenizer_encode(tok, part.string, options, ids, err);
    }
    if (part.kind != VALUE_INT) {
        return error_set(err, ERROR_INPUT, "expected %sa token id, not %s",
                         options != NULL ? "a string or " : "", value_kind_name(part));
    }
    if ((uint64_t)part.integer >= tokenizer_vocab_size(tok)) {
        return error_set(err, ERROR_INPUT, "token id %lld is not in the vocabulary of %zu",
                         (long long)part.integer, tokenizer_vocab_size(tok));
    }
    return token_list_append(ids, &(uint32_t){(uint32_t)part.integer}, 1, err);
}

/* Appends an ls_logit_bias to `biases` for each token of the entry. */
static error_code read_bias(value entries, size_t index, const tokenizer *tok, strbuf *biases,
                            error_info *err) {
    value target;
    value amount = value_at(entries, index);
    if (entries.kind == VALUE_DICT) {
        target = key_as_target(value_key_at(entries, index));
    } else if (amount.kind == VALUE_LIST && value_count(amount) == 2) {
        target = value_at(amount, 0);
        amount = value_at(amount, 1);
    } else {
        return error_set(err, ERROR_INPUT, "an entry must be a pair of a token and a bias");
    }
    double bias = -INFINITY;
    if (!(amount.kind == VALUE_BOOL ? !amount.boolean : value_to_double(amount, &bias)) ||
        !(bias <= FLT_MAX)) {
        return error_set(err, ERROR_INPUT, "a bias must be a finite number, or false for a ban");
    }
    token_list ids = {0};
    const error_code code = params_append_tokens(tok, target, &(encode_options){0}, &ids, err);
    for (size_t i = 0; i < ids.n_ids; i++) {
        const ls_logit_bias entry = {ids.ids[i], bias < -FLT_MAX ? -INFINITY : (float)bias};
        strbuf_add(biases, (str){(const char *)&entry, sizeof entry});
    }
    token_list_free(&ids);
    return code;
}

static error_code read_biases(value entries, const tokenizer *tok, arena *mem,
                              ls_request_options *options, error_info *err) {
    if (entries.kind != VALUE_LIST && entries.kind != VALUE_DICT) {
        return field_mismatch(err, "logit_bias", "an array or an object", entries);
    }
    strbuf biases = {0};
    error_code code = ERROR_NONE;
    for (size_t i = 0; i < value_count(entries) && code == ERROR_NONE; i++) {
        code = read_bias(entries, i, tok, &biases, err);
    }
    options->biases = arena_copy(mem, strbuf_str(&biases).ptr, biases.len);
    options->n_biases = biases.len / sizeof *options->biases;
    if (biases.failed || options->biases == NULL) {
        code = error_memory(err);
    }
    strbuf_free(&biases);
    return code == ERROR_NONE ? code : error_wrap(err, code, "'logit_bias'");
}

error_code params_read(value body, const tokenizer *tok, arena *mem, ls_request_options *options,
                       error_info *err) {
    TRY(params_read_numbers(body, options, err));
    options->n_keep = size_max(options->n_keep, tokenizer_adds_bos(tok));
    const value n_predict = value_get(body, "n_predict"); /* -2: until the context is full */
    options->context_shift &= n_predict.kind != VALUE_INT || n_predict.integer != -2;
    TRY(read_texts(body, "stop", mem, &options->stops, &options->n_stops, err));
    TRY(read_texts(body, "dry_sequence_breakers", mem, &options->dry_breakers,
                   &options->n_dry_breakers, err));
    const value biases = value_get(body, "logit_bias");
    return value_is_set(biases) ? read_biases(biases, tok, mem, options, err) : ERROR_NONE;
}

value params_describe(arena *mem, const ls_request_options *options) {
    const uint64_t seed = options->sampling.seed;
    const value stops = value_list_create(mem);
    for (size_t i = 0; i < options->n_stops; i++) {
        value_push(mem, stops,
                   value_str((str){options->stops[i].bytes, options->stops[i].n_bytes}));
    }
    const value biases = value_list_create(mem);
    for (size_t i = 0; i < options->n_biases; i++) {
        const ls_logit_bias entry = options->biases[i];
        value_push(mem, biases,
                   OBJECT(mem, {"token", value_int(entry.token)},
                          {"bias", isinf(entry.bias) ? value_null() : value_float(entry.bias)}));
    }
    const value settings = OBJECT(
        mem, {"seed", fields_count(seed == LS_SEED_RANDOM ? SEED_RANDOM_32 : seed)},
        {"stop", stops}, {"logit_bias", biases}, {"n_probs", fields_count(options->n_top_logprobs)},
        {"samplers", sampling_order_names(mem, &options->sampling)});
    for (size_t i = 0; i < COUNT_OF(params); i++) {
        const value setting = describe_param(&params[i], (const char *)options + params[i].offset);
        value_set(mem, settings, params[i].name, setting);
    }
    return settings;
}
