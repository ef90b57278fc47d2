/* truncation.c: estimates place the cuts, and the rendered prompt decides among them. */
#include "server/api/responses/truncation.h"

#include "engine/introspect.h"
#include "server/api/info.h"
#include "server/api/responses/input.h"

enum { REPLY_SHARE = 8 /* of the context, at most */, ITEM_FRAME_TOKENS = 4 };

typedef enum { FROM_SYSTEM, FROM_USER, FROM_MODEL, FROM_TOOL } source;

static source source_of(value item) {
    const value role = value_get(item, "role");
    const value type = value_get(item, "type");
    if (value_is_text(role, "system") || value_is_text(role, "developer") ||
        value_is_text(type, "additional_tools") || value_is_text(type, "current_time_reminder")) {
        return FROM_SYSTEM;
    }
    if (value_is_text(role, "user") || value_is_text(type, "agent_message")) {
        return FROM_USER;
    }
    return type.kind == VALUE_STRING && str_ends_with(type.string, STR("_output")) ? FROM_TOOL
                                                                                   : FROM_MODEL;
}

static bool is_unread(value key) {
    static const char *const keys[] = {"id",        "call_id",   "type",   "status",
                                       "image_url", "file_data", "result", "encrypted_content"};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        if (value_is_text(key, keys[i])) {
            return true;
        }
    }
    return false;
}

/* Adds the tokens of the strings in `v`, but about `n_enough` at most for each. */
static error_code estimate(const api_request *req, value v, size_t n_enough, size_t *n_tokens,
                           error_info *err) {
    if (v.kind == VALUE_STRING) {
        token_list ids = {0};
        const error_code code =
            tokenizer_encode(engine_tokenizer(req->served->engine), v.string,
                             &(encode_options){.enough_tokens = n_enough}, &ids, err);
        *n_tokens += ids.n_ids;
        token_list_free(&ids);
        return code;
    }
    for (size_t i = 0; i < value_count(v); i++) {
        const value key = v.kind == VALUE_DICT ? value_key_at(v, i) : value_null();
        const value item = value_at(v, i);
        if (item.kind == VALUE_STRING &&
            (value_is_text(key, "image_url") || value_is_text(key, "file_data"))) {
            TRY(images_count_tokens(req, item.string, n_tokens, err));
        } else if (!is_unread(key)) {
            TRY(estimate(req, item, n_enough, n_tokens, err));
        }
    }
    return ERROR_NONE;
}

/* What remains may begin with a user's message, or with the model's turn after a result, unless
 * that would part a call from its result. NULL if memory runs out. */
static bool *find_beginnings(arena *mem, value items) {
    bool *may_begin = arena_alloc(mem, value_count(items), sizeof *may_begin);
    const value awaited = value_dict_create(mem); /* by id: whether a result still lacks its call */
    size_t n_awaited = 0;
    bool has_turn = false; /* there is something to answer from here on */
    for (size_t i = value_count(items); may_begin != NULL && i-- > 1;) {
        const value item = value_at(items, i);
        const value id = value_get(item, "call_id");
        const source from = source_of(item);
        if (id.kind == VALUE_STRING) {
            n_awaited -= value_is_text(value_get_str(awaited, id.string), "yes");
            n_awaited += from == FROM_TOOL;
            value_set_str(mem, awaited, id.string, value_text(from == FROM_TOOL ? "yes" : "no"));
        }
        has_turn |= from == FROM_USER || from == FROM_TOOL;
        const bool is_step = from == FROM_MODEL && source_of(value_at(items, i - 1)) == FROM_TOOL;
        may_begin[i] = has_turn && n_awaited == 0 && (from == FROM_USER || is_step);
    }
    return arena_failed(mem) ? NULL : may_begin;
}

/* The first beginning after each stride, and every one after the last of those. */
static error_code list_cuts(const api_request *req, value items, size_t context_tokens, value cuts,
                            error_info *err) {
    const bool *may_begin = find_beginnings(req->mem, items);
    if (may_begin == NULL) {
        return error_memory(err);
    }
    size_t n_fixed = 0;
    TRY(estimate(req, value_get(req->body, "instructions"), context_tokens, &n_fixed, err));
    TRY(estimate(req, value_get(req->body, "tools"), context_tokens, &n_fixed, err));
    size_t first = 0;
    for (; first < value_count(items) && source_of(value_at(items, first)) == FROM_SYSTEM;
         first++) {
        TRY(estimate(req, value_at(items, first), context_tokens, &n_fixed, err));
    }
    const size_t stride_tokens = (context_tokens - size_min(n_fixed, context_tokens)) / 2;
    size_t last = first;
    size_t n_since = 0;
    for (size_t i = first; i < value_count(items); i++) {
        if (i > first && may_begin[i] && n_since >= stride_tokens) {
            value_push(req->mem, cuts, fields_count(i));
            last = i;
            n_since = 0;
        }
        n_since += ITEM_FRAME_TOKENS;
        TRY(estimate(req, value_at(items, i), context_tokens, &n_since, err));
    }
    for (size_t i = last + 1; i < value_count(items); i++) {
        if (may_begin[i]) {
            value_push(req->mem, cuts, fields_count(i));
        }
    }
    return arena_failed(req->mem) ? error_memory(err) : ERROR_NONE;
}

/* Of the items before `cut`, the opening instructions stay, and so do added tools. A cut inside a
 * tool loop keeps the question that began it. */
static responses_items cut_at(arena *mem, value items, size_t cut) {
    size_t question = cut;
    while (question > 0 && source_of(value_at(items, question)) != FROM_USER) {
        question--;
    }
    const value kept = value_list_create(mem);
    bool is_opening = true;
    for (size_t i = 0; i < value_count(items); i++) {
        const value item = value_at(items, i);
        is_opening &= source_of(item) == FROM_SYSTEM;
        if (i >= cut || is_opening || (i == question && source_of(item) == FROM_USER) ||
            value_is_text(value_get(item, "type"), "additional_tools")) {
            value_push(mem, kept, item);
        }
    }
    return (responses_items){.list = kept};
}

static error_code count(api_request *req, responses_items items, size_t n_enough, size_t *n_tokens,
                        error_info *err) {
    chat_builder builder;
    responses_tools tools;
    chat_turn turn;
    TRY(responses_input_read(req, items, &builder, &tools, err));
    builder.options.enough_tokens = n_enough;
    TRY(chat_builder_prepare(&builder, NULL, &turn, err));
    *n_tokens = turn.n_tokens;
    return ERROR_NONE;
}

/* Works on a copy of the request, so that its memory and its losses do not last. */
static error_code try_cut(const api_request *req, responses_items items, size_t cut,
                          size_t room_tokens, bool *fits, error_info *err) {
    api_request trial = *req;
    trial.images = NULL;
    trial.mem = arena_create();
    if (trial.mem == NULL) {
        return error_memory(err);
    }
    arena_set_limit(trial.mem, API_MAX_MEMORY_BYTES);
    size_t n_tokens = SIZE_MAX;
    const error_code code = count(&trial, cut > 0 ? cut_at(trial.mem, items.list, cut) : items,
                                  room_tokens + 1, &n_tokens, err);
    api_request_release_images(&trial);
    arena_destroy(trial.mem);
    *fits = n_tokens <= room_tokens;
    return code == ERROR_LIMIT ? ERROR_NONE : code;
}

error_code responses_truncate(api_request *req, size_t max_reply_tokens, responses_items *items,
                              error_info *err) {
    static const field_choice modes[] = {{"auto", true}, {"disabled", false}, {0}};
    int is_allowed = false;
    TRY(field_one_of(req->body, "truncation", modes, &is_allowed, err));
    const size_t context_tokens = info_usable_context(req->served->engine);
    const size_t room_tokens =
        context_tokens - size_min(size_max(max_reply_tokens, 1), context_tokens / REPLY_SHARE);
    bool fits = true;
    TRY(is_allowed ? try_cut(req, *items, 0, room_tokens, &fits, err) : ERROR_NONE);
    const value cuts = value_list_create(req->mem);
    TRY(fits ? ERROR_NONE : list_cuts(req, items->list, context_tokens, cuts, err));
    if (value_count(cuts) == 0) {
        return ERROR_NONE;
    }
    size_t low = 0;
    for (size_t high = value_count(cuts) - 1; low < high;) {
        const size_t middle = low + (high - low) / 2;
        TRY(try_cut(req, *items, (size_t)value_at(cuts, middle).integer, room_tokens, &fits, err));
        high = fits ? middle : high;
        low = fits ? low : middle + 1;
    }
    const size_t n_given = value_count(items->list);
    *items = cut_at(req->mem, items->list, (size_t)value_at(cuts, low).integer);
    const char *what =
        arena_printf(req->mem, "%zu old input items", n_given - value_count(items->list));
    if (arena_failed(req->mem)) {
        return error_memory(err);
    }
    api_request_note_loss(req, what);
    return ERROR_NONE;
}
