/* stored.c: what reads the store: references in a request, and the routes of a stored response. */
#include "server/api/responses/stored.h"

#include "base/json.h"
#include "server/fields.h"
#include "server/old_images.h"
#include "server/routes.h"

#define NOT_STORED                                                                                 \
    " '%.*s' not found. It was not stored for this API key, was deleted, has made way for newer "  \
    "ones, or is from before the server started"
#define SEND_ALL ": send the whole conversation"
#define ID_ARG(id) (int)size_min((id).len, 64), (id).ptr

enum { DEFAULT_PAGE_ITEMS = 20, MAX_PAGE_ITEMS = 100 };

typedef struct {
    const api_request *req;
    value list;
} item_list;

static error_code add_item(void *context, value item, error_info *err) {
    const item_list *items = context;
    const value type = value_get(item, "type");
    const bool is_bare_id = !value_is_set(type) && !value_is_set(value_get(item, "role")) &&
                            value_is_set(value_get(item, "id"));
    if (is_bare_id || value_is_text(type, "item_reference")) {
        str id = {0};
        TRY(field_required_text(item, "id", &id, err));
        TRY(response_store_find(items->req->responses, STORED_ITEM, id, items->req->mem, &item,
                                err));
        if (!value_is_set(item)) {
            return error_set(err, ERROR_INPUT, "Item with id" NOT_STORED SEND_ALL, ID_ARG(id));
        }
    }
    value_push(items->req->mem, items->list, item);
    return ERROR_NONE;
}

error_code responses_items_read(api_request *req, responses_items *out, error_info *err) {
    item_list items = {req, value_list_create(req->mem)};
    str id = {0};
    TRY(field_text(req->body, "previous_response_id", &id, err));
    if (id.len > 0) {
        TRY(response_store_find(req->responses, STORED_CONVERSATION, id, req->mem, &items.list,
                                err));
        if (!value_is_set(items.list)) {
            return error_set(err, ERROR_INPUT, RESPONSES_NO_PREVIOUS NOT_STORED SEND_ALL,
                             ID_ARG(id));
        }
    } else if (!value_is_set(value_get(req->body, "instructions"))) {
        TRY(field_require(req->body, "input", err));
    }
    const size_t n_earlier = value_count(items.list);
    const value input = value_get(req->body, "input");
    if (input.kind == VALUE_STRING) {
        value_push(req->mem, items.list,
                   OBJECT(req->mem, {"role", value_text("user")}, {"content", input}));
    } else {
        TRY(field_each(req->body, "input", add_item, &items, err));
    }
    /* A chain that outgrew the store would end. */
    old_images_cut_items(req->mem, items.list, n_earlier, RESPONSE_STORE_BYTES / 4 * 3);
    *out = (responses_items){items.list, n_earlier};
    return arena_failed(req->mem) ? error_memory(err) : ERROR_NONE;
}

/* Routes */

static str id_in_path(const api_request *req) {
    str id = str_from(req->http->path);
    str_strip_prefix(&id, "/v1");
    str_strip_prefix(&id, "/responses/");
    return id;
}

/* `name` ends in its equals sign. The result's `ptr` is NULL if the query lacks it. */
static str query_value(const api_request *req, const char *name) {
    for (str rest = str_from(req->http->query), pair; http_next_item(&rest, '&', &pair);) {
        if (str_strip_prefix(&pair, name)) {
            return pair;
        }
    }
    return (str){0};
}

/* A request may leave out much that the SDKs require of a listed item. */
static value as_listed(arena *mem, value item) {
    const value content = value_get(item, "content");
    if (!value_is_set(value_get(item, "type"))) {
        value_set(mem, item, "type", value_text("message"));
    }
    if (!value_is_set(value_get(item, "status"))) {
        value_set(mem, item, "status", value_text("completed"));
    }
    if (value_is_text(value_get(item, "type"), "message") && content.kind == VALUE_STRING) {
        const bool is_output = value_is_text(value_get(item, "role"), "assistant");
        const value part = OBJECT(
            mem, {"type", value_text(is_output ? "output_text" : "input_text")}, {"text", content},
            {"annotations", fields_if(is_output, value_list_create(mem))});
        value_set(mem, item, "content", fields_list_of(mem, part));
    }
    return item;
}

static value in_order(value items, bool is_ascending, size_t index) {
    return value_at(items, is_ascending ? index : value_count(items) - 1 - index);
}

static error_code send_page(api_request *req, value items, error_info *err) {
    const str order = query_value(req, "order=");
    const str limit = query_value(req, "limit=");
    const str after = query_value(req, "after=");
    const bool is_ascending = str_is(order, "asc");
    int64_t n_most = DEFAULT_PAGE_ITEMS;
    if (order.ptr != NULL && !is_ascending && !str_is(order, "desc")) {
        return error_set(err, ERROR_INPUT, "'order' must be asc or desc");
    }
    if (limit.ptr != NULL &&
        (!json_read_int(limit, &n_most) || n_most < 1 || n_most > MAX_PAGE_ITEMS)) {
        return error_set(err, ERROR_INPUT, "'limit' must be from 1 to %d", MAX_PAGE_ITEMS);
    }
    size_t begin = 0;
    for (size_t i = 0; after.len > 0 && i < value_count(items); i++) {
        const value id = value_get(in_order(items, is_ascending, i), "id");
        begin = str_equal(id.string, after) ? i + 1 : begin;
    }
    if (after.len > 0 && begin == 0) {
        return error_set(err, ERROR_INPUT, "'after': no input item has the id '%.*s'",
                         ID_ARG(after));
    }
    const size_t end = size_min(begin + (size_t)n_most, value_count(items));
    const value page = value_list_create(req->mem);
    for (size_t i = begin; i < end; i++) {
        value_push(req->mem, page, as_listed(req->mem, in_order(items, is_ascending, i)));
    }
    const value body = OBJECT(req->mem, {"object", value_text("list")}, {"data", page},
                              {"first_id", value_get(value_at(page, 0), "id")},
                              {"last_id", value_get(value_at(page, end - begin - 1), "id")},
                              {"has_more", value_bool(end < value_count(items))});
    return api_request_send_json(req, body, err);
}

static error_code refuse_id(str id, error_info *err) {
    return error_set(err, ERROR_NOT_FOUND, "Response with id" NOT_STORED, ID_ARG(id));
}

error_code responses_retrieve(api_request *req, error_info *err) {
    if (str_is(query_value(req, "stream="), "true")) {
        return error_set(err, ERROR_UNSUPPORTED, "a stored response cannot be streamed");
    }
    str id = id_in_path(req);
    const bool wants_input = str_strip_suffix(&id, "/input_items");
    value found = {0};
    TRY(response_store_find(req->responses, wants_input ? STORED_INPUT : STORED_RESPONSE, id,
                            req->mem, &found, err));
    return !value_is_set(found) ? refuse_id(id, err)
           : wants_input        ? send_page(req, found, err)
                                : api_request_send_json(req, found, err);
}

error_code responses_delete(api_request *req, error_info *err) {
    const str id = id_in_path(req);
    if (!response_store_remove(req->responses, id)) {
        return refuse_id(id, err);
    }
    const value body = OBJECT(req->mem, {"id", value_str(id)}, {"object", value_text("response")},
                              {"deleted", value_bool(true)});
    return api_request_send_json(req, body, err);
}
