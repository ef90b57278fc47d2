/* expert_policy_tool.c: replays routing through the expert cache's policy, and prints its tally as
 * JSON. A copy of the slots shows that every hit finds its own expert, and that no stand-in is
 * being filled.
 *
 *   expert_policy_tool N_LAYERS N_EXPERTS N_IDS N_SLOTS N_USED MAX_FILLS < TRACE
 *
 * The trace is int32 [steps][N_LAYERS][N_IDS]. As with a bus that is busy all the time, a fill ends
 * only with its step, and at most MAX_FILLS begin in a step, spread over its layers. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/mem.h"
#include "exec/ggml/expert_policy.h"

typedef struct {
    size_t n_layers, n_experts, n_ids, n_slots, n_used, max_fills;
    expert_policy *policy;
    expert_fill *contents; /* of each slot */
    size_t *read_at;       /* the visit that last read each slot */
    expert_fill *fills;
    size_t n_fills, n_visits;
} replay;

static void visit(replay *r, size_t layer, const int32_t *ids) {
    r->n_visits++;
    for (size_t i = 0; i < r->n_used; i++) {
        const int32_t slot = expert_policy_stand_ins(r->policy)[i];
        ASSERT(r->contents[slot].layer != SIZE_MAX && r->read_at[slot] != r->n_visits);
        r->read_at[slot] = r->n_visits;
    }
    for (size_t i = 0; i < r->n_ids; i++) {
        const int32_t slot = expert_policy_slot(r->policy, layer, (size_t)ids[i]);
        if (slot != NO_SLOT) {
            ASSERT(r->contents[slot].layer == layer && r->contents[slot].expert == (size_t)ids[i]);
            r->read_at[slot] = r->n_visits;
        }
    }
    expert_policy_visit(r->policy, layer, ids, r->n_ids);
    while (r->n_fills < r->max_fills * (layer + 1) / r->n_layers &&
           expert_policy_admit(r->policy, &r->fills[r->n_fills])) {
        const size_t slot = r->fills[r->n_fills++].slot;
        ASSERT(slot < r->n_slots && r->read_at[slot] != r->n_visits);
        r->contents[slot].layer = SIZE_MAX;
    }
}

static void end_step(replay *r) {
    for (const expert_fill *fill = r->fills; fill < r->fills + r->n_fills; fill++) {
        ASSERT(r->contents[fill->slot].layer == SIZE_MAX);
        r->contents[fill->slot] = *fill;
        expert_policy_filled(r->policy, *fill);
    }
    r->n_fills = 0;
}

int main(int argc, char **argv) {
    ASSERT(argc == 7);
    replay r = {0};
    size_t *const numbers[] = {&r.n_layers, &r.n_experts, &r.n_ids,
                               &r.n_slots,  &r.n_used,    &r.max_fills};
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        *numbers[i] = strtoul(argv[i + 1], NULL, 10);
    }
    r.policy = expert_policy_create(r.n_layers, r.n_experts, r.n_slots, r.n_used);
    r.contents = mem_alloc(r.n_slots, sizeof *r.contents);
    r.read_at = mem_alloc(r.n_slots, sizeof *r.read_at);
    r.fills = mem_alloc(r.max_fills, sizeof *r.fills);
    int32_t *ids = mem_alloc(r.n_ids, sizeof *ids);
    while (fread(ids, sizeof *ids, r.n_ids, stdin) == r.n_ids) {
        visit(&r, r.n_visits % r.n_layers, ids);
        if (r.n_visits % r.n_layers == 0) {
            end_step(&r);
        }
    }
    const expert_tally t = expert_policy_tally(r.policy);
    printf("{\"hits\": %" PRIu64 ", \"misses\": %" PRIu64 ", \"fills\": %" PRIu64
           ", \"evictions\": %" PRIu64 "}\n",
           t.n_hits, t.n_misses, t.n_fills, t.n_evictions);
    expert_policy_destroy(r.policy);
    mem_free(r.contents);
    mem_free(r.read_at);
    mem_free(r.fills);
    mem_free(ids);
    return 0;
}
