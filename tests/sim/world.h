/* world.h: one run of the simulator. The seed decides the limits, the traffic and the faults.
 * A mismatch with a cold run, a broken budget, needless work, a stall or a leak aborts. */
#pragma once
#include "sim/machine.h"

/* Each must be above 0 after a fair number of worlds, or the simulator has stopped reaching it. */
// clang-format off
#define WORLD_COUNTS(X) \
    X(steps) X(requests) X(reused_tokens) X(accepted_drafts) X(context_shifts) \
    X(accepted_copies) X(accepted_guesses) X(drafter_faults) \
    X(hang_ups) X(cancels) X(errors) X(refusals) X(stops) X(ends) X(full_contexts) \
    X(memory_hits) X(ram_hits) X(disk_hits) X(evicted_misses) \
    X(promised_tokens) X(excused_waits) X(forecast_steps) X(encoded_images) X(reused_images) \
    X(clean_restarts) X(kills) X(damaged_files) X(slot_saves) X(slot_restores) X(slot_erasures)
// clang-format on

typedef struct {
#define X(name) size_t name;
    WORLD_COUNTS(X)
#undef X
    uint64_t digest; /* of all that happened, and when: equal if a run has replayed exactly */
} world_tally;

/* `folder` is scratch space. Each request and restart is logged at LOG_INFO. */
void world_run(const sim_model *source, uint64_t seed, const char *folder, world_tally *tally);
