/* compare.h: JSON values as JSON Schema compares them: 1 equals 1.0, and keys have no order. */
#pragma once
#include "base/value.h"

typedef __int128 fixed;

/* A magnitude: `digits` times ten to the `exponent`, where `digits` does not end in 0. */
typedef struct {
    fixed digits;
    int exponent;
} decimal;

static inline bool schema_is_number(value v) {
    return v.kind == VALUE_INT || v.kind == VALUE_BIGINT || v.kind == VALUE_FLOAT;
}

/* Of a finite number, in the shortest form that reads back as it: 0.1 is one tenth. */
decimal schema_decimal(value number);
/* In decimal arithmetic, so 0.07 is a multiple of 0.01. `step` is above 0. */
bool schema_is_multiple(value number, value step);
/* Below, at or above 0. Integers of up to 36 digits are not rounded. */
int schema_compare_numbers(value a, value b);

/* These add the work that they did to `n_steps`. Equal values have equal hashes. */
bool schema_values_equal(value a, value b, size_t *n_steps);
uint64_t schema_hash_value(value v, size_t *n_steps);
