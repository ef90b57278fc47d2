/* index.c: a hash table from prefixes to records, and the lists that run through them.
 *
 * A record's *stem* is the tokens that a ledger must share to use it: those through a segment's
 * first entry, or all of a checkpoint's. A bucket is sorted by stem, so that a ledger finds its
 * records by binary search, however many other conversations leave it in the same block. */
#include "cache/tiers/index.h"

#include "base/mem.h"
#include "ledger/ledger.h"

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

struct tier_bucket {
    tier_item **items;
    size_t count;
};

/* A place in a bucket's order. */
typedef struct {
    tier_key prefix;
    const ledger_entry *tokens;
    size_t n_tokens;
    uint64_t serial;
} stem;

static stem stem_of(const tier_item *item) {
    const tier_header *header = &item->header;
    const size_t end = header->kind == TIER_SEGMENT ? header->range.begin + 1 : header->range.end;
    return (stem){header->prefix, item->tokens, end - tier_record_listed(header).begin,
                  item->serial};
}

static bool precedes(stem a, stem b) {
    const int order = memcmp(&a.prefix, &b.prefix, sizeof a.prefix);
    if (order != 0) {
        return order < 0;
    }
    const size_t n_compared = size_min(a.n_tokens, b.n_tokens);
    const size_t n_common = ledger_common_count(a.tokens, b.tokens, n_compared);
    if (n_common < n_compared) {
        return a.tokens[n_common] < b.tokens[n_common];
    }
    return a.n_tokens != b.n_tokens ? a.n_tokens < b.n_tokens : a.serial < b.serial;
}

static size_t count_before(const tier_bucket *bucket, stem place) {
    size_t begin = 0;
    for (size_t end = bucket->count; begin < end;) {
        const size_t middle = begin + (end - begin) / 2;
        if (precedes(stem_of(bucket->items[middle]), place)) {
            begin = middle + 1;
        } else {
            end = middle;
        }
    }
    return begin;
}

static tier_bucket *bucket_of(const tier_index *index, tier_key prefix) {
    size_t bits = 0;
    memcpy(&bits, prefix.bytes, sizeof bits);
    return &index->buckets[bits % index->n_buckets];
}

/* A bucket has room for its count rounded up to a power of two. */
static bool file_item(tier_index *index, tier_item *item) {
    tier_bucket *bucket = bucket_of(index, item->header.prefix);
    if ((bucket->count & (bucket->count - 1)) == 0) {
        tier_item **items =
            mem_resize(bucket->items, size_max(2 * bucket->count, 1), sizeof *items);
        if (items == NULL) {
            return false;
        }
        bucket->items = items;
    }
    const size_t n_before = count_before(bucket, stem_of(item));
    tier_item **at = bucket->items + n_before;
    memmove(at + 1, at, (bucket->count++ - n_before) * sizeof *at);
    *at = item;
    return true;
}

static void free_buckets(tier_index *index) {
    for (size_t i = 0; i < index->n_buckets; i++) {
        mem_free(index->buckets[i].items);
    }
    mem_free(index->buckets);
}

static bool grow(tier_index *index) {
    tier_index grown = *index;
    grown.n_buckets = size_max(MIN_BUCKETS, 2 * index->n_buckets);
    grown.buckets = mem_alloc(grown.n_buckets, sizeof *grown.buckets);
    if (grown.buckets == NULL) {
        return false;
    }
    for (size_t i = 0; i < index->n_buckets; i++) {
        for (size_t j = 0; j < index->buckets[i].count; j++) {
            if (!file_item(&grown, index->buckets[i].items[j])) {
                free_buckets(&grown);
                return false;
            }
        }
    }
    free_buckets(index);
    *index = grown;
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
    if (item == NULL) {
        return NULL;
    }
    item->header = *header;
    item->name = tier_name_of(header, tokens);
    item->serial = ++index->n_added;
    memcpy(item->tokens, tokens, label_bytes(header) - sizeof *item);
    if (!file_item(index, item)) {
        mem_free(item);
        return NULL;
    }
    tier_list_insert(index, TIER_LIST_ALL, item, NULL);
    index->n_items++;
    return item;
}

void tier_index_remove(tier_index *index, tier_item *item) {
    tier_bucket *bucket = bucket_of(index, item->header.prefix);
    const size_t n_before = count_before(bucket, stem_of(item));
    tier_item **at = bucket->items + n_before;
    ASSERT(*at == item);
    memmove(at, at + 1, (--bucket->count - n_before) * sizeof *at);
    if (item->is_selected) {
        tier_list_remove(index, TIER_LIST_SELECTED, item);
    }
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
    free_buckets(index);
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

/* Before all records whose stems begin with the block's first `n_tokens`. */
static stem stem_in(const tier_block *block, size_t n_tokens) {
    return (stem){block->prefix, block->entries + block->range.begin, n_tokens, 0};
}

/* The record at that index of the block's bucket, if it is filed under the block; or NULL. */
static tier_item *filed_at(const tier_bucket *bucket, size_t index, const tier_block *block) {
    tier_item *item = index < bucket->count ? bucket->items[index] : NULL;
    return item != NULL && tier_key_equal(item->header.prefix, block->prefix) &&
                   tier_record_listed(&item->header).begin == block->range.begin
               ? item
               : NULL;
}

tier_item *tier_block_any_item(const tier_index *index, const tier_block *block,
                               const tier_item *item) {
    if (index->n_items == 0) {
        return NULL;
    }
    const tier_bucket *bucket = bucket_of(index, block->prefix);
    return filed_at(bucket,
                    item != NULL ? count_before(bucket, stem_of(item)) + 1
                                 : count_before(bucket, stem_in(block, 0)),
                    block);
}

tier_item *tier_block_item(const tier_index *index, const tier_block *block,
                           const tier_item *item) {
    const stem whole = stem_in(block, ledger_range_count(block->range));
    for (tier_item *next = tier_block_any_item(index, block, item); next != NULL;) {
        const stem own = stem_of(next);
        const size_t n_common =
            ledger_common_count(own.tokens, whole.tokens, size_min(own.n_tokens, whole.n_tokens));
        if (n_common == own.n_tokens) {
            return next;
        }
        if (precedes(whole, own)) {
            break;
        }
        const tier_bucket *bucket = bucket_of(index, block->prefix);
        next = filed_at(bucket, count_before(bucket, stem_in(block, n_common + 1)), block);
    }
    return NULL;
}

void tier_block_neighbours(const tier_index *index, const tier_block *block, tier_item *out[2]) {
    out[0] = out[1] = NULL;
    if (index->n_items > 0) {
        const tier_bucket *bucket = bucket_of(index, block->prefix);
        stem whole = stem_in(block, ledger_range_count(block->range));
        whole.serial = UINT64_MAX;
        const size_t n_before = count_before(bucket, whole);
        out[0] = n_before > 0 ? filed_at(bucket, n_before - 1, block) : NULL;
        out[1] = filed_at(bucket, n_before, block);
    }
}

size_t tier_block_shared(const tier_block *block, const tier_item *item) {
    const size_t begin = block->range.begin;
    const size_t end = size_min(block->range.end, item->header.range.end);
    const size_t n_common = ledger_common_count(block->entries + begin, item->tokens, end - begin);
    /* If they part inside a run, it is another image's. */
    return begin + (begin + n_common < end ? ledger_cut_before(item->tokens, n_common) : n_common);
}
