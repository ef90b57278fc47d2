/* truncation.h: `truncation: "auto"` leaves out the oldest items of a conversation that is too
 * long.
 *
 * Each new cut costs all that is cached after the instructions. So cuts are half a context apart,
 * and their places depend only on the items before them: a conversation that grows keeps its cut
 * until it has filled the context again. */
#pragma once
#include "server/api/responses/stored.h"

/* Shortens `items` if the request allows that and they leave too little room for the reply. What
 * remains may still be too long. */
MUST_USE error_code responses_truncate(api_request *req, size_t max_reply_tokens,
                                       responses_items *items, error_info *err);
