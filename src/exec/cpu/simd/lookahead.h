/* lookahead.h: memory that will be read soon. Its prefetches are spread over the arithmetic that
 * comes first, since a burst of them would stall the core and then leave the memory bus idle. */
#pragma once
#include "base/common.h"
#include "exec/numerics/unroll.h"

enum { STRAND_BYTES = 4096 };
_Static_assert(PREFETCH_BYTES % STRAND_BYTES == 0, "strands must keep to their pages");

typedef struct {
    uintptr_t next, end; /* not pointers: they may run past the end of the weights */
    size_t advance_bytes;
    bool has_strands;
} lookahead;

static ALWAYS_INLINE lookahead lookahead_over(uintptr_t begin, size_t n_bytes, size_t n_advances) {
    return (lookahead){begin, begin + n_bytes,
                       size_round_up(size_div_up(n_bytes, n_advances), CACHE_LINE_BYTES), false};
}

/* For a panel that is read a chunk at a time, in `n_advances` each. Only a lone row waits for
 * memory enough to gain from strands. */
static ALWAYS_INLINE lookahead lookahead_over_panel(const uint8_t *panel, size_t chunk_bytes,
                                                    size_t n_advances, size_t n_rows) {
    lookahead ahead = lookahead_over((uintptr_t)panel + PREFETCH_BYTES, chunk_bytes, n_advances);
    ahead.has_strands = PREFETCH_STRANDS > 1 && n_rows == 1;
    return ahead;
}

static ALWAYS_INLINE void lookahead_begin_chunk(lookahead *ahead, const uint8_t *chunk,
                                                size_t chunk_bytes) {
    ahead->end = (uintptr_t)chunk + PREFETCH_BYTES + chunk_bytes;
}

/* A core reads memory faster from several pages at once than from one after another. So while a
 * page is used, a *strand* runs through each of the next PREFETCH_STRANDS pages, at that fraction
 * of the pace: through the last part of the nearest, and the first part of the farthest. */
static ALWAYS_INLINE void prefetch_strands(uintptr_t in_use) {
    const size_t offset = in_use % STRAND_BYTES;
    const size_t gap = STRAND_BYTES - STRAND_BYTES / PREFETCH_STRANDS;
    const uintptr_t nearest = in_use - offset + STRAND_BYTES + gap + offset / PREFETCH_STRANDS;
    UNROLL
    for (size_t strand = 0; strand < PREFETCH_STRANDS; strand++) {
        __builtin_prefetch((const void *)(nearest + strand * gap), 0, PREFETCH_LOCALITY);
    }
}

static ALWAYS_INLINE void lookahead_advance(lookahead *ahead) {
    const uintptr_t end = size_min(ahead->end, ahead->next + ahead->advance_bytes);
    if (PREFETCH_STRANDS > 1 && ahead->has_strands) {
        for (; ahead->next < end; ahead->next += (size_t)PREFETCH_STRANDS * CACHE_LINE_BYTES) {
            prefetch_strands(ahead->next - PREFETCH_BYTES);
        }
        return;
    }
    for (; ahead->next < end; ahead->next += CACHE_LINE_BYTES) {
        __builtin_prefetch((const void *)ahead->next, 0, PREFETCH_LOCALITY);
    }
}
