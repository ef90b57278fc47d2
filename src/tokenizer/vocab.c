/* vocab.c: loads a vocabulary from GGUF's keys. Spellings become raw bytes here, once, so that
 * nothing else knows of GPT-2's byte alphabet or SentencePiece's space mark. */
#include "tokenizer/vocab.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/random.h"
#include "base/utf8.h"
#include "tokenizer/markers.h"

enum { MAX_TOKENS = 1 << 24, MAX_SPELLING_BYTES = 1 << 16 };

struct vocab_pair {
    uint64_t key; /* 0 when free */
    vocab_merge merge;
};

/* Spellings */

/* GPT-2 spells printable Latin-1 bytes as themselves, and the others from U+0100 up, in order. */
static int byte_of_letter(uint32_t letter) {
    if (letter < 0x100) {
        const bool printable =
            (letter > 0x20 && letter < 0x7F) || (letter > 0xA0 && letter != 0xAD);
        return printable ? (int)letter : -1;
    }
    const uint32_t nth = letter - 0x100;
    return nth <= 0x20 ? (int)nth : nth < 0x43 ? (int)(nth - 0x21 + 0x7F) : nth == 0x43 ? 0xAD : -1;
}

/* Writes at most `spelling.len` bytes. False if no text is spelled so. */
static bool decode_spelling(const vocab *v, str spelling, char *out, size_t *n_out) {
    bool reachable = spelling.len > 0;
    *n_out = 0;
    for (size_t offset = 0, n_bytes = 0; offset < spelling.len; offset += n_bytes) {
        uint32_t letter = 0;
        n_bytes = utf8_decode(spelling, offset, &letter);
        const int byte = v->byte_level ? byte_of_letter(letter) : letter == 0x2581 ? ' ' : -1;
        if (byte >= 0) {
            out[(*n_out)++] = (char)byte;
        } else {
            memcpy(out + *n_out, spelling.ptr + offset, n_bytes);
            *n_out += n_bytes;
            reachable &= !v->byte_level && letter != ' ';
        }
    }
    return reachable;
}

/* The value of "<0x0A>", or -1. */
static int parse_byte_token(str s) {
    if (s.len != 6 || !str_starts_with(s, STR("<0x")) || s.ptr[5] != '>') {
        return -1;
    }
    const char digits[] = {s.ptr[3], s.ptr[4], '\0'};
    return strspn(digits, "0123456789ABCDEFabcdef") == 2 ? (int)strtol(digits, NULL, 16) : -1;
}

/* Tables */

static size_t table_buckets(size_t n_entries) {
    size_t n_buckets = 16;
    while (n_buckets < 2 * n_entries) {
        n_buckets *= 2;
    }
    return n_buckets;
}

/* The bucket that holds `bytes`, or the free one where they belong. */
static uint64_t *index_bucket(const vocab *v, str bytes, uint64_t hash) {
    for (size_t i = hash & v->index_mask;; i = (i + 1) & v->index_mask) {
        const uint64_t bucket = v->index[i];
        if (bucket == 0 || (bucket >> 32 == hash >> 32 &&
                            str_equal(vocab_piece(v, (uint32_t)bucket - 1), bytes))) {
            return &v->index[i];
        }
    }
}

uint32_t vocab_find(const vocab *v, str bytes) {
    if (bytes.len > v->max_piece_bytes) {
        return TOKEN_NONE;
    }
    /* A free bucket gives 0 - 1, which is TOKEN_NONE. */
    return (uint32_t)*index_bucket(v, bytes, str_hash(bytes)) - 1;
}

static void index_add(vocab *v, uint32_t id) {
    const uint64_t hash = str_hash(vocab_piece(v, id));
    uint64_t *bucket = index_bucket(v, vocab_piece(v, id), hash);
    if (*bucket == 0 || v->tokens[id].type == TOKEN_NORMAL) {
        *bucket = hash >> 32 << 32 | (id + 1);
    }
}

static uint64_t pair_key(uint32_t left, uint32_t right) {
    return ~((uint64_t)left << 32 | right);
}

static vocab_pair *pair_bucket(const vocab *v, uint64_t key) {
    size_t i = random_mix(key) & v->pairs_mask;
    while (v->pairs[i].key != 0 && v->pairs[i].key != key) {
        i = (i + 1) & v->pairs_mask;
    }
    return &v->pairs[i];
}

vocab_merge vocab_merge_of(const vocab *v, uint32_t left, uint32_t right, str joined) {
    const vocab_merge none = {RANK_NONE, TOKEN_NONE};
    if (v->pairs != NULL) {
        const vocab_pair *pair = pair_bucket(v, pair_key(left, right));
        return pair->key != 0 ? pair->merge : none;
    }
    const uint32_t id = vocab_find(v, joined);
    return id != TOKEN_NONE ? (vocab_merge){v->score_ranks[id], id} : none;
}

/* Loading */

static error_code check_list(value list, const char *key, size_t n_items, error_info *err) {
    if (list.kind != VALUE_LIST) {
        return error_set(err, ERROR_INPUT, "%s is %s, not an array", key,
                         value_is_set(list) ? value_kind_name(list) : "missing");
    }
    if (value_count(list) != n_items) {
        return error_set(err, ERROR_INPUT, "%s has %zu entries for %zu tokens", key,
                         value_count(list), n_items);
    }
    return ERROR_NONE;
}

static error_code check_id(const vocab *v, value id, const char *key, uint32_t *out,
                           error_info *err) {
    if (id.kind != VALUE_INT) {
        return error_set(err, ERROR_INPUT, "%s is %s, not a token id", key, value_kind_name(id));
    }
    const bool none = id.integer == -1 || id.integer == TOKEN_NONE;
    if (!none && (uint64_t)id.integer >= v->n_tokens) {
        return error_set(err, ERROR_INPUT, "%s is %lld, but there are %zu tokens", key,
                         (long long)id.integer, v->n_tokens);
    }
    *out = (uint32_t)id.integer;
    return ERROR_NONE;
}

/* Leaves `out` alone when the key is absent. */
static error_code read_id(const vocab *v, value metadata, const char *key, uint32_t *out,
                          error_info *err) {
    const value id = value_get(metadata, key);
    return value_is_set(id) ? check_id(v, id, key, out, err) : ERROR_NONE;
}

static void mark_end(vocab *v, uint32_t id) {
    if (id != TOKEN_NONE) {
        v->tokens[id].is_end = true;
    }
}

static error_code mark_listed_ends(vocab *v, value metadata, const char *key, error_info *err) {
    const value ids = value_get(metadata, key);
    for (size_t i = 0; i < value_count(ids); i++) {
        uint32_t id = TOKEN_NONE;
        TRY(check_id(v, value_at(ids, i), key, &id, err));
        mark_end(v, id);
    }
    return ERROR_NONE;
}

static error_code load_ids(vocab *v, value metadata, error_info *err) {
    const bool has_defaults = !v->byte_level && !v->is_gemma4 && v->n_tokens >= 3;
    v->unknown = has_defaults ? 0 : TOKEN_NONE;
    v->bos = has_defaults ? 1 : TOKEN_NONE;
    v->eos = has_defaults ? 2 : TOKEN_NONE;
    uint32_t eot = TOKEN_NONE;
    uint32_t eom = TOKEN_NONE;
    TRY(read_id(v, metadata, "tokenizer.ggml.unknown_token_id", &v->unknown, err));
    TRY(read_id(v, metadata, "tokenizer.ggml.bos_token_id", &v->bos, err));
    TRY(read_id(v, metadata, "tokenizer.ggml.eos_token_id", &v->eos, err));
    TRY(read_id(v, metadata, "tokenizer.ggml.eot_token_id", &eot, err));
    TRY(read_id(v, metadata, "tokenizer.ggml.eom_token_id", &eom, err));
    mark_end(v, v->eos);
    mark_end(v, eot);
    mark_end(v, eom);
    TRY(mark_listed_ends(v, metadata, KEY_END_IDS, err));
    return mark_listed_ends(v, metadata, KEY_OLLAMA_END_IDS, err);
}

static error_code load_strips(vocab *v, value metadata, bool is_left, error_info *err) {
    const char *key = is_left ? KEY_LSTRIP_IDS : KEY_RSTRIP_IDS;
    const value ids = value_get(metadata, key);
    for (size_t i = 0; i < value_count(ids); i++) {
        uint32_t id = TOKEN_NONE;
        TRY(check_id(v, value_at(ids, i), key, &id, err));
        if (id != TOKEN_NONE) {
            *(is_left ? &v->tokens[id].lstrip : &v->tokens[id].rstrip) = true;
        }
    }
    return ERROR_NONE;
}

/* An id outside the vocabulary can never be drawn, so it does no harm. */
static error_code load_suppressed(vocab *v, value ids, error_info *err) {
    if (!value_is_set(ids)) {
        return ERROR_NONE;
    }
    TRY(check_list(ids, KEY_SUPPRESSED_IDS, value_count(ids), err));
    size_t n_marked = 0;
    size_t n_outside = 0;
    for (size_t i = 0; i < value_count(ids); i++) {
        const value id = value_at(ids, i);
        if (id.kind != VALUE_INT) {
            return error_set(err, ERROR_INPUT, "%s has %s, not a token id", KEY_SUPPRESSED_IDS,
                             value_kind_name(id));
        }
        if ((uint64_t)id.integer < v->n_tokens) {
            n_marked += !v->tokens[id.integer].is_suppressed;
            v->tokens[id.integer].is_suppressed = true;
        } else if (n_outside++ == 0) {
            log_write(LOG_WARNING,
                      "suppress_tokens has %lld, but there are %zu tokens; such ids are ignored",
                      (long long)id.integer, v->n_tokens);
        }
    }
    return n_marked < v->n_tokens ? ERROR_NONE
                                  : error_set(err, ERROR_INPUT, "%s bans all %zu tokens",
                                              KEY_SUPPRESSED_IDS, v->n_tokens);
}

static void assign_role(vocab *v, uint32_t id, str spelling, token_type type) {
    vocab_token *token = &v->tokens[id];
    if (type == TOKEN_NORMAL && marker_looks_like_control(spelling)) {
        type = TOKEN_CONTROL;
    }
    if (type == TOKEN_NORMAL && v->is_gemma4 && parse_byte_token(spelling) >= 0) {
        type = TOKEN_BYTE; /* Ollama's converter does not mark them */
    }
    if (type == TOKEN_CONTROL || type == TOKEN_USER_DEFINED) {
        token->is_end |= marker_ends_reply(spelling, type);
        const bool delimits = token->is_end || id == v->bos;
        type = delimits ? TOKEN_CONTROL : token_stays_visible(spelling) ? TOKEN_USER_DEFINED : type;
        token->max_origin = delimits ? ORIGIN_TEMPLATE : marker_max_origin(spelling, type);
    } else {
        token->max_origin = type == TOKEN_NORMAL ? ORIGIN_USER : ORIGIN_TEMPLATE;
    }
    token->type = type;
}

static uint32_t find_spelled(value spellings, const char *spelling) {
    for (size_t id = value_count(spellings); id-- > 0;) {
        if (value_is_text(value_at(spellings, id), spelling)) {
            return (uint32_t)id;
        }
    }
    return TOKEN_NONE;
}

/* Where a reply is a series of messages, `closer` ends one of them, whatever the file says. The two
 * others tell such a vocabulary from one in which it ends the reply. */
static void keep_going_after(vocab *v, value spellings, const char *closer, const char *first,
                             const char *second) {
    const uint32_t id = find_spelled(spellings, closer);
    if (id != TOKEN_NONE && find_spelled(spellings, first) != TOKEN_NONE &&
        find_spelled(spellings, second) != TOKEN_NONE) {
        v->tokens[id] = (vocab_token){.type = TOKEN_USER_DEFINED, .max_origin = ORIGIN_TEMPLATE};
    }
}

static void adapt_ends(vocab *v, value spellings) {
    keep_going_after(v, spellings, "<|end|>", "<|return|>", "<|call|>");   /* gpt-oss */
    keep_going_after(v, spellings, "<|eom|>", "<|start|>", "<|message|>"); /* Muse */
    keep_going_after(v, spellings, "<|end|>", "<|calls|>", "<|flush|>");   /* Solar */
    /* GLM ends a reply by beginning the next message. */
    const uint32_t observation = find_spelled(spellings, "<|observation|>");
    if (observation != TOKEN_NONE) {
        mark_end(v, observation);
        mark_end(v, find_spelled(spellings, "<|user|>"));
    }
}

/* `room` has `spelling.len` bytes. */
static error_code load_token(vocab *v, uint32_t id, str spelling, char *room, error_info *err) {
    vocab_token *token = &v->tokens[id];
    const bool is_text = token->max_origin == ORIGIN_USER;
    bool reachable = is_text && spelling.len > 0;
    size_t n_bytes = 0;
    if (token->type == TOKEN_BYTE) {
        const int byte = parse_byte_token(spelling);
        if (byte < 0) {
            return error_set(err, ERROR_INPUT, "byte token %u is spelled \"%.*s\"", id,
                             STR_ARG(spelling));
        }
        room[n_bytes++] = (char)byte;
        v->byte_ids[byte] = id;
    } else if (token->type == TOKEN_NORMAL || (is_text && !v->byte_level)) {
        reachable = decode_spelling(v, spelling, room, &n_bytes);
    } else if (token->type != TOKEN_UNUSED && spelling.len > 0) {
        n_bytes = spelling.len;
        memcpy(room, spelling.ptr, n_bytes);
    }
    token->bytes = room;
    token->n_bytes = (uint32_t)n_bytes;
    v->max_piece_bytes = size_max(v->max_piece_bytes, n_bytes);
    if (reachable) {
        index_add(v, id);
    }
    return ERROR_NONE;
}

static error_code load_tokens(arena *mem, vocab *v, value spellings, value types, error_info *err) {
    size_t total_bytes = 0;
    for (uint32_t id = 0; id < v->n_tokens; id++) {
        const value spelling = value_at(spellings, id);
        const value type = value_is_set(types) ? value_at(types, id) : value_int(TOKEN_NORMAL);
        if (spelling.kind != VALUE_STRING || spelling.string.len > MAX_SPELLING_BYTES) {
            return error_set(err, ERROR_INPUT, "token %u is not a string of at most %d bytes", id,
                             MAX_SPELLING_BYTES);
        }
        if (type.kind != VALUE_INT || type.integer < 0 || type.integer > TOKEN_BYTE) {
            return error_set(err, ERROR_INPUT, "token %u has an unknown type", id);
        }
        assign_role(v, id, spelling.string,
                    type.integer == 0 ? TOKEN_UNUSED : (token_type)type.integer);
        total_bytes += spelling.string.len;
    }
    adapt_ends(v, spellings);
    char *room = arena_alloc(mem, total_bytes + 1, 1);
    if (room == NULL) {
        return error_memory(err);
    }
    memset(v->byte_ids, 0xFF, sizeof v->byte_ids);
    for (uint32_t id = 0; id < v->n_tokens; id++) {
        TRY(load_token(v, id, value_at(spellings, id).string, room, err));
        room += v->tokens[id].n_bytes;
    }
    for (size_t byte = 0; v->byte_level && byte < 256; byte++) {
        const char c = (char)byte;
        v->byte_ids[byte] = vocab_find(v, (str){&c, 1});
    }
    return ERROR_NONE;
}

/* Skips a merge that involves anything but text tokens. `room` has `line.len` bytes. */
static void add_merge(vocab *v, str line, size_t space, uint32_t rank, char *room) {
    size_t n_left = 0;
    size_t n_right = 0;
    if (!decode_spelling(v, str_slice(line, 0, space), room, &n_left) ||
        !decode_spelling(v, str_slice(line, space + 1, line.len), room + n_left, &n_right)) {
        return;
    }
    const uint32_t left = vocab_find(v, (str){room, n_left});
    const uint32_t right = vocab_find(v, (str){room + n_left, n_right});
    const uint32_t id = vocab_find(v, (str){room, n_left + n_right});
    if (left != TOKEN_NONE && right != TOKEN_NONE && id != TOKEN_NONE) {
        const uint64_t key = pair_key(left, right);
        *pair_bucket(v, key) = (vocab_pair){key, {rank, id}};
    }
}

static error_code load_merges(arena *mem, vocab *v, value merges, error_info *err) {
    const size_t n_merges = value_count(merges);
    v->pairs_mask = table_buckets(n_merges) - 1;
    v->pairs = arena_alloc(mem, v->pairs_mask + 1, sizeof *v->pairs);
    char *room = arena_alloc(mem, MAX_SPELLING_BYTES, 1);
    if (v->pairs == NULL || room == NULL) {
        return error_memory(err);
    }
    for (size_t rank = 0; rank < n_merges; rank++) {
        const value line = value_at(merges, rank);
        const bool is_line = line.kind == VALUE_STRING && line.string.len <= MAX_SPELLING_BYTES;
        const size_t space = is_line ? str_find(line.string, STR(" "), 1) : SIZE_MAX;
        if (space == SIZE_MAX) {
            return error_set(err, ERROR_INPUT, "merge %zu is not two tokens and a space", rank);
        }
        add_merge(v, line.string, space, (uint32_t)rank, room);
    }
    return ERROR_NONE;
}

/* Maps floats to integers in the opposite order, so that the best score has the lowest rank. */
static uint32_t rank_of_score(float score) {
    score += 0.0f; /* -0 ties with 0 */
    uint32_t bits = 0;
    memcpy(&bits, &score, sizeof bits);
    return bits >> 31 ? bits : 0x7FFFFFFFu - bits;
}

static error_code load_scores(arena *mem, vocab *v, value scores, error_info *err) {
    v->score_ranks = arena_alloc(mem, v->n_tokens, sizeof *v->score_ranks);
    if (v->score_ranks == NULL) {
        return error_memory(err);
    }
    if (!value_is_set(scores)) {
        return ERROR_NONE;
    }
    TRY(check_list(scores, "tokenizer.ggml.scores", v->n_tokens, err));
    for (size_t id = 0; id < v->n_tokens; id++) {
        double score = 0;
        if (!value_to_double(value_at(scores, id), &score)) {
            return error_set(err, ERROR_INPUT, "the score of token %zu is not a number", id);
        }
        v->score_ranks[id] = rank_of_score((float)score);
    }
    return ERROR_NONE;
}

static error_code check_model(value model, error_info *err) {
    if (model.kind != VALUE_STRING) {
        return error_set(err, ERROR_INPUT,
                         "there is no tokenizer: tokenizer.ggml.model is missing");
    }
    if (!value_is_text(model, "gpt2") && !value_is_text(model, "llama") &&
        !value_is_text(model, "gemma4")) {
        return error_set(err, ERROR_UNSUPPORTED,
                         "unsupported tokenizer \"%.*s\" (supported: gpt2, llama, gemma4)",
                         STR_ARG(model.string));
    }
    return ERROR_NONE;
}

/* Ollama writes "llama" for the model, and names Gemma 4 as the pre-tokenizer. */
static bool is_gemma4(value metadata) {
    const value model = value_get(metadata, "tokenizer.ggml.model");
    return value_is_text(model, "gemma4") ||
           (value_is_text(model, "llama") &&
            value_is_text(value_get(metadata, "tokenizer.ggml.pre"), "gemma4"));
}

static error_code check_split_rule(const vocab *v, value metadata, error_info *err) {
    if (v->byte_level && split_rule_is_unnamed(metadata)) {
        return error_set(err, ERROR_INPUT,
                         "tokenizer.ggml.pre does not say how text is cut into words; convert the "
                         "model again, or pass --override-kv tokenizer.ggml.pre=str:NAME with its "
                         "family's name: llama-bpe (Llama 3), qwen2 (Qwen2 and 3), qwen35, tekken "
                         "(Mistral), gpt-4o (gpt-oss), glm4, deepseek-v3, smollm or gpt-2");
    }
    return ERROR_NONE;
}

error_code vocab_load(arena *mem, value metadata, vocab *out, error_info *err) {
    const value model = value_get(metadata, "tokenizer.ggml.model");
    const value spellings = value_get(metadata, "tokenizer.ggml.tokens");
    const value types = value_get(metadata, "tokenizer.ggml.token_type");
    const value merges = value_get(metadata, "tokenizer.ggml.merges");
    vocab v = {.byte_level = value_is_text(model, "gpt2"),
               .is_gemma4 = is_gemma4(metadata),
               .n_tokens = value_count(spellings)};
    TRY(check_model(model, err));
    TRY(check_list(spellings, "tokenizer.ggml.tokens", v.n_tokens, err));
    if (v.n_tokens == 0 || v.n_tokens > MAX_TOKENS) {
        return error_set(err, ERROR_INPUT, "the vocabulary has %zu tokens", v.n_tokens);
    }
    if (value_is_set(types)) {
        TRY(check_list(types, "tokenizer.ggml.token_type", v.n_tokens, err));
    }
    v.index_mask = table_buckets(v.n_tokens) - 1;
    v.index = arena_alloc(mem, v.index_mask + 1, sizeof *v.index);
    v.tokens = arena_alloc(mem, v.n_tokens, sizeof *v.tokens);
    if (v.index == NULL || v.tokens == NULL) {
        return error_memory(err);
    }
    TRY(load_ids(&v, metadata, err));
    TRY(load_tokens(mem, &v, spellings, types, err));
    TRY(load_strips(&v, metadata, true, err));
    TRY(load_strips(&v, metadata, false, err));
    TRY(load_suppressed(&v, value_get(metadata, KEY_SUPPRESSED_IDS), err));
    /* Scores can only approximate a merge list, so the list wins where a file has both. */
    if (v.byte_level || v.is_gemma4 || value_count(merges) > 0) {
        TRY(check_list(merges, "tokenizer.ggml.merges", value_count(merges), err));
        TRY(load_merges(mem, &v, merges, err));
    } else {
        TRY(load_scores(mem, &v, value_get(metadata, "tokenizer.ggml.scores"), err));
    }
    TRY(check_split_rule(&v, metadata, err));
    *out = v;
    return ERROR_NONE;
}
