/* effort.c: the levels' names and order. */
#include "chat/effort.h"

const char *const EFFORT_NAMES[N_EFFORTS] = {"none", "minimal", "low", "medium",
                                             "high", "xhigh",   "max"};

effort_level effort_find(str name) {
    size_t level = 0;
    while (level < N_EFFORTS && !str_is(name, EFFORT_NAMES[level])) {
        level++;
    }
    return (effort_level)level;
}

effort_level effort_nearest(effort_level wanted, const bool is_taken[N_EFFORTS]) {
    if (is_taken[wanted]) {
        return wanted;
    }
    /* Thinking is then turned off by other means, and low is the least that most models know. */
    const int from = wanted == EFFORT_NONE ? EFFORT_LOW : (int)wanted;
    for (int distance = 0; distance < N_EFFORTS; distance++) {
        if (from + distance < N_EFFORTS && is_taken[from + distance]) {
            return (effort_level)(from + distance);
        }
        if (from - distance > EFFORT_NONE && is_taken[from - distance]) {
            return (effort_level)(from - distance);
        }
    }
    return N_EFFORTS;
}
