/* kernel_table.h: the end of each instruction set's file. It makes the table KERNELS_TABLE, named
 * KERNELS_NAME, whose products are KERNELS_PRODUCTS. */
#pragma once

const kernels KERNELS_TABLE = {
    .name = KERNELS_NAME,
    .products = KERNELS_PRODUCTS,
#ifdef KERNELS_MAPPED
    .mapped_products = KERNELS_MAPPED,
#endif
    .quantize_small = quantize_small,
    .quantize_large = quantize_large,
    .normalize = normalize,
    .scale = scale,
    .add = add,
    .exponential = element_exp,
    .activate = activate,
    .rotate = rotate,
    .to_f16 = to_f16,
    .hadamard = hadamard,
    .round_pairs = round_pairs,
    .attend_latent = attend_latent,
    .try_grids = try_grids,
    .attend = attend,
    .expand = expand,
    .score_list = score_list,
    .weigh_list = weigh_list,
    .gather_list = gather_list,
    .delta_rule = delta_rule,
    .scan_rule = scan_rule,
};
