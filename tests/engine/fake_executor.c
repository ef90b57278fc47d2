/* fake_executor.c: pages hold the entries themselves, in place of keys and values. */
#include "engine/fake_executor.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/mem.h"
#include "base/random.h"

struct fake_page {
    size_t n_refs;
    ledger_entry entries[FAKE_PAGE_TOKENS];
};

struct exec_span {
    ledger_range range;
    fake_page **pages; /* by absolute index */
};

/* What cannot be cut back. Checkpoints of one version share their memory. */
typedef struct {
    uint64_t hash, version;
} running_state;

struct exec_sequence {
    exec_span state;
    running_state running;
    size_t n_reserved; /* 0 outside a transaction */
    size_t n_run, n_drafts;
    bool has_reserved, lacks_checkpoint;
};

struct exec_checkpoint {
    size_t n_tokens;
    running_state running;
    exec_checkpoint *next;
};

static fake_executor *self(executor *ex) {
    return (fake_executor *)ex;
}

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

/* The span has pages for `n_held` entries. */
static void cut_to(fake_executor *fake, exec_span *span, size_t n_held, size_t n_tokens) {
    for (size_t i = pages_for(n_tokens); i < pages_for(n_held); i++) {
        set_page(fake, &span->pages[i], NULL);
    }
    span->range.end = n_tokens;
}

/* A struct that begins with a span, followed by that span's pages. */
static void *new_handle(executor *ex, size_t n_bytes, size_t n_tokens) {
    exec_span *span = mem_alloc(1, n_bytes + pages_for(n_tokens) * sizeof(fake_page *));
    if (span != NULL) {
        span->pages = (fake_page **)((char *)span + n_bytes);
        self(ex)->n_handles++;
    }
    return span;
}

/* An executor that copies state can fail wherever it does. */
static error_code risk_a_copy(error_info *err) {
    void *copy = mem_alloc(1, 1);
    if (copy == NULL) {
        return error_memory(err);
    }
    mem_free(copy);
    return ERROR_NONE;
}

/* Spans */

static void span_release(executor *ex, exec_span *span) {
    if (span != NULL) {
        cut_to(self(ex), span, span->range.end, 0);
        self(ex)->n_handles--;
        mem_free(span);
    }
}

static size_t page_bytes(const executor *ex) {
    return FAKE_PAGE_TOKENS * ex->entry_bytes;
}

static size_t span_bytes(const executor *ex, const exec_span *span) {
    return (pages_for(span->range.end) - span->range.begin / FAKE_PAGE_TOKENS) * page_bytes(ex);
}

static void span_export(executor *ex, const exec_span *span, ledger_range range, void *bytes) {
    ASSERT(span->range.begin <= range.begin && range.end <= span->range.end);
    for (size_t i = range.begin; ex->entry_bytes > 0 && i < range.end; i++) {
        memcpy((char *)bytes + (i - range.begin) * ex->entry_bytes, entry_at(span, i),
               ex->entry_bytes);
    }
}

static error_code span_of(executor *ex, const exec_span *from, ledger_range range, exec_span **out,
                          error_info *err) {
    ASSERT(from->range.begin <= range.begin && range.begin < range.end);
    ASSERT(range.end <= from->range.end);
    exec_span *span = new_handle(ex, sizeof *span, range.end);
    if (span == NULL) {
        return error_memory(err);
    }
    span->range = range;
    share_pages(self(ex), span, from, range);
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
    cut_to(self(ex), span, span->range.end, n_tokens);
    return ERROR_NONE;
}

static void span_share(executor *ex, exec_span *span, exec_sequence *sequence) {
    ASSERT(span->range.end <= sequence->state.range.end);
    share_pages(self(ex), span, &sequence->state, span->range);
}

/* Sequences */

static error_code sequence_create(executor *ex, exec_sequence **out, error_info *err) {
    ASSERT(self(ex)->n_sequences < ex->limits.max_sequences);
    exec_sequence *sequence = new_handle(ex, sizeof *sequence, ex->limits.context_tokens);
    if (sequence == NULL) {
        return error_memory(err);
    }
    self(ex)->n_sequences++;
    *out = sequence;
    return ERROR_NONE;
}

static void sequence_destroy(executor *ex, exec_sequence *sequence) {
    if (sequence != NULL) {
        ASSERT(sequence->n_reserved == 0);
        self(ex)->n_sequences--;
        span_release(ex, &sequence->state);
    }
}

static error_code attach(executor *ex, exec_sequence *sequence, const exec_span *span,
                         size_t n_tokens, error_info *err) {
    ASSERT(!sequence->has_reserved && span->range.begin == sequence->state.range.end);
    ASSERT(span->range.begin < n_tokens && n_tokens <= span->range.end);
    TRY(risk_a_copy(err));
    share_pages(self(ex), &sequence->state, span, (ledger_range){span->range.begin, n_tokens});
    sequence->lacks_checkpoint = ex->needs_checkpoints;
    return ERROR_NONE;
}

/* Gives the sequence pages of its own for the entries from its end to `n_tokens`. */
static error_code take_pages(fake_executor *fake, exec_span *state, size_t n_tokens,
                             error_info *err) {
    ASSERT(state->range.end < n_tokens && n_tokens <= fake->base.limits.context_tokens);
    size_t first = state->range.end / FAKE_PAGE_TOKENS;
    first += state->pages[first] != NULL && state->pages[first]->n_refs == 1;
    if (pages_for(n_tokens) - first > fake->n_free_pages) {
        return error_set(err, ERROR_MEMORY, "no free page");
    }
    for (size_t i = first; i < pages_for(n_tokens); i++) {
        while (fake->pages[fake->next_page].n_refs > 0) {
            fake->next_page = (fake->next_page + 1) % fake->n_pages;
        }
        fake_page *fresh = &fake->pages[fake->next_page];
        if (state->pages[i] != NULL) {
            memcpy(fresh->entries, state->pages[i]->entries, sizeof fresh->entries);
        }
        set_page(fake, &state->pages[i], fresh);
    }
    return ERROR_NONE;
}

static error_code import(executor *ex, exec_sequence *sequence, const void *bytes, size_t n_entries,
                         error_info *err) {
    exec_span *state = &sequence->state;
    ASSERT(!sequence->has_reserved);
    TRY(take_pages(self(ex), state, state->range.end + n_entries, err));
    for (size_t i = 0; ex->entry_bytes > 0 && i < n_entries; i++) {
        memcpy(entry_at(state, state->range.end + i), (const char *)bytes + i * ex->entry_bytes,
               ex->entry_bytes);
    }
    state->range.end += n_entries;
    sequence->lacks_checkpoint = ex->needs_checkpoints;
    self(ex)->n_imported_entries += n_entries;
    return ERROR_NONE;
}

static error_code reserve(executor *ex, exec_sequence *sequence, size_t n_tokens, error_info *err) {
    ASSERT(sequence->n_reserved == 0 && !sequence->lacks_checkpoint);
    TRY(take_pages(self(ex), &sequence->state, n_tokens, err));
    sequence->n_reserved = n_tokens;
    sequence->has_reserved = true;
    return ERROR_NONE;
}

/* Checkpoints */

static size_t count_version(const exec_checkpoint *list, uint64_t version) {
    size_t n = 0;
    for (; list != NULL; list = list->next) {
        n += list->running.version == version;
    }
    return n;
}

static exec_memory memory(const executor *ex) {
    const fake_executor *fake = (const fake_executor *)ex;
    exec_memory sizes = {
        .state_bytes = fake->n_pages * page_bytes(ex),
        .state_used_bytes = (fake->n_pages - fake->n_free_pages) * page_bytes(ex),
        .one_checkpoint_bytes = ex->needs_checkpoints ? FAKE_CHECKPOINT_BYTES : 0,
    };
    for (const exec_checkpoint *c = fake->checkpoints; c != NULL; c = c->next) {
        if (count_version(c->next, c->running.version) == 0) {
            sizes.checkpoint_used_bytes += FAKE_CHECKPOINT_BYTES;
        }
    }
    return sizes;
}

static error_code checkpoint_of(executor *ex, running_state running, size_t n_tokens,
                                exec_checkpoint **out, error_info *err) {
    fake_executor *fake = self(ex);
    ASSERT(ex->needs_checkpoints && n_tokens > 0);
    if (count_version(fake->checkpoints, running.version) == 0 &&
        memory(ex).checkpoint_used_bytes + FAKE_CHECKPOINT_BYTES > ex->limits.checkpoint_bytes) {
        return error_set(err, ERROR_MEMORY, "no room for a checkpoint");
    }
    exec_checkpoint *checkpoint = mem_alloc(1, sizeof *checkpoint);
    if (checkpoint == NULL) {
        return error_memory(err);
    }
    *checkpoint = (exec_checkpoint){n_tokens, running, fake->checkpoints};
    *out = fake->checkpoints = checkpoint;
    fake->n_handles++;
    fake->n_checkpoints++;
    return ERROR_NONE;
}

static error_code snapshot(executor *ex, exec_sequence *sequence, exec_checkpoint **out,
                           error_info *err) {
    ASSERT(sequence->n_reserved == 0 && !sequence->lacks_checkpoint);
    return checkpoint_of(ex, sequence->running, sequence->state.range.end, out, err);
}

static error_code restore(executor *ex, exec_sequence *sequence, const exec_checkpoint *checkpoint,
                          error_info *err) {
    ASSERT(!sequence->has_reserved);
    ASSERT(self(ex)->trusts_restores || checkpoint->n_tokens == sequence->state.range.end);
    TRY(risk_a_copy(err));
    sequence->running = checkpoint->running;
    sequence->lacks_checkpoint = false;
    self(ex)->n_restores++;
    return ERROR_NONE;
}

static size_t checkpoint_bytes(const executor *ex, const exec_checkpoint *checkpoint) {
    const exec_checkpoint *all = ((const fake_executor *)ex)->checkpoints;
    return count_version(all, checkpoint->running.version) == 1 ? FAKE_CHECKPOINT_BYTES : 0;
}

static void checkpoint_release(executor *ex, exec_checkpoint *checkpoint) {
    if (checkpoint == NULL) {
        return;
    }
    exec_checkpoint **link = &self(ex)->checkpoints;
    while (*link != checkpoint) {
        link = &(*link)->next;
    }
    *link = checkpoint->next;
    self(ex)->n_handles--;
    self(ex)->n_checkpoints--;
    mem_free(checkpoint);
}

/* It grows at first, as a window does. */
static size_t checkpoint_export_bytes(const executor *ex, size_t n_tokens) {
    (void)ex;
    return size_min(sizeof(uint64_t) + n_tokens, FAKE_CHECKPOINT_BYTES);
}

/* The hash, and then zeros. The length is not among the bytes: a wrong label gives wrong logits. */
static void checkpoint_export(executor *ex, const exec_checkpoint *checkpoint, void *bytes) {
    memset(bytes, 0, checkpoint_export_bytes(ex, checkpoint->n_tokens));
    memcpy(bytes, &checkpoint->running.hash, sizeof checkpoint->running.hash);
}

static error_code checkpoint_import(executor *ex, const void *bytes, size_t n_tokens,
                                    exec_checkpoint **out, error_info *err) {
    running_state running = {.version = ++self(ex)->n_versions};
    memcpy(&running.hash, bytes, sizeof running.hash);
    for (size_t i = sizeof running.hash; i < checkpoint_export_bytes(ex, n_tokens); i++) {
        running.hash += ((const uint8_t *)bytes)[i];
    }
    return checkpoint_of(ex, running, n_tokens, out, err);
}

/* Steps */

static uint64_t absorb(uint64_t hash, ledger_entry entry) {
    return random_mix(hash + entry + 1);
}

ledger_entry fake_habit(ledger_entry last) {
    return 3 + (last * 5 + 1) % 23;
}

static void logits_of(uint64_t hash, ledger_entry last, float logits[FAKE_VOCAB]) {
    for (size_t i = 0; i < FAKE_VOCAB; i++) {
        logits[i] = i < FAKE_NAN_TOKEN ? (float)(random_next(&hash) >> 40) * 0x1p-22f : -100;
    }
    logits[fake_habit(last)] += last == FAKE_NAN_TOKEN ? NAN : 3.5f;
}

void fake_logits(const ledger_entry *entries, size_t n_entries, float logits[FAKE_VOCAB]) {
    uint64_t hash = 0;
    for (size_t i = 0; i < n_entries; i++) {
        hash = absorb(hash, entries[i]);
    }
    logits_of(hash, entries[n_entries - 1], logits);
}

static uint64_t absorb_pages(uint64_t hash, const exec_span *state, ledger_range range) {
    for (size_t i = range.begin; i < range.end; i++) {
        hash = absorb(hash, *entry_at(state, i));
    }
    return hash;
}

/* The hash of the committed entries, if all the state that this kind keeps is right. */
static uint64_t hash_of(fake_kind kind, const exec_sequence *sequence) {
    const uint64_t running = sequence->running.hash;
    if (kind == FAKE_SPANLESS) {
        return running;
    }
    const uint64_t paged = absorb_pages(0, &sequence->state, sequence->state.range);
    return kind == FAKE_DENSE ? paged : paged + random_mix(running) - random_mix(paged);
}

float fake_image_value(ledger_entry row, size_t column) {
    return (float)(random_mix(row + ((uint64_t)column << 32)) >> 40) * 0x1p-23f - 1;
}

/* The position that follows the first `n_entries`, counted from the state alone. */
static size_t position_after(const exec_span *state, size_t n_entries) {
    size_t position = 0;
    for (size_t i = 0, n_lines = 0, n_rows = 0; i < n_entries; i++) {
        const ledger_entry entry = *entry_at(state, i);
        n_rows++;
        n_lines += (entry & ROW_ENDS_LINE) != 0;
        if (!ledger_is_row(entry) || (entry & ROW_ENDS_RUN) != 0) {
            position += n_lines > 0 ? size_max(n_lines, n_rows / n_lines) : 1;
            n_rows = n_lines = 0;
        }
    }
    return position;
}

static void check_images(const fake_executor *fake, const exec_item *item) {
    const size_t n_rows = ledger_range_count(item->rows);
    const size_t width = fake->base.limits.image_width;
    ASSERT(!fake->takes_runs_whole || !ledger_cuts_run(item->entries, n_rows));
    ASSERT(width == 0 || fake->kind == FAKE_SPANLESS ||
           ledger_position(item->map, item->rows.begin) ==
               position_after(&item->sequence->state, item->rows.begin));
    for (size_t i = 0; i < n_rows; i++) {
        const float *row = exec_item_image_row(item, i, width);
        ASSERT(row != NULL || item->entries[i] < FAKE_VOCAB);
        for (size_t column = 0; row != NULL && column < width; column++) {
            ASSERT(row[column] == fake_image_value(item->entries[i], column));
        }
    }
}

static error_code run_item(fake_executor *fake, const exec_item *item, float (*logits)[FAKE_VOCAB],
                           error_info *err) {
    exec_sequence *sequence = item->sequence;
    const size_t n_rows = ledger_range_count(item->rows);
    ASSERT(item->rows.begin == sequence->state.range.end && n_rows > 0);
    ASSERT(item->rows.end <= sequence->n_reserved && sequence->n_run == 0);
    ASSERT(item->n_logits <= n_rows && (item->n_drafts == 0 || item->n_drafts < item->n_logits));
    check_images(fake, item);
    for (size_t i = 0; i < n_rows; i++) {
        *entry_at(&sequence->state, item->rows.begin + i) = item->entries[i];
        if (item->entries[i] == FAKE_BREAKING_TOKEN) {
            return error_set(err, ERROR_INTERNAL, "the breaking token");
        }
    }
    uint64_t hash = item->n_logits > 0 ? hash_of(fake->kind, sequence) : 0;
    for (size_t i = 0; item->n_logits > 0 && i < n_rows; i++) {
        hash = absorb(hash, item->entries[i]);
        if (i + item->n_logits >= n_rows) {
            logits_of(hash, item->entries[i], logits[i + item->n_logits - n_rows]);
        }
    }
    fake->n_last_rows += n_rows;
    return ERROR_NONE;
}

static error_code step(executor *ex, const exec_item *items, size_t n_items,
                       bool (*cancelled)(void *context), void *context, error_info *err) {
    fake_executor *fake = self(ex);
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
    const fake_executor *fake = self(ex);
    return fake->logits[fake->first_logits[item] + index];
}

static void commit(executor *ex, exec_sequence *sequence, size_t n_rows) {
    ASSERT(sequence->n_reserved > 0 && n_rows <= sequence->n_run);
    ASSERT(n_rows == 0 || n_rows + sequence->n_drafts >= sequence->n_run);
    exec_span *state = &sequence->state;
    const ledger_range rows = {state->range.end, state->range.end + n_rows};
    if (n_rows > 0) {
        sequence->running = (running_state){absorb_pages(sequence->running.hash, state, rows),
                                            ++self(ex)->n_versions};
    }
    cut_to(self(ex), state, sequence->n_reserved, rows.end);
    sequence->n_reserved = sequence->n_run = 0;
}

static void destroy(executor *ex) {
    fake_executor *fake = self(ex);
    ASSERT(fake->n_handles == 0 && fake->n_free_pages == fake->n_pages);
    free(fake->pages);
    free(fake->logits);
    free(fake->first_logits);
    free(fake);
}

fake_executor *fake_executor_create_as(fake_kind kind, const exec_limits *limits) {
    static const executor_verbs VERBS = {
        .destroy = destroy,
        .memory = memory,
        .sequence_create = sequence_create,
        .sequence_destroy = sequence_destroy,
        .attach = attach,
        .restore = restore,
        .reserve = reserve,
        .step = step,
        .logits = logits,
        .commit = commit,
        .span_capture = span_capture,
        .span_split = span_split,
        .span_share = span_share,
        .span_bytes = span_bytes,
        .span_release = span_release,
        .snapshot = snapshot,
        .checkpoint_bytes = checkpoint_bytes,
        .checkpoint_release = checkpoint_release,
        .span_export = span_export,
        .import = import,
        .checkpoint_export_bytes = checkpoint_export_bytes,
        .checkpoint_export = checkpoint_export,
        .checkpoint_import = checkpoint_import,
    };
    fake_executor *fake = calloc(1, sizeof *fake);
    ASSERT(fake != NULL);
    static const char *const FORMATS[] = {"fake dense", "fake recurrent", "fake spanless"};
    fake->base = (executor){
        .verbs = &VERBS,
        .name = "fake",
        .limits = *limits,
        .n_vocab = FAKE_VOCAB,
        .needs_checkpoints = kind != FAKE_DENSE,
        .entry_bytes = kind == FAKE_SPANLESS ? 0 : sizeof(ledger_entry),
        .state_format = FORMATS[kind],
    };
    fake->kind = kind;
    fake->step_ns = 1000000;
    fake->row_ns = 50000;
    fake->n_pages = fake->n_free_pages = pages_for(limits->context_tokens);
    fake->pages = calloc(fake->n_pages, sizeof *fake->pages);
    fake->logits = calloc(limits->max_step_logits, sizeof *fake->logits);
    fake->first_logits = calloc(limits->max_sequences, sizeof *fake->first_logits);
    return fake;
}

fake_executor *fake_executor_create(const exec_limits *limits) {
    return fake_executor_create_as(FAKE_DENSE, limits);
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
