/* world.c: users, faults and restarts, in random order around the steps of one machine. */
#include "sim/world.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/mem.h"
#include "base/os.h"
#include "base/random.h"
#include "engine/rig.h"
#include "sim/disk.h"
#include "sim/oracle.h"
#include "sim/traffic.h"
#include "support/unit.h"

enum {
    N_ROUNDS = 2000,
    MAX_SLOTS = 5,
    N_SLOT_FILES = 3,
    MAX_USERS = 7,
    N_CONVERSATIONS = 5,
    MAX_NAP_ROUNDS = 600,
    LOCK_FILE_BYTES = 8
};

typedef struct {
    sim_request *request; /* or NULL */
    conversation *talk;
    size_t n_faults_before; /* its request was submitted */
    size_t wakes_at;        /* it reads nothing before this round */
} user;

typedef struct {
    const char *path;
    bool is_whole; /* it was saved, and nothing has been damaged since */
    size_t n_tokens;
    conversation talk; /* which the users go on with once it is restored */
} slot_file;

typedef struct {
    const sim_model *model;
    uint64_t seed;
    const char *cache_folder, *spare_folder, *slot_folder;
    world_tally *tally;
    fake_kind kind;
    machine *machine;
    oracle *oracle;
    size_t n_scopes;
    bool foresees, sees;
    bool is_steady; /* one conversation that only grows, and side requests */
    user users[MAX_USERS];
    size_t n_users;
    conversation talks[N_CONVERSATIONS];
    conversation slot_talks[MAX_SLOTS];
    slot_file files[N_SLOT_FILES];
    size_t round, n_faults;
    size_t fault_rarity;    /* 0: none */
    bool was_tampered_with; /* the cache folder, since the machine started */
} world;

static size_t below(world *w, size_t bound) {
    return unit_random_below(&w->seed, bound);
}

#define PICK(w, array) (array)[below(w, COUNT_OF(array))]

/* The order in which an initializer is evaluated is the compiler's, so each draw is a statement. */
static void start_machine(world *w) {
    static const size_t BATCHES[] = {1, 3, 17, 64, 64, 200, 200};
    static const size_t CHECKPOINTS[] = {0, 1, 2, 4, 8, 32, 32, 200};
    static const double TIER_CONTEXTS[] = {0, 0.2, 1, 4, 30};
    static const uint64_t TICKS_NS[] = {0, 20000, 300000};
    machine_options o = {.kind = w->kind, .folder = w->cache_folder};
    o.context_tokens = 60 + below(w, TRAFFIC_MAX_TOKENS - 60);
    o.batch_tokens = PICK(w, BATCHES);
    o.max_parallel = 1 + below(w, MAX_SLOTS);
    o.max_checkpoints = PICK(w, CHECKPOINTS);
    o.n_affordable = below(w, 3) ? o.max_checkpoints : PICK(w, CHECKPOINTS);
    if (w->is_steady) {
        o.max_checkpoints = o.n_affordable = CHECKPOINTS[COUNT_OF(CHECKPOINTS) - 1];
    }
    o.ram_contexts = PICK(w, TIER_CONTEXTS);
    o.disk_contexts = PICK(w, TIER_CONTEXTS);
    o.fixed_draft_depth = below(w, 2);
    o.matching = below(w, 2) ? rig_suffix_drafter() : NULL;
    const size_t drafter_kind = below(w, 4);
    o.uses_network = drafter_kind > 0 && w->model->learned.net != NULL;
    o.learned = drafter_kind > 1 && !o.uses_network ? rig_lying_drafter() : NULL;
    o.draft_context_tokens = below(w, 3) ? 0 : 1 + below(w, o.context_tokens);
    o.tick_ns = PICK(w, TICKS_NS);
    if (w->sees) {
        o.kept_images = 1 + below(w, 3);
        o.takes_runs_whole = below(w, 2);
    }
    log_write(LOG_INFO,
              "sim %zu: start: kind %d, context %zu, batch %zu, parallel %zu, checkpoints %zu and "
              "%zu, RAM %g, disk %g, matching %d, drafter %zu, fixed %d",
              w->round, o.kind, o.context_tokens, o.batch_tokens, o.max_parallel, o.max_checkpoints,
              o.n_affordable, o.ram_contexts, o.disk_contexts, o.matching != NULL, drafter_kind,
              o.fixed_draft_depth);
    w->machine = machine_start(w->model, o);
    w->oracle = oracle_create(w->machine);
}

static void count_request(const world *w, const sim_request *c) {
    world_tally *t = w->tally;
    t->requests++;
    t->reused_tokens += c->usage.n_reused;
    t->accepted_drafts += c->usage.n_accepted;
    t->context_shifts += c->usage.n_shifts;
    t->encoded_images += c->usage.n_images_encoded;
    t->reused_images += c->usage.n_images_reused;
    t->hang_ups += c->finish == LS_FINISH_NONE;
    t->cancels += c->finish == LS_FINISH_CANCELLED;
    t->errors += c->finish == LS_FINISH_ERROR;
    t->stops += c->finish == LS_FINISH_STOP;
    t->ends += c->finish == LS_FINISH_EOS;
    t->full_contexts += c->finish == LS_FINISH_CONTEXT;
    t->memory_hits += c->usage.tier == LS_TIER_MEMORY;
    t->ram_hits += c->usage.tier == LS_TIER_RAM;
    t->disk_hits += c->usage.tier == LS_TIER_DISK;
    t->evicted_misses += c->usage.miss == LS_MISS_EVICTED;
    const uint64_t facts[] = {w->machine->now_ns, c->usage.n_reused, c->usage.tier, c->usage.miss,
                              c->n_heard > 0 ? c->heard[c->n_heard - 1].digest : 0};
    for (size_t i = 0; i < COUNT_OF(facts); i++) {
        t->digest = random_mix(t->digest + facts[i] + 1);
    }
}

static void end_request(world *w, user *u) {
    const sim_request *c = u->request;
    if (c == NULL) {
        return;
    }
    log_write(LOG_INFO, "sim %zu: user %td ends: finish %d, %zu reused from %s (%s), %zu new %s",
              w->round, u - w->users, c->finish, c->usage.n_reused, ls_tier_name(c->usage.tier),
              ls_miss_name(c->usage.miss), c->usage.n_generated, c->error.message);
    /* Only an injected fault may fail a request: never a lack of pages, nor a damaged file. */
    ASSERT(c->finish != LS_FINISH_ERROR ||
           (w->n_faults > u->n_faults_before &&
            (strstr(c->error.message, "hiccuped") || strstr(c->error.message, "out of memory"))));
    sim_request_compare(c, w->machine);
    oracle_note_end(w->oracle, c);
    count_request(w, c);
    traffic_remember(u->talk, c);
    if (c->usage.slot < MAX_SLOTS) {
        w->slot_talks[c->usage.slot] = *u->talk;
    }
    sim_request_destroy(u->request);
    u->request = NULL;
}

static void note_fault(world *w) {
    w->n_faults++;
    oracle_note_loss(w->oracle);
}

/* Now and then, one of the next allocations fails, until mem_fail_after(-1). */
static bool risk_memory(world *w) {
    const bool is_faulty = w->fault_rarity > 0 && below(w, w->fault_rarity) == 0;
    if (is_faulty) {
        note_fault(w);
    }
    mem_fail_after(is_faulty ? (long)below(w, 1 + below(w, 24)) : -1);
    return is_faulty;
}

static ledger_scope scope_of(const world *w, const user *u) {
    return w->is_steady ? 0 : (size_t)(u->talk - w->talks) % w->n_scopes;
}

static void compose_request(world *w, user *u) {
    if (!w->is_steady) {
        u->talk = &PICK(w, w->talks);
        u->request = traffic_next(u->talk, &PICK(w, w->talks), w->machine, &w->seed);
        u->request->options.scope = scope_of(w, u);
    } else if (below(w, 4) == 0) {
        u->talk = &w->talks[1];
        u->request = traffic_next_aside(w->machine, &w->seed);
    } else {
        u->talk = &w->talks[0];
        u->request = traffic_next_steady(u->talk, w->machine, &w->seed);
    }
}

static void begin_request(world *w, user *u) {
    compose_request(w, u);
    log_write(LOG_INFO, "sim %zu: user %td sends %zu tokens of conversation %td", w->round,
              u - w->users, u->request->n_tokens, u->talk - w->talks);
    const bool is_faulty = risk_memory(w);
    const ls_status status = sim_request_submit(u->request, w->machine);
    mem_fail_after(-1);
    u->n_faults_before = w->n_faults;
    if (status != LS_OK) {
        ASSERT(is_faulty && status == LS_ERROR_MEMORY);
        w->tally->refusals++;
        sim_request_destroy(u->request);
        u->request = NULL;
    } else {
        oracle_note_submit(w->oracle, u->request);
    }
}

static void foresee(world *w, const user *u) {
    const conversation earlier = *u->talk;
    traffic_foresee(u->talk, w->machine, &w->seed);
    ls_forecast forecast;
    ls_forecast_init(&forecast);
    forecast.tokens = u->talk->tokens;
    forecast.n_tokens = u->talk->n_tokens;
    forecast.earlier = earlier.tokens;
    forecast.n_earlier = earlier.n_prompt;
    forecast.images = w->model->album->images;
    forecast.n_images = w->sees ? SIM_IMAGES : 0;
    forecast.scope = scope_of(w, u);
    forecast.delay_ms = below(w, 8) ? 0 : below(w, 100);
    log_write(LOG_INFO, "sim %zu: a forecast of %zu tokens", w->round, forecast.n_tokens);
    const bool is_faulty = risk_memory(w);
    const ls_status status = ls_precompute(w->machine->engine, &forecast, NULL);
    mem_fail_after(-1);
    ASSERT(status == LS_OK || (is_faulty && status == LS_ERROR_MEMORY));
    oracle_note_forecast(w->oracle, &forecast);
}

static void act(world *w, user *u) {
    const size_t luck = below(w, 200);
    if (u->request == NULL) {
        begin_request(w, u);
    } else if (luck == 0) {
        ls_request_cancel(u->request->handle);
    } else if (luck == 1) {
        u->wakes_at = w->round + below(w, MAX_NAP_ROUNDS);
    } else if (luck == 2 || sim_request_read(u->request, luck)) {
        end_request(w, u);
        if (w->foresees && below(w, 2)) {
            foresee(w, u);
        }
    }
}

static ls_status save_slot(world *w, size_t slot, slot_file *file, ls_error *error) {
    ls_slot_result result;
    const ls_status status = ls_slot_save(w->machine->engine, slot, file->path, &result, error);
    if (status == LS_OK) {
        *file = (slot_file){file->path, true, result.n_tokens, w->slot_talks[slot]};
        w->tally->slot_saves++;
    }
    const bool is_empty = status == LS_ERROR_INPUT && strstr(error->message, "is empty") != NULL;
    return is_empty ? LS_OK : status;
}

/* A refusal counts as success if the file gave cause for one. */
static ls_status restore_slot(world *w, size_t slot, slot_file *file, ls_error *error) {
    ls_slot_result result;
    const ls_status status = ls_slot_restore(w->machine->engine, slot, file->path, &result, error);
    if (status == LS_OK) {
        ASSERT(!file->is_whole || result.n_tokens == file->n_tokens);
        w->slot_talks[slot] = PICK(w, w->talks) = file->talk;
        w->tally->slot_restores++;
    }
    const bool is_good = file->is_whole && file->n_tokens <= w->machine->options.context_tokens;
    return is_good ? status : LS_OK;
}

static ls_status erase_slot(world *w, size_t slot, slot_file *file, ls_error *error) {
    (void)file;
    ls_slot_result result;
    w->tally->slot_erasures++;
    return ls_slot_erase(w->machine->engine, slot, &result, error);
}

static void use_slot(world *w) {
    static const struct {
        const char *name;
        ls_status (*run)(world *w, size_t slot, slot_file *file, ls_error *error);
    } COMMANDS[] = {{"save", save_slot}, {"restore", restore_slot}, {"erase", erase_slot}};
    const size_t command = below(w, COUNT_OF(COMMANDS));
    const size_t slot = below(w, w->machine->options.max_parallel);
    slot_file *file = &PICK(w, w->files);
    log_write(LOG_INFO, "sim %zu: %s slot %zu, file %td", w->round, COMMANDS[command].name, slot,
              file - w->files);
    const bool has_failing_steps = w->machine->n_failing_steps > 0;
    w->n_faults += has_failing_steps;
    oracle_note_loss(w->oracle);
    const bool is_faulty = risk_memory(w) || has_failing_steps;
    ls_error error;
    const ls_status status = COMMANDS[command].run(w, slot, file, &error);
    mem_fail_after(-1);
    if (status != LS_OK && !is_faulty) {
        fprintf(stderr, "%s\n", error.message);
        abort();
    }
}

static void damage_slot_files(world *w) {
    const size_t n_damaged = disk_damage(w->slot_folder, 4, &w->seed);
    w->tally->damaged_files += n_damaged;
    for (size_t i = 0; i < N_SLOT_FILES; i++) {
        w->files[i].is_whole &= n_damaged == 0;
    }
}

static bool step(world *w) {
    if (w->fault_rarity > 0 && below(w, 8 * w->fault_rarity) == 0) {
        w->machine->n_failing_steps = 1 + below(w, 3);
    }
    if (w->machine->n_failing_steps > 0) {
        note_fault(w);
    }
    risk_memory(w);
    const bool has_worked = machine_step(w->machine);
    mem_fail_after(-1);
    oracle_note_step(w->oracle, has_worked);
    return has_worked;
}

/* With `lets_finish`, this shows that no request starves, whoever else has stopped reading. */
static void end_all_requests(world *w, bool lets_finish) {
    w->machine->n_failing_steps = 0;
    for (size_t i = 0; i < w->n_users; i++) {
        if (lets_finish && w->users[i].request != NULL) {
            sim_request_finish(w->users[i].request, w->machine);
        }
        end_request(w, &w->users[i]);
    }
}

static void count_drafts(const world *w) {
    const machine_options *o = &w->machine->options;
    ls_drafter_info drafters[LS_MAX_DRAFTERS];
    const size_t n_drafters = ls_drafters_describe(w->machine->engine, drafters);
    for (size_t i = 0; i < size_min(n_drafters, w->machine->parts.drafters.count); i++) {
        const bool is_matching = i == 0 && o->matching != NULL;
        *(is_matching ? &w->tally->accepted_copies : &w->tally->accepted_guesses) +=
            drafters[i].n_accepted;
        w->tally->drafter_faults += drafters[i].n_faults;
        /* Not even a failed allocation or a failed step of the target is a drafter's fault. */
        ASSERT(drafters[i].n_faults == 0 || (!is_matching && o->learned != NULL));
    }
}

static void stop_machine(world *w) {
    count_drafts(w);
    w->tally->steps += w->machine->n_steps;
    const oracle_tally checked = oracle_destroy(w->oracle);
    w->tally->promised_tokens += checked.n_promised_tokens;
    w->tally->forecast_steps += checked.n_forecast_steps;
    w->tally->excused_waits += checked.n_excused_waits;
    const tiers_options sizes = w->machine->tier_sizes;
    machine_stop(w->machine);
    ASSERT(sizes.folder == NULL || w->was_tampered_with ||
           disk_measure(sizes.folder) <= sizes.disk_bytes + LOCK_FILE_BYTES);
    w->was_tampered_with = false;
}

/* A kill leaves the folder as it was before anything was shut down. */
static void restart(world *w) {
    const bool is_kill = below(w, 2);
    log_write(LOG_INFO, "sim %zu: %s", w->round, is_kill ? "kill" : "stop");
    if (is_kill) {
        disk_copy(w->cache_folder, w->spare_folder);
    }
    end_all_requests(w, !is_kill && below(w, 2));
    stop_machine(w);
    if (is_kill && os_path_kind_of(w->spare_folder) == OS_PATH_FOLDER) {
        disk_remove(w->cache_folder);
        ASSERT(rename(w->spare_folder, w->cache_folder) == 0);
    }
    ++*(is_kill ? &w->tally->kills : &w->tally->clean_restarts);
    if (below(w, 3) == 0) {
        w->tally->damaged_files += disk_damage(w->cache_folder, 4, &w->seed);
        damage_slot_files(w);
    }
    if (below(w, 10) == 0) {
        w->kind = (fake_kind)below(w, FAKE_KIND_COUNT); /* the files are now of another format */
    }
    disk_set_times(w->cache_folder, &w->seed);
    start_machine(w);
}

/* Nobody reads or asks for a while, which is when the engine writes to disk. */
static void fall_idle(world *w) {
    for (size_t n_steps = 0; step(w); n_steps++) {
        ASSERT(n_steps < MAX_BUSY_STEPS);
    }
}

static void play_round(world *w) {
    const size_t luck = below(w, 1000);
    user *u = &w->users[below(w, w->n_users)];
    if (luck < 2) {
        restart(w);
    } else if (luck < 3) {
        w->tally->damaged_files += disk_damage(w->cache_folder, 8, &w->seed);
        w->was_tampered_with = true;
    } else if (luck < 10) {
        fall_idle(w);
    } else if (luck < 30 && !w->is_steady) {
        use_slot(w);
    } else if (u->wakes_at <= w->round) {
        act(w, u);
    }
    step(w);
}

void world_run(const sim_model *source, uint64_t seed, const char *folder, world_tally *tally) {
    static const size_t FAULT_RARITIES[] = {0, 0, 4, 30};
    static const fake_kind KINDS[] = {FAKE_DENSE, FAKE_RECURRENT, FAKE_RECURRENT, FAKE_SPANLESS};
    const size_t n_blocks = mem_count_blocks();
    arena *mem = arena_create();
    world *w = arena_alloc(mem, 1, sizeof *w);
    ASSERT(w != NULL);
    *w = (world){.model = source, .seed = random_mix(seed), .tally = tally};
    w->cache_folder = arena_printf(mem, "%s/cache", folder);
    w->spare_folder = arena_printf(mem, "%s/spare", folder);
    w->slot_folder = arena_printf(mem, "%s/slots", folder);
    error_info err;
    ASSERT(os_make_folders(w->slot_folder, &err) == ERROR_NONE);
    for (size_t i = 0; i < N_SLOT_FILES; i++) {
        w->files[i].path = arena_printf(mem, "%s/%zu", w->slot_folder, i);
    }
    w->kind = PICK(w, KINDS);
    w->is_steady = below(w, 6) == 0;
    w->foresees = below(w, 2);
    w->sees = seed % 2 == 1;
    w->n_scopes = 1 + (below(w, 3) == 0);
    w->n_users = w->is_steady ? 1 : 1 + below(w, MAX_USERS);
    w->fault_rarity = PICK(w, FAULT_RARITIES);
    start_machine(w);
    for (; w->round < N_ROUNDS; w->round++) {
        play_round(w);
    }
    end_all_requests(w, true);
    stop_machine(w);
    disk_remove(w->cache_folder);
    disk_remove(w->slot_folder);
    arena_destroy(mem);
    ASSERT(mem_count_blocks() == n_blocks);
}
