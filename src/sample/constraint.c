/* constraint.c: the phases of a reply. Markers and triggers are found in the tail of its text. */
#include "sample/constraint.h"

#include "base/mem.h"
#include "base/utf8.h"
#include "sample/grammar/automaton.h"
#include "sample/grammar/matcher.h"

enum { TAIL_BYTES = 2 * CONSTRAINT_MAX_MARKER_BYTES };

typedef enum {
    PHASE_FREE,      /* until a trigger or the start marker */
    PHASE_OPENING,   /* the grammar has begun, but the start marker may still come in its place */
    PHASE_REASONING, /* until the end marker, or the end of the budget */
    PHASE_CLOSING,   /* the message and the end marker are forced */
    PHASE_GRAMMAR,
    PHASE_STUCK,
} phase;

typedef struct {
    phase phase;
    size_t n_spelled;   /* tokens of the opening or the closing */
    size_t n_reasoning; /* tokens, in all of the reply's reasoning */
    bool was_overloaded;
    size_t n_tail;
    char tail[TAIL_BYTES];       /* the last bytes of this phase */
    uint32_t starts[TAIL_BYTES]; /* the token that begins at each, or TOKEN_NONE */
} position;

struct constraint {
    const token_index *index;
    arena *mem;
    matcher *matcher; /* or NULL */
    bool is_eager;    /* there is a grammar, and no trigger */
    str *triggers;
    size_t n_triggers;
    str reasoning_start, reasoning_end;
    size_t budget_tokens;
    token_list opening, closing;

    position followed, looked;
    uint64_t *own_mask;
    bool is_own_mask_set; /* for this look */
};

static str text_of(ls_text text) {
    return (str){text.bytes, text.n_bytes};
}

static bool enter(position *p, phase next) {
    p->phase = next;
    p->n_spelled = p->n_tail = 0;
    return next != PHASE_STUCK;
}

/* A character that the budget would cut may be finished first. */
static void check_budget(const constraint *c, position *p) {
    if (p->phase == PHASE_REASONING && p->n_reasoning >= c->budget_tokens &&
        (utf8_incomplete_bytes((str){p->tail, p->n_tail}) == 0 ||
         p->n_reasoning - c->budget_tokens >= UTF8_MAX_BYTES - 1)) {
        enter(p, PHASE_CLOSING);
    }
}

static void leave_reasoning(constraint *c, position *p) {
    enter(p, c->is_eager ? PHASE_GRAMMAR : PHASE_FREE);
    if (c->is_eager) {
        matcher_restart(c->matcher);
    }
}

/* Feeds the grammar the trigger that the tail ends with, in whole tokens where it can. */
static bool replay(constraint *c, const position *p, str trigger) {
    bool is_alive = true;
    matcher_restart(c->matcher);
    for (size_t at = p->n_tail - trigger.len; at < p->n_tail && is_alive;) {
        const uint32_t token = p->starts[at];
        const size_t n_bytes = tokenizer_piece(c->index->alphabet.tok, token).len;
        const bool is_whole = token != TOKEN_NONE && n_bytes <= p->n_tail - at;
        is_alive = is_whole ? matcher_take_token(c->matcher, token)
                            : matcher_take_byte(c->matcher, (uint8_t)p->tail[at]);
        at += is_whole ? n_bytes : 1;
    }
    return is_alive;
}

/* Text that only looks like a trigger, as when plain tokens spell a control token, is none. */
static void watch(constraint *c, position *p) {
    const str tail = {p->tail, p->n_tail};
    if (p->phase == PHASE_REASONING) {
        if (str_ends_with(tail, c->reasoning_end)) {
            leave_reasoning(c, p);
        }
    } else if (c->reasoning_start.len > 0 && str_ends_with(tail, c->reasoning_start)) {
        enter(p, PHASE_REASONING);
    } else {
        for (size_t i = 0; i < c->n_triggers && p->phase == PHASE_FREE; i++) {
            if (str_ends_with(tail, c->triggers[i]) && replay(c, p, c->triggers[i])) {
                enter(p, PHASE_GRAMMAR);
            }
        }
    }
}

static void add_to_tail(position *p, char byte, uint32_t start) {
    if (p->n_tail == TAIL_BYTES) {
        p->n_tail = TAIL_BYTES / 2;
        memcpy(p->tail, p->tail + p->n_tail, p->n_tail);
        memcpy(p->starts, p->starts + p->n_tail, p->n_tail * sizeof *p->starts);
    }
    p->tail[p->n_tail] = byte;
    p->starts[p->n_tail++] = start;
}

/* A phase may end inside the token, whose other bytes then belong to the next. */
static bool take_unconstrained(constraint *c, position *p, uint32_t token) {
    const tokenizer *tok = c->index->alphabet.tok;
    if (c->is_eager && tokenizer_is_end(tok, token)) {
        return false;
    }
    const str piece = tokenizer_piece(tok, token);
    p->n_reasoning += p->phase == PHASE_REASONING;
    for (size_t i = 0; i < piece.len; i++) {
        if (p->phase != PHASE_GRAMMAR) {
            add_to_tail(p, piece.ptr[i], i == 0 ? token : TOKEN_NONE);
            watch(c, p);
        } else if (!matcher_take_byte(c->matcher, (uint8_t)piece.ptr[i])) {
            return false;
        }
    }
    return true;
}

static bool take_in_phase(constraint *c, position *p, uint32_t token) {
    switch (p->phase) {
    case PHASE_FREE:
    case PHASE_REASONING:
        return take_unconstrained(c, p, token);
    case PHASE_OPENING: {
        const bool is_alive = matcher_take_token(c->matcher, token);
        if (token != c->opening.ids[p->n_spelled]) {
            return is_alive && enter(p, PHASE_GRAMMAR);
        }
        return ++p->n_spelled < c->opening.n_ids || enter(p, PHASE_REASONING);
    }
    case PHASE_CLOSING:
        if (token != c->closing.ids[p->n_spelled]) {
            return false;
        }
        if (++p->n_spelled == c->closing.n_ids) {
            leave_reasoning(c, p);
        }
        return true;
    case PHASE_GRAMMAR:
        return matcher_take_token(c->matcher, token);
    default:
        return false;
    }
}

static bool take(constraint *c, position *p, uint32_t token) {
    if (!take_in_phase(c, p, token)) {
        p->was_overloaded |= c->matcher != NULL && matcher_is_overloaded(c->matcher);
        return enter(p, PHASE_STUCK);
    }
    check_budget(c, p);
    return true;
}

static error_code copy_marker(constraint *c, ls_text text, str *out, error_info *err) {
    if (text.n_bytes > CONSTRAINT_MAX_MARKER_BYTES) {
        return error_set(err, ERROR_INPUT,
                         "a grammar trigger or reasoning marker has %zu bytes, but the limit is %d",
                         text.n_bytes, CONSTRAINT_MAX_MARKER_BYTES);
    }
    *out = (str){arena_copy(c->mem, text.bytes, text.n_bytes), text.n_bytes};
    return out->ptr != NULL ? ERROR_NONE : error_memory(err);
}

static error_code read_grammar(constraint *c, const ls_request_options *options, token_index *index,
                               error_info *err) {
    if (options->n_grammar_triggers > CONSTRAINT_MAX_TRIGGERS) {
        return error_set(err, ERROR_INPUT, "there are %zu grammar triggers, but the limit is %d",
                         options->n_grammar_triggers, CONSTRAINT_MAX_TRIGGERS);
    }
    c->n_triggers = options->n_grammar_triggers;
    c->is_eager = c->n_triggers == 0;
    c->triggers = arena_alloc(c->mem, c->n_triggers, sizeof *c->triggers);
    if (c->triggers == NULL) {
        return error_memory(err);
    }
    for (size_t i = 0; i < c->n_triggers; i++) {
        if (options->grammar_triggers[i].n_bytes == 0) {
            return error_set(err, ERROR_INPUT, "grammar trigger %zu is empty", i);
        }
        TRY(copy_marker(c, options->grammar_triggers[i], &c->triggers[i], err));
    }
    const error_code code = matcher_create(text_of(options->grammar), index, &c->matcher, err);
    return code == ERROR_INPUT ? error_wrap(err, code, "the grammar") : code;
}

static error_code spell(const constraint *c, str text, bool is_marker, token_list *out,
                        error_info *err) {
    const encode_options options = {.parse_special = is_marker};
    TRY(text.len > 0 ? tokenizer_encode(c->index->alphabet.tok, text, &options, out, err)
                     : ERROR_NONE);
    for (size_t i = 0; i < out->n_ids; i++) {
        if (out->ids[i] >= c->index->n_vocab) {
            return error_set(err, ERROR_INPUT, "the model cannot write '%.*s'", STR_ARG(text));
        }
    }
    return ERROR_NONE;
}

static error_code read_reasoning(constraint *c, const ls_request_options *options,
                                 error_info *err) {
    TRY(copy_marker(c, options->reasoning_start, &c->reasoning_start, err));
    TRY(copy_marker(c, options->reasoning_end, &c->reasoning_end, err));
    TRY(spell(c, c->reasoning_start, true, &c->opening, err));
    TRY(spell(c, text_of(options->reasoning_budget_message), false, &c->closing, err));
    TRY(spell(c, c->reasoning_end, true, &c->closing, err));
    if (options->has_reasoning_budget && c->closing.n_ids > 0) {
        c->budget_tokens = options->reasoning_budget_tokens;
    }
    return ERROR_NONE;
}

static error_code follow_prefix(constraint *c, str prefix, error_info *err) {
    if (c->followed.phase == PHASE_GRAMMAR) {
        if (!matcher_take_text(c->matcher, prefix)) {
            if (matcher_is_overloaded(c->matcher)) {
                constraint_explain(c, err);
                return error_wrap(err, ERROR_INPUT, "the continued text");
            }
            matcher_restart(c->matcher);
        }
        matcher_save(c->matcher);
        return ERROR_NONE;
    }
    token_list tokens = {0};
    const error_code code = spell(c, prefix, true, &tokens, err);
    if (code == ERROR_NONE && c->followed.phase == PHASE_FREE) {
        constraint_follow(c, tokens.ids, tokens.n_ids);
    }
    token_list_free(&tokens);
    return code;
}

static error_code create_parts(constraint *c, const ls_request_options *options, token_index *index,
                               error_info *err) {
    c->index = index;
    c->budget_tokens = SIZE_MAX;
    c->mem = arena_create();
    c->own_mask = c->mem != NULL ? arena_alloc(c->mem, index->n_words, sizeof *c->own_mask) : NULL;
    if (c->own_mask == NULL) {
        return error_memory(err);
    }
    const bool can_reason = options->reasoning_end.n_bytes > 0;
    TRY(options->grammar.n_bytes > 0 ? read_grammar(c, options, index, err) : ERROR_NONE);
    TRY(can_reason ? read_reasoning(c, options, err) : ERROR_NONE);
    if (can_reason && options->starts_in_reasoning) {
        enter(&c->followed, PHASE_REASONING);
    } else if (c->is_eager) {
        enter(&c->followed, c->opening.n_ids > 0 ? PHASE_OPENING : PHASE_GRAMMAR);
    }
    check_budget(c, &c->followed);
    const str prefix = text_of(options->grammar_prefix);
    return prefix.len > 0 ? follow_prefix(c, prefix, err) : ERROR_NONE;
}

error_code constraint_create(const ls_request_options *options, token_index *index,
                             constraint **out, error_info *err) {
    if (options->grammar.n_bytes == 0 &&
        !(options->has_reasoning_budget && options->reasoning_end.n_bytes > 0)) {
        *out = NULL;
        return ERROR_NONE;
    }
    constraint *c = mem_alloc(1, sizeof *c);
    const error_code code = c != NULL ? create_parts(c, options, index, err) : error_memory(err);
    if (code != ERROR_NONE) {
        constraint_destroy(c);
        return code;
    }
    *out = c;
    return ERROR_NONE;
}

void constraint_destroy(constraint *c) {
    if (c != NULL) {
        matcher_destroy(c->matcher);
        token_list_free(&c->opening);
        token_list_free(&c->closing);
        arena_destroy(c->mem);
        mem_free(c);
    }
}

size_t constraint_look(constraint *c, const uint32_t *drafts, size_t n_drafts) {
    c->looked = c->followed;
    c->is_own_mask_set = false;
    if (c->matcher != NULL) {
        matcher_restore(c->matcher);
    }
    size_t n_allowed = 0;
    while (n_allowed < n_drafts && take(c, &c->looked, drafts[n_allowed])) {
        n_allowed++;
    }
    return n_allowed;
}

void constraint_follow(constraint *c, const uint32_t *tokens, size_t n_tokens) {
    constraint_look(c, tokens, n_tokens);
    c->followed = c->looked;
    if (c->matcher != NULL) {
        matcher_save(c->matcher);
    }
}

/* A copy of `source`, or `fill` in every byte. */
static uint64_t *set_own_mask(constraint *c, const uint64_t *source, int fill) {
    const size_t n_bytes = c->index->n_words * sizeof *c->own_mask;
    c->is_own_mask_set = true;
    return source != NULL ? memcpy(c->own_mask, source, n_bytes)
                          : memset(c->own_mask, fill, n_bytes);
}

const uint64_t *constraint_mask(constraint *c) {
    const position *p = &c->looked;
    if (c->is_own_mask_set) {
        return c->own_mask;
    }
    switch (p->phase) {
    case PHASE_FREE:
    case PHASE_REASONING:
        return c->is_eager ? c->index->ongoing : NULL;
    case PHASE_GRAMMAR:
        return matcher_mask(c->matcher);
    case PHASE_OPENING:
        mask_add(set_own_mask(c, matcher_mask(c->matcher), 0), c->opening.ids[p->n_spelled]);
        return c->own_mask;
    case PHASE_CLOSING:
        mask_add(set_own_mask(c, NULL, 0), c->closing.ids[p->n_spelled]);
        return c->own_mask;
    default:
        return set_own_mask(c, NULL, 0);
    }
}

bool constraint_is_in_grammar(const constraint *c) {
    return c->looked.phase == PHASE_GRAMMAR;
}

bool constraint_try(constraint *c, uint32_t token) {
    return matcher_allows(c->matcher, token);
}

/* In these phases the matcher holds no place, so trying the token disturbs nothing. */
bool constraint_confirm(constraint *c, uint32_t token) {
    if (c->matcher == NULL ||
        (c->looked.phase != PHASE_FREE && c->looked.phase != PHASE_REASONING)) {
        return true;
    }
    position after = c->looked;
    if (take(c, &after, token)) {
        return true;
    }
    mask_remove(c->is_own_mask_set ? c->own_mask : set_own_mask(c, constraint_mask(c), 0xFF),
                token);
    return false;
}

size_t constraint_forced(constraint *c, size_t max_tokens, uint32_t *tokens) {
    position *p = &c->looked;
    size_t n_tokens = 0;
    while (n_tokens < max_tokens) {
        const uint32_t token = p->phase == PHASE_CLOSING   ? c->closing.ids[p->n_spelled]
                               : p->phase == PHASE_GRAMMAR ? matcher_forced_token(c->matcher)
                                                           : TOKEN_NONE;
        if (token >= c->index->n_vocab || tokenizer_is_end(c->index->alphabet.tok, token) ||
            !take(c, p, token)) {
            break;
        }
        tokens[n_tokens++] = token;
    }
    return n_tokens;
}

void constraint_explain(const constraint *c, error_info *err) {
    if (c->looked.was_overloaded || (c->matcher != NULL && matcher_is_overloaded(c->matcher))) {
        error_format(err,
                     "the grammar is too ambiguous or too deep here: the limits are %d steps for a "
                     "token, %d places at once and %d open rules",
                     AUTOMATON_MAX_STEPS, CLOSURE_MAX_ITEMS, ITEM_SETS_MAX_SETS);
    } else {
        error_format(err, "the grammar needs text that no token of the model spells");
    }
}
