/* compress.h: the entries of compressed caches. */
#pragma once
#include "exec/cpu/workspace.h"

void compress_run(const workspace *ws, size_t op_index);
/* Takes an item's first drafts into the state that its step wrote. */
void compress_replay(const workspace *ws, size_t item, size_t n_drafts);

/* Where an item's entries lie, in the cache that the latest OP_COMPRESS wrote. An entry's plain
 * bytes are in *pieces*, one for each page that its slices touch. */
typedef struct {
    const page_pool *pages;
    const page_list *list;
    size_t tile_offset_bytes, slice_bytes, piece_bytes;
    size_t ratio;
    size_t first_block; /* of the item's rows */
    float_rows fresh;   /* from the entry before that block on */
} compressed_entries;

compressed_entries compress_entries_of(const workspace *ws, size_t cache, const exec_item *item);
/* A piece of a complete entry. */
const uint8_t *compress_entry(const compressed_entries *e, size_t number, size_t piece);
