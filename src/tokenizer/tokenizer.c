/* tokenizer.c: special tokens cut the text into stretches, each stretch is cut into words, and
 * each word is merged. Origins matter to the first step alone, so they never split a merge. */
#include "tokenizer/tokenizer.h"

#include "tokenizer/byte_level.h"
#include "tokenizer/sentencepiece.h"
#include "tokenizer/specials.h"

/* Offsets in a word have 32 bits, and normalising can triple a text. */
#define MAX_TEXT_BYTES ((size_t)1 << 30)

/* The first part of a text that is tried, for each token that would be enough. */
enum { FIRST_BYTES_PER_TOKEN = 4 };

struct tokenizer {
    arena *mem; /* holds this struct too */
    vocab vocab;
    const specials *specials;
    atomic_bool *is_whole;
    byte_level *splitter; /* NULL for SentencePiece */
    sentencepiece spm;
    bool whole_words, add_bos, add_eos;
};

static bool flag_or(value metadata, const char *key, bool otherwise) {
    const value flag = value_get(metadata, key);
    return flag.kind == VALUE_BOOL ? flag.boolean : otherwise;
}

static error_code find_rule(value metadata, split_rule *out, error_info *err) {
    const value pre = value_get(metadata, "tokenizer.ggml.pre");
    const str name = pre.kind == VALUE_STRING ? pre.string : STR("default");
    const split_rule *rule = split_rule_named(name);
    if (rule == NULL) {
        return error_set(err, ERROR_UNSUPPORTED,
                         "unsupported pre-tokenizer \"%.*s\" in tokenizer.ggml.pre", STR_ARG(name));
    }
    *out = *rule;
    out->nfc = flag_or(metadata, KEY_NFC, rule->nfc);
    return ERROR_NONE;
}

static error_code load(tokenizer *tok, value metadata, error_info *err) {
    const vocab *v = &tok->vocab;
    TRY(vocab_load(tok->mem, metadata, &tok->vocab, err));
    split_rule rule = {.add_bos = true};
    if (v->byte_level) {
        TRY(find_rule(metadata, &rule, err));
        TRY(byte_level_create(&rule, &tok->splitter, err));
        tok->whole_words = flag_or(metadata, KEY_WHOLE_WORDS, rule.whole_words);
    } else {
        sentencepiece_init(&tok->spm, v, metadata);
    }
    /* Gemma 4 needs its BOS, though early files say otherwise. */
    tok->add_bos =
        v->bos != TOKEN_NONE &&
        (v->is_gemma4 || flag_or(metadata, "tokenizer.ggml.add_bos_token", rule.add_bos));
    tok->add_eos = v->eos != TOKEN_NONE && flag_or(metadata, "tokenizer.ggml.add_eos_token", false);
    tok->specials = specials_build(tok->mem, v);
    tok->is_whole = arena_alloc(tok->mem, v->n_tokens, sizeof *tok->is_whole);
    return arena_failed(tok->mem) ? error_memory(err) : ERROR_NONE;
}

error_code tokenizer_create(value metadata, tokenizer **out, error_info *err) {
    arena *mem = arena_create();
    tokenizer *tok = mem != NULL ? arena_alloc(mem, 1, sizeof *tok) : NULL;
    if (tok == NULL) {
        arena_destroy(mem);
        return error_memory(err);
    }
    tok->mem = mem;
    const error_code code = load(tok, metadata, err);
    if (code != ERROR_NONE) {
        tokenizer_destroy(tok);
        return code;
    }
    *out = tok;
    return ERROR_NONE;
}

void tokenizer_destroy(tokenizer *tok) {
    if (tok != NULL) {
        byte_level_destroy(tok->splitter);
        arena_destroy(tok->mem);
    }
}

static error_code encode(const tokenizer *tok, str text, const encode_options *options,
                         strbuf *scratch, merger *m, error_info *err) {
    const vocab *v = &tok->vocab;
    special_match next = specials_next(tok->specials, text, 0, options);
    if (options->add_special && tok->add_bos && !(next.begin == 0 && next.id == v->bos)) {
        TRY(token_list_append(m->out, &v->bos, 1, err));
    }
    bool ends_with_eos = false;
    for (size_t done = 0; done < text.len;) {
        const str stretch = str_slice(text, done, next.begin);
        if (stretch.len > 0) {
            TRY(v->byte_level
                    ? byte_level_encode(tok->splitter, stretch, scratch, m, err)
                    : sentencepiece_encode(&tok->spm, stretch, done == 0, scratch, m, err));
        }
        TRY(token_list_append(m->out, &next.id, next.id != TOKEN_NONE, err));
        ends_with_eos = next.id == v->eos;
        done = next.end;
        next = specials_next(tok->specials, text, done, options);
    }
    return token_list_append(m->out, &v->eos,
                             options->add_special && tok->add_eos && !ends_with_eos, err);
}

/* Tries ever longer beginnings, so the work is in proportion to what is enough. A length alone
 * says little: normalising shortens a text, and a vocabulary may drop or fuse what it lacks. */
static error_code encode_enough(const tokenizer *tok, str text, const encode_options *options,
                                strbuf *scratch, merger *m, error_info *err) {
    const size_t n_before = m->out->n_ids, n_enough = options->enough_tokens;
    size_t n_bytes = n_enough > 0 ? size_min(n_enough, text.len) * FIRST_BYTES_PER_TOKEN : SIZE_MAX;
    for (; n_bytes < text.len; n_bytes *= 4) {
        while (n_bytes < text.len && (text.ptr[n_bytes] & 0xC0) == 0x80) {
            n_bytes++;
        }
        TRY(encode(tok, str_slice(text, 0, n_bytes), options, scratch, m, err));
        if (m->out->n_ids > n_enough) {
            return ERROR_NONE;
        }
        m->out->n_ids = n_before;
        m->unknown_end = 0;
    }
    return encode(tok, text, options, scratch, m, err);
}

error_code tokenizer_encode(const tokenizer *tok, str text, const encode_options *options,
                            token_list *out, error_info *err) {
    if (text.len > MAX_TEXT_BYTES) {
        return error_set(err, ERROR_LIMIT, "a text of %zu bytes is too long to tokenize", text.len);
    }
    const size_t n_before = out->n_ids;
    strbuf scratch = {0};
    merger m = {.vocab = &tok->vocab,
                .is_whole = tok->is_whole,
                .whole_words = tok->whole_words,
                .out = out,
                .window_bytes = MERGER_WINDOW_BYTES};
    const error_code code = encode_enough(tok, text, options, &scratch, &m, err);
    merger_free(&m);
    strbuf_free(&scratch);
    if (code != ERROR_NONE) {
        out->n_ids = n_before;
    }
    return code;
}

error_code tokenizer_decode(const tokenizer *tok, const uint32_t *ids, size_t n_ids,
                            bool show_control, strbuf *out, error_info *err) {
    for (size_t i = 0; i < n_ids; i++) {
        if (ids[i] >= tok->vocab.n_tokens) {
            return error_set(err, ERROR_INPUT, "unknown token id %u: there are %zu tokens", ids[i],
                             tok->vocab.n_tokens);
        }
    }
    bool strip_space = tok->spm.prefix != PREFIX_NEVER;
    for (size_t i = 0; i < n_ids; i++) {
        if (show_control || !vocab_is_control(&tok->vocab, ids[i])) {
            const str piece = vocab_piece(&tok->vocab, ids[i]);
            const bool strip = strip_space && str_starts_with(piece, STR(" "));
            strbuf_add(out, str_slice(piece, strip, piece.len));
            strip_space = false;
        }
    }
    return out->failed ? error_memory(err) : ERROR_NONE;
}

size_t tokenizer_vocab_size(const tokenizer *tok) {
    return tok->vocab.n_tokens;
}

str tokenizer_piece(const tokenizer *tok, uint32_t id) {
    return id < tok->vocab.n_tokens ? vocab_piece(&tok->vocab, id) : STR("");
}

size_t tokenizer_max_piece_bytes(const tokenizer *tok) {
    return tok->vocab.max_piece_bytes;
}

uint32_t tokenizer_find_special(const tokenizer *tok, str spelling) {
    const special_match match =
        specials_next(tok->specials, spelling, 0, &(encode_options){.parse_special = true});
    return match.begin == 0 && match.end == spelling.len ? match.id : TOKEN_NONE;
}

bool tokenizer_is_control(const tokenizer *tok, uint32_t id) {
    return id < tok->vocab.n_tokens && vocab_is_control(&tok->vocab, id);
}

bool tokenizer_is_suppressed(const tokenizer *tok, uint32_t id) {
    return id < tok->vocab.n_tokens && tok->vocab.tokens[id].is_suppressed;
}

bool tokenizer_is_end(const tokenizer *tok, uint32_t id) {
    return id < tok->vocab.n_tokens && tok->vocab.tokens[id].is_end;
}

uint32_t tokenizer_bos(const tokenizer *tok) {
    return tok->vocab.bos;
}

uint32_t tokenizer_eos(const tokenizer *tok) {
    return tok->vocab.eos;
}

bool tokenizer_adds_bos(const tokenizer *tok) {
    return tok->add_bos;
}
