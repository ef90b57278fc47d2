/* kernel_sets.c: finds the instruction sets to test. */
#include "exec/cpu/kernel_sets.h"

#include <math.h>

#include "exec/cpu/emulated_avx512.h"
#include "exec/cpu/instruction_sets.h"
#include "support/unit.h"

const kernels *sets[6];
size_t n_sets;
size_t n_product_sets;

static void add_native(const char *name) {
    error_info err;
    if (kernels_select(name, &sets[n_product_sets], &err) == ERROR_NONE) {
        n_product_sets++;
    } else {
        print_message("SKIPPED natively: %s\n", err.message);
    }
}

int find_sets(void **state) {
    (void)state;
    static kernels emulated_amx;
    emulated_amx = kernels_derive(&kernels_emulated_avx512, "amx, modelled", products_emulated_amx);
    sets[n_product_sets++] = &kernels_emulated_avx512;
    add_native("avx2");
    add_native("avx-vnni");
    add_native("avx512");
    n_sets = n_product_sets;
    sets[n_product_sets++] = &emulated_amx;
    add_native("amx");
    return 0;
}

void assert_near(double got, double wanted, double tolerance) {
    if (!(fabs(got - wanted) <= tolerance)) {
        fail_msg("%.9g is not within %.3g of %.9g", got, tolerance, wanted);
    }
}
