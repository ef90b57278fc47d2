/* health.c: /health. It needs no key, and waits for no step. */
#include "engine/live.h"
#include "server/fields.h"
#include "server/routes.h"

error_code health_check(call *c, error_info *err) {
    TRY(call_check_model(c, err));
    return live_check(c->served->engine, err);
}

error_code health_report(call *c, error_info *err) {
    const error_code code = health_check(c, err);
    if (code != ERROR_NONE) {
        c->fault = FAULT_UNAVAILABLE;
        return code;
    }
    return call_send_json(c, OBJECT(c->mem, {"status", value_text("ok")}), err);
}
