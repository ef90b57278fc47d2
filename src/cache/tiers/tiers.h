/* tiers.h: state that outlives the prefix tree, in RAM and on disk, found by the tokens before it.
 *
 * It is only a cache: when memory or the disk refuses something, it keeps less and stays correct.
 * A key finds only its own scope's state. Ranges may arrive in any order and with gaps, so the
 * tree may hold the head of a conversation and the tiers its tail. Each call takes time linear in
 * `key`, besides the bytes that it moves. Engine thread only; the disk has its own thread. */
#pragma once
#include "exec/executor.h"

typedef struct tiers tiers;

/* Names a model by its content. key.h computes it. */
typedef struct {
    uint8_t bytes[16];
} tier_key;

typedef struct {
    tier_key model;
    size_t ram_bytes;    /* 0 turns this tier off */
    const char *folder;  /* NULL turns the disk tier off */
    uint64_t disk_bytes; /* for all that the folder holds, of any model */
    size_t buffer_bytes; /* of state that waits for the disk; 0 picks a default */
    bool synchronous;    /* no thread: each call finishes its writes, so that a run replays */
    bool lacks_model;    /* the disk is not used until tiers_set_model */
} tiers_options;

typedef struct {
    size_t ram_bytes;
    size_t buffered_bytes;
    uint64_t disk_bytes;   /* of this model and state format */
    uint64_t n_disk_reads; /* so far; a load that leaves it alone came from RAM */
} tiers_usage;

/* Fails if the folder cannot be used. With both tiers off, every call returns at once. */
MUST_USE error_code tiers_create(executor *ex, const tiers_options *options, tiers **out,
                                 error_info *err);
void tiers_destroy(tiers *t); /* finishes the writes that wait */
void tiers_set_model(tiers *t, tier_key model);
tiers_usage tiers_measure(tiers *t);

typedef enum {
    TIER_STAYING, /* the tree keeps it too, as after a turn: only the disk wants it */
    TIER_LEAVING, /* the tree is about to release it: RAM wants it as well */
} tier_offer;

/* Offers copy only what the tiers lack, count as a use of the whole prefix, and never wait for the
 * disk. They return false if the disk's buffer was too full: offer the same again when idle, or
 * after tiers_flush. */

/* `range` is any part of `span`. */
bool tiers_offer_span(tiers *t, ledger_key key, const exec_span *span, ledger_range range,
                      tier_offer offer);
/* `checkpoint` has absorbed `n_entries`. */
bool tiers_offer_checkpoint(tiers *t, ledger_key key, size_t n_entries,
                            const exec_checkpoint *checkpoint, tier_offer offer);
/* Waits until the disk has taken, or has once more refused, all that was offered. */
void tiers_flush(tiers *t);

/* An offer trusts the files that it knows of. Which of them are gone is known once the disk is no
 * longer busy, and then these two tell what to offer again. Neither is a use. */
bool tiers_disk_is_busy(tiers *t);
typedef struct {
    size_t n_spanned;    /* entries from 0, without a gap */
    bool has_checkpoint; /* at the end */
} tiers_on_disk;
/* What waits to be written counts. Without a disk tier, nothing is lacking. */
tiers_on_disk tiers_find_on_disk(tiers *t, ledger_key key, size_t n_entries);

/* The longest prefix of `key` at which a sequence can resume, given that the caller has the
 * spans of the first `n_held`. Where checkpoints are needed it is the length of a stored one, which
 * may be below `n_held`, or 0; elsewhere it is at least `n_held`. This is not a use. */
size_t tiers_find(tiers *t, ledger_key key, size_t n_entries, size_t n_held);

/* Where a ledger leaves the stored one that it shares most with, whether or not it can resume. */
typedef struct {
    size_t n_shared;
    ledger_entry sequel[12]; /* the start of how the stored one goes on */
    size_t n_sequel;
} tiers_parting;
tiers_parting tiers_find_parting(tiers *t, ledger_key key, size_t n_entries);

/* Both loads take what tiers_find has just promised. ERROR_MEMORY is the executor's or the heap's:
 * release something and call again. ERROR_NOT_FOUND means that a file was gone or damaged, or that
 * an offer has displaced it since; it is forgotten, so the next tiers_find promises less. */

/* Extends a sequence that ends at `range->begin`, as attach does. `range->begin` follows the
 * sequence's end, also on failure. */
MUST_USE error_code tiers_load_span(tiers *t, ledger_key key, ledger_range *range,
                                    exec_sequence *sequence, error_info *err);
/* The caller owns the checkpoint. */
MUST_USE error_code tiers_load_checkpoint(tiers *t, ledger_key key, size_t n_entries,
                                          exec_checkpoint **out, error_info *err);

/* As the loads, but the exported bytes go to `sink`, which must not call the tiers. It gets pieces
 * that each lie in one block; a checkpoint's range is empty. */
typedef error_code tier_sink(void *context, ledger_range range, const void *bytes, error_info *err);
MUST_USE error_code tiers_read_span(tiers *t, ledger_key key, ledger_range *range, tier_sink *sink,
                                    void *context, error_info *err);
MUST_USE error_code tiers_read_checkpoint(tiers *t, ledger_key key, size_t n_entries,
                                          tier_sink *sink, void *context, error_info *err);

/* How much of a conversation other stored ones need: they leave it there, or go on from its end. */
size_t tiers_count_needed(tiers *t, ledger_key key, size_t n_entries);
/* Erasing takes these three in order, the first two any number of times, with no offer between. */

/* Whether a stored ledger is to stay. It must not call the tiers. */
typedef bool tier_sparer(void *context, ledger_key key, size_t n_entries);
/* Selects the state past the first `n_kept` entries, of this conversation and of all that share
 * more than those with it; but not what those need that `spares`, which may be NULL, says so of. */
void tiers_select(tiers *t, ledger_key key, size_t n_entries, size_t n_kept, tier_sparer *spares,
                  void *context);
/* Takes what this conversation needs out of the selection. */
void tiers_spare(tiers *t, ledger_key key, size_t n_entries);
void tiers_erase_selected(tiers *t); /* its files are gone on return */
