/* emulated_amx.c: the AMX products, on a model of the tile instructions. It follows their
 * descriptions in Intel's manual, and aborts where the CPU would fault. */
#include "exec/cpu/emulated_avx512.h"
#include "exec/cpu/simde_avx512.h"

#include "base/error.h"

enum { N_REGISTERS = 8, MAX_LINES = 16, MAX_LINE_BYTES = 64, CONFIG_BYTES = 64 };

typedef struct {
    size_t n_lines, line_bytes; /* zero if it is not configured */
    uint8_t lines[MAX_LINES][MAX_LINE_BYTES];
} tile_register;

static tile_register registers[N_REGISTERS];

static void model_configure(const uint8_t config[CONFIG_BYTES]) {
    ASSERT(registers[0].n_lines == 0); /* our own rule: the last product has released them */
    uint8_t rest[CONFIG_BYTES];
    memcpy(rest, config, sizeof rest);
    ASSERT(rest[0] == 1);
    rest[0] = 0;
    for (size_t i = 0; i < N_REGISTERS; i++) {
        registers[i] = (tile_register){.n_lines = rest[48 + i], .line_bytes = rest[16 + 2 * i]};
        rest[48 + i] = rest[16 + 2 * i] = 0;
        ASSERT(registers[i].n_lines <= MAX_LINES && registers[i].line_bytes <= MAX_LINE_BYTES);
        ASSERT((registers[i].n_lines == 0) == (registers[i].line_bytes == 0));
    }
    ASSERT(memcmp(rest, (uint8_t[CONFIG_BYTES]){0}, sizeof rest) == 0);
}

static tile_register *configured(size_t index) {
    ASSERT(registers[index].n_lines > 0 && registers[index].line_bytes % 4 == 0);
    return &registers[index];
}

static void model_load(tile_register *t, const void *from, size_t stride_bytes) {
    memset(t->lines, 0, sizeof t->lines);
    for (size_t i = 0; i < t->n_lines; i++) {
        memcpy(t->lines[i], (const uint8_t *)from + i * stride_bytes, t->line_bytes);
    }
}

static void model_store(const tile_register *t, void *to, size_t stride_bytes) {
    for (size_t i = 0; i < t->n_lines; i++) {
        memcpy((uint8_t *)to + i * stride_bytes, t->lines[i], t->line_bytes);
    }
}

/* In tdpbXYd, X and Y say whether the bytes of `a` and `b` are signed. */
static void model_dot(const char *name, tile_register *sums, const tile_register *a,
                      const tile_register *b) {
    ASSERT(sums != a && sums != b && a != b);
    ASSERT(sums->n_lines == a->n_lines && sums->line_bytes == b->line_bytes);
    ASSERT(a->line_bytes == 4 * b->n_lines);
    const int a_sign = name[4] == 's' ? 128 : 0;
    const int b_sign = name[5] == 's' ? 128 : 0;
    for (size_t m = 0; m < sums->n_lines; m++) {
        for (size_t n = 0; n < sums->line_bytes; n += 4) {
            uint32_t sum;
            memcpy(&sum, sums->lines[m] + n, sizeof sum);
            for (size_t k = 0; k < a->line_bytes; k++) {
                sum += (uint32_t)(((a->lines[m][k] ^ a_sign) - a_sign) *
                                  ((b->lines[k / 4][n + k % 4] ^ b_sign) - b_sign));
            }
            memcpy(sums->lines[m] + n, &sum, sizeof sum);
        }
    }
}

#define TILE_CONFIGURE(config) model_configure((const uint8_t *)(config))
#define TILE_RELEASE() memset(registers, 0, sizeof registers)
#define TILE_ZERO(tile) memset(configured(tile)->lines, 0, sizeof registers->lines)
#define TILE_LOAD(tile, from, stride_bytes) model_load(configured(tile), from, stride_bytes)
#define TILE_STORE(tile, to, stride_bytes) model_store(configured(tile), to, stride_bytes)
#define TILE_DOT(instruction, sums, inputs, weights)                                               \
    model_dot(#instruction, configured(sums), configured(inputs), configured(weights))

#define PARENT_PRODUCTS products_emulated_avx512
#include "exec/cpu/amx/amx.h"

#define KERNELS_PRODUCTS products_emulated_amx
#include "exec/numerics/product_table.h"
