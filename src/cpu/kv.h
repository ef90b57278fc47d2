/* kv.h: the paged cache of keys and values, and the sequences and spans that share its pages.
 *
 * Page i of a sequence holds entries [i * TILE_KEYS, (i + 1) * TILE_KEYS) for every layer, always
 * from the page's first entry on. Pages are counted references. Entries that another holder can see
 * never change: a sequence appends to a shared page only past them, and otherwise copies it.
 * The functions are the executor's verbs of the same names. Engine thread only, but for kv_tile. */
#pragma once
#include "model/executor.h"
#include "model/program.h"

typedef struct kv_pool kv_pool;

size_t kv_plan_bytes(const program *prog, const exec_limits *limits);
MUST_USE error_code kv_create(const program *prog, const exec_limits *limits, kv_pool **out,
                              error_info *err);
void kv_destroy(kv_pool *kv);
size_t kv_used_bytes(const kv_pool *kv);

MUST_USE error_code kv_sequence_create(kv_pool *kv, exec_sequence **out, error_info *err);
void kv_sequence_destroy(kv_pool *kv, exec_sequence *sequence);
void kv_attach(kv_pool *kv, exec_sequence *sequence, const exec_span *span, size_t n_tokens);
MUST_USE error_code kv_reserve(kv_pool *kv, exec_sequence *sequence, size_t n_tokens,
                               error_info *err);
/* Asserts that the rows begin where the sequence ends, and have been reserved. */
void kv_begin_rows(exec_sequence *sequence, ledger_range rows);
void kv_commit(kv_pool *kv, exec_sequence *sequence, size_t n_rows);

MUST_USE error_code kv_span_capture(kv_pool *kv, const exec_sequence *sequence, ledger_range range,
                                    exec_span **out, error_info *err);
MUST_USE error_code kv_span_split(kv_pool *kv, exec_span *span, size_t n_tokens, exec_span **tail,
                                  error_info *err);
size_t kv_span_bytes(const kv_pool *kv, const exec_span *span);
void kv_span_release(kv_pool *kv, exec_span *span);

/* One head's tile in the sequence's page number `page`. */
uint16_t *kv_tile(const kv_pool *kv, const exec_sequence *sequence, size_t page, size_t cache,
                  size_t head);
