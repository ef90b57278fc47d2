/* batch.c: shares out a step's rows and its rows of logits. Every request that takes part gets at
 * least one of each, which the executor's limits allow. */
#include "engine/batch.h"

#include "base/mem.h"

/* While others stream, a step with prompt rows aims to last this long, or as long as this many
 * decode steps if that is more: a slow model would otherwise make no headway with the prompt. */
enum { SLICE_NS = 100000000, SLICE_DECODE_STEPS = 3, MIN_SLICE_ROWS = 8, FIRST_SLICE_ROWS = 32 };

/* A step that can be abandoned between its stages may last this long. It is the most work that an
 * arrival wastes, and no stage of a real model takes a tenth of it. */
enum { ABANDONED_STEP_NS = 750000000 };

/* Sampling that is quicker than this is never costly. An unfinished draw gets one more allowance
 * for each such time that a decode step lasts. */
enum { CHEAP_SAMPLING_NS = 5000000, MAX_ALLOWANCES = 16 };

struct batcher {
    batcher_options options;
    ls_request **requests;   /* [max_sequences] */
    exec_item *items;        /* [max_sequences] */
    request_drafts **drafts; /* [max_sequences] */
    ledger_entry *entries;   /* [max_step_logits]: pending entries and drafts */
    uint64_t decode_ns;      /* of the last step that only decoded */
    uint64_t prompt_row_ns;
    uint64_t n_turns;      /* that costly requests have had */
    uint64_t next_turn_ns; /* until then, the others have the engine */
};

/* What a step can still take. */
typedef struct {
    size_t n_rows;
    size_t n_logits;
    size_t n_checkpoints;
} budget;

error_code batcher_create(const batcher_options *options, batcher **out, error_info *err) {
    const exec_limits *limits = &options->ex->limits;
    ASSERT(limits->max_sequences <= limits->max_step_logits);
    ASSERT(limits->max_step_logits <= limits->max_step_rows);
    batcher *p = mem_alloc(1, sizeof *p);
    if (p == NULL) {
        return error_memory(err);
    }
    p->options = *options;
    p->prompt_row_ns = SLICE_NS / FIRST_SLICE_ROWS;
    p->requests = mem_alloc(limits->max_sequences, sizeof *p->requests);
    p->items = mem_alloc(limits->max_sequences, sizeof *p->items);
    p->drafts = mem_alloc(limits->max_sequences, sizeof *p->drafts);
    p->entries = mem_alloc(limits->max_step_logits, sizeof *p->entries);
    if (p->requests == NULL || p->items == NULL || p->drafts == NULL || p->entries == NULL) {
        batcher_destroy(p);
        return error_memory(err);
    }
    *out = p;
    return ERROR_NONE;
}

void batcher_destroy(batcher *p) {
    if (p != NULL) {
        mem_free(p->requests);
        mem_free(p->items);
        mem_free(p->drafts);
        mem_free(p->entries);
        mem_free(p);
    }
}

static bool is_costly(const batcher *p, const ls_request *r) {
    return r->is_drawing || (r->sampling_ns > CHEAP_SAMPLING_NS && r->sampling_ns > p->decode_ns);
}

bool batcher_share_sampling(batcher *p, const request_list *running, uint64_t now_ns,
                            ls_request **chosen) {
    ls_request *next = NULL;
    bool has_others = false;
    for (ls_request *r = running->first; r != NULL; r = r->next) {
        r->sits_out = is_costly(p, r);
        if (!request_is_held_back(r)) {
            has_others |= !r->sits_out;
            next = r->sits_out && (next == NULL || r->last_turn < next->last_turn) ? r : next;
        }
    }
    *chosen = has_others && now_ns < p->next_turn_ns ? NULL : next;
    if (*chosen != NULL) {
        next->sits_out = false;
        next->last_turn = ++p->n_turns;
    }
    return next != NULL;
}

size_t batcher_count_allowances(const batcher *p) {
    return size_min(1 + p->decode_ns / CHEAP_SAMPLING_NS, MAX_ALLOWANCES);
}

void batcher_observe_sampling(batcher *p, ls_request *r, size_t n_rows, uint64_t begin_ns,
                              uint64_t end_ns) {
    r->sampling_ns = end_ns - begin_ns;
    if (n_rows > 0) {
        const uint64_t row_ns = 1 + r->sampling_ns / n_rows;
        r->row_sampling_ns[1] = r->row_sampling_ns[0] > 0 ? r->row_sampling_ns[0] : row_ns;
        r->row_sampling_ns[0] = row_ns;
    }
    if (is_costly(p, r)) {
        p->next_turn_ns = (p->next_turn_ns > end_ns ? p->next_turn_ns : end_ns) + r->sampling_ns;
    }
}

/* As many as there is room for among its events, and as can be sampled within a slice. One slow
 * step may only mean that the thread had lost its core. */
static size_t max_logit_rows(const ls_request *r) {
    const size_t row_ns = size_min(r->row_sampling_ns[0], r->row_sampling_ns[1]);
    return size_min(event_queue_room(r->events), size_max(SLICE_NS / (row_ns + 1), 1));
}

static void add_fewest_rows(step_batch *batch, ls_request *r) {
    exec_item item = request_item(r, request_fewest_rows(r));
    item.n_logits = item.rows.end > request_first_logit_row(r);
    item.wants_best = request_takes_best(r);
    batch->requests[batch->n_items] = r;
    batch->items[batch->n_items++] = item;
}

static size_t count_rows(const step_batch *batch) {
    size_t n_rows = 0;
    for (size_t i = 0; i < batch->n_items; i++) {
        n_rows += ledger_range_count(batch->items[i].rows);
    }
    return n_rows;
}

static step_batch choose_requests(batcher *p, const request_list *running) {
    step_batch batch = {p->requests, p->items, 0};
    /* For whole runs of images, beyond a row for each request. One that lacks room waits a step. */
    size_t n_spare = p->options.ex->limits.max_step_rows - running->count;
    for (ls_request *r = running->first; r != NULL; r = r->next) {
        if (request_is_held_back(r) || r->sits_out || r->is_drawing || request_awaits_image(r)) {
            continue;
        }
        const size_t n_more = ledger_range_count(request_fewest_rows(r)) - 1;
        if (n_more > n_spare) {
            continue;
        }
        n_spare -= n_more;
        if (r->n_failed_steps > 0) {
            /* It tries again alone, so that a request which breaks steps takes no other with it. */
            batch.n_items = 0;
            add_fewest_rows(&batch, r);
            break;
        }
        add_fewest_rows(&batch, r);
    }
    return batch;
}

static request_drafts *limit_drafts(const batcher *p, ls_request *r) {
    /* A step may give one token more than it has drafts. */
    const size_t room = size_min(ledger_room(r->ledger), max_logit_rows(r));
    const size_t n_allowed = size_min(r->max_draft_tokens, p->options.max_draft_tokens);
    r->drafts.is_decoding = request_is_decoding(r);
    r->drafts.max_tokens = size_min(n_allowed, room - (room > 0));
    r->drafts.n_generated = r->usage.n_generated;
    return &r->drafts;
}

/* Returns the number of decoding requests. */
static size_t add_drafts(batcher *p, const step_batch *batch, budget *left) {
    for (size_t i = 0; i < batch->n_items; i++) {
        p->drafts[i] = limit_drafts(p, batch->requests[i]);
    }
    draft_control_propose(p->options.drafting, p->drafts, batch->n_items,
                          size_min(left->n_rows, left->n_logits));

    size_t n_decoding = 0;
    ledger_entry *entries = p->entries;
    for (size_t i = 0; i < batch->n_items; i++) {
        const request_drafts *drafts = p->drafts[i];
        if (drafts->is_decoding) {
            exec_item *item = &batch->items[i];
            entries[0] = item->entries[0];
            memcpy(entries + 1, drafts->chosen->tokens, drafts->n_drafts * sizeof *entries);
            item->entries = entries;
            item->n_drafts = drafts->n_drafts;
            item->rows.end += item->n_drafts;
            item->n_logits += item->n_drafts;
            left->n_rows -= item->n_drafts;
            left->n_logits -= item->n_drafts;
            entries += 1 + item->n_drafts;
            n_decoding++;
        }
    }
    return n_decoding;
}

/* Adds up to `max_rows` pending entries to a prompt's item. */
static void extend_prompt(const ls_request *r, exec_item *item, size_t max_rows, budget *left) {
    size_t end = size_min(ledger_count(r->ledger), item->rows.end + max_rows);
    end = request_step_end(
        r, size_min(end, request_next_stop(r, item->n_checkpoints + left->n_checkpoints)));
    const size_t first_logit_row = request_first_logit_row(r);
    if (end > first_logit_row) {
        /* One row of logits was set aside for it, whether or not it has taken that yet. */
        const size_t n_held = size_max(item->n_logits, 1);
        const size_t max_logits = size_min(n_held + left->n_logits, max_logit_rows(r));
        end = size_min(end, first_logit_row + max_logits);
        item->n_logits = end - first_logit_row;
        left->n_logits -= item->n_logits - n_held;
    }
    left->n_rows -= end - item->rows.end;
    item->rows.end = end;
    for (size_t stop; (stop = request_next_stop(r, item->n_checkpoints)) < end;) {
        item->checkpoints[item->n_checkpoints++] = stop;
        left->n_checkpoints--;
    }
}

/* Each prompt gets an equal share, so that a short one never waits for a long one to end. What is
 * left over goes to the oldest. */
static void add_prompt_rows(const step_batch *batch, size_t n_prompts, budget *left) {
    const size_t shares[] = {left->n_rows / n_prompts, SIZE_MAX};
    for (size_t round = 0; round < COUNT_OF(shares); round++) {
        for (size_t i = 0; i < batch->n_items; i++) {
            if (!request_is_decoding(batch->requests[i])) {
                extend_prompt(batch->requests[i], &batch->items[i],
                              size_min(shares[round], left->n_rows), left);
            }
        }
    }
}

static uint64_t slice_ns(const batcher *p) {
    const uint64_t decode_steps_ns = SLICE_DECODE_STEPS * p->decode_ns;
    return decode_steps_ns > SLICE_NS ? decode_steps_ns : SLICE_NS;
}

static size_t slice_rows(const batcher *p) {
    return size_max(slice_ns(p) / p->prompt_row_ns, MIN_SLICE_ROWS);
}

uint64_t batcher_encoding_ns(const batcher *p, const request_list *running, uint64_t step_ns) {
    for (const ls_request *r = running->first; r != NULL; r = r->next) {
        step_ns = request_is_decoding(r) ? 0 : step_ns;
    }
    return step_ns > slice_ns(p) ? step_ns : slice_ns(p);
}

step_batch batcher_fill(batcher *p, const request_list *running) {
    const step_batch batch = choose_requests(p, running);
    const size_t n_taken = count_rows(&batch);
    budget left = {size_max(p->options.batch_tokens, n_taken) - n_taken,
                   p->options.ex->limits.max_step_logits - batch.n_items,
                   p->options.ex->max_step_checkpoints};
    const size_t n_decoding = add_drafts(p, &batch, &left);
    if (n_decoding < batch.n_items) {
        if (n_decoding > 0) {
            left.n_rows = size_min(left.n_rows, slice_rows(p) - 1);
        }
        add_prompt_rows(&batch, batch.n_items - n_decoding, &left);
    }
    return batch;
}

size_t batcher_forecast_rows(const batcher *p) {
    const uint64_t step_ns = p->options.ex->abandons_steps ? ABANDONED_STEP_NS : SLICE_NS;
    return size_min(size_max(step_ns / p->prompt_row_ns, MIN_SLICE_ROWS), p->options.batch_tokens);
}

uint64_t batcher_predict_prefill(const batcher *p, size_t n_rows) {
    return n_rows * (p->prompt_row_ns - 1);
}

void batcher_observe_prefill(batcher *p, size_t n_rows, uint64_t duration_ns) {
    if (n_rows >= MIN_SLICE_ROWS) {
        p->prompt_row_ns = duration_ns / n_rows + 1;
    }
}

void batcher_observe(batcher *p, const step_batch *batch, uint64_t duration_ns) {
    size_t n_rows = 0;
    size_t n_prompt_rows = 0;
    for (size_t i = 0; i < batch->n_items; i++) {
        const size_t n_item_rows = ledger_range_count(batch->items[i].rows);
        p->drafts[i] = &batch->requests[i]->drafts;
        n_rows += n_item_rows;
        n_prompt_rows += p->drafts[i]->is_decoding ? 0 : n_item_rows;
    }
    if (p->options.ex->was_cold) {
        draft_control_note_cold_step(p->options.drafting);
    }
    draft_control_observe(p->options.drafting, p->drafts, batch->n_items, n_rows, duration_ns);
    for (size_t i = 0; i < batch->n_items; i++) {
        batch->requests[i]->usage.draft_gain = p->drafts[i]->gain;
    }
    if (n_prompt_rows == 0) {
        p->decode_ns = duration_ns;
    }
    batcher_observe_prefill(p, n_prompt_rows, duration_ns);
}
