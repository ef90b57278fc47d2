/* constraint.c: the phases of a reply. Markers and triggers are found in the tail of its text. */
#include "sample/constraint.h"

#include "base/mem.h"
#include "base/utf8.h"
#include "grammar/automaton.h"
#include "grammar/matcher.h"
#include "sample/markdown_code.h"

enum { TAIL_BYTES = 2 * CONSTRAINT_MAX_MARKER_BYTES };

typedef enum {
    PHASE_FREE,      /* until a trigger or the start marker */
    PHASE_OPENING,   /* the grammar has begun, but the start marker may still come in its place */
    PHASE_REASONING, /* until the end marker, or the end of the budget */
    PHASE_CLOSING,   /* the message and the end marker are forced */
    PHASE_GRAMMAR,
    PHASE_STUCK,
} phase;

/* How far a token had been taken when the matcher paused. It starts as {0}. */
typedef struct {
    size_t n_bytes;
    bool is_in_tail; /* the next byte */
    size_t n_triggers;
    size_t n_replayed; /* bytes of the next trigger */
    bool has_restarted;
} token_progress;

typedef struct {
    phase phase;
    token_progress done;
    size_t n_spelled;   /* tokens of the opening or the closing */
    size_t n_reasoning; /* tokens, in all of the reply's reasoning */
    bool was_overloaded;
    markdown_code code, code_before; /* after the tail's last byte, and before it */
    bool is_end_in_doubt;            /* the end marker is quoted if a backtick comes next */
    bool may_still_reason; /* the end marker was in code, so there are no triggers until the next */
    size_t imitation_end;  /* in the tail, of the last trigger that was none; or 0 */
    size_t n_tail;
    char tail[TAIL_BYTES];       /* the last bytes of this phase */
    uint32_t starts[TAIL_BYTES]; /* the token that begins at each, or TOKEN_NONE */
    bool is_quoted[TAIL_BYTES];  /* a marker that begins at each */
} position;

struct constraint {
    const token_index *index;
    arena *mem;
    matcher *matcher; /* or NULL */
    bool is_eager;    /* there is a grammar, and no trigger */
    bool skips_quoted;
    str *triggers;
    size_t n_triggers;
    str reasoning_start, reasoning_end;
    size_t budget_tokens;
    token_list opening, closing;
    size_t n_message_tokens; /* of `closing`, before the end marker */

    position followed, looked;
    position confirmed;               /* after the token that is being confirmed */
    bool is_following, is_confirming; /* and has paused */

    /* What is known of this look. */
    const uint64_t *grammar_mask; /* or NULL */
    uint64_t *own_mask;
    bool is_own_mask_set;
    uint64_t *tried, *allowed; /* masks */
    bool has_tried;
};

static str text_of(ls_text text) {
    return (str){text.bytes, text.n_bytes};
}

static bool enter(position *p, phase next) {
    p->phase = next;
    p->n_spelled = p->n_tail = p->imitation_end = 0;
    p->code = (markdown_code){0};
    p->is_end_in_doubt = p->may_still_reason = false;
    return next != PHASE_STUCK;
}

/* A character that the budget would cut may be finished first. */
static void check_budget(const constraint *c, position *p) {
    if (p->phase == PHASE_REASONING && !p->is_end_in_doubt && p->n_reasoning >= c->budget_tokens &&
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

/* Only the rest of the reply tells whether an end marker in code is quoted. */
static void pass_end_marker(constraint *c, position *p) {
    const markdown_code code = p->code;
    leave_reasoning(c, p);
    if (c->skips_quoted && !c->is_eager && markdown_is_code(code.place)) {
        p->may_still_reason = true;
        p->code = code;
        p->code.spans_lines = true;
    }
}

bool constraint_is_paused(const constraint *c) {
    return c->matcher != NULL && matcher_is_paused(c->matcher);
}

/* Feeds the grammar the trigger that the tail ends with, in whole tokens where it can. */
static bool replay(constraint *c, position *p, str trigger) {
    if (!p->done.has_restarted) {
        matcher_restart(c->matcher);
        p->done.n_replayed = 0;
    }
    bool is_alive = true;
    while (p->done.n_replayed < trigger.len && is_alive) {
        const size_t at = p->n_tail - trigger.len + p->done.n_replayed;
        const uint32_t token = p->starts[at];
        const size_t n_bytes = tokenizer_piece(c->index->alphabet.tok, token).len;
        const bool is_whole = token != TOKEN_NONE && n_bytes <= p->n_tail - at;
        is_alive = is_whole ? matcher_take_token(c->matcher, token)
                            : matcher_take_byte(c->matcher, (uint8_t)p->tail[at]);
        p->done.n_replayed += !is_alive ? 0 : is_whole ? n_bytes : 1;
    }
    p->done.has_restarted = constraint_is_paused(c);
    return is_alive;
}

/* Whether the tail ends with the marker, whose tokens are those of `tokens` from `first` on. */
static bool ends_with_marker(const constraint *c, const position *p, str marker,
                             const token_list *tokens, size_t first) {
    if (marker.len == 0 || !str_ends_with((str){p->tail, p->n_tail}, marker)) {
        return false;
    }
    const tokenizer *tok = c->index->alphabet.tok;
    for (size_t i = first; c->skips_quoted && i < tokens->n_ids; i++) {
        const str piece = tokenizer_piece(tok, tokens->ids[i]);
        const size_t at = str_find(marker, piece, 0);
        if (at != SIZE_MAX && tokenizer_find_special(tok, piece) == tokens->ids[i] &&
            p->starts[p->n_tail - marker.len + at] != tokens->ids[i]) {
            return false;
        }
    }
    return true;
}

/* Whether the marker that the tail ends with is in code, which may then go on over lines. */
static bool pass_quoted(const constraint *c, position *p) {
    if (!c->skips_quoted || markdown_code_place(&p->code_before) == MARKDOWN_PROSE) {
        return false;
    }
    p->code = p->code_before;
    p->code.spans_lines = true;
    markdown_code_add(&p->code, (str){p->tail + p->n_tail - 1, 1});
    return true;
}

static bool starts_special(const constraint *c, const position *p, str trigger) {
    const tokenizer *tok = c->index->alphabet.tok;
    const uint32_t token = p->starts[p->n_tail - trigger.len];
    return token != TOKEN_NONE && tokenizer_find_special(tok, tokenizer_piece(tok, token)) == token;
}

/* Ordinary tokens that spell a special one are no trigger, nor is the text that they introduce. */
static void try_trigger(constraint *c, position *p, str trigger) {
    if (!str_ends_with((str){p->tail, p->n_tail}, trigger) || pass_quoted(c, p) ||
        (p->imitation_end > 0 && p->imitation_end < p->n_tail &&
         p->n_tail - trigger.len <= p->imitation_end && !starts_special(c, p, trigger))) {
        return;
    }
    const bool is_quoted = c->skips_quoted && p->is_quoted[p->n_tail - trigger.len];
    if (!is_quoted && replay(c, p, trigger)) {
        enter(p, PHASE_GRAMMAR);
    } else if (c->skips_quoted && !constraint_is_paused(c)) {
        p->imitation_end = p->n_tail;
    }
}

static void watch(constraint *c, position *p) {
    if (p->phase == PHASE_REASONING) {
        if (ends_with_marker(c, p, c->reasoning_end, &c->closing, c->n_message_tokens)) {
            p->is_end_in_doubt =
                c->skips_quoted && !c->is_eager && p->code.place == MARKDOWN_INLINE;
            if (!p->is_end_in_doubt) {
                pass_end_marker(c, p);
            }
        }
    } else if (p->may_still_reason) {
        if (ends_with_marker(c, p, c->reasoning_end, &c->closing, c->n_message_tokens)) {
            pass_end_marker(c, p);
        }
    } else if (ends_with_marker(c, p, c->reasoning_start, &c->opening, 0) && !pass_quoted(c, p)) {
        enter(p, PHASE_REASONING);
    } else {
        for (; p->done.n_triggers < c->n_triggers && p->phase == PHASE_FREE; p->done.n_triggers++) {
            try_trigger(c, p, c->triggers[p->done.n_triggers]);
            if (constraint_is_paused(c)) {
                return;
            }
        }
    }
}

static void add_to_tail(position *p, char byte, uint32_t start) {
    if (p->n_tail == TAIL_BYTES) {
        p->n_tail = TAIL_BYTES / 2;
        p->imitation_end -= size_min(p->imitation_end, p->n_tail);
        memcpy(p->tail, p->tail + p->n_tail, p->n_tail);
        memcpy(p->starts, p->starts + p->n_tail, p->n_tail * sizeof *p->starts);
        memcpy(p->is_quoted, p->is_quoted + p->n_tail, p->n_tail * sizeof *p->is_quoted);
    }
    p->is_quoted[p->n_tail] = markdown_code_is_quoting(&p->code);
    p->code_before = p->code;
    markdown_code_add(&p->code, (str){&byte, 1});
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
    token_progress *done = &p->done;
    p->n_reasoning += p->phase == PHASE_REASONING;
    for (; done->n_bytes < piece.len; *done = (token_progress){.n_bytes = done->n_bytes + 1}) {
        const char byte = piece.ptr[done->n_bytes];
        if (p->phase == PHASE_GRAMMAR) {
            if (!matcher_take_byte(c->matcher, (uint8_t)byte)) {
                return false;
            }
            continue;
        }
        if (p->is_end_in_doubt && byte != '`') {
            pass_end_marker(c, p);
        }
        p->is_end_in_doubt = false;
        if (!done->is_in_tail) {
            add_to_tail(p, byte, done->n_bytes == 0 ? token : TOKEN_NONE);
            done->is_in_tail = true;
        }
        watch(c, p);
        if (constraint_is_paused(c)) {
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
        if (token != c->opening.ids[p->n_spelled] || constraint_is_paused(c)) {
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
    const bool is_allowed =
        p->done.n_bytes > 0 ? take_unconstrained(c, p, token) : take_in_phase(c, p, token);
    if (constraint_is_paused(c)) {
        return false;
    }
    p->done = (token_progress){0};
    if (!is_allowed) {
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
    c->n_message_tokens = c->closing.n_ids;
    TRY(spell(c, c->reasoning_end, true, &c->closing, err));
    if (options->has_reasoning_budget && c->closing.n_ids > 0) {
        c->budget_tokens = options->reasoning_budget_tokens;
    }
    return ERROR_NONE;
}

static void explain_overload(error_info *err) {
    error_format(err,
                 "the grammar is too ambiguous or too deep here: the limits are %d steps for a "
                 "token, %d for a continued text, %d places at once and %d open rules",
                 CONSTRAINT_MAX_TOKEN_STEPS, MATCHER_FIRST_STEPS, CLOSURE_MAX_ITEMS,
                 ITEM_SETS_MAX_SETS);
}

static error_code follow_prefix(constraint *c, str prefix, error_info *err) {
    bool is_overloaded = false;
    if (c->followed.phase == PHASE_GRAMMAR) {
        if (!matcher_take_text(c->matcher, prefix)) {
            is_overloaded = matcher_is_overloaded(c->matcher);
            matcher_restart(c->matcher);
        }
        matcher_save(c->matcher);
    } else {
        token_list tokens = {0};
        const error_code code = spell(c, prefix, true, &tokens, err);
        if (code == ERROR_NONE && c->followed.phase == PHASE_FREE) {
            is_overloaded = constraint_follow(c, tokens.ids, tokens.n_ids) < tokens.n_ids;
        }
        token_list_free(&tokens);
        TRY(code);
    }
    if (is_overloaded) {
        explain_overload(err);
        return error_wrap(err, ERROR_INPUT, "the continued text");
    }
    return ERROR_NONE;
}

static error_code create_parts(constraint *c, const ls_request_options *options, token_index *index,
                               error_info *err) {
    c->index = index;
    c->budget_tokens = SIZE_MAX;
    c->skips_quoted = options->skips_quoted_markers;
    c->mem = arena_create();
    c->own_mask = c->mem != NULL ? arena_alloc(c->mem, 3 * index->n_words, sizeof(uint64_t)) : NULL;
    if (c->own_mask == NULL) {
        return error_memory(err);
    }
    c->tried = c->own_mask + index->n_words;
    c->allowed = c->tried + index->n_words;
    const bool can_reason = options->reasoning_end.n_bytes > 0;
    TRY(options->grammar.n_bytes > 0 ? read_grammar(c, options, index, err) : ERROR_NONE);
    TRY(can_reason ? read_reasoning(c, options, err) : ERROR_NONE);
    if (can_reason && options->starts_in_reasoning) {
        enter(&c->followed, PHASE_REASONING);
    } else if (c->is_eager) {
        enter(&c->followed, c->opening.n_ids > 0 ? PHASE_OPENING : PHASE_GRAMMAR);
    }
    check_budget(c, &c->followed);
    markdown_code_add(&c->followed.code, text_of(options->markdown_prefix));
    const str prefix = text_of(options->grammar_prefix);
    TRY(prefix.len > 0 ? follow_prefix(c, prefix, err) : ERROR_NONE);
    constraint_allow(c, UINT64_MAX);
    return ERROR_NONE;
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

void constraint_allow(constraint *c, uint64_t n_steps) {
    if (c->matcher != NULL) {
        matcher_allow(c->matcher, n_steps);
    }
}

uint64_t constraint_count_steps(const constraint *c) {
    return c->matcher != NULL ? matcher_count_steps(c->matcher) : 0;
}

size_t constraint_look(constraint *c, const uint32_t *drafts, size_t n_drafts) {
    ASSERT(!c->is_following);
    c->looked = c->followed;
    c->grammar_mask = NULL;
    c->is_own_mask_set = c->has_tried = c->is_confirming = false;
    if (c->matcher != NULL) {
        matcher_restore(c->matcher);
    }
    size_t n_allowed = 0;
    while (n_allowed < n_drafts && take(c, &c->looked, drafts[n_allowed])) {
        n_allowed++;
    }
    return n_allowed;
}

size_t constraint_follow(constraint *c, const uint32_t *tokens, size_t n_tokens) {
    if (!c->is_following) {
        constraint_look(c, NULL, 0);
    }
    for (size_t i = 0; i < n_tokens; i++) {
        take(c, &c->looked, tokens[i]);
        c->is_following = constraint_is_paused(c);
        if (c->is_following) {
            return i;
        }
    }
    c->followed = c->looked;
    if (c->matcher != NULL) {
        matcher_save(c->matcher);
    }
    return n_tokens;
}

/* A copy of `source`, or `fill` in every byte. */
static uint64_t *set_own_mask(constraint *c, const uint64_t *source, int fill) {
    const size_t n_bytes = c->index->n_words * sizeof *c->own_mask;
    c->is_own_mask_set = true;
    return source != NULL ? memcpy(c->own_mask, source, n_bytes)
                          : memset(c->own_mask, fill, n_bytes);
}

static const uint64_t *grammar_mask(constraint *c) {
    const uint64_t *mask = c->grammar_mask != NULL ? c->grammar_mask : matcher_mask(c->matcher);
    c->grammar_mask = constraint_is_paused(c) ? NULL : mask;
    return mask;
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
        return grammar_mask(c);
    case PHASE_OPENING:
        mask_add(set_own_mask(c, grammar_mask(c), 0), c->opening.ids[p->n_spelled]);
        c->is_own_mask_set = !constraint_is_paused(c);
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
    if (!c->has_tried) {
        memset(c->tried, 0, 2 * c->index->n_words * sizeof *c->tried);
        c->has_tried = true;
    }
    if (!mask_has(c->tried, token)) {
        if (matcher_allows(c->matcher, token)) {
            mask_add(c->allowed, token);
        }
        if (!constraint_is_paused(c)) {
            mask_add(c->tried, token);
        }
    }
    return mask_has(c->allowed, token);
}

/* In these phases the matcher holds no place, so trying the token disturbs nothing. */
bool constraint_confirm(constraint *c, uint32_t token) {
    if (c->matcher == NULL ||
        (c->looked.phase != PHASE_FREE && c->looked.phase != PHASE_REASONING)) {
        return true;
    }
    if (!c->is_confirming) {
        c->confirmed = c->looked;
    }
    const bool is_allowed = take(c, &c->confirmed, token);
    c->is_confirming = constraint_is_paused(c);
    if (is_allowed || c->is_confirming) {
        return is_allowed;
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
        explain_overload(err);
    } else {
        error_format(err, "the grammar needs text that no token of the model spells");
    }
}
