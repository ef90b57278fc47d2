/* slots.c: llama-server's /slots: a list, and save, restore and erase for one of them. Each API
 * key has its own slots, and its own folder for their files. */
#include <inttypes.h>

#include "base/os.h"
#include "base/utf8.h"
#include "server/fields.h"
#include "server/routes.h"

/* Leaves room for the suffix of a file that is being written. */
enum { MAX_NAME_BYTES = 200, MAX_SLOT_DIGITS = 9 };

#define KEY_FOLDER "key-%016" PRIx64

static error_code own_folder(const api_request *req, const char **out, error_info *err) {
    const char *top = req->served->slot_folder;
    *out =
        req->who.scope == 0 ? top : arena_printf(req->mem, "%s/" KEY_FOLDER, top, req->who.scope);
    return *out != NULL ? ERROR_NONE : error_memory(err);
}

static error_code path_in(const api_request *req, const char *folder, str name, const char **out,
                          error_info *err) {
    *out = arena_printf(req->mem, "%s/%.*s", folder, STR_ARG(name));
    return *out != NULL ? ERROR_NONE : error_memory(err);
}

static error_code path_to_save(const api_request *req, str name, const char **out,
                               error_info *err) {
    const char *folder = NULL;
    TRY(own_folder(req, &folder, err));
    if (req->who.scope != 0) {
        TRY(os_make_private_folder(folder, err));
    }
    return path_in(req, folder, name, out, err);
}

/* A file outside the keys' folders does not say whose it is, so only a server's sole key may read
 * it. The others are not told whether it exists. */
static error_code path_to_restore(const api_request *req, str name, const char **out,
                                  error_info *err) {
    const char *folder = NULL;
    TRY(own_folder(req, &folder, err));
    TRY(path_in(req, folder, name, out, err));
    if (req->who.scope == 0 || os_path_kind_of(*out) != OS_PATH_MISSING) {
        return ERROR_NONE;
    }
    if (!req->who.is_isolated) {
        return path_in(req, req->served->slot_folder, name, out, err);
    }
    return error_set(err, ERROR_INPUT,
                     "this API key has no saved slot '%.*s'. One that was saved outside the key's "
                     "folder must be moved into " KEY_FOLDER " under --slot-save-path",
                     STR_ARG(name), req->who.scope);
}

typedef struct {
    const char *name;
    error_code (*find_path)(const api_request *req, str name, const char **out, error_info *err);
    ls_status (*run)(ls_engine *engine, uint64_t scope, size_t slot, const char *path,
                     ls_slot_result *result, ls_error *error);
    const char *tokens_field, *bytes_field, *time_field;
} file_action;

static const file_action FILE_ACTIONS[] = {
    {"save", path_to_save, ls_scope_slot_save, "n_saved", "n_written", "save_ms"},
    {"restore", path_to_restore, ls_scope_slot_restore, "n_restored", "n_read", "restore_ms"},
};

static error_code code_of(ls_status status, const ls_error *error, error_info *err) {
    if (status == LS_OK) {
        return ERROR_NONE;
    }
    const bool is_own = status == LS_ERROR_INPUT || status == LS_ERROR_CONTEXT;
    const error_code code = status == LS_ERROR_MEMORY ? ERROR_MEMORY : ERROR_IO;
    return error_set(err, is_own ? ERROR_INPUT : code, "%s", error->message);
}

error_code slots_list(api_request *req, error_info *err) {
    arena *mem = req->mem;
    const ls_engine_info *info = ls_engine_describe(req->served->engine);
    ls_slot_info *slots = arena_alloc(mem, info->max_parallel, sizeof *slots);
    if (slots == NULL) {
        return error_memory(err);
    }
    ls_scope_slots_describe(req->served->engine, req->who.scope, slots);
    const value list = value_list_create(mem);
    for (size_t i = 0; i < info->max_parallel; i++) {
        const value next = OBJECT(mem, {"has_next_token", value_bool(slots[i].is_running)},
                                  {"n_decoded", fields_count(slots[i].n_generated)});
        value_push(mem, list,
                   OBJECT(mem, {"id", fields_count(i)},
                          {"n_ctx", fields_count(req->served->defaults.context_tokens)},
                          {"speculative", value_bool(strcmp(info->drafter, "none") != 0)},
                          {"is_processing", value_bool(slots[i].is_running)},
                          {"n_prompt_tokens", fields_count(slots[i].n_tokens)},
                          {"next_token", fields_list_of(mem, next)}));
    }
    return api_request_send_json(req, list, err);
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

static error_code run_on_file(api_request *req, const file_action *action, size_t slot,
                              error_info *err) {
    arena *mem = req->mem;
    str name = {0};
    TRY(read_name(req->body, &name, err));
    const char *path = NULL;
    TRY(action->find_path(req, name, &path, err));
    const uint64_t begin_ns = os_now_ns();
    ls_slot_result result;
    ls_error error;
    TRY(code_of(action->run(req->served->engine, req->who.scope, slot, path, &result, &error),
                &error, err));
    strbuf_printf(&req->summary, ": %s, %zu tokens", action->name, result.n_tokens);
    const value timings =
        OBJECT(mem, {action->time_field, value_float((double)(os_now_ns() - begin_ns) * 1e-6)});
    const value computed = fields_if(result.n_computed > 0, fields_count(result.n_computed));
    const value body = OBJECT(mem, {"id_slot", fields_count(slot)}, {"filename", value_str(name)},
                              {action->tokens_field, fields_count(result.n_tokens)},
                              {action->bytes_field, fields_count(result.n_bytes)},
                              {"n_recomputed", computed}, {"timings", timings});
    return api_request_send_json(req, body, err);
}

static error_code erase(api_request *req, size_t slot, error_info *err) {
    ls_slot_result result;
    ls_error error;
    TRY(code_of(ls_scope_slot_erase(req->served->engine, req->who.scope, slot, &result, &error),
                &error, err));
    strbuf_printf(&req->summary, ": erase, %zu tokens", result.n_tokens);
    const value body = OBJECT(req->mem, {"id_slot", fields_count(slot)},
                              {"n_erased", fields_count(result.n_tokens)});
    return api_request_send_json(req, body, err);
}

error_code slots_act(api_request *req, error_info *err) {
    if (req->served->slot_folder == NULL) {
        return error_set(err, ERROR_UNSUPPORTED,
                         "actions on slots need a server started with --slot-save-path");
    }
    size_t slot = 0;
    TRY(read_slot(req->http->path, &slot, err));
    const str action = read_action(req->http->query);
    for (size_t i = 0; i < COUNT_OF(FILE_ACTIONS); i++) {
        if (str_is(action, FILE_ACTIONS[i].name)) {
            return run_on_file(req, &FILE_ACTIONS[i], slot, err);
        }
    }
    if (!str_is(action, "erase")) {
        return error_set(err, ERROR_INPUT, "'action' must be save, restore or erase, not '%.*s'",
                         (int)size_min(action.len, 40), action.ptr);
    }
    return erase(req, slot, err);
}
