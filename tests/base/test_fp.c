/* test_fp.c: 16-bit floats, and our elementary functions beside the C library's. */
#include "support/unit.h"

#include <math.h>

#include "base/fp.h"

TEST(test_every_f16_has_its_value_and_rounds_to_even) {
    for (uint16_t half = 0; half < 0x7C00; half++) {
        const int exponent = half >> 10;
        const float x = exponent == 0 ? ldexpf(half, -24)
                                      : ldexpf((float)(1024 + (half & 1023)), exponent - 25);
        assert_true(fp_from_f16(half) == x && fp_from_f16(half | 0x8000) == -x);
        assert_int_equal(fp_to_f16(-x), half | 0x8000);

        const float middle = (x + (half == 0x7BFF ? 65536.0f : fp_from_f16(half + 1))) / 2;
        assert_int_equal(fp_to_f16(nextafterf(middle, 0)), half);
        assert_int_equal(fp_to_f16(middle), half + half % 2);
        assert_int_equal(fp_to_f16(nextafterf(middle, INFINITY)), half + 1);
    }
    assert_true(isnan(fp_from_f16(fp_to_f16(NAN))));
    assert_true(fp_from_f16(fp_to_f16(-1e30f)) == -INFINITY);
}

TEST(test_bf16_rounds_to_even) {
    assert_int_equal(fp_to_bf16(fp_from_bits(0x3F808000)), 0x3F80);
    assert_int_equal(fp_to_bf16(fp_from_bits(0x3F818000)), 0x3F82);
    assert_int_equal(fp_to_bf16(fp_from_bits(0x3F808001)), 0x3F81);
    assert_true(isnan(fp_from_bf16(fp_to_bf16(fp_from_bits(0x7F800001)))));
}

TEST(test_elementary_functions_agree_with_the_c_library) {
    uint64_t seed = 1;
    for (size_t i = 0; i < 100000; i++) {
        const double x = 700.0 * unit_random_float(&seed);
        assert_true(fabs(fp_exp(x) / exp(x) - 1) < 1e-15);
        assert_true(fabs(fp_log(exp(x)) - log(exp(x))) <= 1e-15 * fabs(x));

        const double angle = 1.1e6 * unit_random_float(&seed);
        double sine = 0;
        double cosine = 0;
        fp_sincos(angle, &sine, &cosine);
        assert_true(fabs(sine - sin(angle)) < 1e-15 && fabs(cosine - cos(angle)) < 1e-15);
    }
    assert_true(fp_exp(0) == 1 && fp_exp(-INFINITY) == 0 && fp_exp(1000) == INFINITY);
    assert_true(fp_log(1) == 0 && fp_log(0) == -INFINITY && isnan(fp_log(-1)) &&
                isnan(fp_exp(NAN)));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_f16_has_its_value_and_rounds_to_even),
        cmocka_unit_test(test_bf16_rounds_to_even),
        cmocka_unit_test(test_elementary_functions_agree_with_the_c_library),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
