/* request.c: a request's checks, and its progress from prompt to last event. */
#include "engine/request.h"

#include <inttypes.h>

#include "base/mem.h"
#include "base/os.h"
#include "engine/status.h"

/* However much a request wants to keep, a shift halves at least this many entries. */
enum { MIN_SHIFTED_TOKENS = 4 };

static size_t context_of(const request_rules *rules, const ls_request_options *options) {
    const size_t n_asked = options->context_tokens > 0 ? options->context_tokens : SIZE_MAX;
    return size_min(size_max(n_asked, MIN_SHIFTED_TOKENS + 1), rules->context_tokens);
}

static error_code check_prompt(const request_rules *rules, const ls_request_options *options,
                               error_info *err) {
    if (options->n_prompt == 0) {
        return error_set(err, ERROR_INPUT, "the prompt is empty");
    }
    if (options->n_prompt > context_of(rules, options) - (options->max_tokens > 0)) {
        return error_set(err, ERROR_LIMIT, "the prompt has %zu tokens, but the context holds %zu%s",
                         options->n_prompt, context_of(rules, options),
                         options->max_tokens > 0 ? ", the reply included" : "");
    }
    for (size_t i = 0; i < options->n_prompt; i++) {
        if (options->prompt[i] >= rules->n_vocab && !ledger_is_row(options->prompt[i])) {
            return error_set(err, ERROR_INPUT,
                             "the prompt has token %" PRIu32
                             " at index %zu, but the vocabulary has %zu",
                             options->prompt[i], i, rules->n_vocab);
        }
    }
    return ERROR_NONE;
}

static error_code check_options(const request_rules *rules, const ls_request_options *options,
                                error_info *err) {
    if (options->slot != LS_SLOT_ANY && options->slot >= rules->n_slots) {
        return error_set(err, ERROR_INPUT, "the slot is %zu, but must be below %zu", options->slot,
                         rules->n_slots);
    }
    if (options->turn_starts != NULL && options->n_turn_starts > MAX_TURN_STARTS) {
        return error_set(err, ERROR_INPUT, "there are %zu turn-start tokens, but the most is %d",
                         options->n_turn_starts, MAX_TURN_STARTS);
    }
    if (!(options->draft_p_min >= 0 && options->draft_p_min <= 1)) {
        return error_set(err, ERROR_INPUT, "the drafts' p_min is %g, but must be from 0 to 1",
                         (double)options->draft_p_min);
    }
    return check_prompt(rules, options, err);
}

/* With room for the rest of the reply, as far as the context allows. */
static error_code create_ledger(const ls_request *r, const ledger_entry *entries, size_t n_entries,
                                ledger **out, error_info *err) {
    const size_t n_reply =
        size_min(r->max_tokens - r->usage.n_generated, r->context_tokens - n_entries);
    TRY(ledger_create(entries, n_entries, n_entries + n_reply, out, err));
    ledger_set_scope(*out, r->scope);
    ledger_set_stand_in(*out, r->rules->encoder != NULL ? r->rules->encoder->stand_in : 0);
    return ERROR_NONE;
}

static error_code take_images(ls_request *r, const ls_request_options *options, error_info *err) {
    TRY(prompt_images_find(r->rules->encoder, r->ledger, options->images, options->n_images,
                           r->is_restored, &r->images, err));
    const ledger_map map = ledger_map_of(r->ledger);
    r->usage.n_images = prompt_images_count(&r->images, r->ledger, r->n_given);
    if (map.n_runs > 0) { /* a row has no probability */
        r->next_scored = size_max(r->next_scored, map.runs[map.n_runs - 1].range.end);
    }
    return ERROR_NONE;
}

static error_code create_parts(ls_request *r, const ls_request_options *options, error_info *err) {
    const request_rules *rules = r->rules;
    TRY(constraint_create(options, rules->token_index, &r->constraint, err));
    if (r->constraint != NULL) {
        r->drawn_logits = mem_resize(NULL, rules->n_vocab, sizeof *r->drawn_logits);
        TRY(r->drawn_logits != NULL ? ERROR_NONE : error_memory(err));
    }
    sampler_options sampling = {
        .settings = options->sampling,
        .choice = options->choice,
        .n_vocab = rules->n_vocab,
        .n_prompt = options->n_prompt,
        .biases = options->biases,
        .n_biases = options->n_biases,
        .bans = rules->end_tokens.ids,
        .n_bans = options->ignore_eos ? rules->end_tokens.n_ids : 0,
        .suppressed = rules->suppressed_tokens.ids,
        .n_suppressed = rules->suppressed_tokens.n_ids,
        .dry_breakers = options->dry_breakers,
        .n_dry_breakers = options->n_dry_breakers,
        .tok = rules->tok,
        .constraint = r->constraint,
    };
    sampling.settings.seed = r->usage.seed;
    TRY(sampler_create(&sampling, &r->sampler, err));

    TRY(create_ledger(r, options->prompt, r->n_given, &r->ledger, err));
    TRY(reply_text_create(options->stops, options->n_stops, tokenizer_max_piece_bytes(rules->tok),
                          &r->text, err));
    const event_queue_options events = {reply_text_max_bytes(r->text), r->n_top, options->on_ready,
                                        options->context};
    return event_queue_create(&events, &r->events, err);
}

static void destroy(ls_request *r) {
    event_queue_destroy(r->events);
    reply_text_destroy(r->text);
    ledger_destroy(r->ledger);
    prompt_images_free(&r->images);
    sampler_destroy(r->sampler);
    constraint_destroy(r->constraint);
    mem_free(r->drawn_logits);
    mem_free(r);
}

error_code request_create(const request_rules *rules, const ls_request_options *options,
                          bool is_restored, ls_request **out, error_info *err) {
    TRY(check_options(rules, options, err));
    ls_request *r = mem_alloc(1, sizeof *r);
    if (r == NULL) {
        return error_memory(err);
    }
    atomic_init(&r->n_owners, 2);
    r->rules = rules;
    r->is_restored = is_restored;
    r->scope = options->scope;
    r->group = options->group;
    r->context_tokens = context_of(rules, options);
    r->max_tokens = options->max_tokens;
    r->max_reused_tokens = options->reuse_cache ? options->max_reused_tokens : 0;
    r->wants_logprobs = options->logprobs;
    r->wants_drawn_logprobs = options->logprobs_after_sampler;
    r->n_top = options->logprobs ? size_min(options->n_top_logprobs, rules->n_vocab) : 0;
    r->shows_control = options->show_control;
    r->next_scored = options->n_prompt - size_min(options->n_scored, options->n_prompt - 1);
    r->shifts_context = options->context_shift;
    r->n_keep = options->n_keep == SIZE_MAX ? options->n_prompt : options->n_keep;
    r->named_slot = options->slot;
    r->max_draft_tokens = options->max_draft_tokens;
    r->drafts.min_tokens = options->min_draft_tokens;
    r->drafts.min_confidence = options->draft_p_min;
    r->drafts.skipped_drafters = options->skipped_drafters;
    r->turn_starts = rules->turn_starts;
    if (options->turn_starts != NULL) {
        r->turn_starts.count = options->n_turn_starts;
        memcpy(r->turn_starts.ids, options->turn_starts, options->n_turn_starts * sizeof(ls_token));
    }
    r->usage.n_prompt = r->n_given = options->n_prompt;
    r->usage.slot = LS_SLOT_ANY;
    r->usage.seed = options->sampling.seed;
    if (r->usage.seed == LS_SEED_RANDOM) {
        /* Small enough that a client in any language can send it back. */
        r->usage.seed = os_random_seed() & INT32_MAX;
    }

    error_code code = create_parts(r, options, err);
    code = code == ERROR_NONE ? take_images(r, options, err) : code;
    if (code != ERROR_NONE) {
        destroy(r);
        return code;
    }
    *out = r;
    return ERROR_NONE;
}

void request_disown(ls_request *r) {
    if (atomic_fetch_sub(&r->n_owners, 1) == 1) {
        destroy(r);
    }
}

size_t request_first_logit_row(const ls_request *r) {
    if (r->next_scored < r->usage.n_prompt) {
        return r->next_scored - 1;
    }
    return r->max_tokens > 0 ? ledger_count(r->ledger) - 1 : SIZE_MAX;
}

size_t request_reuse_limit(const ls_request *r) {
    const size_t limit = size_min(request_first_logit_row(r), ledger_count(r->ledger) - 1);
    /* A request that was paused takes back its own work, whatever it asked of the cache. */
    return ledger_cut_before(ledger_entries(r->ledger),
                             r->has_started ? limit : size_min(limit, r->max_reused_tokens));
}

size_t request_computed_count(const ls_request *r) {
    return ledger_pending(r->ledger).begin;
}

static size_t supplied_count(const ls_request *r) {
    return r->n_supplied_runs < r->images.n_runs
               ? ledger_map_of(r->ledger).runs[r->n_supplied_runs].range.begin
               : SIZE_MAX;
}

size_t request_next_stop(const ls_request *r, size_t n_passed) {
    const size_t index = r->next_place + n_passed;
    const size_t place = index < r->places.count ? r->places.items[index].n_entries : SIZE_MAX;
    return size_min(size_min(place, r->n_awaited), supplied_count(r));
}

bool request_awaits_image(const ls_request *r) {
    return request_computed_count(r) >= supplied_count(r);
}

static bool takes_runs_whole(const ls_request *r) {
    return r->rules->encoder != NULL && r->rules->encoder->whole_run_rows > 0;
}

ledger_range request_fewest_rows(const ls_request *r) {
    const size_t begin = request_computed_count(r);
    return (ledger_range){
        begin, takes_runs_whole(r) ? ledger_run_end(ledger_map_of(r->ledger), begin) : begin + 1};
}

size_t request_step_end(const ls_request *r, size_t end) {
    return takes_runs_whole(r) ? ledger_cut_before(ledger_entries(r->ledger), end) : end;
}

exec_item request_item(const ls_request *r, ledger_range rows) {
    return (exec_item){.sequence = r->sequence,
                       .rows = rows,
                       .entries = ledger_entries(r->ledger) + rows.begin,
                       .earlier = earlier_than(ledger_entries(r->ledger), rows.begin),
                       .map = ledger_map_of(r->ledger),
                       .images = r->images.rows};
}

bool request_is_decoding(const ls_request *r) {
    return r->usage.n_generated > 0 && ledger_range_count(ledger_pending(r->ledger)) == 1;
}

bool request_is_held_back(const ls_request *r) {
    return event_queue_room(r->events) == 0;
}

void request_start(ls_request *r, size_t n_reused, uint64_t now_ns) {
    ledger_commit(r->ledger, n_reused);
    r->is_drawing = r->sits_out = false;
    r->drafts.ledger = r->ledger;
    r->drafts.source = r->sequence;
    r->drafts.sampler = r->sampler;
    r->drafts.is_later_turn = n_reused > ledger_count(r->ledger) / 2;
    if (!r->has_started) {
        r->has_started = true;
        r->started_ns = now_ns;
        r->usage.n_reused = n_reused;
    }
}

void request_set_supplied(ls_request *r, size_t n_runs) {
    r->n_supplied_runs = n_runs;
    if (r->images.n_runs > 0 && r->usage.n_generated == 0) {
        const size_t n_had =
            prompt_images_count(&r->images, r->ledger, size_min(supplied_count(r), r->n_given));
        r->usage.n_images_reused = n_had - size_min(n_had, r->usage.n_images_encoded);
    }
}

void request_report_encoding(ls_request *r, float share, uint64_t now_ns) {
    if (r->usage.n_generated == 0) {
        r->usage.image_progress = share;
        r->usage.prompt_ns = now_ns - r->started_ns;
        event_queue_add_progress(r->events, &r->usage);
        event_queue_flush(r->events);
    }
}

bool request_needs_shift(const ls_request *r) {
    return r->finish == LS_FINISH_NONE && r->usage.n_generated > 0 && ledger_room(r->ledger) == 0;
}

static error_code create_without(const ls_request *r, ledger_range dropped, ledger **out,
                                 error_info *err) {
    const ledger_entry *entries = ledger_entries(r->ledger);
    const size_t n_left = ledger_count(r->ledger) - ledger_range_count(dropped);
    ledger_entry *left = mem_resize(NULL, n_left, sizeof *left);
    if (left == NULL) {
        return error_memory(err);
    }
    memcpy(left, entries, dropped.begin * sizeof *left);
    memcpy(left + dropped.begin, entries + dropped.end, (n_left - dropped.begin) * sizeof *left);
    const error_code code = create_ledger(r, left, n_left, out, err);
    mem_free(left);
    return code;
}

error_code request_shift(ls_request *r, error_info *err) {
    const ledger_entry *entries = ledger_entries(r->ledger);
    const size_t n_entries = ledger_count(r->ledger);
    const size_t n_wanted = size_max(r->n_keep, entries[0] == tokenizer_bos(r->rules->tok));
    const size_t n_kept = ledger_cut_before(
        entries, size_min(n_wanted, n_entries - size_min(n_entries, MIN_SHIFTED_TOKENS)));
    const ledger_range dropped = {
        n_kept, ledger_cut_after(entries, n_kept + (n_entries - n_kept) / 2, n_entries)};

    ledger *shorter = NULL;
    TRY(create_without(r, dropped, &shorter, err));
    const ledger_map map = ledger_map_of(r->ledger);
    prompt_images_drop(&r->images, (ledger_range){ledger_runs_before(map, dropped.begin),
                                                  ledger_runs_before(map, dropped.end)});
    sampler_leave_ledger(r->sampler, r->ledger, ledger_range_count(dropped));
    ledger_destroy(r->ledger);
    r->ledger = shorter;
    r->n_given = ledger_count(shorter);
    r->usage.n_shifts++;
    return ERROR_NONE;
}

void request_fail(ls_request *r, error_code code, const error_info *cause) {
    r->finish = LS_FINISH_ERROR;
    r->failure_code = code;
    r->failure = *cause;
}

/* A step that ended at `now_ns` computed the entries before `n_entries`. */
static void account(ls_request *r, size_t n_entries, uint64_t now_ns) {
    ls_usage *usage = &r->usage;
    if (usage->n_generated > 0) {
        usage->generate_ns = now_ns - r->started_ns - usage->prompt_ns;
        return;
    }
    usage->prompt_ns = now_ns - r->started_ns;
    if (n_entries > usage->n_reused + usage->n_computed) {
        usage->n_computed = n_entries - usage->n_reused;
        event_queue_add_progress(r->events, usage);
    }
}

static void score(ls_request *r, logit_row *row) {
    const event_buffers out = event_queue_add(r->events, LS_EVENT_SCORE);
    const double log_total = logit_row_softmax(row, out.top, r->n_top);
    out.event->token = ledger_entries(r->ledger)[r->next_scored++];
    out.event->logprob = logit_row_logprob(row, log_total, out.event->token);
    out.event->n_top = r->n_top;
    out.event->usage = r->usage;
}

static ls_finish finish_after(const ls_request *r, ls_token token) {
    size_t stop_index = 0;
    if (reply_text_stopped(r->text, &stop_index)) {
        return LS_FINISH_STOP;
    }
    if (tokenizer_is_end(r->rules->tok, token)) {
        return LS_FINISH_EOS;
    }
    if (r->usage.n_generated == r->max_tokens) {
        return LS_FINISH_LENGTH;
    }
    return ledger_room(r->ledger) == 0 && !r->shifts_context ? LS_FINISH_CONTEXT : LS_FINISH_NONE;
}

/* Lists the alternatives, and returns the token's log-probability. */
static float weigh_draw(ls_request *r, logit_row *row, ls_token token, event_buffers out) {
    if (r->wants_drawn_logprobs) {
        return sampler_drawn_logprob(r->sampler, token, out.top, &out.event->n_top);
    }
    logit_row_undo_edits(row);
    return logit_row_logprob(row, logit_row_softmax(row, out.top, r->n_top), token);
}

/* Returns whether the drawn token is the `guess`, which may be NULL. */
static bool take_draw(ls_request *r, logit_row *row, ls_token token, const ledger_entry *guess) {
    r->is_drawing = token == TOKEN_UNFINISHED;
    if (r->is_drawing) {
        return false;
    }
    if (token == TOKEN_NONE) {
        error_info err;
        constraint_explain(r->constraint, &err);
        request_fail(r, ERROR_INPUT, &err);
        return false;
    }
    const event_buffers out = event_queue_add(r->events, LS_EVENT_TOKEN);
    out.event->n_top = r->n_top;
    out.event->logprob = r->wants_logprobs ? weigh_draw(r, row, token, out) : 0;
    const bool was_guessed = guess != NULL && *guess == token;
    ledger_append(r->ledger, token);
    r->usage.n_generated++;
    r->usage.n_accepted += was_guessed;

    const tokenizer *tok = r->rules->tok;
    if (r->shows_control || !(tokenizer_is_control(tok, token) || tokenizer_is_end(tok, token))) {
        out.event->text.n_bytes = reply_text_add(r->text, tokenizer_piece(tok, token), out.text);
    }
    out.event->token = token;
    out.event->drafter = was_guessed ? r->drafts.drafter : NULL;
    out.event->usage = r->usage;
    r->finish = finish_after(r, token);
    return was_guessed;
}

bool request_takes_best(const ls_request *r) {
    return !r->wants_logprobs && r->next_scored >= r->usage.n_prompt &&
           sampler_takes_best(r->sampler);
}

/* One of a step's rows of logits. */
typedef struct {
    executor *ex;
    size_t item, index;
} output_row;

/* NULL if the request has failed. */
static const float *load_whole(ls_request *r, output_row output, logit_row *row) {
    error_info err;
    const float *logits = output.ex->verbs->logits(output.ex, output.item, output.index);
    if (logits == NULL) {
        request_fail(r, error_set(&err, ERROR_IO, "a device was lost during the step"), &err);
    } else if (logit_row_load(row, logits, &err) != ERROR_NONE) {
        if (r->rules->model_path != NULL) {
            error_prefix(&err, "%s may be damaged", r->rules->model_path);
        }
        request_fail(r, ERROR_INTERNAL, &err);
        return NULL;
    }
    return logits;
}

/* From the row's best logits, if the executor has them and they settle it. TOKEN_UNPROVEN if the
 * request has failed. */
static ls_token draw(ls_request *r, output_row output, logit_row *row) {
    best_logits best;
    if (output.ex->verbs->best != NULL && request_takes_best(r) &&
        output.ex->verbs->best(output.ex, output.item, output.index, &best)) {
        logit_row_load_best(row, &best);
        const ls_token token = sampler_draw(r->sampler, r->ledger, row);
        if (token != TOKEN_UNPROVEN) {
            return token;
        }
    }
    const float *logits = load_whole(r, output, row);
    const ls_token token =
        logits != NULL ? sampler_draw(r->sampler, r->ledger, row) : TOKEN_UNPROVEN;
    if (logits != NULL && token == TOKEN_UNFINISHED) {
        memcpy(r->drawn_logits, logits, r->rules->n_vocab * sizeof *logits);
    }
    return token;
}

size_t request_take_rows(ls_request *r, const exec_item *item, size_t item_index, executor *ex,
                         logit_row *row, uint64_t now_ns) {
    const size_t n_rows = ledger_range_count(item->rows);
    account(r, item->rows.end, now_ns);
    r->usage.n_drafted += item->n_drafts;
    for (size_t i = 0; i < item->n_logits; i++) {
        const size_t n_through = n_rows - item->n_logits + i + 1; /* rows up to and with this one */
        const output_row output = {ex, item_index, i};
        if (r->next_scored < r->usage.n_prompt) {
            ASSERT(item->rows.begin + n_through == r->next_scored);
            if (load_whole(r, output, row) == NULL) {
                return 0;
            }
            score(r, row);
        } else if (r->max_tokens > 0) {
            ASSERT(item->rows.begin + n_through == ledger_count(r->ledger));
            const ledger_entry *guess = n_through < n_rows ? &item->entries[n_through] : NULL;
            const ls_token token = draw(r, output, row);
            if (token == TOKEN_UNPROVEN) {
                return 0;
            }
            if (!take_draw(r, row, token, guess) || r->finish != LS_FINISH_NONE) {
                return n_through;
            }
        }
    }
    if (r->max_tokens == 0 && item->rows.end == r->usage.n_prompt) {
        r->finish = LS_FINISH_LENGTH;
    }
    return n_rows;
}

void request_resume_draw(ls_request *r, logit_row *row, uint64_t now_ns) {
    error_info err;
    const error_code code = logit_row_load(row, r->drawn_logits, &err);
    ASSERT(r->is_drawing && code == ERROR_NONE);
    account(r, ledger_count(r->ledger), now_ns);
    take_draw(r, row, sampler_resume(r->sampler, r->ledger, row), NULL);
}

void request_send_last_event(ls_request *r) {
    const event_buffers out = event_queue_add(r->events, LS_EVENT_DONE);
    reply_text_stopped(r->text, &out.event->stop_index);
    out.event->text.n_bytes = reply_text_finish(r->text, out.text);
    out.event->usage = r->usage;
    out.event->finish = r->finish;
    out.event->message = r->failure.message;
    out.event->status = engine_status(r->failure_code, &r->failure, NULL);
    event_queue_flush(r->events);
}

void request_list_insert(request_list *list, ls_request *r, ls_request *before) {
    r->next = before;
    r->previous = before != NULL ? before->previous : list->last;
    *(r->previous != NULL ? &r->previous->next : &list->first) = r;
    *(r->next != NULL ? &r->next->previous : &list->last) = r;
    list->count++;
}

void request_list_remove(request_list *list, ls_request *r) {
    *(r->previous != NULL ? &r->previous->next : &list->first) = r->next;
    *(r->next != NULL ? &r->next->previous : &list->last) = r->previous;
    list->count--;
}
