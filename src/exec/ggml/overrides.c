/* overrides.c: matches the patterns of -ot against the names of matrices. */
#include "exec/ggml/overrides.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "base/log.h"

static bool matches(const pcre2_code *pattern, pcre2_match_data *match, const op *o) {
    op_tensor tensors[MAX_OP_TENSORS];
    for (size_t i = op_tensors(o, tensors); i-- > 0;) {
        if (tensors[i].is_matrix && pcre2_match(pattern, (PCRE2_SPTR)tensors[i].tensor->name,
                                                PCRE2_ZERO_TERMINATED, 0, 0, match, NULL) >= 0) {
            return true;
        }
    }
    return false;
}

static error_code apply_rule(str text, size_t device, const program *prog, uint8_t *devices,
                             error_info *err) {
    int fault = 0;
    PCRE2_SIZE offset = 0;
    pcre2_code *pattern = pcre2_compile((PCRE2_SPTR)text.ptr, text.len, 0, &fault, &offset, NULL);
    if (pattern == NULL) {
        PCRE2_UCHAR cause[128];
        pcre2_get_error_message(fault, cause, sizeof cause);
        return error_set(err, ERROR_INPUT, "-ot: '%.*s': %s", STR_ARG(text), (const char *)cause);
    }
    pcre2_match_data *match = pcre2_match_data_create(1, NULL);
    bool has_matched = false;
    for (size_t i = 0; match != NULL && i < prog->n_ops; i++) {
        if (matches(pattern, match, &prog->ops[i])) {
            has_matched = true;
            devices[i] = devices[i] == NO_OVERRIDE ? (uint8_t)device : devices[i];
        }
    }
    const error_code code = match != NULL ? ERROR_NONE : error_memory(err);
    pcre2_match_data_free(match);
    pcre2_code_free(pattern);
    if (!has_matched) {
        log_write(LOG_WARNING, "-ot: '%.*s' matches no matrix that can move", STR_ARG(text));
    }
    return code;
}

error_code overrides_apply(const driver *d, const char *rules, const program *prog,
                           uint8_t *devices, error_info *err) {
    memset(devices, NO_OVERRIDE, prog->n_ops);
    for (str rule; devices_next_item(&rules, ",", &rule);) {
        size_t length = rule.len;
        while (length > 0 && rule.ptr[length - 1] != '=') {
            length--;
        }
        if (length == 0) {
            return error_set(err, ERROR_INPUT, "-ot: '%.*s' is not PATTERN=DEVICE", STR_ARG(rule));
        }
        const str name = str_slice(rule, length, rule.len);
        const bool is_host = str_find(name, STR("_Host"), 0) != SIZE_MAX;
        const size_t device = is_host ? d->n_devices - 1 : devices_find(d, name);
        if (device == SIZE_MAX) {
            return error_set(err, ERROR_INPUT,
                             "-ot: there is no device '%.*s' (see --list-devices)", STR_ARG(name));
        }
        TRY(apply_rule(str_slice(rule, 0, length - 1), device, prog, devices, err));
    }
    return ERROR_NONE;
}
