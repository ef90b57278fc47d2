/* effort.h: the levels of reasoning effort, and the nearest one that a template takes. */
#pragma once
#include "base/str.h"

typedef enum {
    EFFORT_NONE,
    EFFORT_MINIMAL,
    EFFORT_LOW,
    EFFORT_MEDIUM,
    EFFORT_HIGH,
    EFFORT_XHIGH,
    EFFORT_MAX,
    N_EFFORTS,
} effort_level;

extern const char *const EFFORT_NAMES[N_EFFORTS];

effort_level effort_find(str name); /* N_EFFORTS if there is no such level */
/* Of two that are as near, the higher; never none, unless that is wanted. N_EFFORTS if no level is
 * taken. */
effort_level effort_nearest(effort_level wanted, const bool is_taken[N_EFFORTS]);
