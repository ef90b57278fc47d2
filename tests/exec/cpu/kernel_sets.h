/* kernel_sets.h: the instruction sets that tests compare with the scalar kernels. */
#pragma once
#include "exec/numerics/kernels.h"

extern const kernels *sets[];
extern size_t n_sets;
extern size_t n_product_sets; /* with those after them, which differ only in their products */

/* A cmocka group setup. It names the sets that this CPU cannot run. */
int find_sets(void **state);

void assert_near(double got, double wanted, double tolerance);
