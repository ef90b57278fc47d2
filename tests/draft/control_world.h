/* control_world.h: the controller on a simulated machine, with a fake clock and a fake drafter.
 * A seed decides everything. One world at a time. */
#pragma once
#include "draft/control/control.h"
#include "draft/fake_drafter.h"

enum { MAX_TEXT = 1 << 16, STEP_NS = 20000000 };

/* Costs are in plain steps. */
typedef struct {
    double row, tile;   /* each further row, and each further tile of 8 */
    double row_per_16k; /* what a context of 16k tokens adds to a row */
    double experts;     /* all of them, of which each further row wakes a sixteenth */
} machine;

typedef struct {
    double call, token, entry;
} drafter_costs;

#define GPU ((machine){.row = 0.01})
#define CPU ((machine){.row = 0.08})
#define SLOW ((machine){.row = 0.21})
#define DEAR ((machine){.row = 1})
#define TILED ((machine){.row = 0.02, .tile = 0.8})
#define EXPERTS ((machine){.row = 0.04, .experts = 6})

/* An MTP head, DFlash, a small draft model, and one nearly as large as the model. */
#define HEAD ((drafter_costs){0.02, 0.08, 0.002})
#define BLOCK ((drafter_costs){0.3, 0.005, 0.002})
#define MODEL ((drafter_costs){0.05, 0.2, 0.02})
#define TWIN ((drafter_costs){0.1, 0.9, 0.08})

typedef struct {
    /* Tests may change these at any time. */
    machine machine;
    fake_drafter *learned;
    ledger_entry *text;    /* [MAX_TEXT]: every prompt and its reply */
    double jitter;         /* of a step's time, relatively */
    size_t spike_rarity;   /* one step in so many is interrupted, and takes ten times as long */
    bool is_drafter_noisy; /* its times follow the load, jitter and spike as the steps' do */
    bool is_busy;          /* other programs come and go, and double all times */
    double cold_ns;        /* added to the drafter's next call */
    executor ex;           /* only its flags count */

    drafter_list drafters;
    draft_control *control;
    uint64_t now_ns, drafter_ns, seed;
    double load;
    bool is_crowded;
    /* Of the last replies: what they took, and would have taken without drafts. */
    double spent_ns, plain_ns, longest_gap_ns;
    float gain;
} world;

/* The drafter is right with a chance of `skill`, and always claims at least 0.9. */
void world_open(world *w, machine m, drafter_costs costs, float skill, bool has_suffix,
                uint64_t seed);
void world_close(world *w);
/* Within `range` of the text, the drafter's chance now varies from token to token around `skill`,
 * and its confidence roughly says so. Set all the text that is used, after any change to it. */
void world_set_skill(world *w, ledger_range range, float skill);

typedef struct {
    size_t n_prompt, n_reply;
    size_t n_cached;   /* of the prompt */
    size_t n_requests; /* 1 if 0; at most 8 */
    size_t n_unused;   /* tokens that the request allows beyond its reply */
} job;

/* Returns the speed over that of plain decoding, until the first reply ends. */
double world_reply(world *w, job j);
/* That of the best fixed depth, with a drafter that has caught up. */
double best_fixed_speed(machine m, drafter_costs costs, double skill, job j);
