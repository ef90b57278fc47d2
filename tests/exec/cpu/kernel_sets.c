/* kernel_sets.c: finds the instruction sets to test. */
#include "exec/cpu/kernel_sets.h"

#include <math.h>

#include "exec/cpu/emulated_avx512.h"
#include "exec/cpu/instruction_sets.h"
#include "support/unit.h"

const kernels *sets[3];
size_t n_sets;

int find_sets(void **state) {
    (void)state;
    static const char *const names[] = {"avx2", "avx512"};
    sets[n_sets++] = &kernels_emulated_avx512;
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        error_info err;
        if (kernels_select(names[i], &sets[n_sets], &err) == ERROR_NONE) {
            n_sets++;
        } else {
            print_message("SKIPPED natively: %s\n", err.message);
        }
    }
    return 0;
}

void assert_near(double got, double wanted, double tolerance) {
    if (!(fabs(got - wanted) <= tolerance)) {
        fail_msg("%.9g is not within %.3g of %.9g", got, tolerance, wanted);
    }
}
