/* resume.h: a request's traffic with the cache: where its sequence starts and why no later, and
 * the checkpoints that it leaves on its way. Engine thread only. */
#pragma once
#include "engine/scheduler.h"

/* Executors hand out memory in pages, so evicting less would often free nothing. */
enum { MIN_EVICTED_TOKENS = 64 };

/* Gives `r` a sequence at the longest prefix that the tree or the tiers can resume, and places its
 * checkpoints. Without a sequence and without an error, it should wait for running requests to
 * make room for what the tiers hold. */
MUST_USE error_code resume_request(scheduler *s, ls_request *r, uint64_t now_ns, error_info *err);

/* Keeps the spans of the first `n_entries` of a running request. */
void resume_publish(scheduler *s, ls_request *r, size_t n_entries);
/* Keeps all that a running request has computed, with a checkpoint if the model needs one. */
void resume_keep(scheduler *s, ls_request *r, place_kind kind);
/* After a commit: takes the checkpoint that is due, if one is. */
void resume_pass_place(scheduler *s, ls_request *r);
/* A mark from which eviction spares what running requests share with the tree. */
prefix_tree_mark resume_spare_running(scheduler *s);
