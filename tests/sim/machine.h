/* machine.h: a simulated server: the real engine and tiers, with no thread and a fake clock, on the
 * fake executor or the native one. It can be stopped and started again with other limits. */
#pragma once
#include "cache/tiers/tiers.h"
#include "engine/engine.h"
#include "engine/fake_executor.h"
#include "engine/learned.h"
#include "model/model.h"
#include "sim/fake_encoder.h"

/* With no event read for this many steps, the engine is spinning. */
enum { MAX_BUSY_STEPS = 100000 };

/* What outlives machines. */
typedef struct {
    model *native; /* NULL for the fake */
    learned_drafter learned;
    value metadata;
    tokenizer *tok;
    arena *mem;
    album *album; /* NULL until it is opened */
} sim_model;

/* A NULL path gives the fake. Without `draft_path`, its network is a head in its file, if any. */
sim_model sim_model_open(const char *path, const char *draft_path);
void sim_model_open_album(sim_model *m);
void sim_model_close(sim_model *m);

typedef struct {
    fake_kind kind;
    size_t context_tokens, batch_tokens, max_parallel;
    size_t max_checkpoints;
    size_t n_affordable; /* checkpoints that the byte budget holds */
    /* The sizes of the tiers, in contexts' worth of state; 0 turns one off. */
    double ram_contexts, disk_contexts;
    const char *folder;
    drafter *matching, *learned; /* or NULL; the machine destroys them */
    bool uses_network;           /* the model's, in place of `learned` */
    size_t draft_context_tokens;
    uint64_t tick_ns; /* passes whenever the clock is read, so that is what a drafter's call
                         takes */
    bool fixed_draft_depth;
    size_t kept_images;    /* of the largest size, whose encoded rows fit; with 0 it cannot see */
    bool takes_runs_whole; /* the fake executor does */
    bool is_native;        /* whatever devices support/env_devices.h names */
} machine_options;

typedef struct {
    executor_verbs verbs; /* first, so that an executor leads back here */
    const executor_verbs *own_verbs;
    const sim_model *model;
    machine_options options;
    tiers_options tier_sizes;
    learned_drafter learned;
    exec_select *where;
    fake_encoder encoder;
    engine_parts parts;
    ls_engine *engine;
    uint64_t now_ns;
    size_t n_steps;       /* that reached the executor */
    size_t n_checkpoints; /* alive */
    size_t
        n_crowded_steps; /* grows while the checkpoints may have had to make way for each other */
    size_t n_failing_steps; /* set by the simulator: the next ones run, and then report failure */
    void (*during_step)(void *context); /* or NULL; before the executor runs */
    void *context;
} machine;

machine *machine_start(const sim_model *source, machine_options options);
/* As engine_step, and asserts that every budget holds. */
bool machine_step(machine *m);
/* Release all requests first. Asserts that the engine has given all state back. */
void machine_stop(machine *m);
