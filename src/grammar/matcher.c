/* matcher.c: keeps the automaton within its memory, and remembers the latest masks. */
#include "grammar/matcher.h"

#include "base/mem.h"
#include "grammar/token_mask.h"

enum { N_KEPT_MASKS = 32, MAX_FORCED_BYTES = 64 };
enum { CURRENT, SAVED, START, N_PLACES };

typedef struct {
    automaton_state state; /* STATE_UNKNOWN if it is free */
    uint64_t used_at;
} mask_label;

/* How far the call that paused has come. It starts as {0}. */
typedef struct {
    bool is_in_move, is_second_try;
    size_t bucket;
    mask_progress mask;
    bool is_token_by_token;
    uint32_t n_tokens;
} progress;

struct matcher {
    const token_index *index;
    grammar g;
    automaton a;
    automaton_state places[N_PLACES];
    bool is_overloaded;
    progress done;
    automaton_state *path;
    uint64_t *masks; /* [N_KEPT_MASKS][n_words] */
    mask_label labels[N_KEPT_MASKS];
    uint64_t n_lookups;
};

static error_code create_parts(matcher *m, str text, token_index *index, error_info *err) {
    m->index = index;
    TRY(token_index_prepare(index, err));
    TRY(grammar_compile(text, &index->alphabet, &m->g, err));
    TRY(automaton_init(&m->a, &m->g, err));
    m->path = mem_alloc(tokenizer_max_piece_bytes(index->alphabet.tok) + 1, sizeof *m->path);
    m->masks = mem_resize(NULL, N_KEPT_MASKS * index->n_words, sizeof *m->masks);
    if (m->path == NULL || m->masks == NULL) {
        return error_memory(err);
    }
    automaton_allow(&m->a, MATCHER_FIRST_STEPS);
    m->places[CURRENT] = m->places[SAVED] = m->places[START] = automaton_start(&m->a);
    return !automaton_can_work(&m->a)
               ? error_set(err, ERROR_INPUT,
                           "it begins in more ways than the limit of %d places allows",
                           CLOSURE_MAX_ITEMS)
               : ERROR_NONE;
}

error_code matcher_create(str text, token_index *index, matcher **out, error_info *err) {
    matcher *m = mem_alloc(1, sizeof *m);
    const error_code code = m != NULL ? create_parts(m, text, index, err) : error_memory(err);
    if (code != ERROR_NONE) {
        matcher_destroy(m);
        return code;
    }
    *out = m;
    return ERROR_NONE;
}

void matcher_destroy(matcher *m) {
    if (m != NULL) {
        automaton_free(&m->a);
        grammar_free(&m->g);
        mem_free(m->path);
        mem_free(m->masks);
        mem_free(m);
    }
}

static void collect(matcher *m) {
    automaton_keep(&m->a, m->places, COUNT_OF(m->places));
    memset(m->labels, 0, sizeof m->labels);
}

static void make_room(matcher *m) {
    if (!m->done.is_in_move && !m->done.mask.has_begun && !m->a.is_paused &&
        automaton_is_crowded(&m->a)) {
        collect(m);
    }
}

void matcher_allow(matcher *m, uint64_t n_steps) {
    automaton_allow(&m->a, n_steps);
}

bool matcher_is_paused(const matcher *m) {
    return m->a.is_paused;
}

uint64_t matcher_count_steps(const matcher *m) {
    return m->a.n_steps;
}

typedef enum { MOVE_BYTE, MOVE_TOKEN } move_kind;

/* Where a move leads from the current place. If it does not fit, it gets a second try. */
static automaton_state move(matcher *m, move_kind kind, uint32_t symbol) {
    for (;;) {
        const automaton_state from = m->places[CURRENT];
        const automaton_state to = kind == MOVE_BYTE
                                       ? automaton_step(&m->a, from, (uint8_t)symbol)
                                       : token_mask_step(&m->a, m->index, from, symbol);
        m->done.is_in_move = m->a.is_paused;
        if (m->a.is_paused) {
            return STATE_DEAD;
        }
        if (!automaton_is_full(&m->a)) {
            m->done.is_second_try = false;
            return to;
        }
        collect(m);
        m->done.is_second_try = !m->done.is_second_try;
        if (!m->done.is_second_try) {
            m->is_overloaded = true;
            return STATE_DEAD;
        }
    }
}

static bool take(matcher *m, move_kind kind, uint32_t symbol) {
    make_room(m);
    const automaton_state to = move(m, kind, symbol);
    if (!m->a.is_paused) {
        m->places[CURRENT] = to;
    }
    return to != STATE_DEAD;
}

static void go_to(matcher *m, automaton_state place) {
    automaton_abandon_step(&m->a);
    m->done = (progress){0};
    m->is_overloaded = false;
    m->places[CURRENT] = place;
}

void matcher_restart(matcher *m) {
    go_to(m, m->places[START]);
}

void matcher_save(matcher *m) {
    m->places[SAVED] = m->places[CURRENT];
}

void matcher_restore(matcher *m) {
    go_to(m, m->places[SAVED]);
}

bool matcher_take_token(matcher *m, uint32_t token) {
    return take(m, MOVE_TOKEN, token);
}

bool matcher_take_byte(matcher *m, uint8_t byte) {
    return take(m, MOVE_BYTE, byte);
}

bool matcher_take_text(matcher *m, str text) {
    size_t n_taken = 0;
    while (n_taken < text.len && take(m, MOVE_BYTE, (uint8_t)text.ptr[n_taken])) {
        n_taken++;
    }
    return n_taken == text.len;
}

bool matcher_allows(matcher *m, uint32_t token) {
    make_room(m);
    return move(m, MOVE_TOKEN, token) != STATE_DEAD;
}

bool matcher_is_overloaded(const matcher *m) {
    return m->is_overloaded || m->a.is_paused;
}

/* For a place from which the vocabulary reaches more states than fit at once. */
static void fill_token_by_token(matcher *m, uint64_t *mask) {
    const size_t n_bytes = m->index->n_words * sizeof *mask;
    if (!m->done.is_token_by_token) {
        m->done.is_token_by_token = true;
        memset(mask, 0, n_bytes);
        collect(m);
    }
    for (; m->done.n_tokens < m->index->n_vocab && !m->is_overloaded; m->done.n_tokens++) {
        if (move(m, MOVE_TOKEN, m->done.n_tokens) != STATE_DEAD) {
            mask_add(mask, m->done.n_tokens);
        } else if (m->a.is_paused) {
            return;
        }
        m->a.n_steps++;
    }
    if (m->is_overloaded) {
        memset(mask, 0, n_bytes);
    }
}

/* The one with the current place's mask, or else the one that was used longest ago. */
static size_t find_bucket(const matcher *m) {
    size_t bucket = 0;
    for (size_t i = 0; i < N_KEPT_MASKS && m->labels[bucket].state != m->places[CURRENT]; i++) {
        if (m->labels[i].state == m->places[CURRENT] ||
            m->labels[i].used_at < m->labels[bucket].used_at) {
            bucket = i;
        }
    }
    return bucket;
}

const uint64_t *matcher_mask(matcher *m) {
    make_room(m);
    const size_t bucket = m->done.mask.has_begun ? m->done.bucket : find_bucket(m);
    uint64_t *mask = m->masks + bucket * m->index->n_words;
    if (m->labels[bucket].state != m->places[CURRENT]) {
        m->labels[bucket] = (mask_label){0};
        m->done.bucket = bucket;
        if (!m->done.is_token_by_token) {
            token_mask_fill(&m->a, m->index, m->places[CURRENT], m->path, &m->done.mask, mask);
        }
        if (m->done.is_token_by_token || automaton_is_full(&m->a)) {
            fill_token_by_token(m, mask);
        }
    }
    if (!m->a.is_paused) {
        m->done = (progress){0};
        m->labels[bucket] =
            m->is_overloaded ? (mask_label){0} : (mask_label){m->places[CURRENT], ++m->n_lookups};
    }
    return mask;
}

/* The one byte or token, as `op` says, that all of a state's items wait for; or TOKEN_NONE. */
static uint32_t only_symbol(const matcher *m, automaton_state state, grammar_op op) {
    uint32_t symbol = TOKEN_NONE;
    for (size_t i = 0; i < automaton_count_items(&m->a, state); i++) {
        const grammar_instruction *in = automaton_item(&m->a, state, i);
        if (in->op != op || (op == GRAMMAR_TOKEN && in->high - in->low != 1)) {
            return TOKEN_NONE;
        }
        const grammar_token_range range = op == GRAMMAR_TOKEN
                                              ? m->g.token_ranges[in->low]
                                              : (grammar_token_range){in->low, in->high};
        if (range.first != range.last || (i > 0 && range.first != symbol)) {
            return TOKEN_NONE;
        }
        symbol = range.first;
    }
    return symbol;
}

uint32_t matcher_forced_token(matcher *m) {
    make_room(m);
    automaton_state state = m->places[CURRENT];
    char text[MAX_FORCED_BYTES];
    size_t n_bytes = 0;
    for (; n_bytes < MAX_FORCED_BYTES; n_bytes++) {
        const uint32_t byte = only_symbol(m, state, GRAMMAR_BYTE);
        if (byte == TOKEN_NONE) {
            break;
        }
        text[n_bytes] = (char)byte;
        state = automaton_step(&m->a, state, (uint8_t)byte);
    }
    if (m->a.is_paused) {
        return TOKEN_NONE;
    }
    if (n_bytes == 0) {
        return only_symbol(m, state, GRAMMAR_TOKEN);
    }
    /* A lone byte before more text, such as a closing quote, is mostly the start of a longer token.
     */
    bool has_more_text = false;
    for (size_t i = 0; n_bytes == 1 && i < automaton_count_items(&m->a, state); i++) {
        has_more_text |= automaton_item(&m->a, state, i)->op == GRAMMAR_BYTE;
    }
    return has_more_text ? TOKEN_NONE : token_index_longest(m->index, (str){text, n_bytes});
}
