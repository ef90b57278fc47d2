/* test_weight_finite.c: the quick search for NaN and infinity agrees with decoding. */
#include "support/unit.h"

#include <math.h>

#include "quant/weight_type.h"

enum { MAX_VALUES = 512 };

static bool decodes_finite(const weight_format *format, const uint8_t *bytes, size_t n_values) {
    float values[MAX_VALUES];
    format->decode(bytes, values, n_values);
    bool is_finite = true;
    for (size_t i = 0; i < n_values; i++) {
        is_finite &= isfinite(values[i]) != 0;
    }
    return is_finite;
}

TEST(test_random_bytes_of_every_type_are_judged_as_their_values) {
    uint64_t seed = 1;
    for (uint32_t type = 0; type < WEIGHT_TYPE_LIMIT; type++) {
        const weight_format *format = weight_format_of((weight_type)type);
        size_t counts[2] = {0};
        for (size_t round = 0; format != NULL && round < 2000; round++) {
            uint8_t bytes[MAX_VALUES];
            const size_t n_blocks = 1 + unit_random_below(&seed, format->block_values > 1 ? 2 : 70);
            const size_t n_values = n_blocks * format->block_values;
            for (size_t i = 0; i < n_blocks * format->block_bytes; i++) {
                bytes[i] = (uint8_t)unit_random(&seed);
                /* These exponents are finite, and overflow only with some codes. */
                bytes[i] = type == WEIGHT_MXFP4 && bytes[i] > 0xFC ? 0xFF : bytes[i];
            }
            const bool is_finite = weight_is_finite((weight_type)type, bytes, n_values);
            assert_int_equal(is_finite, decodes_finite(format, bytes, n_values));
            counts[is_finite]++;
        }
        assert_true(format == NULL ||
                    ((counts[false] > 0 || type == WEIGHT_NVFP4) && counts[true] > 0));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_random_bytes_of_every_type_are_judged_as_their_values),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
