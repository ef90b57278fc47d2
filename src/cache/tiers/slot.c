/* slot.c: writes and reads a slot's file, one record at a time. */
#include "cache/tiers/slot.h"

void tier_slot_close(tier_slot *slot) {
    os_file_close(slot->file);
    if (slot->file != NULL && slot->partial_path.len > 0) {
        os_remove(slot->partial_path.ptr);
    }
    strbuf_free(&slot->payload);
    strbuf_free(&slot->partial_path);
    strbuf_free(&slot->tokens);
    *slot = (tier_slot){0};
}

/* Moves to the block of the record that ends at `end`, and returns that block's tokens. */
static const ledger_entry *seek_block(tier_slot *slot, size_t end) {
    ASSERT(end > 0 && end <= slot->n_entries);
    if (slot->block.entries == NULL || slot->block.range.begin >= end) {
        slot->block = tier_block_at((ledger_key){slot->entries, 0}, slot->n_entries, 0);
    }
    while (slot->block.range.end < end) {
        tier_block_advance(&slot->block);
    }
    return slot->entries + slot->block.range.begin;
}

static error_code size_payload(tier_slot *slot, size_t n_bytes, error_info *err) {
    strbuf_truncate(&slot->payload, 0);
    return strbuf_extend(&slot->payload, n_bytes) != NULL ? ERROR_NONE : error_memory(err);
}

static error_code write_record(tier_slot *slot, const tier_header *header,
                               const ledger_entry *tokens, const void *payload, error_info *err) {
    slot->n_bytes += tier_record_bytes(header);
    return tier_record_write(slot->file, header, tokens, payload, err);
}

error_code tier_slot_create(tier_slot *slot, executor *ex, tier_key model, const char *path,
                            const ledger_entry *entries, size_t n_entries, error_info *err) {
    *slot = (tier_slot){
        .ex = ex, .origin = tier_origin_of(ex, model), .entries = entries, .n_entries = n_entries};
    const char *slash = strrchr(path, '/');
    const char *name = slash != NULL ? slash + 1 : path;
    strbuf_printf(&slot->partial_path, "%.*s.%s.partial", (int)(name - path), path, name);
    if (slot->partial_path.failed) {
        return error_memory(err);
    }
    os_remove(slot->partial_path.ptr);
    TRY(os_file_open(slot->partial_path.ptr, OS_FILE_PRIVATE, &slot->file, err));
    const tier_header header = {
        .kind = TIER_CONVERSATION, .origin = slot->origin, .range = {0, n_entries}};
    return write_record(slot, &header, entries, NULL, err);
}

error_code tier_slot_add_bytes(void *context, ledger_range range, const void *bytes,
                               error_info *err) {
    tier_slot *slot = context;
    const ledger_entry *tokens = seek_block(slot, range.end);
    const tier_kind kind = range.begin < range.end ? TIER_SEGMENT : TIER_CHECKPOINT;
    const tier_header header =
        tier_header_for(slot->ex, &slot->origin, kind, slot->block.prefix, range);
    return write_record(slot, &header, tokens, bytes, err);
}

error_code tier_slot_add_span(tier_slot *slot, const exec_span *span, ledger_range range,
                              error_info *err) {
    executor *ex = slot->ex;
    for (ledger_range piece = range; piece.begin < range.end; piece.begin = piece.end) {
        piece.end = size_min(range.end, size_round_up(piece.begin + 1, TIER_BLOCK_TOKENS));
        TRY(size_payload(slot, ledger_range_count(piece) * ex->entry_bytes, err));
        ex->verbs->span_export(ex, span, piece, slot->payload.ptr);
        if (ex->has_lost_spans) {
            return error_set(err, ERROR_IO, "a device was lost, and this state with it");
        }
        TRY(tier_slot_add_bytes(slot, piece, slot->payload.ptr, err));
    }
    return ERROR_NONE;
}

error_code tier_slot_add_checkpoint(tier_slot *slot, const exec_checkpoint *checkpoint,
                                    size_t n_entries, error_info *err) {
    executor *ex = slot->ex;
    TRY(size_payload(slot, ex->verbs->checkpoint_export_bytes(ex, n_entries), err));
    ex->verbs->checkpoint_export(ex, checkpoint, slot->payload.ptr);
    return tier_slot_add_bytes(slot, (ledger_range){n_entries, n_entries}, slot->payload.ptr, err);
}

error_code tier_slot_finish(tier_slot *slot, const char *path, error_info *err) {
    const tier_header header = {.kind = TIER_END, .origin = slot->origin};
    TRY(write_record(slot, &header, NULL, NULL, err));
    TRY(os_file_sync(slot->file, err));
    TRY(os_rename(slot->partial_path.ptr, path, err));
    strbuf_truncate(&slot->partial_path, 0);
    return ERROR_NONE;
}

bool tier_slot_may_hold_tokens(const char *path) {
    if (!os_path_is_regular(path) || os_path_size_bytes(path) == 0) {
        return false;
    }
    os_file *file = NULL;
    tier_header header;
    error_info err;
    const bool is_empty = os_file_open(path, OS_FILE_READ, &file, &err) == ERROR_NONE &&
                          tier_record_read_header(file, 0, &header, &err) == ERROR_NONE &&
                          header.kind == TIER_CONVERSATION && header.range.end == 0;
    os_file_close(file);
    return !is_empty;
}

error_code tier_slot_open(tier_slot *slot, executor *ex, tier_key model, const char *path,
                          error_info *err) {
    *slot = (tier_slot){.ex = ex, .origin = tier_origin_of(ex, model)};
    if (!os_path_is_regular(path)) {
        return error_set(err, ERROR_INPUT, "there is no such file");
    }
    TRY(os_file_open(path, OS_FILE_READ, &slot->file, err));
    tier_header header;
    TRY(tier_record_read_header(slot->file, 0, &header, err));
    if (header.kind != TIER_CONVERSATION) {
        return error_set(err, ERROR_INPUT, "it is not a saved slot");
    }
    if (!header.is_untrusted && !tier_key_equal(header.origin.model, model)) {
        return error_set(err, ERROR_INPUT, "it was saved with another model");
    }
    if (header.range.end > ex->limits.context_tokens) {
        return error_set(err, ERROR_INPUT, "it holds %zu tokens, and the context is %zu",
                         header.range.end, ex->limits.context_tokens);
    }
    void *tokens = strbuf_extend(&slot->tokens, header.range.end * sizeof(ledger_entry));
    if (tokens == NULL) {
        return error_memory(err);
    }
    TRY(tier_record_read_tokens(slot->file, 0, &header, tokens, err));
    slot->entries = tokens;
    slot->n_entries = header.range.end;
    slot->n_bytes = tier_record_bytes(&header);
    slot->is_outdated = header.is_untrusted || !tier_origin_equal(&header.origin, &slot->origin);
    return ERROR_NONE;
}

static error_code out_of_place(const tier_slot *slot, error_info *err) {
    return error_set(err, ERROR_INPUT, "the record at byte %llu does not belong there",
                     (unsigned long long)slot->n_bytes);
}

static error_code read_state(tier_slot *slot, const tier_header *header, error_info *err) {
    const ledger_range range = header->range;
    const bool is_segment = header->kind == TIER_SEGMENT;
    if (header->is_untrusted || !tier_origin_equal(&header->origin, &slot->origin) ||
        range.end > slot->n_entries || !tier_header_fits(header, slot->ex) ||
        (is_segment ? range.begin != slot->n_spanned : range.end > slot->n_spanned)) {
        return out_of_place(slot, err);
    }
    ledger_entry tokens[TIER_BLOCK_TOKENS];
    TRY(tier_record_read_tokens(slot->file, slot->n_bytes, header, tokens, err));
    const size_t n_tokens = ledger_range_count(tier_record_listed(header));
    if (memcmp(tokens, seek_block(slot, range.end), n_tokens * sizeof *tokens) != 0 ||
        !tier_key_equal(header->prefix, slot->block.prefix)) {
        return out_of_place(slot, err);
    }
    TRY(size_payload(slot, header->payload_bytes, err));
    slot->n_spanned = is_segment ? range.end : slot->n_spanned;
    return tier_record_read_payload(slot->file, slot->n_bytes, header, slot->payload.ptr, err);
}

error_code tier_slot_read(tier_slot *slot, tier_header *out, error_info *err) {
    ASSERT(!slot->is_outdated);
    TRY(tier_record_read_header(slot->file, slot->n_bytes, out, err));
    if (out->kind != TIER_END) {
        TRY(read_state(slot, out, err));
    }
    slot->n_bytes += tier_record_bytes(out);
    return ERROR_NONE;
}
