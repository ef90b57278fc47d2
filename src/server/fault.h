/* fault.h: the ways in which a request fails. Each protocol has its own words for them. */
#pragma once
#include "base/error.h"

typedef enum {
    FAULT_FROM_CODE, /* whichever the error's code implies */
    FAULT_INVALID,
    FAULT_UNSUPPORTED,
    FAULT_CONTEXT,
    FAULT_NOT_FOUND,
    FAULT_METHOD,
    FAULT_HUNG_UP,
    FAULT_UNAVAILABLE,
    FAULT_SERVER,
    FAULT_NO_KEY,
    FAULT_FORBIDDEN,
    FAULT_TIMEOUT,
    FAULT_BODY_SIZE,
    FAULT_HEAD_SIZE,
    FAULT_ENCODING,
    FAULT_COUNT,
} fault_kind;

fault_kind fault_of_code(error_code code);
int fault_status(fault_kind fault);
/* For the log. They are llama-server's names. */
const char *fault_name(fault_kind fault);
