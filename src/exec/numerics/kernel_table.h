/* kernel_table.h: the end of each instruction set's file. It makes one product for each weight type
 * out of `quant_product` and `float_product`, and the table KERNELS_TABLE, named KERNELS_NAME. */
#pragma once

#define DEFINE_PRODUCT(name, body)                                                                 \
    static void product_##name(const uint8_t *panel, const panel_inputs *inputs, float *sums) {    \
        body(WEIGHT_##name, panel, inputs, sums);                                                  \
    }
#define DEFINE_QUANT_PRODUCT(name, ...) DEFINE_PRODUCT(name, quant_product)
#define DEFINE_FLOAT_PRODUCT(name) DEFINE_PRODUCT(name, float_product)
PANEL_QUANT_TYPES(DEFINE_QUANT_PRODUCT)
PANEL_FLOAT_TYPES(DEFINE_FLOAT_PRODUCT)

#define FLOAT_PRODUCT_ROW(name) [WEIGHT_##name] = product_##name,
#define QUANT_PRODUCT_ROW(name, ...) FLOAT_PRODUCT_ROW(name)

const kernels KERNELS_TABLE = {
    .name = KERNELS_NAME,
    .products = {PANEL_QUANT_TYPES(QUANT_PRODUCT_ROW) PANEL_FLOAT_TYPES(FLOAT_PRODUCT_ROW)},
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
