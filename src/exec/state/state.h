/* state.h: all that an executor remembers of sequences, in three pools of pages.
 *
 *   global      keys, values and features that are kept for every entry; what spans hold
 *   window      those of sliding-window layers; a sequence drops the pages behind its window
 *   recurrent   all recurrent ops' state, in one page. A step reads one page and writes a fresh
 *               one, which the commit swaps in, so a committed page never changes.
 *
 * A checkpoint therefore copies nothing: it pins a sequence's window and recurrent pages.
 * Functions are the executor's verbs of the same names. Engine thread only, but for addresses. */
#pragma once
#include "exec/executor.h"
#include "exec/numerics/tile_format.h"
#include "exec/state/pages.h"
#include "program/program.h"

typedef enum { POOL_GLOBAL, POOL_WINDOW, POOL_RECURRENT, POOL_COUNT } pool_kind;

/* All that the pools need to know of how an executor keeps state. */
typedef struct {
    size_t page_bytes[POOL_COUNT];      /* in host memory; 0 where the contents lie elsewhere */
    size_t entry_bytes[POOL_RECURRENT]; /* exported */
    size_t max_step_checkpoints;
} state_layout;

typedef struct {
    const program *prog;
    exec_limits limits;
    region memory;
    page_pool pools[POOL_COUNT];
    size_t window; /* the widest; 0 if no layer has one */
    size_t max_step_checkpoints;
    size_t *cache_offsets; /* in bytes, of each cache's first tile in its pool's page */
    size_t *state_offsets; /* in bytes, of each recurrent op in a recurrent page */
    size_t feature_offset; /* in bytes, of [TILE_KEYS][feature_width] bf16 in a global page */
    size_t entry_bytes[POOL_RECURRENT]; /* exported */
} state_store;

struct exec_sequence {
    size_t n_tokens;
    size_t n_reserved; /* these three are equal between steps */
    size_t n_stepped;
    bool lacks_checkpoint;
    bool is_ahead; /* this step goes on from another that was not committed */
    /* Recurrent page 0 is committed. A step writes one more for each checkpoint, and the last. */
    ledger_range part; /* the page that a recurrent op reads, and the one that it writes */
    page_list lists[POOL_COUNT];
    size_t ids[];
};

struct exec_span {
    ledger_range range;
    page_list list;
    size_t ids[];
};

struct exec_checkpoint {
    size_t n_tokens;
    page_list window, recurrent;
    size_t ids[];
};

/* Fills in the sizes only. */
state_store state_plan_pools(const program *prog, const exec_limits *limits,
                             const state_layout *layout);
/* Takes the memory for a plan. An error names `purpose`. */
MUST_USE error_code state_reserve_pools(state_store *store, const char *purpose, error_info *err);
/* The same two, with the native executor's layout. */
state_store state_plan(const program *prog, const exec_limits *limits);
MUST_USE error_code state_reserve(state_store *store, error_info *err);
void state_release(state_store *store);
/* Sets the fields of `memory` that concern state and checkpoints. */
void state_measure(const state_store *store, exec_memory *memory);
bool state_needs_checkpoints(const state_store *store);

pool_kind state_pool_of(const kv_shape *cache);
/* The entries that the window pool must hold for a sequence of this length to go on. */
ledger_range state_window_entries(const state_store *store, size_t n_tokens);
/* Likewise for the recurrent pool, whose one page counts as entry 0. */
ledger_range state_recurrent_entries(const state_store *store);
tile_format state_tile_format(const state_store *store, const kv_shape *cache);
/* The same, but that a compressed cache has this for its entries, and that for their slices. */
tile_format state_entry_format(const state_store *store, const kv_shape *cache);
/* One head's tile in page `number` of a list of the cache's pool. */
uint8_t *state_tile(const state_store *store, const page_list *list, size_t number, size_t cache,
                    size_t head);
uint16_t *state_feature(const state_store *store, const page_list *list, size_t entry);
/* A recurrent op's floats: each value head's strips, then the last conv_taps - 1 inputs. Without
 * `next`, those that the step starts from, or NULL for an empty sequence. */
float *state_recurrent(const state_store *store, const exec_sequence *sequence, size_t layer,
                       bool next);
/* The same in one of the sequence's pages: number k + 1 is that of the step's checkpoint k. */
float *state_recurrent_in(const state_store *store, const exec_sequence *sequence, size_t layer,
                          size_t number);

MUST_USE error_code state_sequence_create(state_store *store, exec_sequence **out, error_info *err);
void state_sequence_destroy(state_store *store, exec_sequence *sequence);
void state_sequence_attach(state_store *store, exec_sequence *sequence, const exec_span *span,
                           size_t n_tokens);
/* As attach, with pages whose new entries the caller fills. */
MUST_USE error_code state_sequence_extend(state_store *store, exec_sequence *sequence,
                                          size_t n_tokens, error_info *err);
void state_sequence_restore(state_store *store, exec_sequence *sequence,
                            const exec_checkpoint *checkpoint);
MUST_USE error_code state_sequence_reserve(state_store *store, exec_sequence *sequence,
                                           size_t n_tokens, error_info *err);
/* Asserts that the rows begin where the sequence ends, and have been reserved. */
void state_sequence_begin_rows(exec_sequence *sequence, ledger_range rows);
/* After that, takes the pages for the checkpoints among the rows. */
void state_sequence_plan_parts(state_store *store, exec_sequence *sequence, size_t n_checkpoints);
void state_sequence_commit_part(state_store *store, exec_sequence *sequence, size_t n_rows);
void state_sequence_commit(state_store *store, exec_sequence *sequence, size_t n_rows);

MUST_USE error_code state_span_capture(state_store *store, const exec_sequence *sequence,
                                       ledger_range range, exec_span **out, error_info *err);
MUST_USE error_code state_span_split(state_store *store, exec_span *span, size_t n_tokens,
                                     exec_span **tail, error_info *err);
void state_span_share(state_store *store, exec_span *span, const exec_sequence *sequence);
size_t state_span_bytes(const state_store *store, const exec_span *span);
void state_span_release(state_store *store, exec_span *span);

/* Without a sequence, it gets pages that the caller fills. */
MUST_USE error_code state_checkpoint_create(state_store *store, const exec_sequence *sequence,
                                            size_t n_tokens, exec_checkpoint **out,
                                            error_info *err);
size_t state_checkpoint_bytes(const state_store *store, const exec_checkpoint *checkpoint);
void state_checkpoint_release(state_store *store, exec_checkpoint *checkpoint);

void state_span_export(const state_store *store, const exec_span *span, ledger_range range,
                       void *bytes);
MUST_USE error_code state_sequence_import(state_store *store, exec_sequence *sequence,
                                          const void *bytes, size_t n_entries, error_info *err);
size_t state_checkpoint_export_bytes(const state_store *store, size_t n_tokens);
void state_checkpoint_export(const state_store *store, const exec_checkpoint *checkpoint,
                             void *bytes);
MUST_USE error_code state_checkpoint_import(state_store *store, const void *bytes, size_t n_tokens,
                                            exec_checkpoint **out, error_info *err);
