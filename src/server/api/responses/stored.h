/* stored.h: a request's input items, with those that it only refers to. */
#pragma once
#include "server/api_request.h"

/* Clients know the error by its code, which the protocol gives to a message that starts so. */
#define RESPONSES_NO_PREVIOUS "Previous response with id"

typedef struct {
    value list;
    size_t n_earlier; /* the first of them, which are not from the request's `input` */
} responses_items;

/* Those of `previous_response_id`, and then those of `input`, with each reference replaced. */
MUST_USE error_code responses_items_read(api_request *req, responses_items *out, error_info *err);
