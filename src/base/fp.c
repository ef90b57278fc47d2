/* fp.c: elementary functions from IEEE operations alone: a range reduction, then a series. */
#include "base/fp.h"

#include <math.h>

/* Constants in two or three parts. The leading parts end in zero bits, so multiples are exact. */
static const double LN2_HIGH = 0x1.62e42feep-1;
static const double LN2_LOW = 0x1.a39ef35793c76p-33;
static const double HALF_PI_PARTS[] = {0x1.921fbp+0, 0x1.5110bp-22, 0x1.18469898cc517p-44};

static double round_to_integer(double x) {
    return (x + 0x1.8p52) - 0x1.8p52;
}

double fp_exp(double x) {
    if (!(x > -746.0 && x < 710.0)) {
        return x < 0 ? 0.0 : x * INFINITY;
    }
    const double n = round_to_integer(x * M_LOG2E);
    const double r = (x - n * LN2_HIGH) - n * LN2_LOW;
    double sum = 1.0;
#pragma GCC unroll 13
    for (int k = 13; k > 0; k--) {
        sum = 1.0 + sum * (r * (1.0 / k));
    }
    return ldexp(sum, (int)n);
}

double fp_log(double x) {
    if (!(x > 0 && x < INFINITY)) {
        return x == 0 ? -INFINITY : x > 0 ? x : NAN;
    }
    int exponent = 0;
    double mantissa = frexp(x, &exponent);
    if (mantissa < M_SQRT1_2) {
        mantissa *= 2;
        exponent--;
    }
    /* log m = 2 atanh s */
    const double s = (mantissa - 1) / (mantissa + 1);
    double sum = 0;
#pragma GCC unroll 11
    for (int k = 21; k > 0; k -= 2) {
        sum = sum * (s * s) + 1.0 / k;
    }
    return exponent * LN2_HIGH + (2 * s * sum + exponent * LN2_LOW);
}

void fp_sincos(double x, double *sine, double *cosine) {
    const double n = round_to_integer(x * M_2_PI);
    const double r = ((x - n * HALF_PI_PARTS[0]) - n * HALF_PI_PARTS[1]) - n * HALF_PI_PARTS[2];
    double s = 1.0;
    double c = 1.0;
#pragma GCC unroll 8
    for (int k = 16; k > 0; k -= 2) {
        s = 1.0 - s * (r * r * (1.0 / (k * (k + 1))));
        c = 1.0 - c * (r * r * (1.0 / (k * (k - 1))));
    }
    s *= r;
    const double by_quadrant[] = {s, c, -s, -c};
    const uint64_t quadrant = (uint64_t)(int64_t)n;
    *sine = by_quadrant[quadrant % 4];
    *cosine = by_quadrant[(quadrant + 1) % 4];
}
