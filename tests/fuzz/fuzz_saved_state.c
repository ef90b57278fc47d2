/* fuzz_saved_state.c: records, which are read as a slot's file and as the files of a disk tier.
 * Their checksums are put right first. What is read lies in the conversation, and has its size. */
#include <xxhash.h>

#include "cache/tiers/folder.h"
#include "cache/tiers/slot.h"
#include "fuzz/fuzz.h"

enum { CONTEXT_TOKENS = 1024, CHECKPOINT_BYTES = 9, MAX_RECORDS = 16 };

/* As docs/reference/saved-state.md has it. */
typedef struct {
    char magic[8];
    uint32_t version, kind;
    tier_origin origin;
    tier_key prefix;
    uint64_t begin, end, payload_bytes;
    uint64_t tokens_sum, payload_sum, header_sum;
} raw_header;

static const tier_key MODEL = {{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16}};

static size_t checkpoint_bytes(__attribute__((unused)) const executor *ex,
                               __attribute__((unused)) size_t n_tokens) {
    return CHECKPOINT_BYTES;
}

static const executor_verbs VERBS = {.checkpoint_export_bytes = checkpoint_bytes};

/* Seals the record at the start of `bytes`, gives it a file in the tier, and returns its size. */
static size_t seal(arena *mem, char *bytes, size_t n_bytes) {
    raw_header raw;
    memcpy(&raw, bytes, sizeof raw);
    const tier_header header = {(tier_kind)raw.kind,
                                raw.origin,
                                raw.prefix,
                                {raw.begin, raw.end},
                                .payload_bytes = raw.payload_bytes};
    const ledger_range listed = tier_record_listed(&header);
    const size_t room_bytes = n_bytes - sizeof raw;
    const size_t tokens_bytes = (listed.end - listed.begin) * sizeof(ledger_entry);
    const bool is_whole = listed.begin <= listed.end && tokens_bytes <= room_bytes &&
                          raw.payload_bytes <= room_bytes - tokens_bytes;
    const char *tokens = bytes + sizeof raw;
    if (is_whole) {
        raw.tokens_sum = XXH3_64bits(tokens, tokens_bytes);
        raw.payload_sum = XXH3_64bits(tokens + tokens_bytes, raw.payload_bytes);
    }
    raw.header_sum = XXH3_64bits(&raw, offsetof(raw_header, header_sum));
    memcpy(bytes, &raw, sizeof raw);
    if (!is_whole) {
        return n_bytes;
    }
    const tier_name name = tier_name_of(&header, arena_copy(mem, tokens, tokens_bytes));
    strbuf text = {0};
    for (size_t i = 0; i < sizeof name.id.bytes; i++) {
        strbuf_printf(&text, "%02x", name.id.bytes[i]);
    }
    strbuf_printf(&text, "-%zu.state", name.position);
    const size_t record_bytes = sizeof raw + tokens_bytes + raw.payload_bytes;
    fuzz_write(mem, text.ptr, (str){bytes, record_bytes}, 0);
    strbuf_free(&text);
    return record_bytes;
}

static error_code take_state(void *context, ledger_range range, const void *bytes,
                             __attribute__((unused)) error_info *err) {
    const tier_slot *slot = context;
    ASSERT(range.begin <= range.end && range.end > 0 && range.end <= slot->n_entries);
    char copy[TIER_BLOCK_TOKENS];
    const size_t n_bytes = range.begin < range.end ? ledger_range_count(range) : CHECKPOINT_BYTES;
    ASSERT(n_bytes <= sizeof copy);
    ASSERT(memcmp(memcpy(copy, bytes, n_bytes), bytes, n_bytes) == 0);
    return ERROR_NONE;
}

static bool read_slot(tier_slot *slot) {
    tier_header header;
    while (!slot->is_outdated && tier_slot_read(slot, &header, &fuzz_err) == ERROR_NONE) {
        if (header.kind == TIER_END) {
            return true;
        }
        MUST(take_state(slot, header.range, slot->payload.ptr, &fuzz_err));
    }
    return false;
}

/* The files are whole, so the tier can read all that it promises. */
static void read_tier(tier_slot *slot) {
    const tiers_options options = {
        .model = MODEL, .folder = fuzz_folder(), .disk_bytes = 1 << 20, .synchronous = true};
    tiers *t = NULL;
    MUST(tiers_create(slot->ex, &options, &t, &fuzz_err));
    ledger_range range = {0, tiers_find(t, (ledger_key){slot->entries, 0}, slot->n_entries, 0)};
    ASSERT(tiers_find_parting(t, (ledger_key){slot->entries, 0}, slot->n_entries).n_shared <=
           slot->n_entries);
    if (range.end > 0) {
        MUST(tiers_read_span(t, (ledger_key){slot->entries, 0}, &range, take_state, slot,
                             &fuzz_err));
    }
    if (range.end > 0 && slot->ex->needs_checkpoints) {
        MUST(tiers_read_checkpoint(t, (ledger_key){slot->entries, 0}, range.end, take_state, slot,
                                   &fuzz_err));
    }
    tiers_select(t, (ledger_key){slot->entries, 0}, slot->n_entries, slot->n_entries / 2, NULL,
                 NULL);
    tiers_erase_selected(t);
    tiers_destroy(t);
}

bool fuzz_saved_state(arena *mem, str input) {
    executor ex = {.verbs = &VERBS,
                   .limits.context_tokens = CONTEXT_TOKENS,
                   .needs_checkpoints = fuzz_take_choice(&input, 2) == 0,
                   .entry_bytes = 1,
                   .state_format = "golden"};
    char *bytes = arena_copy(mem, input.ptr, input.len);
    ASSERT(bytes != NULL);
    for (size_t i = 0, done = 0; i < MAX_RECORDS && input.len - done >= sizeof(raw_header); i++) {
        done += seal(mem, bytes + done, input.len - done);
    }
    const char *path = fuzz_write(mem, "slot", (str){bytes, input.len}, 0);
    tier_slot slot;
    bool is_sound = tier_slot_open(&slot, &ex, MODEL, path, &fuzz_err) == ERROR_NONE;
    if (is_sound) {
        is_sound = read_slot(&slot);
        read_tier(&slot);
    }
    tier_slot_close(&slot);
    return is_sound;
}
