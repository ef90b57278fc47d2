/* slot.h: a slot's file: a conversation's tokens, its segments from 0, its checkpoints from
 * the latest back, and an end. It needs no other file. */
#pragma once
#include "cache/tiers/index.h"

/* Read its fields; change them only through these functions. */
typedef struct {
    executor *ex;
    tier_origin origin;
    os_file *file;
    const ledger_entry *entries;
    size_t n_entries;
    uint64_t n_bytes; /* written or read so far */
    tier_block block; /* of the latest record */
    strbuf payload;
    strbuf partial_path; /* while writing */
    strbuf tokens;       /* while reading */
    size_t n_spanned;    /* by the segments read so far */
    bool is_outdated;    /* only its tokens can be used */
} tier_slot;

/* Whatever happened before. A file that was not finished is removed. Accepts {0}. */
void tier_slot_close(tier_slot *slot);
/* False if there is no file, an empty one, or that of an empty slot of any model. */
bool tier_slot_may_hold_tokens(const char *path);

/* `entries` are borrowed. The file appears at `path`, replacing any other, only when finished. */
MUST_USE error_code tier_slot_create(tier_slot *slot, executor *ex, tier_key model,
                                     const char *path, const ledger_entry *entries,
                                     size_t n_entries, error_info *err);
MUST_USE error_code tier_slot_add_span(tier_slot *slot, const exec_span *span, ledger_range range,
                                       error_info *err);
MUST_USE error_code tier_slot_add_checkpoint(tier_slot *slot, const exec_checkpoint *checkpoint,
                                             size_t n_entries, error_info *err);
/* For state that is already exported; its context is the slot. */
tier_sink tier_slot_add_bytes;
MUST_USE error_code tier_slot_finish(tier_slot *slot, const char *path, error_info *err);

/* Reads the tokens. Another model's file, or a damaged one, is ERROR_INPUT; such messages do not
 * name the file. */
MUST_USE error_code tier_slot_open(tier_slot *slot, executor *ex, tier_key model, const char *path,
                                   error_info *err);
/* The next segment, checkpoint or end of a file that is not outdated, checked against all before
 * it. Its bytes are in `payload`. */
MUST_USE error_code tier_slot_read(tier_slot *slot, tier_header *out, error_info *err);
