/* multiples.h: the multiples of a step within a range, as rules that read one digit each. */
#pragma once
#include "grammar/schema/writer.h"

/* Numbers are fixed-point, with `n_places` digits after the point. */
typedef struct {
    schema_writer *w;
    fixed step;
    size_t n_places;
    size_t max_bytes; /* once the writer's text is past this, the rules are incomplete */
    value rules;      /* a dict of those written so far */
} multiples;

fixed power_of_ten(size_t exponent);

/* The rule for those from `low` to `high`, which have `n_digits` with their places. */
const char *multiples_rule(const multiples *m, fixed low, fixed high, size_t n_digits);
