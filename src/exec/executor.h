/* executor.h: what runs a program. It owns weights and state, behind opaque handles.
 *
 * A *sequence* is the model's state after the first n entries of one ledger. A *span* is the
 * immutable state of a range of entries, which the prefix tree keeps after sequences are gone.
 * Recurrent state and sliding windows cannot be cut back, so spans leave them out: a *checkpoint*
 * holds them as they were after exactly n entries, and a sequence resumes only at one.
 * A step is a transaction:
 *
 *   reserve   for each sequence; the only verb of the four that can run out of memory
 *   step      runs rows past the end of each sequence, and changes no committed state
 *   logits    reads the result
 *   commit    keeps the first rows of each sequence; keeping none is the abort
 *
 * A drafter may reserve and step several times in a row, without drafts, each time from where the
 * last step ended. Its commit then keeps nothing.
 *
 * A span's state includes its entries' *features*, where the program keeps any. A *companion* is a
 * second executor, for a draft model, which reads them where they lie.
 *
 * step, logits and commit never allocate. One thread at a time. */
#pragma once
#include <string.h>

#include "base/error.h"
#include "exec/best_logits.h"
#include "exec/cache_type.h"
#include "ledger/runs.h"
#include "program/program.h"

typedef struct executor executor;
typedef struct exec_sequence exec_sequence;
typedef struct exec_span exec_span;
typedef struct exec_checkpoint exec_checkpoint;

/* Fixed when an executor is created. */
typedef struct {
    size_t n_threads;
    size_t max_sequences;   /* alive at once */
    size_t max_step_rows;   /* over all items of a step */
    size_t max_step_logits; /* rows of a step that may ask for logits */
    /* The longest sequence. The state that all sequences and spans share is sized so that one such
     * sequence always fits, once everything else has been released. */
    size_t context_tokens;
    size_t checkpoint_bytes; /* that all checkpoints may take together */
    cache_type key_type, value_type;
    /* Weights past this many bytes are read from the file's mapping at each use, where the file
     * allows it, with the same results. 0 sets no limit. */
    size_t resident_bytes;
    bool no_mapping;    /* even tables that are only looked up are read in */
    bool lock_weights;  /* keep resident weights out of swap; a refusal is only logged */
    size_t image_width; /* of an image's row: the embedding, then a part for each OP_IMAGE; or 0 */
} exec_limits;

typedef struct {
    size_t weights_bytes; /* resident */
    size_t mapped_bytes;  /* weights that stay in the file */
    size_t scratch_bytes;
    size_t state_bytes;           /* when full; it is taken from the system as it is used */
    size_t state_used_bytes;      /* by all sequences and spans */
    size_t checkpoint_used_bytes; /* what they share counts once */
    size_t one_checkpoint_bytes;  /* the most that one can take; 0 if the model needs none */
    size_t companion_bytes;       /* in a plan: all that a drafter takes; an executor leaves it 0 */
} exec_memory;

/* The last entries before an item's rows, the latest first. */
typedef struct {
    size_t count;
    ledger_entry entries[MAX_NGRAM_TOKENS - 1];
} earlier_entries;

/* What comes before a row, once these entries have followed `earlier`. */
static inline earlier_entries earlier_after(earlier_entries earlier, const ledger_entry *entries,
                                            size_t n_entries) {
    earlier_entries later = {.count = size_min(earlier.count + n_entries, COUNT_OF(later.entries))};
    for (size_t i = 0; i < later.count; i++) {
        later.entries[i] =
            i < n_entries ? entries[n_entries - 1 - i] : earlier.entries[i - n_entries];
    }
    return later;
}

/* For rows that begin at `index` of these entries. */
static inline earlier_entries earlier_than(const ledger_entry *entries, size_t index) {
    return earlier_after((earlier_entries){0}, entries, index);
}

enum { MAX_STEP_CHECKPOINTS = 4 };

/* One sequence's part in a step. A sequence appears in at most one item. */
typedef struct {
    exec_sequence *sequence;     /* NULL for a pass that caches nothing; it needs no reserve */
    ledger_range rows;           /* not empty; begins where the sequence's state ends */
    const ledger_entry *entries; /* one for each row: pending entries, then drafts */
    size_t n_drafts;             /* the last rows, of which a commit may keep only some */
    size_t n_logits;             /* the last rows, whose logits are wanted */
    bool wants_best;             /* their highest logits will mostly do */
    earlier_entries earlier;     /* only a program with OP_NGRAMS needs them */
    ledger_map map;
    /* For each run of `map`, [its rows][image_width]. Only those that `rows` meet are read. Where
     * an op `sees_run`, `rows` cut none. */
    const float *const *images;
    /* Counts strictly inside `rows`, in order, at which the engine will take a checkpoint. Only
     * without drafts, and over all items at most the executor's `max_step_checkpoints`. */
    size_t n_checkpoints;
    size_t checkpoints[MAX_STEP_CHECKPOINTS];

    /* The rest is for companions. */
    pass_kind pass;              /* the same for all items of a step */
    size_t n_ignored;            /* rows at the very end, after those whose logits are wanted */
    const exec_sequence *source; /* of the target's executor, and between its steps */
    size_t first_feature;        /* the source's entry whose feature is the first row's input */
    const float *inputs;         /* [rows][OP_INPUT's width] in place of features; or NULL */
    /* Only where the executor `adds_logits`, and the same for all items. PASS_FULL then holds its
     * logits back, and PASS_STATELESS adds those of the step's row `held_row` to its own. */
    bool holds_logits;
    size_t held_row;
} exec_item;

/* [image_width] for the item's row `row`; NULL if that is a token. */
static inline const float *exec_item_image_row(const exec_item *item, size_t row, size_t width) {
    if (!ledger_is_row(item->entries[row])) {
        return NULL;
    }
    const size_t index = item->rows.begin + row;
    const size_t run = ledger_runs_before(item->map, index);
    ASSERT(run < item->map.n_runs && item->images[run] != NULL);
    return item->images[run] + (index - item->map.runs[run].range.begin) * width;
}

typedef struct {
    void (*destroy)(executor *ex); /* after all its sequences, spans and checkpoints */
    exec_memory (*memory)(const executor *ex);
    /* Loads `prog`, whose target is this executor's program. It shares this executor's threads and
     * weights, and must be destroyed first. */
    error_code (*companion_create)(executor *ex, const program *prog, const exec_limits *limits,
                                   executor **out, error_info *err);

    error_code (*sequence_create)(executor *ex, exec_sequence **out, error_info *err);
    void (*sequence_destroy)(executor *ex, exec_sequence *sequence);
    /* Extends a sequence that has not yet reserved to `n_tokens` entries, from a span that begins
     * where it ends and reaches at least that far. The span may be released afterwards. */
    error_code (*attach)(executor *ex, exec_sequence *sequence, const exec_span *span,
                         size_t n_tokens, error_info *err);

    /* Where the model needs checkpoints, a sequence that was attached to or imported into must get
     * the checkpoint of its length before it reserves. That may be released afterwards. */
    error_code (*restore)(executor *ex, exec_sequence *sequence, const exec_checkpoint *checkpoint,
                          error_info *err);

    /* Makes room for the sequence to grow, in one step, to `n_tokens` entries in all. On
     * ERROR_MEMORY nothing has changed: release spans or sequences, and try again. All sequences
     * together reserve at most max_step_rows at once. Never touches the heap. */
    error_code (*reserve)(executor *ex, exec_sequence *sequence, size_t n_tokens, error_info *err);
    /* `cancelled` may be NULL. It is asked now and then, on the calling thread; once it says yes,
     * the step fails early. After any failure, commit no rows. */
    error_code (*step)(executor *ex, const exec_item *items, size_t n_items,
                       bool (*cancelled)(void *context), void *context, error_info *err);
    /* [n_vocab], for row `index` of the item's n_logits. Good until the next step. If the item
     * `wants_best`, the row may have to be fetched: ask before any commit, and NULL is a failure.
     */
    const float *(*logits)(executor *ex, size_t item, size_t index);
    /* May be NULL. False if only `logits` has the row, as it is if any of them is not finite. */
    bool (*best)(executor *ex, size_t item, size_t index, best_logits *out);
    /* Likewise the pass's `extra`. */
    const float *(*extra)(executor *ex, size_t item, size_t index);
    /* Keeps none of the rows that the step gave this sequence, or all but some drafts. Room that
     * was reserved and not used goes back. Every reserve ends in a commit. */
    void (*commit)(executor *ex, exec_sequence *sequence, size_t n_rows);
    /* Before that, keeps the rows up to the item's next checkpoint, after which `snapshot` may be
     * called. The commit counts only the rows that are left, and must keep them. */
    void (*commit_part)(executor *ex, exec_sequence *sequence, size_t n_rows);

    /* The state of a range of committed entries. The sequence can go on. */
    error_code (*span_capture)(executor *ex, exec_sequence *sequence, ledger_range range,
                               exec_span **out, error_info *err);
    /* Cuts a span at a count strictly inside it: it keeps the head, and `tail` gets the rest. */
    error_code (*span_split)(executor *ex, exec_span *span, size_t n_tokens, exec_span **tail,
                             error_info *err);
    /* The sequence has committed the span's entries, and may have reserved more. Where both hold
     * the same state in different memory, the span takes the sequence's and lets go of its own. */
    void (*span_share)(executor *ex, exec_span *span, exec_sequence *sequence);
    /* Memory that it shares with others counts too. */
    size_t (*span_bytes)(const executor *ex, const exec_span *span);
    void (*span_release)(executor *ex, exec_span *span);

    /* A checkpoint of a sequence that is not empty, between steps. ERROR_MEMORY if it would pass
     * `checkpoint_bytes`: release others, and try again. */
    error_code (*snapshot)(executor *ex, exec_sequence *sequence, exec_checkpoint **out,
                           error_info *err);
    /* What releasing it would give back now. */
    size_t (*checkpoint_bytes)(const executor *ex, const exec_checkpoint *checkpoint);
    void (*checkpoint_release)(executor *ex, exec_checkpoint *checkpoint);

    /* State as plain bytes, which an executor with the same model and `state_format` takes back.
     * Imports fail with ERROR_MEMORY, changing nothing, as reserve and snapshot do. */

    /* Writes [entries of `range`][entry_bytes], for any part of a span. */
    void (*span_export)(executor *ex, const exec_span *span, ledger_range range, void *bytes);
    /* As attach, from the bytes of the next `n_entries`. The two may alternate. */
    error_code (*import)(executor *ex, exec_sequence *sequence, const void *bytes, size_t n_entries,
                         error_info *err);
    size_t (*checkpoint_export_bytes)(const executor *ex, size_t n_tokens);
    void (*checkpoint_export)(executor *ex, const exec_checkpoint *checkpoint, void *bytes);
    error_code (*checkpoint_import)(executor *ex, const void *bytes, size_t n_tokens,
                                    exec_checkpoint **out, error_info *err);

    /* May be NULL. Fails while a device is out of reach. It is quick, and for any thread. */
    error_code (*health)(executor *ex, error_info *err);
    /* May be NULL. Otherwise a step that gives no logits may return while devices still run it.
     * This waits for all such steps, a companion's too. Only those who time steps need it. */
    void (*wait)(executor *ex);
} executor_verbs;

/* The first member of each executor's own struct. */
struct executor {
    const executor_verbs *verbs;
    const char *name; /* "CPU (avx2)" */
    exec_limits limits;
    size_t n_vocab;
    bool needs_checkpoints;
    bool copies_checkpoints; /* from a device: a snapshot costs what is new in it since the last */
    bool has_cheap_rows;     /* as on a GPU: one more step costs as much as many more rows */
    bool abandons_steps;     /* it asks `cancelled` all through a step, and not only before it */
    bool adds_logits;        /* of two passes, so that neither's leave the device */
    bool keeps_graphs;       /* a step is quicker if one of the same shape ran lately */
    bool was_cold;           /* the last step was slower, for being among the first of its shape */
    size_t max_step_checkpoints; /* inside a step; any other must end one */
    size_t entry_bytes;          /* of a span, exported; may be 0 */
    /* Names all but the model that exported state depends on: "cpu numerics 1, f16, f16". */
    const char *state_format;
    /* Names the drafter whose features that state holds. Zero until its creator sets it. */
    uint8_t feature_key[16];
    /* A device was lost, and the contents of all spans with it: exports are garbage, and steps of
     * the sequences that were alive fail. Release the spans, and clear this. */
    bool has_lost_spans;
    /* What an encoder may share between steps: see encoding.h. Either may be NULL. */
    struct pool *workers;
    struct driver *encoder_driver;
    size_t encoder_device;
};
