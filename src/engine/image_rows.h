/* image_rows.h: encodes the images that requests have reached, one at a time and in slices, and
 * keeps their rows within a budget.
 *
 * A request *wants* the first of its pending images that has no rows here, and computes nothing
 * from there on. Rows stay while a request is about to compute them, and then until their room is
 * needed. An encoding that nobody wants stands still, so a request that comes again goes on with
 * it. Engine thread only. */
#pragma once
#include "engine/request.h"

typedef struct image_rows image_rows;

typedef struct {
    image_encoder *encoder; /* these two are NULL in an engine that cannot see */
    struct image_verdicts *verdicts;
    /* Called by another thread when it has decoded an image. NULL: the caller decodes. */
    void (*wake)(void *context);
    void *context;
} image_rows_options;

/* `options` must outlive it. NULL on failure. */
image_rows *image_rows_create(const image_rows_options *options) MUST_USE;
void image_rows_destroy(image_rows *store);

/* These two are for the requests of the list that have a sequence. The first gives them the rows
 * that there are, which hold until the second is called. */
void image_rows_supply(image_rows *store, const request_list *requests);
/* Runs a slice for an image that one wants, or ends those that cannot have theirs. False if there
 * is nothing to do until a step has run, or `wake` is called. */
bool image_rows_advance(image_rows *store, const request_list *requests, uint64_t now_ns);
void image_rows_forget(image_rows *store, ledger_scope scope);
