/* cases.h: the requests of `lockstep check`, each of which takes another way through the state. */
#pragma once
#include "cli/commands/check/trace.h"

enum { CHECK_MAX_CASES = 7 };

typedef struct {
    const char *name;
    trace result;
    const char *detail; /* "412 tokens reused" */
    bool took_its_way;  /* false where, say, flags turn checkpoints off */
} check_case;

typedef struct {
    double prefill, decode; /* tokens a second */
} check_speeds;

typedef struct {
    check_case items[CHECK_MAX_CASES];
    size_t count;
} check_cases;

/* The engine must have a drafter that copies text, and verify drafts whether or not they pay. */
MUST_USE error_code check_cases_run(arena *mem, ls_engine *engine, check_cases *out,
                                    error_info *err);
/* Times the cases' prompt from nothing, and `n_decoded` tokens after it, without drafts. */
MUST_USE error_code check_cases_time(ls_engine *engine, const check_cases *cases, size_t n_decoded,
                                     check_speeds *out, error_info *err);
