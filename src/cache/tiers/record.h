/* record.h: the one form in which state is saved: a header, tokens, and a payload.
 * docs/reference/saved-state.md gives it byte for byte, and every later release must read it. Any
 * thread. */
#pragma once
#include "base/os.h"
#include "cache/tiers/tiers.h"

/* A ledger is cut into blocks at multiples of TIER_BLOCK_TOKENS, and no segment crosses a cut. */
enum { TIER_VERSION = 2, TIER_HEADER_BYTES = 128, TIER_BLOCK_TOKENS = 256 };

typedef enum {
    TIER_SEGMENT = 1,      /* exported entries */
    TIER_CHECKPOINT = 2,   /* an exported checkpoint; its range is empty, at its length */
    TIER_CONVERSATION = 3, /* opens a slot's file, with all its tokens */
    TIER_END = 4,          /* closes a slot's file */
} tier_kind;

/* What made the state. */
typedef struct {
    tier_key model, format, drafter;
} tier_origin;

typedef struct {
    tier_kind kind;
    tier_origin origin;
    tier_key prefix; /* of the blocks before the tokens listed */
    ledger_range range;
    size_t payload_bytes;
    uint64_t tokens_sum, payload_sum; /* as read; writing computes its own */
    /* Of version 1, whose keys missed most weights: its state may be any model's. */
    bool is_untrusted;
} tier_header;

tier_key tier_hash(const void *bytes, size_t n_bytes);
bool tier_key_equal(tier_key a, tier_key b);
/* The prefix that follows a whole block. That of the first block is zero. */
tier_key tier_next_prefix(tier_key prefix, const ledger_entry block[TIER_BLOCK_TOKENS]);
tier_origin tier_origin_of(const executor *ex, tier_key model);
bool tier_origin_equal(const tier_origin *a, const tier_origin *b);

/* The header of a segment or a checkpoint of this executor. */
tier_header tier_header_for(const executor *ex, const tier_origin *origin, tier_kind kind,
                            tier_key prefix, ledger_range range);
/* Whether the payload has the size that this executor would give it. */
bool tier_header_fits(const tier_header *header, const executor *ex);
/* The entries whose tokens the record lists. */
ledger_range tier_record_listed(const tier_header *header);
uint64_t tier_record_bytes(const tier_header *header);
/* The same for two records only if they hold the same state. */
tier_key tier_record_id(const tier_header *header, const ledger_entry *tokens);

MUST_USE error_code tier_record_write(os_file *file, const tier_header *header,
                                      const ledger_entry *tokens, const void *payload,
                                      error_info *err);

/* All three take the offset of the record. Damage is ERROR_INPUT, and a later version is
 * ERROR_UNSUPPORTED; those messages do not name the file. A header that was read lies in the file
 * with all that it announces, and lists at most a block unless it is a conversation's. */
MUST_USE error_code tier_record_read_header(const os_file *file, uint64_t offset_bytes,
                                            tier_header *out, error_info *err);
MUST_USE error_code tier_record_read_tokens(const os_file *file, uint64_t offset_bytes,
                                            const tier_header *header, ledger_entry *tokens,
                                            error_info *err);
MUST_USE error_code tier_record_read_payload(const os_file *file, uint64_t offset_bytes,
                                             const tier_header *header, void *payload,
                                             error_info *err);
