/* response_store.h: the finished responses of the Responses API, in memory. Any thread.
 *
 * Each API key has a store of its own, which holds at most RESPONSE_STORE_BYTES. The response that
 * was used least recently makes way first. Conversations that begin with the same items share them,
 * and an item stays as long as any response has it in its input or output. */
#pragma once
#include "base/error.h"
#include "base/value.h"

enum { RESPONSE_STORE_BYTES = 64 << 20 };

typedef struct response_stores response_stores;
typedef struct response_store response_store;

/* NULL if memory runs out. Without keys there is one store. */
response_stores *response_stores_create(size_t n_keys) MUST_USE;
void response_stores_destroy(response_stores *stores);
response_store *response_stores_at(response_stores *stores, size_t key);

/* `input` lists all the items that came before the response's `output`. False if they are too
 * large for the store, or memory runs out. */
bool response_store_add(response_store *store, value response, value input) MUST_USE;
/* False if there is no such response. */
bool response_store_remove(response_store *store, str id) MUST_USE;

typedef enum {
    STORED_RESPONSE,
    STORED_INPUT,        /* a response's input items, each with an id */
    STORED_CONVERSATION, /* its input items as they were given, and then its output items */
    STORED_ITEM,         /* the id is an item's */
} stored_kind;

/* Gives a copy in `mem`, or an undefined value if the id is not known. */
MUST_USE error_code response_store_find(response_store *store, stored_kind kind, str id, arena *mem,
                                        value *out, error_info *err);
