/* fake_executor.c: pages hold the entries themselves, in place of keys and values. */
#include "engine/fake_executor.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/mem.h"
#include "base/random.h"

enum { MAX_PAGES = 256 };

struct fake_page {
    size_t n_refs;
    ledger_entry entries[FAKE_PAGE_TOKENS];
};

struct exec_span {
    ledger_range range;
    fake_page *pages[MAX_PAGES]; /* by absolute index */
};

struct exec_sequence {
    exec_span state;
    size_t n_reserved; /* 0 outside a transaction */
    size_t n_run, n_drafts;
    bool has_reserved;
};

static size_t pages_for(size_t n_tokens) {
    return size_div_up(n_tokens, FAKE_PAGE_TOKENS);
}

static ledger_entry *entry_at(const exec_span *state, size_t index) {
    return &state->pages[index / FAKE_PAGE_TOKENS]->entries[index % FAKE_PAGE_TOKENS];
}

static void set_page(fake_executor *fake, fake_page **slot, fake_page *page) {
    if (page != NULL && page->n_refs++ == 0) {
        fake->n_free_pages--;
    }
    if (*slot != NULL && --(*slot)->n_refs == 0) {
        memset((*slot)->entries, 0xFF, sizeof(*slot)->entries);
        fake->n_free_pages++;
    }
    *slot = page;
}

static void share_pages(fake_executor *fake, exec_span *to, const exec_span *from,
                        ledger_range range) {
    for (size_t i = range.begin / FAKE_PAGE_TOKENS; i < pages_for(range.end); i++) {
        set_page(fake, &to->pages[i], from->pages[i]);
    }
    to->range.end = range.end;
}

static void cut_to(fake_executor *fake, exec_span *span, size_t n_tokens) {
    for (size_t i = pages_for(n_tokens); i < fake->n_pages; i++) {
        set_page(fake, &span->pages[i], NULL);
    }
    span->range.end = n_tokens;
}

static void *new_handle(executor *ex, size_t n_bytes) {
    void *handle = mem_alloc(1, n_bytes);
    ((fake_executor *)ex)->n_handles += handle != NULL;
    return handle;
}

static void span_release(executor *ex, exec_span *span) {
    cut_to((fake_executor *)ex, span, 0);
    ((fake_executor *)ex)->n_handles--;
    mem_free(span);
}

static error_code span_of(executor *ex, const exec_span *from, ledger_range range, exec_span **out,
                          error_info *err) {
    ASSERT(from->range.begin <= range.begin && range.begin < range.end);
    ASSERT(range.end <= from->range.end);
    exec_span *span = new_handle(ex, sizeof *span);
    if (span == NULL) {
        return error_memory(err);
    }
    span->range = range;
    share_pages((fake_executor *)ex, span, from, range);
    *out = span;
    return ERROR_NONE;
}

static error_code span_capture(executor *ex, exec_sequence *sequence, ledger_range range,
                               exec_span **out, error_info *err) {
    ASSERT(sequence->n_reserved == 0);
    return span_of(ex, &sequence->state, range, out, err);
}

static error_code span_split(executor *ex, exec_span *span, size_t n_tokens, exec_span **tail,
                             error_info *err) {
    ASSERT(span->range.begin < n_tokens);
    TRY(span_of(ex, span, (ledger_range){n_tokens, span->range.end}, tail, err));
    cut_to((fake_executor *)ex, span, n_tokens);
    return ERROR_NONE;
}

static error_code sequence_create(executor *ex, exec_sequence **out, error_info *err) {
    exec_sequence *sequence = new_handle(ex, sizeof *sequence);
    if (sequence == NULL) {
        return error_memory(err);
    }
    *out = sequence;
    return ERROR_NONE;
}

static void sequence_destroy(executor *ex, exec_sequence *sequence) {
    ASSERT(sequence->n_reserved == 0);
    span_release(ex, &sequence->state);
}

static error_code attach(executor *ex, exec_sequence *sequence, const exec_span *span,
                         size_t n_tokens, error_info *err) {
    ASSERT(!sequence->has_reserved && span->range.begin == sequence->state.range.end);
    ASSERT(span->range.begin < n_tokens && n_tokens <= span->range.end);
    void *copy = mem_alloc(1, 1); /* an executor that copies can fail here */
    if (copy == NULL) {
        return error_memory(err);
    }
    mem_free(copy);
    share_pages((fake_executor *)ex, &sequence->state, span,
                (ledger_range){span->range.begin, n_tokens});
    return ERROR_NONE;
}

static error_code reserve(executor *ex, exec_sequence *sequence, size_t n_tokens, error_info *err) {
    fake_executor *fake = (fake_executor *)ex;
    exec_span *state = &sequence->state;
    ASSERT(sequence->n_reserved == 0);
    ASSERT(state->range.end < n_tokens && n_tokens <= ex->limits.context_tokens);
    size_t first = state->range.end / FAKE_PAGE_TOKENS;
    first += state->pages[first] != NULL && state->pages[first]->n_refs == 1;
    if (pages_for(n_tokens) - first > fake->n_free_pages) {
        return error_set(err, ERROR_MEMORY, "no free page");
    }
    fake_page *fresh = fake->pages;
    for (size_t i = first; i < pages_for(n_tokens); i++) {
        while (fresh->n_refs > 0) {
            fresh++;
        }
        if (state->pages[i] != NULL) {
            memcpy(fresh->entries, state->pages[i]->entries, sizeof fresh->entries);
        }
        set_page(fake, &state->pages[i], fresh);
    }
    sequence->n_reserved = n_tokens;
    sequence->has_reserved = true;
    return ERROR_NONE;
}

void fake_logits(const ledger_entry *entries, size_t n_entries, float logits[FAKE_VOCAB]) {
    uint64_t hash = 0;
    for (size_t i = 0; i < n_entries; i++) {
        hash = random_mix(hash + entries[i] + 1);
    }
    for (size_t i = 0; i < FAKE_VOCAB; i++) {
        logits[i] = i < FAKE_NAN_TOKEN ? (float)(random_next(&hash) >> 40) * 0x1p-22f : -100;
    }
    /* A habit that it mostly keeps, so that some drafts are right. */
    const ledger_entry last = entries[n_entries - 1];
    logits[3 + (last * 5 + 1) % 23] += last == FAKE_NAN_TOKEN ? NAN : 3.5f;
}

static error_code run_item(fake_executor *fake, const exec_item *item, float (*logits)[FAKE_VOCAB],
                           error_info *err) {
    exec_sequence *sequence = item->sequence;
    const size_t n_rows = ledger_range_count(item->rows);
    ASSERT(item->rows.begin == sequence->state.range.end && n_rows > 0);
    ASSERT(item->rows.end <= sequence->n_reserved && sequence->n_run == 0);
    ASSERT(item->n_logits <= n_rows && (item->n_drafts == 0 || item->n_drafts < item->n_logits));
    for (size_t i = 0; i < n_rows; i++) {
        ASSERT(item->entries[i] < FAKE_VOCAB);
        *entry_at(&sequence->state, item->rows.begin + i) = item->entries[i];
        if (item->entries[i] == FAKE_BREAKING_TOKEN) {
            return error_set(err, ERROR_INTERNAL, "the breaking token");
        }
    }
    ledger_entry prefix[MAX_PAGES * FAKE_PAGE_TOKENS];
    for (size_t i = 0; i < item->rows.end; i++) {
        prefix[i] = *entry_at(&sequence->state, i);
    }
    for (size_t i = 0; i < item->n_logits; i++) {
        fake_logits(prefix, item->rows.end - item->n_logits + i + 1, logits[i]);
    }
    fake->n_last_rows += n_rows;
    return ERROR_NONE;
}

static error_code step(executor *ex, const exec_item *items, size_t n_items,
                       bool (*cancelled)(void *context), void *context, error_info *err) {
    fake_executor *fake = (fake_executor *)ex;
    ASSERT(n_items > 0 && n_items <= ex->limits.max_sequences);
    fake->n_steps++;
    fake->n_last_rows = 0;
    for (size_t i = 0, n_logits = 0; i < n_items; n_logits += items[i++].n_logits) {
        ASSERT(n_logits + items[i].n_logits <= ex->limits.max_step_logits);
        fake->first_logits[i] = n_logits;
        TRY(run_item(fake, &items[i], fake->logits + n_logits, err));
    }
    ASSERT(fake->n_last_rows <= ex->limits.max_step_rows);
    if (fake->during_step != NULL) {
        fake->during_step(fake->context);
    }
    if (cancelled != NULL && cancelled(context)) {
        fake->n_abandoned_steps++;
        return error_set(err, ERROR_INTERNAL, "cancelled");
    }
    if (fake->n_steps_until_error > 0 && --fake->n_steps_until_error == 0) {
        return error_set(err, ERROR_IO, "the device hiccuped");
    }
    for (size_t i = 0; i < n_items; i++) {
        items[i].sequence->n_run = ledger_range_count(items[i].rows);
        items[i].sequence->n_drafts = items[i].n_drafts;
    }
    fake->n_rows_run += fake->n_last_rows;
    fake->now_ns += fake->step_ns + fake->n_last_rows * fake->row_ns;
    return ERROR_NONE;
}

static const float *logits(executor *ex, size_t item, size_t index) {
    const fake_executor *fake = (fake_executor *)ex;
    return fake->logits[fake->first_logits[item] + index];
}

static void commit(executor *ex, exec_sequence *sequence, size_t n_rows) {
    ASSERT(sequence->n_reserved > 0 && n_rows <= sequence->n_run);
    ASSERT(n_rows == 0 || n_rows + sequence->n_drafts >= sequence->n_run);
    cut_to((fake_executor *)ex, &sequence->state, sequence->state.range.end + n_rows);
    sequence->n_reserved = sequence->n_run = 0;
}

static void destroy(executor *ex) {
    fake_executor *fake = (fake_executor *)ex;
    ASSERT(fake->n_handles == 0 && fake->n_free_pages == fake->n_pages);
    free(fake->pages);
    free(fake->logits);
    free(fake->first_logits);
    free(fake);
}

fake_executor *fake_executor_create(const exec_limits *limits) {
    static const executor_verbs VERBS = {
        .destroy = destroy,
        .sequence_create = sequence_create,
        .sequence_destroy = sequence_destroy,
        .attach = attach,
        .reserve = reserve,
        .step = step,
        .logits = logits,
        .commit = commit,
        .span_capture = span_capture,
        .span_split = span_split,
        .span_release = span_release,
    };
    fake_executor *fake = calloc(1, sizeof *fake);
    ASSERT(fake != NULL && pages_for(limits->context_tokens) <= MAX_PAGES);
    fake->base =
        (executor){.verbs = &VERBS, .name = "fake", .limits = *limits, .n_vocab = FAKE_VOCAB};
    fake->step_ns = 1000000;
    fake->row_ns = 50000;
    fake->n_pages = fake->n_free_pages = pages_for(limits->context_tokens);
    fake->pages = calloc(fake->n_pages, sizeof *fake->pages);
    fake->logits = calloc(limits->max_step_logits, sizeof *fake->logits);
    fake->first_logits = calloc(limits->max_sequences, sizeof *fake->first_logits);
    return fake;
}

bool fake_feed(fake_executor *fake, exec_sequence *sequence, const ledger_entry *entries,
               ledger_range range) {
    error_info err;
    const exec_item item = {.sequence = sequence, .rows = range, .entries = entries + range.begin};
    if (reserve(&fake->base, sequence, range.end, &err) != ERROR_NONE) {
        return false;
    }
    const error_code code = step(&fake->base, &item, 1, NULL, NULL, &err);
    ASSERT(code == ERROR_NONE);
    commit(&fake->base, sequence, ledger_range_count(range));
    return true;
}

bool fake_holds(const exec_sequence *sequence, const ledger_entry *entries, size_t n_entries) {
    bool is_same = sequence->state.range.end == n_entries;
    for (size_t i = 0; is_same && i < n_entries; i++) {
        is_same = *entry_at(&sequence->state, i) == entries[i];
    }
    return is_same;
}
