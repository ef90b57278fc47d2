/* record.c: records to and from files, and the hashes that name them. */
#include "cache/tiers/record.h"

#include <inttypes.h>
#include <xxhash.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "a little-endian machine is needed");
_Static_assert(sizeof(ledger_entry) == 4, "records list entries as 32-bit token ids");

static const char MAGIC[8] = "LOCKSTEP";

typedef struct {
    char magic[8];
    uint32_t version, kind;
    tier_origin origin;
    tier_key prefix;
    uint64_t begin, end, payload_bytes;
    uint64_t tokens_sum, payload_sum, header_sum;
} stored_header;

_Static_assert(sizeof(stored_header) == TIER_HEADER_BYTES, "the header has no padding");

tier_key tier_hash(const void *bytes, size_t n_bytes) {
    const XXH128_hash_t hash = XXH3_128bits(bytes, n_bytes);
    tier_key key;
    memcpy(key.bytes, &hash.low64, 8);
    memcpy(key.bytes + 8, &hash.high64, 8);
    return key;
}

bool tier_key_equal(tier_key a, tier_key b) {
    return memcmp(a.bytes, b.bytes, sizeof a.bytes) == 0;
}

tier_key tier_next_prefix(tier_key prefix, const ledger_entry block[TIER_BLOCK_TOKENS]) {
    const tier_key pair[] = {prefix, tier_hash(block, TIER_BLOCK_TOKENS * sizeof *block)};
    return tier_hash(pair, sizeof pair);
}

tier_origin tier_origin_of(const executor *ex, tier_key model) {
    tier_origin origin = {.model = model,
                          .format = tier_hash(ex->state_format, strlen(ex->state_format))};
    memcpy(origin.drafter.bytes, ex->feature_key, sizeof origin.drafter.bytes);
    return origin;
}

bool tier_origin_equal(const tier_origin *a, const tier_origin *b) {
    return tier_key_equal(a->model, b->model) && tier_key_equal(a->format, b->format) &&
           tier_key_equal(a->drafter, b->drafter);
}

static size_t exported_bytes(const executor *ex, tier_kind kind, ledger_range range) {
    return kind == TIER_SEGMENT ? ledger_range_count(range) * ex->entry_bytes
                                : ex->verbs->checkpoint_export_bytes(ex, range.end);
}

tier_header tier_header_for(const executor *ex, const tier_origin *origin, tier_kind kind,
                            tier_key prefix, ledger_range range) {
    return (tier_header){.kind = kind,
                         .origin = *origin,
                         .prefix = prefix,
                         .range = range,
                         .payload_bytes = exported_bytes(ex, kind, range)};
}

bool tier_header_fits(const tier_header *header, const executor *ex) {
    return (header->kind == TIER_SEGMENT ||
            (header->kind == TIER_CHECKPOINT && ex->needs_checkpoints)) &&
           header->payload_bytes == exported_bytes(ex, header->kind, header->range);
}

ledger_range tier_record_listed(const tier_header *header) {
    const size_t end = header->range.end;
    const bool is_state = header->kind == TIER_SEGMENT || header->kind == TIER_CHECKPOINT;
    return (ledger_range){is_state ? (end - 1) / TIER_BLOCK_TOKENS * TIER_BLOCK_TOKENS : 0, end};
}

static size_t tokens_bytes(const tier_header *header) {
    return ledger_range_count(tier_record_listed(header)) * sizeof(ledger_entry);
}

uint64_t tier_record_bytes(const tier_header *header) {
    return TIER_HEADER_BYTES + (uint64_t)tokens_bytes(header) + header->payload_bytes;
}

static stored_header encode(const tier_header *header) {
    stored_header stored = {.version = TIER_VERSION,
                            .kind = header->kind,
                            .origin = header->origin,
                            .prefix = header->prefix,
                            .begin = header->range.begin,
                            .end = header->range.end,
                            .payload_bytes = header->payload_bytes};
    memcpy(stored.magic, MAGIC, sizeof MAGIC);
    return stored;
}

tier_key tier_record_id(const tier_header *header, const ledger_entry *tokens) {
    const stored_header stored = encode(header);
    const tier_key pair[] = {tier_hash(&stored, offsetof(stored_header, tokens_sum)),
                             tier_hash(tokens, tokens_bytes(header))};
    return tier_hash(pair, sizeof pair);
}

error_code tier_record_write(os_file *file, const tier_header *header, const ledger_entry *tokens,
                             const void *payload, error_info *err) {
    stored_header stored = encode(header);
    stored.tokens_sum = XXH3_64bits(tokens, tokens_bytes(header));
    stored.payload_sum = XXH3_64bits(payload, header->payload_bytes);
    stored.header_sum = XXH3_64bits(&stored, offsetof(stored_header, header_sum));
    TRY(os_file_write(file, &stored, sizeof stored, err));
    TRY(os_file_write(file, tokens, tokens_bytes(header), err));
    return os_file_write(file, payload, header->payload_bytes, err);
}

static bool has_sound_range(const stored_header *stored) {
    if (stored->end > UINT32_MAX) {
        return false;
    }
    switch (stored->kind) {
    case TIER_SEGMENT:
        return stored->begin < stored->end &&
               stored->begin / TIER_BLOCK_TOKENS == (stored->end - 1) / TIER_BLOCK_TOKENS;
    case TIER_CHECKPOINT:
        return stored->begin == stored->end && stored->end > 0;
    case TIER_CONVERSATION:
        return stored->begin == 0;
    case TIER_END:
        return stored->begin == 0 && stored->end == 0;
    default:
        return false;
    }
}

static error_code cut_short(error_info *err) {
    return error_set(err, ERROR_INPUT, "it is cut short");
}

error_code tier_record_read_header(const os_file *file, uint64_t offset_bytes, tier_header *out,
                                   error_info *err) {
    const uint64_t file_bytes = os_file_size_bytes(file);
    const uint64_t left_bytes = file_bytes > offset_bytes ? file_bytes - offset_bytes : 0;
    stored_header stored = {0};
    const size_t n_bytes = size_min(left_bytes, sizeof stored);
    TRY(os_file_read(file, offset_bytes, &stored, n_bytes, err));
    if (memcmp(stored.magic, MAGIC, size_min(n_bytes, sizeof MAGIC)) != 0) {
        return error_set(err, ERROR_INPUT, "it is not state that lockstep saved");
    }
    if (n_bytes < sizeof stored) {
        return cut_short(err);
    }
    if (stored.header_sum != XXH3_64bits(&stored, offsetof(stored_header, header_sum))) {
        return error_set(err, ERROR_INPUT, "a header does not match its checksum");
    }
    if (stored.version < 1 || stored.version > TIER_VERSION) {
        return error_set(err, ERROR_UNSUPPORTED,
                         "it has format version %" PRIu32 ", and this release reads 1 to %d",
                         stored.version, TIER_VERSION);
    }
    if (!has_sound_range(&stored)) {
        return error_set(err, ERROR_INPUT,
                         "a record of kind %" PRIu32 " cannot hold entries %" PRIu64 " to %" PRIu64,
                         stored.kind, stored.begin, stored.end);
    }
    const tier_header header = {.kind = (tier_kind)stored.kind,
                                .origin = stored.origin,
                                .prefix = stored.prefix,
                                .range = {stored.begin, stored.end},
                                .payload_bytes = stored.payload_bytes,
                                .tokens_sum = stored.tokens_sum,
                                .payload_sum = stored.payload_sum,
                                .is_untrusted = stored.version == 1};
    if (stored.payload_bytes > left_bytes || tier_record_bytes(&header) > left_bytes) {
        return cut_short(err);
    }
    *out = header;
    return ERROR_NONE;
}

static error_code read_checked(const os_file *file, uint64_t offset_bytes, void *out,
                               size_t n_bytes, uint64_t sum, const char *what, error_info *err) {
    TRY(os_file_read(file, offset_bytes, out, n_bytes, err));
    if (XXH3_64bits(out, n_bytes) != sum) {
        return error_set(err, ERROR_INPUT, "%s does not match its checksum", what);
    }
    return ERROR_NONE;
}

error_code tier_record_read_tokens(const os_file *file, uint64_t offset_bytes,
                                   const tier_header *header, ledger_entry *tokens,
                                   error_info *err) {
    return read_checked(file, offset_bytes + TIER_HEADER_BYTES, tokens, tokens_bytes(header),
                        header->tokens_sum, "a list of tokens", err);
}

error_code tier_record_read_payload(const os_file *file, uint64_t offset_bytes,
                                    const tier_header *header, void *payload, error_info *err) {
    return read_checked(file, offset_bytes + TIER_HEADER_BYTES + tokens_bytes(header), payload,
                        header->payload_bytes, header->payload_sum, "the state", err);
}
