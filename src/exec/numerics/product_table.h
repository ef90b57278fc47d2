/* product_table.h: makes one product for each weight type out of `quant_product` and
 * `float_product`, and their table KERNELS_PRODUCTS. */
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

const product_table KERNELS_PRODUCTS = {PANEL_QUANT_TYPES(QUANT_PRODUCT_ROW)
                                            PANEL_FLOAT_TYPES(FLOAT_PRODUCT_ROW)};
