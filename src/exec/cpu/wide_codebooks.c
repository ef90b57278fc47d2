/* wide_codebooks.c: fills the wide codebooks from the packed ones. */
#include "exec/cpu/wide_codebooks.h"

#define DEFINE_WIDE(name, n_steps)                                                                 \
    _Alignas(CACHE_LINE_BYTES) int8_t wide_##name[name##_ENTRY_COUNT * 4 * (n_steps)];
WIDE_CODEBOOKS(DEFINE_WIDE)

static __attribute__((constructor(101))) void widen_codebooks(void) {
#define WIDEN(name, n_steps)                                                                       \
    for (uint32_t i = 0; i < name##_ENTRY_COUNT; i++) {                                            \
        codebook_read_entry(&CODEBOOK_##name, i, 0, 4 * (n_steps),                                 \
                            wide_##name + i * 4 * (n_steps));                                      \
    }
    WIDE_CODEBOOKS(WIDEN)
}
