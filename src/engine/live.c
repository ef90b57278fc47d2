/* live.c: copies the engine's state between two steps. */
#include "engine/live.h"

#include "engine/engine.h"
#include "engine/introspect.h"
#include "engine/precompute.h"

/* `s` is NULL for an engine that has been emptied. */
static void copy_memory(const scheduler *s, live_state *state) {
    const exec_memory held = s != NULL ? s->ex->verbs->memory(s->ex) : (exec_memory){0};
    const tiers_usage lower =
        s != NULL && s->tiers != NULL ? tiers_measure(s->tiers) : (tiers_usage){0};
    const live_use uses[LIVE_USES] = {
        {"weights", held.weights_bytes, 0},
        {"mapped_weights", held.mapped_bytes, 0},
        {"scratch", held.scratch_bytes, 0},
        {"context", held.state_used_bytes, held.state_bytes},
        {"checkpoints", held.checkpoint_used_bytes, s != NULL ? s->ex->limits.checkpoint_bytes : 0},
        {"ram_tier", lower.ram_bytes, 0},
        {"disk_buffer", lower.buffered_bytes, 0},
        {"disk_tier", lower.disk_bytes, 0},
    };
    memcpy(state->memory, uses, sizeof uses);
}

static void copy_state(scheduler *s, void *context) {
    live_state *state = context;
    copy_memory(s, state);
    state->n_all_running = s->running.count;
    state->n_all_waiting = s->waiting.count;
    for (const ls_request *r = s->running.first; r != NULL; r = r->next) {
        if (r->scope == state->scope && state->n_running++ < LIVE_MAX_RUNNING) {
            state->running[state->n_running - 1] = r->usage;
        }
    }
    for (const ls_request *r = s->waiting.first; r != NULL; r = r->next) {
        state->n_waiting += r->scope == state->scope;
    }
    state->n_forecasts = precompute_count(s, state->scope, state->now_ns);
    prefix_outline_take(s->tree, state->scope, &state->tree);
}

const live_state *live_read(ls_engine *engine, ledger_scope scope, size_t max_branches,
                            arena *mem) {
    live_state *state = arena_alloc(mem, 1, sizeof *state);
    prefix_branch *branches = arena_alloc(mem, max_branches + 1, sizeof *branches);
    if (state == NULL || branches == NULL) {
        return NULL;
    }
    state->scope = scope;
    state->tree = (prefix_outline){.branches = branches, .capacity = max_branches};
    const engine_parts *parts = engine_parts_of(engine);
    state->now_ns = parts->now_ns(parts->context);
    if (engine_is_empty(engine)) {
        copy_memory(NULL, state);
    } else {
        engine_run(engine, copy_state, state);
        prefix_outline_order(&state->tree);
    }
    activity_read(parts->activity, &state->activity);
    state->now_ns = parts->now_ns(parts->context);
    return state;
}

error_code live_check(ls_engine *engine, error_info *err) {
    executor *ex = engine_parts_of(engine)->ex;
    if (ex != NULL && ex->verbs->health != NULL) {
        /* It knows when a device is back, which failed steps cannot tell. */
        return ex->verbs->health(ex, err);
    }
    return activity_check(engine_parts_of(engine)->activity, err);
}
