/* expert_policy.h: which experts of some layers a cache with a fixed number of slots holds.
 *
 * It keeps those that are likeliest to be used soon. An expert's chance is a weighted sum of how
 * often it was used over several spans of time, and the weights are fitted to the routing as it is
 * seen. So it acts as LRU where recent use tells most, and as LFU where popularity does.
 *
 * A device computes some slot in place of each miss, and drops the result. Such a *stand-in* holds
 * an expert like any other, but is never being filled.
 *
 * It moves no bytes and reads no clock. Only creating allocates. One thread at a time. */
#pragma once
#include "base/common.h"

enum { NO_SLOT = -1 };

typedef struct expert_policy expert_policy;

typedef struct {
    size_t layer, expert, slot;
} expert_fill;

/* An expert counts once for each visit, however many rows use it. */
typedef struct {
    uint64_t n_hits, n_misses, n_fills, n_evictions;
} expert_tally;

/* NULL if memory is short. There are as many stand-ins as a row uses experts, and more slots. */
expert_policy *expert_policy_create(size_t n_layers, size_t n_experts, size_t n_slots,
                                    size_t n_used) MUST_USE;
void expert_policy_destroy(expert_policy *p);

/* NO_SLOT unless the expert's weights are in a slot, whole. */
int32_t expert_policy_slot(const expert_policy *p, size_t layer, size_t expert);
/* Distinct slots for the next visit. */
const int32_t *expert_policy_stand_ins(const expert_policy *p);
/* Records the experts that one step's rows use in a layer. */
void expert_policy_visit(expert_policy *p, size_t layer, const int32_t *experts, size_t n_experts);
/* Gives a slot to the best miss of the last visit, if it is worth one. No hit or stand-in of that
 * visit is evicted. The slot serves nobody, and is not given again, until it is reported filled. */
bool expert_policy_admit(expert_policy *p, expert_fill *out);
void expert_policy_filled(expert_policy *p, expert_fill fill);

expert_tally expert_policy_tally(const expert_policy *p);
