/* kv.c: the pool of pages, and who holds them. */
#include "cpu/kv.h"

#include "base/mem.h"
#include "cpu/kernels.h"
#include "cpu/region.h"

typedef struct {
    size_t n_holders;
    size_t n_frozen;             /* entries that spans have exposed to others */
    const exec_sequence *writer; /* the one sequence that may append, or NULL */
} page_state;

typedef struct {
    size_t offset_halves; /* of its first head's tile, in a page */
    size_t tile_halves;
} cache_place;

struct kv_pool {
    region memory;
    uint16_t *halves; /* [n_pages][page_halves] */
    size_t page_halves;
    size_t n_pages;
    size_t context_tokens;
    cache_place *caches;
    page_state *pages;
    /* Released pages are used again before fresh ones, which keeps resident memory low. */
    size_t *released;
    size_t n_released;
    size_t n_touched;
};

struct exec_sequence {
    size_t n_tokens;
    size_t n_reserved; /* these three are equal between steps */
    size_t n_stepped;
    size_t pages[]; /* enough for n_reserved */
};

struct exec_span {
    ledger_range range;
    size_t pages[]; /* every page that the range touches */
};

static size_t pages_for(size_t n_tokens) {
    return size_div_up(n_tokens, TILE_KEYS);
}

static size_t pages_touched(ledger_range range) {
    return pages_for(range.end) - range.begin / TILE_KEYS;
}

static size_t page_halves_of(const program *prog) {
    size_t n_halves = 0;
    for (size_t i = 0; i < prog->n_caches; i++) {
        n_halves += prog->caches[i].n_heads * tile_halves(prog->caches[i].head_width);
    }
    return n_halves;
}

/* Each sequence may end in a page that it has hardly begun to fill. */
static size_t page_count_of(const exec_limits *limits) {
    return pages_for(limits->context_tokens) + limits->max_sequences;
}

size_t kv_plan_bytes(const program *prog, const exec_limits *limits) {
    region plan = {0};
    region_take(&plan, page_count_of(limits), page_halves_of(prog) * sizeof(uint16_t));
    return plan.n_bytes;
}

static void carve(kv_pool *kv, size_t n_caches) {
    kv->caches = region_take(&kv->memory, n_caches, sizeof *kv->caches);
    kv->pages = region_take(&kv->memory, kv->n_pages, sizeof *kv->pages);
    kv->released = region_take(&kv->memory, kv->n_pages, sizeof *kv->released);
    kv->halves = region_take(&kv->memory, kv->n_pages, kv->page_halves * sizeof *kv->halves);
}

error_code kv_create(const program *prog, const exec_limits *limits, kv_pool **out,
                     error_info *err) {
    kv_pool *kv = mem_alloc(1, sizeof *kv);
    if (kv == NULL) {
        return error_memory(err);
    }
    kv->page_halves = page_halves_of(prog);
    kv->n_pages = page_count_of(limits);
    kv->context_tokens = limits->context_tokens;
    carve(kv, prog->n_caches);
    const error_code code = region_reserve(&kv->memory, "the context", err);
    if (code != ERROR_NONE) {
        kv_destroy(kv);
        return code;
    }
    carve(kv, prog->n_caches);
    for (size_t i = 0, offset_halves = 0; i < prog->n_caches; i++) {
        kv->caches[i] = (cache_place){offset_halves, tile_halves(prog->caches[i].head_width)};
        offset_halves += prog->caches[i].n_heads * kv->caches[i].tile_halves;
    }
    *out = kv;
    return ERROR_NONE;
}

void kv_destroy(kv_pool *kv) {
    if (kv != NULL) {
        ASSERT(kv_used_bytes(kv) == 0);
        region_release(&kv->memory);
        mem_free(kv);
    }
}

size_t kv_used_bytes(const kv_pool *kv) {
    return (kv->n_touched - kv->n_released) * kv->page_halves * sizeof *kv->halves;
}

static size_t page_take(kv_pool *kv, const exec_sequence *writer) {
    const size_t page = kv->n_released > 0 ? kv->released[--kv->n_released] : kv->n_touched++;
    ASSERT(page < kv->n_pages);
    kv->pages[page] = (page_state){.n_holders = 1, .writer = writer};
    return page;
}

static size_t page_hold(kv_pool *kv, size_t page) {
    kv->pages[page].n_holders++;
    return page;
}

/* `holder` is NULL for a span. */
static void page_drop(kv_pool *kv, size_t page, const exec_sequence *holder) {
    page_state *state = &kv->pages[page];
    ASSERT(state->n_holders > 0);
    if (state->writer == holder) {
        state->writer = NULL;
    }
    if (--state->n_holders == 0) {
        kv->released[kv->n_released++] = page;
    }
}

/* Makes the sequence exactly `n_tokens` long, giving back the pages past that. */
static void settle(kv_pool *kv, exec_sequence *sequence, size_t n_tokens) {
    for (size_t i = pages_for(sequence->n_reserved); i > pages_for(n_tokens); i--) {
        page_drop(kv, sequence->pages[i - 1], sequence);
    }
    sequence->n_tokens = sequence->n_reserved = sequence->n_stepped = n_tokens;
}

error_code kv_sequence_create(kv_pool *kv, exec_sequence **out, error_info *err) {
    exec_sequence *sequence =
        mem_alloc(1, sizeof *sequence + pages_for(kv->context_tokens) * sizeof *sequence->pages);
    if (sequence == NULL) {
        return error_memory(err);
    }
    *out = sequence;
    return ERROR_NONE;
}

void kv_sequence_destroy(kv_pool *kv, exec_sequence *sequence) {
    if (sequence != NULL) {
        settle(kv, sequence, 0);
        mem_free(sequence);
    }
}

void kv_attach(kv_pool *kv, exec_sequence *sequence, const exec_span *span, size_t n_tokens) {
    ASSERT(sequence->n_reserved == sequence->n_tokens && sequence->n_tokens == span->range.begin);
    ASSERT(n_tokens >= span->range.begin && n_tokens <= span->range.end);
    /* The span's first page holds the entries before it too, and replaces the sequence's last. */
    const size_t first = span->range.begin / TILE_KEYS;
    settle(kv, sequence, first * TILE_KEYS);
    for (size_t i = first; i < pages_for(n_tokens); i++) {
        sequence->pages[i] = page_hold(kv, span->pages[i - first]);
    }
    settle(kv, sequence, n_tokens);
}

static bool may_append(const page_state *state, const exec_sequence *sequence, size_t n_filled) {
    return state->writer == sequence || state->n_holders == 1 ||
           (state->writer == NULL && state->n_frozen <= n_filled);
}

static void own_page(kv_pool *kv, exec_sequence *sequence, size_t *page, size_t n_filled) {
    page_state *state = &kv->pages[*page];
    if (may_append(state, sequence, n_filled)) {
        state->writer = sequence;
        state->n_frozen = size_min(state->n_frozen, n_filled);
        return;
    }
    const size_t copy = page_take(kv, sequence);
    memcpy(kv->halves + copy * kv->page_halves, kv->halves + *page * kv->page_halves,
           kv->page_halves * sizeof *kv->halves);
    page_drop(kv, *page, sequence);
    *page = copy;
}

error_code kv_reserve(kv_pool *kv, exec_sequence *sequence, size_t n_tokens, error_info *err) {
    ASSERT(n_tokens <= kv->context_tokens);
    if (n_tokens <= sequence->n_reserved) {
        return ERROR_NONE;
    }
    const size_t n_filled = sequence->n_tokens % TILE_KEYS;
    size_t *last = &sequence->pages[sequence->n_tokens / TILE_KEYS];
    const size_t n_held = pages_for(sequence->n_reserved);
    const size_t n_needed = pages_for(n_tokens) - n_held +
                            (n_filled > 0 && !may_append(&kv->pages[*last], sequence, n_filled));
    const size_t n_free = kv->n_pages - kv->n_touched + kv->n_released;
    if (n_needed > n_free) {
        return error_set(err, ERROR_MEMORY, "the context is full: %zu pages needed, %zu free",
                         n_needed, n_free);
    }

    if (n_filled > 0) {
        own_page(kv, sequence, last, n_filled);
    }
    for (size_t i = n_held; i < pages_for(n_tokens); i++) {
        sequence->pages[i] = page_take(kv, sequence);
    }
    sequence->n_reserved = n_tokens;
    return ERROR_NONE;
}

void kv_begin_rows(exec_sequence *sequence, ledger_range rows) {
    ASSERT(rows.begin == sequence->n_tokens && rows.begin == sequence->n_stepped);
    ASSERT(rows.begin < rows.end && rows.end <= sequence->n_reserved);
    sequence->n_stepped = rows.end;
}

void kv_commit(kv_pool *kv, exec_sequence *sequence, size_t n_rows) {
    ASSERT(n_rows <= sequence->n_stepped - sequence->n_tokens);
    settle(kv, sequence, sequence->n_tokens + n_rows);
}

/* `pages` starts at the page of the range's first entry. */
static error_code span_create(kv_pool *kv, ledger_range range, const size_t *pages, exec_span **out,
                              error_info *err) {
    ASSERT(range.begin < range.end);
    exec_span *span = mem_alloc(1, sizeof *span + pages_touched(range) * sizeof *span->pages);
    if (span == NULL) {
        return error_memory(err);
    }
    span->range = range;
    for (size_t i = 0; i < pages_touched(range); i++) {
        const size_t n_seen = range.end - (range.begin / TILE_KEYS + i) * TILE_KEYS;
        page_state *state = &kv->pages[pages[i]];
        state->n_frozen = size_max(state->n_frozen, size_min(n_seen, TILE_KEYS));
        span->pages[i] = page_hold(kv, pages[i]);
    }
    *out = span;
    return ERROR_NONE;
}

static void span_shorten(kv_pool *kv, exec_span *span, size_t n_pages) {
    for (size_t i = pages_touched(span->range); i > n_pages; i--) {
        page_drop(kv, span->pages[i - 1], NULL);
    }
}

error_code kv_span_capture(kv_pool *kv, const exec_sequence *sequence, ledger_range range,
                           exec_span **out, error_info *err) {
    ASSERT(range.end <= sequence->n_tokens);
    return span_create(kv, range, sequence->pages + range.begin / TILE_KEYS, out, err);
}

error_code kv_span_split(kv_pool *kv, exec_span *span, size_t n_tokens, exec_span **tail,
                         error_info *err) {
    const ledger_range head = {span->range.begin, n_tokens};
    ASSERT(head.begin < head.end);
    TRY(span_create(kv, (ledger_range){n_tokens, span->range.end},
                    span->pages + (n_tokens / TILE_KEYS - head.begin / TILE_KEYS), tail, err));
    span_shorten(kv, span, pages_touched(head));
    span->range = head;
    return ERROR_NONE;
}

size_t kv_span_bytes(const kv_pool *kv, const exec_span *span) {
    return pages_touched(span->range) * kv->page_halves * sizeof *kv->halves;
}

void kv_span_release(kv_pool *kv, exec_span *span) {
    if (span != NULL) {
        span_shorten(kv, span, 0);
        mem_free(span);
    }
}

uint16_t *kv_tile(const kv_pool *kv, const exec_sequence *sequence, size_t page, size_t cache,
                  size_t head) {
    const cache_place *place = &kv->caches[cache];
    return kv->halves + sequence->pages[page] * kv->page_halves + place->offset_halves +
           head * place->tile_halves;
}
