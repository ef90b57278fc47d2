/* engine.c: the public API on an open engine, and the thread that runs its steps.
 *
 * Callers reach that thread in three ways only: the inbox and the command here, and each request's
 * own event queue and cancel flag. It sleeps whenever a step finds nothing to do. */
#include "engine/engine.h"

#include <stdio.h>

#include "base/mem.h"
#include "base/os.h"
#include "base/pool.h"
#include "engine/image_verdicts.h"
#include "engine/introspect.h"
#include "engine/precompute.h"
#include "engine/step.h"
#include "sample/settings.h"

typedef struct {
    void (*run)(scheduler *s, void *context);
    void *context;
} engine_command;

struct ls_engine {
    engine_parts parts;
    request_rules rules;
    ls_sampling default_sampling;
    stepper *stepper;
    os_thread *thread;
    slot_table left_slots; /* once it is empty */

    os_monitor *monitor; /* guards the rest */
    request_list inbox;
    const engine_command *command; /* until it has run; or NULL */
    bool has_news;                 /* since the last step began */
    bool is_closing;
};

const char *ls_version(void) {
    return LOCKSTEP_VERSION;
}

const char *ls_tier_name(ls_tier tier) {
    static const char *const NAMES[] = {
        [LS_TIER_NONE] = "none",
        [LS_TIER_MEMORY] = "memory",
        [LS_TIER_RAM] = "ram",
        [LS_TIER_DISK] = "disk",
    };
    return (size_t)tier < COUNT_OF(NAMES) ? NAMES[tier] : "unknown";
}

static error_code create_parts(ls_engine *engine, const engine_parts *parts, error_info *err) {
    engine->parts = *parts;
    engine->parts.activity = activity_create();
    const image_encoder *sight = parts->images.encoder;
    engine->parts.images.verdicts = sight != NULL ? image_verdicts_create(sight) : NULL;
    if (engine->parts.activity == NULL ||
        (sight != NULL && engine->parts.images.verdicts == NULL)) {
        return error_memory(err);
    }
    engine->default_sampling = sampling_defaults(parts->metadata);
    engine->rules = (request_rules){.model_path = parts->info.model_path,
                                    .tok = parts->tok,
                                    .n_vocab = parts->ex->n_vocab,
                                    .context_tokens = parts->ex->limits.context_tokens,
                                    .n_slots = parts->ex->limits.max_sequences,
                                    .turn_starts = turns_find_starts(parts->tok),
                                    .encoder = sight};
    for (uint32_t id = 0; id < engine->rules.n_vocab; id++) {
        if (tokenizer_is_end(parts->tok, id)) {
            TRY(token_list_append(&engine->rules.end_tokens, &id, 1, err));
        }
        if (tokenizer_is_suppressed(parts->tok, id)) {
            TRY(token_list_append(&engine->rules.suppressed_tokens, &id, 1, err));
        }
    }
    TRY(token_index_create(parts->tok, engine->rules.n_vocab, &engine->rules.token_index, err));
    TRY(stepper_create(&engine->parts, &engine->stepper, err));
    engine->monitor = os_monitor_create();
    return engine->monitor != NULL ? ERROR_NONE : error_memory(err);
}

static void destroy(ls_engine *engine) {
    if (engine != NULL) {
        stepper_destroy(engine->stepper);
        slot_table_free(&engine->left_slots);
        image_verdicts_destroy(engine->parts.images.verdicts);
        activity_destroy(engine->parts.activity);
        os_monitor_destroy(engine->monitor);
        token_list_free(&engine->rules.end_tokens);
        token_list_free(&engine->rules.suppressed_tokens);
        token_index_destroy(engine->rules.token_index);
        mem_free(engine);
    }
}

error_code engine_create(const engine_parts *parts, ls_engine **out, error_info *err) {
    ls_engine *engine = mem_alloc(1, sizeof *engine);
    const error_code code = engine != NULL ? create_parts(engine, parts, err) : error_memory(err);
    if (code != ERROR_NONE) {
        destroy(engine);
        return code;
    }
    *out = engine;
    return ERROR_NONE;
}

bool engine_step(ls_engine *engine) {
    os_monitor_lock(engine->monitor);
    request_list arrivals = engine->inbox;
    engine->inbox = (request_list){0};
    stepper_clear_interrupt(engine->stepper);
    const engine_command *command = engine->command;
    const bool is_closing = engine->is_closing;
    engine->has_news = false;
    os_monitor_unlock(engine->monitor);
    stepper_take(engine->stepper, &arrivals);
    if (is_closing) {
        precompute_drop_all(stepper_scheduler(engine->stepper));
    }
    if (command != NULL) {
        command->run(stepper_scheduler(engine->stepper), command->context);
        os_monitor_lock(engine->monitor);
        engine->command = NULL;
        os_monitor_unlock(engine->monitor);
        os_monitor_wake_all(engine->monitor);
    }
    return stepper_step(engine->stepper);
}

void engine_run(ls_engine *engine, void (*command)(scheduler *s, void *context), void *context) {
    if (engine->thread == NULL) {
        command(stepper_scheduler(engine->stepper), context);
        return;
    }
    const engine_command mine = {command, context};
    os_monitor_lock(engine->monitor);
    while (engine->command != NULL) {
        os_monitor_wait(engine->monitor);
    }
    engine->command = &mine;
    engine->has_news = true;
    os_monitor_wake_all(engine->monitor);
    while (engine->command == &mine) {
        os_monitor_wait(engine->monitor);
    }
    os_monitor_unlock(engine->monitor);
}

const ls_event *engine_await_event(ls_engine *engine, ls_request *request) {
    const ls_event *event = NULL;
    while ((event = ls_request_next(request, engine->thread != NULL ? -1 : 0)) == NULL) {
        engine_step(engine);
    }
    return event;
}

static void run_steps(void *context) {
    ls_engine *engine = context;
    if (engine->parts.ex->workers != NULL) {
        pool_place_driver(engine->parts.ex->workers);
    }
    for (bool is_closing = false; !is_closing;) {
        while (engine_step(engine)) {
        }
        os_monitor_lock(engine->monitor);
        while (!engine->has_news && !engine->is_closing) {
            const uint64_t idle_ns = stepper_idle_ns(engine->stepper);
            if (idle_ns < UINT64_MAX) {
                os_monitor_wait_until(engine->monitor, os_now_ns() + idle_ns);
                break;
            }
            os_monitor_wait(engine->monitor);
        }
        is_closing = engine->is_closing;
        os_monitor_unlock(engine->monitor);
    }
}

/* `arrival` may be NULL. */
static void tell(ls_engine *engine, ls_request *arrival) {
    os_monitor_lock(engine->monitor);
    if (arrival != NULL) {
        request_list_insert(&engine->inbox, arrival, NULL);
        stepper_interrupt(engine->stepper);
    }
    engine->has_news = true;
    os_monitor_unlock(engine->monitor);
    os_monitor_wake_all(engine->monitor);
}

static void wake(void *engine) {
    tell(engine, NULL);
}

error_code engine_start_thread(ls_engine *engine, error_info *err) {
    engine->parts.images.wake = wake;
    engine->parts.images.context = engine;
    return os_thread_start(run_steps, engine, &engine->thread, err);
}

void engine_empty(ls_engine *engine) {
    if (engine_is_empty(engine)) {
        return;
    }
    os_monitor_lock(engine->monitor);
    engine->is_closing = true;
    stepper_interrupt(engine->stepper);
    os_monitor_unlock(engine->monitor);
    os_monitor_wake_all(engine->monitor);
    os_thread_join(engine->thread);
    engine->thread = NULL;

    stepper_take(engine->stepper, &engine->inbox);
    scheduler *s = stepper_scheduler(engine->stepper);
    scheduler_retire(s);
    slot_table_swap(&s->slots, &engine->left_slots);
    stepper_destroy(engine->stepper);
    engine->stepper = NULL;
    engine->parts.ex = NULL;
    engine->parts.tiers = NULL;
    engine->parts.drafters.count = 0;
    if (engine->parts.on_emptied != NULL) {
        engine->parts.on_emptied(engine->parts.context);
    }
}

bool engine_is_empty(const ls_engine *engine) {
    return engine->stepper == NULL;
}

static void take_slots(scheduler *s, void *left_slots) {
    slot_table_swap(&s->slots, left_slots);
}

void engine_inherit(ls_engine *engine, ls_engine *earlier) {
    activity_inherit(engine->parts.activity, earlier->parts.activity);
    /* The model's file may have been replaced by one in which the tokens mean nothing. */
    if (engine->rules.n_vocab == earlier->rules.n_vocab &&
        engine->rules.n_slots == earlier->left_slots.n_slots) {
        engine_run(engine, take_slots, &earlier->left_slots);
    }
}

void ls_engine_close(ls_engine *engine) {
    if (engine == NULL) {
        return;
    }
    engine_empty(engine);
    const engine_parts parts = engine->parts;
    destroy(engine);
    if (parts.on_closed != NULL) {
        parts.on_closed(parts.context);
    }
}

const ls_engine_info *ls_engine_describe(const ls_engine *engine) {
    return &engine->parts.info;
}

ls_status ls_engine_check(ls_engine *engine, ls_error *error) {
    const engine_parts *parts = &engine->parts;
    error_info err;
    size_t n_doubts = 0;
    const error_code code = parts->check_weights != NULL
                                ? parts->check_weights(parts->context, &n_doubts, &err)
                                : ERROR_NONE;
    return engine_status(code, &err, error);
}

size_t ls_drafters_describe(ls_engine *engine, ls_drafter_info *drafters) {
    return engine_is_empty(engine)
               ? 0
               : draft_control_describe(stepper_scheduler(engine->stepper)->drafting, drafters);
}

const char *ls_health_name(ls_health health) {
    static const char *const NAMES[] = {
        [LS_HEALTH_WELL] = "well",
        [LS_HEALTH_REBUILT] = "rebuilt",
        [LS_HEALTH_RESTING] = "resting",
    };
    return (size_t)health < COUNT_OF(NAMES) ? NAMES[health] : "unknown";
}

const tokenizer *engine_tokenizer(const ls_engine *engine) {
    return engine->parts.tok;
}

const engine_parts *engine_parts_of(const ls_engine *engine) {
    return &engine->parts;
}

error_code engine_model_key(const ls_engine *engine, tier_key *out, error_info *err) {
    const engine_parts *parts = &engine->parts;
    *out = (tier_key){0};
    return parts->model_key != NULL ? parts->model_key(parts->context, out, err) : ERROR_NONE;
}

value engine_metadata(const ls_engine *engine) {
    return engine->parts.metadata;
}

const struct exec_select *engine_exec_select(const ls_engine *engine) {
    return engine->parts.where;
}

ls_status ls_tokenize(const ls_engine *engine, const char *text, size_t n_bytes, ls_token **tokens,
                      size_t *n_tokens, ls_error *error) {
    const encode_options options = {.add_special = true, .parse_special = true};
    token_list list = {0};
    error_info err;
    const error_code code =
        tokenizer_encode(engine->parts.tok, (str){text, n_bytes}, &options, &list, &err);
    if (code == ERROR_NONE) {
        *tokens = list.ids;
        *n_tokens = list.n_ids;
    } else {
        token_list_free(&list);
    }
    return engine_status(code, &err, error);
}

const char *ls_token_bytes(const ls_engine *engine, ls_token token, size_t *n_bytes) {
    const str piece = tokenizer_piece(engine->parts.tok, token);
    *n_bytes = piece.len;
    return piece.len > 0 ? piece.ptr : "";
}

void ls_free(void *memory) {
    mem_free(memory);
}

void ls_request_options_init(const ls_engine *engine, ls_request_options *options) {
    *options = (ls_request_options){
        .max_tokens = SIZE_MAX,
        .sampling = engine->default_sampling,
        .reuse_cache = true,
        .max_reused_tokens = SIZE_MAX,
        .slot = LS_SLOT_ANY,
        .max_draft_tokens = engine->parts.max_draft_tokens,
        .context_tokens = engine->rules.context_tokens,
    };
}

ls_status engine_submit(ls_engine *engine, const ls_request_options *options, bool is_restored,
                        ls_request **out, ls_error *error) {
    if (ls_engine_check(engine, error) != LS_OK) {
        return LS_ERROR_IO;
    }
    error_info err;
    const error_code code = request_create(&engine->rules, options, is_restored, out, &err);
    if (code == ERROR_NONE) {
        (*out)->engine = engine;
        tell(engine, *out);
    }
    const ls_status status = engine_status(code, &err, error);
    return code == ERROR_LIMIT ? LS_ERROR_CONTEXT : status;
}

void ls_forecast_init(ls_forecast *forecast) {
    *forecast = (ls_forecast){0};
}

ls_status ls_precompute(ls_engine *engine, const ls_forecast *forecast, ls_error *error) {
    if (ls_engine_check(engine, error) != LS_OK) {
        return LS_ERROR_IO;
    }
    ls_request *request = NULL;
    error_info err;
    const error_code code = precompute_create(&engine->rules, forecast, &request, &err);
    if (code == ERROR_NONE) {
        tell(engine, request);
    }
    const ls_status status = engine_status(code, &err, error);
    return code == ERROR_LIMIT ? LS_ERROR_CONTEXT : status;
}

const ls_event *ls_request_next(ls_request *request, int timeout_ms) {
    if (event_queue_give_back(request->events)) {
        tell(request->engine, NULL);
    }
    return event_queue_read(request->events, timeout_ms);
}

void ls_request_cancel(ls_request *request) {
    atomic_store(&request->is_cancelled, true);
    tell(request->engine, NULL);
}

void ls_request_release(ls_request *request) {
    if (request != NULL) {
        event_queue_abandon(request->events);
        ls_request_cancel(request);
        request_disown(request);
    }
}
