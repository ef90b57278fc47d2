/* tier_index.c: a hash table from prefixes to records, and the lists that run through them. */
#include "cache/tier_index.h"

#include "base/mem.h"

enum { MIN_BUCKETS = 64 };

void tier_list_insert(tier_index *index, tier_list_id id, tier_item *item, tier_item *successor) {
    tier_item **back = successor != NULL ? &successor->links[id].before : &index->lists[id].last;
    item->links[id] = (tier_link){*back, successor};
    *(*back != NULL ? &(*back)->links[id].after : &index->lists[id].first) = item;
    *back = item;
}

void tier_list_remove(tier_index *index, tier_list_id id, tier_item *item) {
    const tier_link link = item->links[id];
    *(link.before != NULL ? &link.before->links[id].after : &index->lists[id].first) = link.after;
    *(link.after != NULL ? &link.after->links[id].before : &index->lists[id].last) = link.before;
}

static tier_item **bucket_of(const tier_index *index, tier_key prefix) {
    size_t bits = 0;
    memcpy(&bits, prefix.bytes, sizeof bits);
    return &index->buckets[bits % index->n_buckets];
}

static void file_item(tier_index *index, tier_item *item) {
    tier_item **place = bucket_of(index, item->header.prefix);
    while (*place != NULL && (*place)->name.position < item->name.position) {
        place = &(*place)->next_in_bucket;
    }
    item->next_in_bucket = *place;
    *place = item;
}

static bool grow(tier_index *index) {
    const size_t n_buckets = size_max(MIN_BUCKETS, 2 * index->n_buckets);
    tier_item **buckets = mem_alloc(n_buckets, sizeof *buckets);
    if (buckets == NULL) {
        return false;
    }
    mem_free(index->buckets);
    index->buckets = buckets;
    index->n_buckets = n_buckets;
    for (tier_item *item = index->lists[TIER_LIST_ALL].first; item != NULL;
         item = item->links[TIER_LIST_ALL].after) {
        file_item(index, item);
    }
    return true;
}

static size_t label_bytes(const tier_header *header) {
    return sizeof(tier_item) +
           ledger_range_count(tier_record_listed(header)) * sizeof(ledger_entry);
}

size_t tier_item_bytes(const tier_header *header) {
    return label_bytes(header) + header->payload_bytes;
}

tier_item *tier_index_add(tier_index *index, const tier_header *header,
                          const ledger_entry *tokens) {
    if (index->n_items == index->n_buckets && !grow(index)) {
        return NULL;
    }
    tier_item *item = mem_alloc(1, label_bytes(header));
    if (item != NULL) {
        item->header = *header;
        item->name = tier_name_of(header, tokens);
        memcpy(item->tokens, tokens, label_bytes(header) - sizeof *item);
        file_item(index, item);
        tier_list_insert(index, TIER_LIST_ALL, item, NULL);
        index->n_items++;
    }
    return item;
}

void tier_index_remove(tier_index *index, tier_item *item) {
    tier_item **place = bucket_of(index, item->header.prefix);
    while (*place != item) {
        place = &(*place)->next_in_bucket;
    }
    *place = item->next_in_bucket;
    tier_list_remove(index, TIER_LIST_ALL, item);
    index->n_items--;
    mem_free(item->payload);
    mem_free(item);
}

void tier_index_free(tier_index *index) {
    for (tier_item *item = index->lists[TIER_LIST_ALL].first, *next; item != NULL; item = next) {
        next = item->links[TIER_LIST_ALL].after;
        mem_free(item->payload);
        mem_free(item);
    }
    mem_free(index->buckets);
    *index = (tier_index){0};
}

tier_block tier_block_at(ledger_key key, size_t n_entries, size_t index) {
    ASSERT(index <= n_entries);
    tier_block block = {.entries = key.entries,
                        .n_entries = n_entries,
                        .range = {0, size_min(n_entries, TIER_BLOCK_TOKENS)}};
    memcpy(block.prefix.bytes, &key.scope, sizeof key.scope);
    while (block.range.begin + TIER_BLOCK_TOKENS <= index) {
        tier_block_advance(&block);
    }
    return block;
}

bool tier_block_advance(tier_block *block) {
    const ledger_range range = block->range;
    if (ledger_range_count(range) < TIER_BLOCK_TOKENS) {
        return false;
    }
    block->prefix = tier_next_prefix(block->prefix, block->entries + range.begin);
    block->range =
        (ledger_range){range.end, size_min(block->n_entries, range.end + TIER_BLOCK_TOKENS)};
    return true;
}

tier_item *tier_block_item(const tier_index *index, const tier_block *block,
                           const tier_item *item) {
    if (index->n_items == 0) {
        return NULL;
    }
    tier_item *next = item != NULL ? item->next_in_bucket : *bucket_of(index, block->prefix);
    while (next != NULL && !(tier_key_equal(next->header.prefix, block->prefix) &&
                             tier_record_listed(&next->header).begin == block->range.begin)) {
        next = next->next_in_bucket;
    }
    return next;
}

size_t tier_block_shared(const tier_block *block, const tier_item *item) {
    const size_t end = size_min(block->range.end, item->header.range.end);
    size_t n_shared = block->range.begin;
    while (n_shared < end &&
           block->entries[n_shared] == item->tokens[n_shared - block->range.begin]) {
        n_shared++;
    }
    return n_shared;
}
