/* health.c: /health. It needs no key, and waits for no step. */
#include "engine/live.h"
#include "server/fields.h"
#include "server/routes.h"

error_code health_check(api_request *req, error_info *err) {
    TRY(api_request_check_model(req, err));
    return live_check(req->served->engine, err);
}

error_code health_report(api_request *req, error_info *err) {
    const error_code code = health_check(req, err);
    if (code != ERROR_NONE) {
        req->fault = FAULT_UNAVAILABLE;
        return code;
    }
    return api_request_send_json(req, OBJECT(req->mem, {"status", value_text("ok")}), err);
}
