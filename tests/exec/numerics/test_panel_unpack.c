/* test_panel_unpack.c: unpacking a panel gives back every bit of the rows, for every type. */
#include <string.h>

#include "base/random.h"
#include "exec/numerics/panel.h"
#include "support/unit.h"

enum { N_INPUTS = 768, MAX_BYTES = PANEL_WIDTH * N_INPUTS * sizeof(float) };

static void test_unpacking_undoes_packing(void **state) {
    (void)state;
    static uint8_t rows[MAX_BYTES], panel[MAX_BYTES], again[MAX_BYTES + 1];
    uint64_t seed = 1;
    for (size_t i = 0; i < MAX_BYTES; i++) {
        rows[i] = (uint8_t)random_next(&seed);
    }
    for (weight_type type = 0; type < WEIGHT_TYPE_LIMIT; type++) {
        for (size_t n_rows = 6; weight_format_of(type) != NULL && n_rows <= PANEL_WIDTH;
             n_rows += 13) {
            const size_t n_bytes = n_rows * weight_row_bytes(type, N_INPUTS);
            memset(again, 0xAA, sizeof again);
            panel_pack(type, rows, N_INPUTS, panel);
            panel_unpack(type, panel, N_INPUTS, n_rows, again);
            assert_memory_equal(again, rows, n_bytes);
            assert_int_equal(again[n_bytes], 0xAA);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_unpacking_undoes_packing)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
