/* keys.h: the API keys, of which only digests are kept. It does not change once created. */
#pragma once
#include "http/server.h"
#include "server/server.h"

typedef struct keys keys;

#define KEYS_NONE SIZE_MAX

/* It lives as long as `mem`, and keeps nothing of `options`. Options that name no key, where they
 * were meant to, are an error. */
MUST_USE error_code keys_create(arena *mem, const server_options *options, keys **out,
                                error_info *err);
size_t keys_count(const keys *k);
/* Whether any two differ. */
bool keys_are_several(const keys *k);

/* The index of the key that the request sends, or KEYS_NONE. */
size_t keys_find(const keys *k, const http_request *request);
/* For a request that sends none of them. */
void keys_explain_refusal(const http_request *request, error_info *err);
/* It depends on the key alone, and is never 0. Saved state holds it, so it must not change. */
uint64_t keys_scope(const keys *k, size_t index);
