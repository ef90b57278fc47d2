/* precompute.h: forecasts of coming prompts, which are computed while no request wants the engine.
 *
 * A forecast is a request that nobody reads. It is neither waiting nor running, and at most
 * one has a sequence. It is only a guess: when anything is short or fails, it is dropped.
 * Engine thread only. */
#pragma once
#include "engine/scheduler.h"

/* Any thread. Only the engine owns the result. */
MUST_USE error_code precompute_create(const request_rules *rules, const ls_forecast *given,
                                      ls_request **out, error_info *err);
/* Takes over a forecast, in place of any earlier one of its conversation. */
void precompute_add(scheduler *s, ls_request *forecast, uint64_t now_ns);
/* Gives back the sequence, and leaves what it has computed in the cache. */
void precompute_yield(scheduler *s);
void precompute_drop_scope(scheduler *s, ledger_scope scope);
void precompute_drop_all(scheduler *s);

/* While nothing runs: makes the newest forecast that is due the active one. False if none is. */
bool precompute_start(scheduler *s, uint64_t now_ns);
/* Reserves its next rows, or drops it. */
bool precompute_reserve(scheduler *s, size_t max_rows, exec_item *item);
void precompute_commit(scheduler *s, size_t n_rows, uint64_t now_ns);
void precompute_fail(scheduler *s); /* drops the active one, outside a transaction */

/* Until the next forecast is due; UINT64_MAX if there is none. */
uint64_t precompute_wait_ns(const scheduler *s, uint64_t now_ns);
/* Those of a scope that are due. */
size_t precompute_count(const scheduler *s, ledger_scope scope, uint64_t now_ns);
