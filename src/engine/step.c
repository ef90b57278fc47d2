/* step.c: the step as a transaction. From the run to the commit, only a prompt's checkpoints
 * allocate. */
#include "engine/step.h"

#include "base/log.h"
#include "base/mem.h"
#include "engine/batch.h"
#include "engine/precompute.h"
#include "engine/resume.h"

/* A step's failure may be another request's doing, or may pass; a second one, alone, is final. */
enum { MAX_FAILED_STEPS = 2 };

/* Devices may still run a prompt's step while the next is prepared. Its time is known only if it
 * runs alone, as the first does, and then one in this many. */
enum { TIMED_STEP_PERIOD = 16 };

/* Finished turns go to the disk when nothing runs, or once they have waited this long. */
static const uint64_t MAX_UNWRITTEN_NS = 10000000000;

static const uint64_t DISK_POLL_NS = 20000000;

struct stepper {
    const engine_parts *parts;
    scheduler scheduler;
    batcher *batcher;
    logit_row *row;
    size_t *n_kept_rows; /* [max_sequences] */
    atomic_bool is_interrupted;
    bool has_failed; /* the weights have changed */
    write_through writing;
    size_t n_steps_without_logits; /* in a row */
    size_t n_doubts;               /* of the weights, when the step began; odd during one */
    uint64_t written_ns;           /* when the last finished turn had been offered */
    uint64_t encoding_ns;          /* that images may still take before the next step */
};

static error_code create_parts(stepper *s, const engine_parts *parts, error_info *err) {
    executor *ex = parts->ex;
    s->parts = parts;
    s->scheduler = (scheduler){.ex = ex, .tiers = parts->tiers};
    const draft_control_options drafting = {.drafters = parts->drafters,
                                            .n_vocab = ex->n_vocab,
                                            .max_sequences = ex->limits.max_sequences,
                                            .max_drafts = ex->limits.max_step_logits - 1,
                                            .is_fixed = parts->fixed_draft_depth,
                                            .ex = ex,
                                            .now_ns = parts->now_ns,
                                            .context = parts->context};
    TRY(draft_control_create(&drafting, &s->scheduler.drafting, err));
    const batcher_options batching = {ex, s->scheduler.drafting, parts->info.batch_tokens,
                                      parts->max_draft_tokens};
    TRY(batcher_create(&batching, &s->batcher, err));
    TRY(prefix_tree_create(ex, parts->max_checkpoints, parts->tiers, &s->scheduler.tree, err));
    s->scheduler.images = image_rows_create(&parts->images);
    TRY(s->scheduler.images != NULL ? ERROR_NONE : error_memory(err));
    s->scheduler.slots.n_slots = ex->limits.max_sequences;
    TRY(logit_row_create(ex->n_vocab, &s->row, err));
    s->n_kept_rows = mem_alloc(ex->limits.max_sequences, sizeof *s->n_kept_rows);
    return s->n_kept_rows != NULL ? ERROR_NONE : error_memory(err);
}

error_code stepper_create(const engine_parts *parts, stepper **out, error_info *err) {
    stepper *s = mem_alloc(1, sizeof *s);
    const error_code code = s != NULL ? create_parts(s, parts, err) : error_memory(err);
    if (code != ERROR_NONE) {
        stepper_destroy(s);
        return code;
    }
    *out = s;
    return ERROR_NONE;
}

static void finish_writing(const scheduler *s) {
    write_through state = s->tree != NULL ? WRITE_THROUGH_MORE : WRITE_THROUGH_DONE;
    while (state != WRITE_THROUGH_DONE) {
        state = prefix_tree_write_through(s->tree);
        if (state == WRITE_THROUGH_BLOCKED) {
            tiers_flush(s->tiers);
        }
    }
}

static bool prepare_disk(const stepper *s, bool waits) {
    return s->parts->prepare_disk == NULL || s->parts->prepare_disk(s->parts->context, waits);
}

void stepper_destroy(stepper *s) {
    if (s != NULL) {
        precompute_drop_all(&s->scheduler);
        scheduler_retire(&s->scheduler);
        ASSERT(s->scheduler.running.count == 0 && s->scheduler.waiting.count == 0);
        if (prepare_disk(s, true)) {
            finish_writing(&s->scheduler);
        }
        prefix_tree_destroy(s->scheduler.tree);
        image_rows_destroy(s->scheduler.images);
        slot_table_free(&s->scheduler.slots);
        batcher_destroy(s->batcher);
        draft_control_destroy(s->scheduler.drafting);
        logit_row_destroy(s->row);
        mem_free(s->n_kept_rows);
        mem_free(s);
    }
}

static uint64_t now_ns(const stepper *s) {
    return s->parts->now_ns(s->parts->context);
}

void stepper_take(stepper *s, request_list *arrivals) {
    while (arrivals->first != NULL) {
        ls_request *r = arrivals->first;
        request_list_remove(arrivals, r);
        if (r->is_forecast) {
            precompute_add(&s->scheduler, r, now_ns(s));
        } else {
            precompute_yield(&s->scheduler);
            s->scheduler.n_arrivals++;
            const uint64_t slice_ns = batcher_encoding_ns(s->batcher, &s->scheduler.running, 0);
            s->encoding_ns = s->encoding_ns < slice_ns ? s->encoding_ns : slice_ns;
            request_list_insert(&s->scheduler.waiting, r, NULL);
        }
    }
}

/* Drops the items of requests that were paused, or failed. */
static void reserve(stepper *s, step_batch *batch) {
    size_t n_kept = 0;
    for (size_t i = 0; i < batch->n_items; i++) {
        ls_request *r = batch->requests[i];
        if (r->sequence != NULL && scheduler_reserve(&s->scheduler, r, batch->items[i].rows)) {
            batch->requests[n_kept] = r;
            batch->items[n_kept++] = batch->items[i];
        }
    }
    batch->n_items = n_kept;
}

static bool are_all_cancelled(void *context) {
    const step_batch *batch = context;
    for (size_t i = 0; i < batch->n_items; i++) {
        if (!atomic_load(&batch->requests[i]->is_cancelled)) {
            return false;
        }
    }
    return true;
}

static void fail_all(const request_list *requests, const error_info *cause) {
    for (ls_request *r = requests->first; r != NULL; r = r->next) {
        if (r->finish == LS_FINISH_NONE) {
            request_fail(r, ERROR_IO, cause);
        }
    }
}

/* Whether the weights are sound, and have been since the last call. If they have changed, every
 * request fails. */
static bool check_weights(stepper *s) {
    const size_t n_earlier = s->n_doubts;
    error_info err;
    if (s->parts->check_weights != NULL &&
        s->parts->check_weights(s->parts->context, &s->n_doubts, &err) != ERROR_NONE) {
        fail_all(&s->scheduler.running, &err);
        fail_all(&s->scheduler.waiting, &err);
        s->n_doubts = 0;
        s->has_failed = true;
        return false;
    }
    return s->n_doubts == n_earlier && s->n_doubts % 2 == 0;
}

/* Returns whether the step must run alone, and counts its rows. */
static bool should_time(stepper *s, const step_batch *batch, size_t *n_rows) {
    bool has_logits = false;
    bool decodes = false;
    for (size_t i = 0; i < batch->n_items; i++) {
        *n_rows += ledger_range_count(batch->items[i].rows);
        has_logits |= batch->items[i].n_logits > 0;
        decodes |= request_is_decoding(batch->requests[i]);
    }
    const bool is_due = s->n_steps_without_logits % TIMED_STEP_PERIOD == 0;
    s->n_steps_without_logits = has_logits ? 0 : s->n_steps_without_logits + 1;
    return s->parts->ex->verbs->wait == NULL || decodes || is_due;
}

/* If `waits`, no other step runs beside it. */
static uint64_t clock_between_steps(const stepper *s, bool waits) {
    executor *ex = s->parts->ex;
    if (waits && ex->verbs->wait != NULL) {
        ex->verbs->wait(ex);
    }
    return now_ns(s);
}

static bool run(stepper *s, step_batch *batch, uint64_t *duration_ns) {
    executor *ex = s->parts->ex;
    error_info err;
    size_t n_rows = 0;
    const bool is_timed = should_time(s, batch, &n_rows);
    const uint64_t started_ns = clock_between_steps(s, is_timed);
    const error_code code =
        ex->verbs->step(ex, batch->items, batch->n_items, are_all_cancelled, batch, &err);
    if (!check_weights(s)) {
        return false;
    }
    if (code == ERROR_NONE) {
        const uint64_t spent_ns = clock_between_steps(s, is_timed) - started_ns;
        *duration_ns = is_timed ? spent_ns : batcher_predict_prefill(s->batcher, n_rows);
        for (size_t i = 0; i < batch->n_items; i++) {
            batch->requests[i]->usage.model_ns += spent_ns;
        }
        return true;
    }
    if (!are_all_cancelled(batch)) {
        log_write(LOG_WARNING, "a step failed: %s", err.message);
        activity_fail_step(s->parts->activity, &err);
        for (size_t i = 0; i < batch->n_items; i++) {
            if (++batch->requests[i]->n_failed_steps == MAX_FAILED_STEPS) {
                request_fail(batch->requests[i], code, &err);
            }
        }
    }
    return false;
}

static void sample(stepper *s, const step_batch *batch) {
    const uint64_t ran_ns = now_ns(s);
    uint64_t begin_ns = ran_ns;
    for (size_t i = 0; i < batch->n_items; i++) {
        ls_request *r = batch->requests[i];
        const exec_item *item = &batch->items[i];
        r->n_failed_steps = 0;
        s->n_kept_rows[i] = request_take_rows(r, item, i, s->parts->ex, s->row, ran_ns);
        const size_t n_unread = ledger_range_count(item->rows) - s->n_kept_rows[i];
        const uint64_t end_ns = now_ns(s);
        batcher_observe_sampling(s->batcher, r, item->n_logits - size_min(item->n_logits, n_unread),
                                 begin_ns, end_ns);
        begin_ns = end_ns;
    }
}

/* Gives one costly request its turn. Returns whether there are any. */
static bool share_sampling(stepper *s) {
    const uint64_t begin_ns = now_ns(s);
    ls_request *r = NULL;
    const bool has_costly = batcher_share_sampling(s->batcher, &s->scheduler.running, begin_ns, &r);
    if (r != NULL && r->is_drawing) {
        mem_forbid(true);
        for (size_t n = batcher_count_allowances(s->batcher); n > 0 && r->is_drawing; n--) {
            request_resume_draw(r, s->row, begin_ns);
        }
        mem_forbid(false);
        batcher_observe_sampling(s->batcher, r, 0, begin_ns, now_ns(s));
        event_queue_flush(r->events);
    }
    return has_costly;
}

/* Commits each prompt's rows up to its last checkpoint inside the step, and takes them. */
static void pass_checkpoints(stepper *s, const step_batch *batch) {
    executor *ex = s->parts->ex;
    mem_forbid(false);
    for (size_t i = 0; i < batch->n_items; i++) {
        ls_request *r = batch->requests[i];
        const exec_item *item = &batch->items[i];
        for (size_t k = 0; k < item->n_checkpoints && s->n_kept_rows[i] > 0; k++) {
            const size_t n_rows = item->checkpoints[k] - request_computed_count(r);
            event_queue_flush(r->events);
            ex->verbs->commit_part(ex, item->sequence, n_rows);
            ledger_commit(r->ledger, n_rows);
            s->n_kept_rows[i] -= n_rows;
            resume_pass_place(&s->scheduler, r);
        }
    }
    mem_forbid(true);
}

static void commit(stepper *s, const step_batch *batch, bool has_run) {
    executor *ex = s->parts->ex;
    for (size_t i = 0; i < batch->n_items; i++) {
        const size_t n_rows = has_run ? s->n_kept_rows[i] : 0;
        ex->verbs->commit(ex, batch->items[i].sequence, n_rows);
        ledger_commit(batch->requests[i]->ledger, n_rows);
    }
}

static void write_turn(stepper *s) {
    s->writing = prepare_disk(s, false) ? prefix_tree_write_through(s->scheduler.tree)
                                        : WRITE_THROUGH_BLOCKED;
    if (s->writing == WRITE_THROUGH_DONE) {
        s->written_ns = now_ns(s);
    }
}

static void write_overdue_turn(stepper *s) {
    if (now_ns(s) - s->written_ns >= MAX_UNWRITTEN_NS) {
        write_turn(s);
    }
}

/* Runs a slice of an image's encoding, in place of a step. False if there is none to run. */
static bool encode(stepper *s, const request_list *requests, uint64_t begin_ns) {
    if (!image_rows_advance(s->scheduler.images, requests, begin_ns)) {
        return false;
    }
    const uint64_t spent_ns = now_ns(s) - begin_ns;
    s->encoding_ns -= spent_ns < s->encoding_ns ? spent_ns : s->encoding_ns;
    write_overdue_turn(s);
    return true;
}

static bool is_interrupted(void *context) {
    return atomic_load(&((stepper *)context)->is_interrupted);
}

static bool is_idle(const stepper *s) {
    return s->scheduler.running.count + s->scheduler.waiting.count == 0;
}

static bool encode_ahead(stepper *s) {
    const bool has_worked = encode(s, &s->scheduler.forecasts, now_ns(s));
    if (s->scheduler.active_forecast->finish != LS_FINISH_NONE) {
        precompute_fail(&s->scheduler);
    }
    return has_worked;
}

/* Runs some rows of a forecast. False if there is none. */
static bool precompute(stepper *s) {
    scheduler *sched = &s->scheduler;
    executor *ex = s->parts->ex;
    if (s->has_failed) {
        precompute_drop_all(sched);
    }
    if (!is_idle(s) || !precompute_start(sched, now_ns(s))) {
        return false;
    }
    image_rows_supply(sched->images, &sched->forecasts);
    if (request_awaits_image(sched->active_forecast)) {
        return encode_ahead(s);
    }
    exec_item item;
    if (!precompute_reserve(sched, batcher_forecast_rows(s->batcher), &item)) {
        return true;
    }
    error_info err;
    mem_forbid(true);
    const uint64_t begin_ns = clock_between_steps(s, true);
    const error_code code = ex->verbs->step(ex, &item, 1, is_interrupted, s, &err);
    const uint64_t end_ns = clock_between_steps(s, true);
    const size_t n_rows =
        check_weights(s) && code == ERROR_NONE ? ledger_range_count(item.rows) : 0;
    mem_forbid(false);
    batcher_observe_prefill(s->batcher, n_rows, end_ns - begin_ns);
    precompute_commit(sched, n_rows, end_ns);
    if (code != ERROR_NONE && !is_interrupted(s)) {
        precompute_fail(sched);
    }
    return true;
}

bool stepper_step(stepper *s) {
    if (s->parts->ex->has_lost_spans) {
        precompute_drop_all(&s->scheduler);
        prefix_tree_clear(s->scheduler.tree);
        s->parts->ex->has_lost_spans = false;
    }
    const bool has_costly = share_sampling(s);
    check_weights(s);
    scheduler_retire(&s->scheduler);
    if (s->n_doubts % 2 == 1) {
        return false;
    }
    const uint64_t begin_ns = now_ns(s);
    scheduler_admit(&s->scheduler, begin_ns);
    const request_list *running = &s->scheduler.running;
    image_rows_supply(s->scheduler.images, running);
    if (s->encoding_ns > 0 && encode(s, running, begin_ns)) {
        return true;
    }
    step_batch batch = batcher_fill(s->batcher, running);
    if (batch.n_items == 0 && encode(s, running, begin_ns)) {
        return true;
    }
    if (batch.n_items == 0) {
        write_turn(s);
        return has_costly || s->writing == WRITE_THROUGH_MORE || precompute(s);
    }
    reserve(s, &batch);

    mem_forbid(true);
    uint64_t duration_ns = 0;
    const bool has_run = batch.n_items > 0 && run(s, &batch, &duration_ns);
    if (has_run) {
        activity_begin_step(s->parts->activity, batch.requests, batch.n_items);
        sample(s, &batch);
        activity_end_step(s->parts->activity, batch.requests, batch.n_items, begin_ns, now_ns(s));
        pass_checkpoints(s, &batch);
    }
    commit(s, &batch, has_run);
    if (has_run) {
        batcher_observe(s->batcher, &batch, duration_ns);
    }
    mem_forbid(false);

    for (size_t i = 0; i < batch.n_items; i++) {
        event_queue_flush(batch.requests[i]->events);
        resume_pass_place(&s->scheduler, batch.requests[i]);
    }
    write_overdue_turn(s);
    scheduler_retire(&s->scheduler);
    s->encoding_ns = batcher_encoding_ns(s->batcher, running, duration_ns);
    return true;
}

uint64_t stepper_idle_ns(const stepper *s) {
    if (s->writing == WRITE_THROUGH_BLOCKED || s->n_doubts % 2 == 1) {
        return DISK_POLL_NS;
    }
    /* A forecast that is active waits for an image to be decoded. */
    return is_idle(s) && s->scheduler.active_forecast == NULL
               ? precompute_wait_ns(&s->scheduler, now_ns(s))
               : UINT64_MAX;
}

void stepper_interrupt(stepper *s) {
    atomic_store(&s->is_interrupted, true);
}

void stepper_clear_interrupt(stepper *s) {
    atomic_store(&s->is_interrupted, false);
}

scheduler *stepper_scheduler(stepper *s) {
    return &s->scheduler;
}
