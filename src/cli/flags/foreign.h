/* foreign.h: the flags of llama-server and its forks that have no meaning here. */
#pragma once
#include "base/common.h"

enum { FOREIGN_OPTIONAL_VALUE = -1 };

/* Lists are separated by ", ". */
typedef struct {
    const char *names;     /* one that ends in '*' stands for all that begin so */
    int n_values;          /* or FOREIGN_OPTIONAL_VALUE */
    const char *variables; /* as for flag_variable_name; or NULL */
    const char *reason;
    /* To ignore it would change results, or weaken access control. */
    bool is_refused;
    const char *harmless; /* the values with which it is only ignored after all; or NULL */
} foreign_flag;

/* The first row that has a name counts. */
extern const foreign_flag foreign_flags[];
extern const size_t foreign_flags_count;
