/* slots.c: llama-server's /slots: a list, and save, restore and erase for one of them. */
#include "base/os.h"
#include "base/utf8.h"
#include "server/fields.h"
#include "server/routes.h"

/* Leaves room for the suffix of a file that is being written. */
enum { MAX_NAME_BYTES = 200, MAX_SLOT_DIGITS = 9 };

typedef struct {
    const char *name;
    ls_status (*run)(ls_engine *engine, size_t slot, const char *path, ls_slot_result *result,
                     ls_error *error);
    const char *tokens_field, *bytes_field, *time_field;
} file_action;

static const file_action FILE_ACTIONS[] = {
    {"save", ls_slot_save, "n_saved", "n_written", "save_ms"},
    {"restore", ls_slot_restore, "n_restored", "n_read", "restore_ms"},
};

static error_code code_of(ls_status status, const ls_error *error, error_info *err) {
    if (status == LS_OK) {
        return ERROR_NONE;
    }
    const bool is_callers = status == LS_ERROR_INPUT || status == LS_ERROR_CONTEXT;
    return error_set(err, is_callers ? ERROR_INPUT : ERROR_IO, "%s", error->message);
}

error_code slots_list(call *c, error_info *err) {
    arena *mem = c->mem;
    const ls_engine_info *info = ls_engine_describe(c->served->engine);
    ls_slot_info *slots = arena_alloc(mem, info->max_parallel, sizeof *slots);
    if (slots == NULL) {
        return error_memory(err);
    }
    ls_slots_describe(c->served->engine, slots);
    const value list = value_list_create(mem);
    for (size_t i = 0; i < info->max_parallel; i++) {
        const value next = OBJECT(mem, {"has_next_token", value_bool(slots[i].is_running)},
                                  {"n_decoded", fields_count(slots[i].n_generated)});
        value_push(mem, list,
                   OBJECT(mem, {"id", fields_count(i)},
                          {"n_ctx", fields_count(info->context_tokens)},
                          {"speculative", value_bool(strcmp(info->drafter, "none") != 0)},
                          {"is_processing", value_bool(slots[i].is_running)},
                          {"n_prompt_tokens", fields_count(slots[i].n_tokens)},
                          {"next_token", fields_list_of(mem, next)}));
    }
    return call_send_json(c, list, err);
}

static error_code read_slot(const char *path, size_t *slot, error_info *err) {
    const char *digits = strrchr(path, '/') + 1;
    const size_t n_digits = strspn(digits, "0123456789");
    if (n_digits == 0 || n_digits > MAX_SLOT_DIGITS || digits[n_digits] != '\0') {
        return error_set(err, ERROR_INPUT, "'%.40s' is not the number of a slot", digits);
    }
    *slot = 0;
    for (size_t i = 0; i < n_digits; i++) {
        *slot = *slot * 10 + (size_t)(digits[i] - '0');
    }
    return ERROR_NONE;
}

static str read_action(const char *query) {
    const str key = STR("action=");
    for (;; query++) {
        const str pair = {query, strcspn(query, "&")};
        if (str_starts_with(pair, key)) {
            return str_slice(pair, key.len, pair.len);
        }
        query += pair.len;
        if (*query == '\0') {
            return STR("");
        }
    }
}

static error_code read_name(value body, str *name, error_info *err) {
    TRY(field_require(body, "filename", err));
    TRY(field_text(body, "filename", name, err));
    bool is_plain =
        name->len > 0 && name->len <= MAX_NAME_BYTES && name->ptr[0] != '.' && utf8_is_valid(*name);
    for (size_t i = 0; is_plain && i < name->len; i++) {
        const uint8_t byte = (uint8_t)name->ptr[i];
        is_plain = byte >= ' ' && byte != 0x7F && byte != '/' && byte != '\\';
    }
    if (!is_plain) {
        return error_set(err, ERROR_INPUT,
                         "'filename' must be 1 to %d bytes, with no slash, control character or "
                         "leading dot, not '%.*s'",
                         MAX_NAME_BYTES, (int)size_min(name->len, MAX_NAME_BYTES), name->ptr);
    }
    return ERROR_NONE;
}

static error_code run_on_file(call *c, const file_action *action, size_t slot, error_info *err) {
    arena *mem = c->mem;
    str name = {0};
    TRY(read_name(c->body, &name, err));
    const char *path = arena_printf(mem, "%s/%.*s", c->served->slot_folder, STR_ARG(name));
    if (path == NULL) {
        return error_memory(err);
    }
    const uint64_t begin_ns = os_now_ns();
    ls_slot_result result;
    ls_error error;
    TRY(code_of(action->run(c->served->engine, slot, path, &result, &error), &error, err));
    strbuf_printf(&c->summary, ": %s, %zu tokens", action->name, result.n_tokens);
    const value timings =
        OBJECT(mem, {action->time_field, value_float((double)(os_now_ns() - begin_ns) * 1e-6)});
    const value computed = fields_if(result.n_computed > 0, fields_count(result.n_computed));
    const value body = OBJECT(mem, {"id_slot", fields_count(slot)}, {"filename", value_str(name)},
                              {action->tokens_field, fields_count(result.n_tokens)},
                              {action->bytes_field, fields_count(result.n_bytes)},
                              {"n_recomputed", computed}, {"timings", timings});
    return call_send_json(c, body, err);
}

static error_code erase(call *c, size_t slot, error_info *err) {
    ls_slot_result result;
    ls_error error;
    TRY(code_of(ls_slot_erase(c->served->engine, slot, &result, &error), &error, err));
    strbuf_printf(&c->summary, ": erase, %zu tokens", result.n_tokens);
    const value body = OBJECT(c->mem, {"id_slot", fields_count(slot)},
                              {"n_erased", fields_count(result.n_tokens)});
    return call_send_json(c, body, err);
}

error_code slots_act(call *c, error_info *err) {
    if (c->served->slot_folder == NULL) {
        return error_set(err, ERROR_UNSUPPORTED,
                         "actions on slots need a server started with --slot-save-path");
    }
    size_t slot = 0;
    TRY(read_slot(c->request->path, &slot, err));
    const str action = read_action(c->request->query);
    for (size_t i = 0; i < COUNT_OF(FILE_ACTIONS); i++) {
        if (str_is(action, FILE_ACTIONS[i].name)) {
            return run_on_file(c, &FILE_ACTIONS[i], slot, err);
        }
    }
    if (!str_is(action, "erase")) {
        return error_set(err, ERROR_INPUT, "'action' must be save, restore or erase, not '%.*s'",
                         (int)size_min(action.len, 40), action.ptr);
    }
    return erase(c, slot, err);
}
