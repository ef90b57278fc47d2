/* compress.h: the entries of compressed caches. */
#pragma once
#include "exec/cpu/workspace.h"

void compress_run(const workspace *ws, size_t op_index);
/* Takes an item's first drafts into the state that its step wrote. */
void compress_replay(const workspace *ws, size_t item, size_t n_drafts);

/* An entry's plain bytes lie in *pieces* of this size, one for each page that its slices touch. */
size_t compress_piece_bytes(const state_store *store, size_t cache);
/* A piece of a complete entry, in the cache that the latest OP_COMPRESS wrote. */
const uint8_t *compress_entry(const workspace *ws, size_t cache, const exec_item *item,
                              size_t number, size_t piece);
