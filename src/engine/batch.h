/* batch.h: which rows a step runs: one for each decoding request, the drafts that pay, and a slice
 * of the prompts. Engine thread only; only creation and the drafters allocate. */
#pragma once
#include "draft/control/control.h"
#include "engine/request.h"

typedef struct batcher batcher;

typedef struct {
    executor *ex;
    draft_control *drafting;
    size_t batch_tokens;
    size_t max_draft_tokens;
} batcher_options;

/* Oldest request first. The arrays belong to the batcher, and the caller may drop items. */
typedef struct {
    ls_request **requests;
    exec_item *items;
    size_t n_items;
} step_batch;

MUST_USE error_code batcher_create(const batcher_options *options, batcher **out, error_info *err);
void batcher_destroy(batcher *p);

/* A request is *costly* while its draw is unfinished, or if sampling its latest rows took longer
 * than a decode step. Those take turns, one in a step, and leave the others half of the time.
 * This marks the ones that sit the next step out. It returns whether there are any costly ones,
 * and in `*chosen` the one whose turn it is, or NULL. */
bool batcher_share_sampling(batcher *p, const request_list *running, uint64_t now_ns,
                            ls_request **chosen);
size_t batcher_count_allowances(const batcher *p); /* that an unfinished draw gets in its turn */
/* Sampling `n_rows` of `r` lasted from `begin_ns` to `end_ns`. */
void batcher_observe_sampling(batcher *p, ls_request *r, size_t n_rows, uint64_t begin_ns,
                              uint64_t end_ns);

step_batch batcher_fill(batcher *p, const request_list *running);
/* How long an image may be encoded after a step of `step_ns`: as long as prompt rows may hold up a
 * stream, or without streams as long as that step. */
uint64_t batcher_encoding_ns(const batcher *p, const request_list *running, uint64_t step_ns);
/* The rows for a step of a forecast: so few that a request which arrives hardly waits for it. */
size_t batcher_forecast_rows(const batcher *p);
void batcher_observe_prefill(batcher *p, size_t n_rows, uint64_t duration_ns);
uint64_t batcher_predict_prefill(const batcher *p, size_t n_rows);
/* Learns from what a step took. Call it after the commit. */
void batcher_observe(batcher *p, const step_batch *batch, uint64_t duration_ns);
