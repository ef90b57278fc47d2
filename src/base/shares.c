/* shares.c: divides tasks by the threads' speeds. */
#include "base/shares.h"

thread_speeds shares_speeds(const topology *t, size_t n_threads) {
    if (n_threads > t->n_cores) {
        return (thread_speeds){1, {{n_threads, FULL_SPEED}}};
    }
    thread_speeds speeds = {0};
    for (size_t i = 0; i < n_threads; i++) {
        const bool is_new = i == 0 || t->core_speeds[i] != t->core_speeds[i - 1];
        speeds.n_groups += is_new && speeds.n_groups < MAX_SPEED_GROUPS;
        speeds.groups[speeds.n_groups - 1].n_threads++;
        speeds.groups[speeds.n_groups - 1].speed = t->core_speeds[i];
    }
    return speeds;
}

uint8_t shares_speed_of(const thread_speeds *speeds, size_t thread) {
    size_t g = 0;
    for (; thread >= speeds->groups[g].n_threads; g++) {
        thread -= speeds->groups[g].n_threads;
    }
    return speeds->groups[g].speed;
}

/* The group whose threads would finish one more task first. */
static size_t soonest_group(const thread_speeds *speeds, const size_t *n_each) {
    size_t best = 0;
    for (size_t g = 1; g < speeds->n_groups; g++) {
        if ((n_each[g] + 1) * speeds->groups[best].speed <
            (n_each[best] + 1) * speeds->groups[g].speed) {
            best = g;
        }
    }
    return best;
}

void shares_cut(const thread_speeds *speeds, size_t n_tasks, uint32_t *ends) {
    size_t total_speed = 0;
    for (size_t g = 0; g < speeds->n_groups; g++) {
        total_speed += speeds->groups[g].n_threads * speeds->groups[g].speed;
    }
    ASSERT(total_speed > 0);
    size_t n_each[MAX_SPEED_GROUPS] = {0};
    size_t n_left = n_tasks;
    for (size_t g = 0; g < speeds->n_groups; g++) {
        n_each[g] = n_tasks * speeds->groups[g].speed / total_speed;
        n_left -= n_each[g] * speeds->groups[g].n_threads;
    }
    size_t last = soonest_group(speeds, n_each);
    for (; n_left >= speeds->groups[last].n_threads; last = soonest_group(speeds, n_each)) {
        n_left -= speeds->groups[last].n_threads;
        n_each[last]++;
    }
    size_t end = 0;
    for (size_t g = 0; g < speeds->n_groups; g++) {
        for (size_t i = 0; i < speeds->groups[g].n_threads; i++) {
            end += n_each[g] + (g == last && i < n_left);
            *ends++ = (uint32_t)end;
        }
    }
}
