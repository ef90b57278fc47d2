/* executor.h: what runs a program. It owns weights and state, behind opaque handles.
 *
 * A *sequence* is the model's state after the first n entries of one ledger. A *span* is the
 * immutable state of a range of entries, which the prefix tree keeps after sequences are gone.
 * A step is a transaction:
 *
 *   reserve   for each sequence; the only verb of the four that can run out of memory
 *   step      runs rows past the end of each sequence, and changes no committed state
 *   logits    reads the result
 *   commit    keeps the first rows of each sequence; keeping none is the abort
 *
 * step, logits and commit never allocate. One thread at a time. */
#pragma once
#include "base/error.h"
#include "ledger/range.h"

typedef struct executor executor;
typedef struct exec_sequence exec_sequence;
typedef struct exec_span exec_span;

/* Fixed when an executor is created. */
typedef struct {
    size_t n_threads;
    size_t max_sequences;   /* alive at once */
    size_t max_step_rows;   /* over all items of a step */
    size_t max_step_logits; /* rows of a step that may ask for logits */
    /* The longest sequence. The state that all sequences and spans share is sized so that one such
     * sequence always fits, once everything else has been released. */
    size_t context_tokens;
} exec_limits;

typedef struct {
    size_t weights_bytes;
    size_t scratch_bytes;
    size_t state_bytes;      /* when full; it is taken from the system as it is used */
    size_t state_used_bytes; /* by all sequences and spans */
} exec_memory;

/* One sequence's part in a step. A sequence appears in at most one item. */
typedef struct {
    exec_sequence *sequence;
    ledger_range rows;           /* not empty; begins where the sequence's state ends */
    const ledger_entry *entries; /* one for each row: pending entries, then drafts */
    size_t n_drafts;             /* the last rows, of which a commit may keep only some */
    size_t n_logits;             /* the last rows, whose logits are wanted */
} exec_item;

typedef struct {
    void (*destroy)(executor *ex); /* after all its sequences and spans */
    exec_memory (*memory)(const executor *ex);

    error_code (*sequence_create)(executor *ex, exec_sequence **out, error_info *err);
    void (*sequence_destroy)(executor *ex, exec_sequence *sequence);
    /* Extends a sequence that has not yet reserved to `n_tokens` entries, from a span that begins
     * where it ends and reaches at least that far. The span may be released afterwards. */
    error_code (*attach)(executor *ex, exec_sequence *sequence, const exec_span *span,
                         size_t n_tokens, error_info *err);

    /* Makes room for the sequence to grow to `n_tokens` entries in all. On ERROR_MEMORY nothing has
     * changed: release spans or sequences, and try again. Never touches the heap. */
    error_code (*reserve)(executor *ex, exec_sequence *sequence, size_t n_tokens, error_info *err);
    /* `cancelled` may be NULL. It is asked now and then, on the calling thread; once it says yes,
     * the step fails early. After any failure, commit no rows. */
    error_code (*step)(executor *ex, const exec_item *items, size_t n_items,
                       bool (*cancelled)(void *context), void *context, error_info *err);
    /* [n_vocab], for row `index` of the item's n_logits. Good until the next step. */
    const float *(*logits)(executor *ex, size_t item, size_t index);
    /* Keeps none of the rows that the step gave this sequence, or all but some drafts. Room that
     * was reserved and not used goes back. Every reserve ends in a commit. */
    void (*commit)(executor *ex, exec_sequence *sequence, size_t n_rows);

    /* The state of a range of committed entries. The sequence can go on. */
    error_code (*span_capture)(executor *ex, exec_sequence *sequence, ledger_range range,
                               exec_span **out, error_info *err);
    /* Cuts a span at a count strictly inside it: it keeps the head, and `tail` gets the rest. */
    error_code (*span_split)(executor *ex, exec_span *span, size_t n_tokens, exec_span **tail,
                             error_info *err);
    /* Memory that it shares with others counts too. */
    size_t (*span_bytes)(const executor *ex, const exec_span *span);
    void (*span_release)(executor *ex, exec_span *span);
} executor_verbs;

/* The first member of each executor's own struct. */
struct executor {
    const executor_verbs *verbs;
    const char *name; /* "CPU (avx2)" */
    exec_limits limits;
    size_t n_vocab;
};
