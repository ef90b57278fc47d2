/* request.c: the blocking loop over a request's events that the commands share. */
#include "cli/commands/request.h"

enum { QUIET_MS = 100 };

error_code request_run(ls_engine *engine, const ls_request_options *options,
                       request_observer *observe, void *context, ls_usage *usage, error_info *err) {
    ls_request *request = NULL;
    ls_error error;
    const ls_status status = ls_submit(engine, options, &request, &error);
    if (status != LS_OK) {
        return error_set(err, status == LS_ERROR_CONTEXT ? ERROR_LIMIT : ERROR_INPUT, "%s",
                         error.message);
    }
    const ls_event *event = NULL;
    do {
        event = ls_request_next(request, observe != NULL ? QUIET_MS : -1);
        if (observe != NULL && !observe(context, event) &&
            (event == NULL || event->kind != LS_EVENT_DONE)) {
            ls_request_cancel(request);
            event = NULL;
        }
    } while (event == NULL || event->kind != LS_EVENT_DONE);
    *usage = event->usage;
    const error_code code = event->finish == LS_FINISH_ERROR
                                ? error_set(err, ERROR_INTERNAL, "%s", event->message)
                                : ERROR_NONE;
    ls_request_release(request);
    return code;
}
