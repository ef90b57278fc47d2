/* status.c: the table of statuses. */
#include "engine/status.h"

#include <stdio.h>

ls_status engine_status(error_code code, const error_info *err, ls_error *error) {
    static const ls_status STATUSES[] = {
        [ERROR_NONE] = LS_OK,
        [ERROR_INPUT] = LS_ERROR_INPUT,
        [ERROR_LIMIT] = LS_ERROR_INPUT,
        [ERROR_UNSUPPORTED] = LS_ERROR_INPUT,
        [ERROR_NOT_FOUND] = LS_ERROR_IO,
        [ERROR_MEMORY] = LS_ERROR_MEMORY,
        [ERROR_IO] = LS_ERROR_IO,
        [ERROR_INTERNAL] = LS_ERROR_INTERNAL,
    };
    if (code != ERROR_NONE && error != NULL) {
        snprintf(error->message, sizeof error->message, "%s", err->message);
    }
    return STATUSES[code];
}
