/* compress_inputs.h: the lists and masks through which graphs reach compressed caches.
 *
 * Each input has a run of values for each item of the step. An item's *fresh* entries, which the
 * cache lacks some slices of, are also written whole to the *staging* cells at the planes' end. */
#pragma once
#include "exec/ggml/plugin/builder.h"

typedef enum {
    /* For OP_COMPRESS. */
    COMPRESS_MEMBERS,   /* [fresh][values, gates][members]: among all kept and new rows' parts */
    COMPRESS_POSITIONS, /* [fresh] */
    COMPRESS_SLICES,    /* of the fresh entries: all, and then one for each row */
    COMPRESS_CELLS,     /* that those are written to */
    /* For the ops that read its cache, from here on. */
    COMPRESS_ENTRIES,    /* [entries][pieces] */
    COMPRESS_ENTRY_MASK, /* [rows][entries] */
    COMPRESS_WINDOW,     /* cells, from here on for attention alone */
    COMPRESS_WINDOW_MASK,
    N_COMPRESS_INPUTS,
} compress_input;

/* One item's share of an op. It follows from the step's shape. */
typedef struct {
    const op *op;
    const kv_shape *cache; /* the compressed one */
    size_t first_row, n_rows;
    size_t first_fresh, n_fresh;
    size_t n_entries, n_window; /* with their padding */
    size_t n_chosen;            /* 0 where rows see all their entries */
    bool gathers;               /* each row attends over a copy of its chosen entries */
} compress_part;

compress_part compress_part_of(const network *net, const step_graphs *p, size_t op_index,
                               size_t item);
/* The cells that one piece of an entry takes. */
static inline size_t compress_piece_cells(const kv_shape *cache) {
    return size_min(cache->ratio, PAGE_CELLS);
}

/* For the current op: a whole input, or an item's part of one. */
tensor *compress_input_whole(builder *b, compress_input kind);
tensor *compress_input_part(builder *b, compress_input kind, size_t item);
