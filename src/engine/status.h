/* status.h: our errors as those of the public API. */
#pragma once
#include "base/error.h"
#include "lockstep.h"

/* Copies the message, if there is one and `error` is not NULL. */
ls_status engine_status(error_code code, const error_info *err, ls_error *error);

/* For a request that was in order, and failed all the same. */
static inline error_code engine_failure_code(ls_status status) {
    return status == LS_ERROR_MEMORY ? ERROR_MEMORY : ERROR_INTERNAL;
}
