/* batch_product.h: the products of an instruction set that only multiplies bytes faster than its
 * parent, whose table is PARENT_PRODUCTS. Fewer than BATCH_ROWS rows wait for memory or for
 * unpacking, so they stay with the parent, as floats do.
 *
 * Every chunk is unpacked, scales included. Types then differ only in their *class*, and there is
 * one copy of the loops for each class. */
#pragma once
#include "exec/cpu/simd/quant_tile.h"

/* The zero point to which the codes of small blocks are moved. */
enum { CLASS_ZERO = 128 };

/* A name, the values of a block and of a group, and whether there is a minimum. */
#define BATCH_CLASSES(X)                                                                           \
    X(small, 32, 32, false)                                                                        \
    X(small_with_minimum, 32, 32, true)                                                            \
    X(small_of_16, 32, 16, false)                                                                  \
    X(large, 256, 32, false)                                                                       \
    X(large_with_minimum, 256, 32, true)                                                           \
    X(large_of_16, 256, 16, false)                                                                 \
    X(large_of_16_with_minimum, 256, 16, true)

static ALWAYS_INLINE panel_format class_format(size_t block, size_t group, bool has_minimum) {
    const bool is_small = block < LARGE_BLOCK_VALUES;
    return (panel_format){.block_values = is_small ? RUN_VALUES : block,
                          .group_values = size_min(group, RUN_VALUES),
                          .bits = 8,
                          .zero = is_small && !has_minimum ? CLASS_ZERO : 0,
                          .has_minimum = has_minimum,
                          .verbatim_bytes = 1};
}

static ALWAYS_INLINE panel_format class_of(panel_format f) {
    return class_format(f.block_values, f.group_values, f.has_minimum);
}

/* The instruction set's own. It may change the unpacked chunk. */
static ALWAYS_INLINE void add_batch(panel_format class, const chunk_product *p,
                                    unpacked_chunk *unpacked, lookahead *ahead);
/* How often that advances the lookahead. */
static ALWAYS_INLINE size_t batch_advance_count(size_t n_rows);
#ifdef HAS_BATCH_STATE
/* Before a panel's first chunk, and after its last. */
static ALWAYS_INLINE void begin_batch(panel_format class);
static ALWAYS_INLINE void end_batch(void);
#else
#define begin_batch(class) (void)0
#define end_batch() (void)0
#endif

#define DEFINE_CLASS(name, ...)                                                                    \
    static __attribute__((noinline)) void add_##name(const chunk_product *p,                       \
                                                     unpacked_chunk *unpacked, lookahead *ahead) { \
        lookahead in_registers = *ahead;                                                           \
        add_batch(class_format(__VA_ARGS__), p, unpacked, &in_registers);                          \
        *ahead = in_registers;                                                                     \
    }
BATCH_CLASSES(DEFINE_CLASS)
#undef DEFINE_CLASS

static ALWAYS_INLINE void add_class(panel_format class, const chunk_product *p,
                                    unpacked_chunk *unpacked, lookahead *ahead) {
#define TRY_CLASS(name, block, group, minimum)                                                     \
    if (class.block_values == (block) && class.group_values == (group) &&                          \
        class.has_minimum == (minimum)) {                                                          \
        add_##name(p, unpacked, ahead);                                                            \
    }
    BATCH_CLASSES(TRY_CLASS)
#undef TRY_CLASS
}

/* Gives each block of the class the scale and minimum that unpack_scales has left in the panel, or
 * has given to a wider block. */
static ALWAYS_INLINE void complete_scales(panel_format f, const uint8_t *blocks, size_t n_runs,
                                          unpacked_chunk *out) {
    const size_t n_blocks = n_runs * RUN_VALUES / class_of(f).block_values;
    for (size_t b = n_blocks; b-- > 0;) {
        for (size_t v = 0; v < PANEL_VECTORS; v++) {
            if (f.verbatim_bytes == 0) {
                const uint8_t *block = blocks + b * panel_block_bytes(f);
                out->scales[b][v] = load_halves(block, v);
                if (f.has_minimum) {
                    out->minimums[b][v] = load_halves(block + PANEL_HALF_BYTES, v);
                }
            } else if (f.group_values > RUN_VALUES) {
                out->scales[b][v] = out->scales[b * RUN_VALUES / f.group_values][v];
            }
        }
    }
}

static ALWAYS_INLINE void quant_product(weight_type type, const uint8_t *panel,
                                        const panel_inputs *inputs, float *sums) {
    const size_t n_rows = inputs->n_rows;
    if (n_rows < BATCH_ROWS) {
        PARENT_PRODUCTS[type](panel, inputs, sums);
        return;
    }
    const panel_format f = panel_format_of(type);
    const size_t chunk_bytes = CHUNK_VALUES / f.block_values * panel_block_bytes(f);
    const size_t n_advances = header_advance_count(type) + CHUNK_RUNS + batch_advance_count(n_rows);
    lookahead ahead = lookahead_over_panel(panel, chunk_bytes, n_advances, n_rows);
    unpacked_chunk unpacked;
    unpacked.zero = panel_has_small_blocks(f) ? class_of(f).zero : f.zero;
    chunk_product p = {panel, 0, &unpacked, inputs->chunks, n_rows, sums};

    memset(sums, 0, n_rows * PANEL_WIDTH * sizeof *sums);
    begin_batch(class_of(f));
    for (size_t begin = 0; begin < inputs->n_values; begin += CHUNK_VALUES) {
        p.blocks = panel + begin / CHUNK_VALUES * chunk_bytes;
        p.n_runs = size_min(CHUNK_VALUES, inputs->n_values - begin) / RUN_VALUES;
        lookahead_begin_chunk(&ahead, p.blocks, chunk_bytes);
        unpack_headers(type, p.blocks, p.n_runs, &unpacked, &ahead);
        complete_scales(f, p.blocks, p.n_runs, &unpacked);
        unpack_codes(type, p.blocks, p.n_runs, unpacked.zero, &unpacked, &ahead);
        add_class(class_of(f), &p, &unpacked, &ahead);
        p.inputs += n_rows;
    }
    end_batch();
}

static ALWAYS_INLINE void float_product(weight_type type, const uint8_t *panel,
                                        const panel_inputs *inputs, float *sums) {
    PARENT_PRODUCTS[type](panel, inputs, sums);
}
