/* fault.c: each fault's HTTP status and name. */
#include "server/fault.h"

static const struct {
    int status;
    const char *name;
} FAULTS[FAULT_COUNT] = {
    [FAULT_INVALID] = {400, "invalid_request_error"},
    [FAULT_UNSUPPORTED] = {400, "not_supported_error"},
    [FAULT_CONTEXT] = {400, "exceed_context_size_error"},
    [FAULT_NOT_FOUND] = {404, "not_found_error"},
    [FAULT_METHOD] = {405, "invalid_request_error"},
    [FAULT_HUNG_UP] = {499, "client_closed_request"},
    [FAULT_UNAVAILABLE] = {503, "unavailable_error"},
    [FAULT_SERVER] = {500, "server_error"},
    [FAULT_NO_KEY] = {401, "authentication_error"},
    [FAULT_FORBIDDEN] = {403, "permission_error"},
    [FAULT_TIMEOUT] = {408, "timeout_error"},
    [FAULT_BODY_SIZE] = {413, "request_too_large"},
    [FAULT_HEAD_SIZE] = {431, "request_too_large"},
    [FAULT_ENCODING] = {415, "invalid_request_error"},
};

fault_kind fault_of_code(error_code code) {
    static const fault_kind OF_CODE[] = {
        [ERROR_INPUT] = FAULT_INVALID,           [ERROR_LIMIT] = FAULT_INVALID,
        [ERROR_UNSUPPORTED] = FAULT_UNSUPPORTED, [ERROR_NOT_FOUND] = FAULT_NOT_FOUND,
        [ERROR_MEMORY] = FAULT_UNAVAILABLE,      [ERROR_IO] = FAULT_SERVER,
        [ERROR_INTERNAL] = FAULT_SERVER,
    };
    return OF_CODE[code];
}

int fault_status(fault_kind fault) {
    return FAULTS[fault].status;
}

const char *fault_name(fault_kind fault) {
    return FAULTS[fault].name;
}
