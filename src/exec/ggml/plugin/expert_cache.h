/* expert_cache.h: copies of the host's most used experts on their devices.
 *
 * Threads of its own fill the slots, so a step never waits for one: it has the host compute what is
 * not there yet. These functions are for the thread that steps. */
#pragma once
#include "exec/ggml/expert_policy.h"
#include "exec/ggml/plugin/network.h"

/* Makes the slots of the op's group the op's matrices. They are allocated with the state. */
MUST_USE error_code expert_cache_declare(network *net, size_t op_index, error_info *err);
/* Once the host has the experts. Leaves `net->cache` NULL if no op has slots. */
MUST_USE error_code expert_cache_start(network *net, error_info *err);
void expert_cache_stop(expert_cache *c);

/* Brings in the slots that have been filled since the last call. */
void expert_cache_collect(expert_cache *c);
int32_t expert_cache_slot(const expert_cache *c, size_t op_index, size_t expert); /* or NO_SLOT */
/* Replaces each NO_SLOT among one row's slots with one that the device may read. */
void expert_cache_stand_in(const expert_cache *c, size_t op_index, int32_t *slots);
/* Counts a step's experts, and starts fills for some of the misses. The device must be done with
 * every slot but those of these experts, and their stand-ins. */
void expert_cache_visit(expert_cache *c, size_t op_index, const int32_t *experts, size_t n_experts);
