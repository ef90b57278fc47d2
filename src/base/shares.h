/* shares.h: how the tasks of a job are divided among threads, which may differ in speed. The pool
 * follows these rules, and so does the benchmark that replays its schedule. */
#pragma once
#include "base/topology.h"

enum {
    MAX_SPEED_GROUPS = 8,
    SHARES_PER_TALLY = 4, /* whose finished tasks are reported to one counter */
};

/* Threads are numbered through the groups, of which the first has FULL_SPEED. */
typedef struct {
    size_t n_groups;
    struct {
        size_t n_threads;
        uint8_t speed;
    } groups[MAX_SPEED_GROUPS];
} thread_speeds;

/* Each thread takes the fastest core that is left. With more threads than cores, all are equal. */
thread_speeds shares_speeds(const topology *t, size_t n_threads);
uint8_t shares_speed_of(const thread_speeds *speeds, size_t thread);

/* Writes where each thread's share ends. No division of equal tasks is done sooner, so a slow
 * thread gets none that it would finish after the fast ones could. */
void shares_cut(const thread_speeds *speeds, size_t n_tasks, uint32_t *ends);

/* A thread takes from another's share only while so many tasks are left there. A fast thread would
 * finish fewer before a slow one has finished the first. */
static inline size_t shares_least_to_steal(uint8_t speed) {
    return size_div_up(FULL_SPEED, speed);
}
