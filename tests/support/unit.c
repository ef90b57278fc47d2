/* unit.c: assertions and random numbers for unit tests. */
#include "support/unit.h"

#include <string.h>

#include "base/random.h"

void unit_expect_ok(error_code got, const error_info *err, const char *call, const char *file,
                    int line) {
    if (got != ERROR_NONE) {
        print_error("%s: %s\n", call, err->message);
        _fail(file, line);
    }
}

void unit_expect_error(error_code got, error_code wanted, const char *text, const error_info *err,
                       const char *file, int line) {
    if (got != wanted || strstr(err->message, text) == NULL) {
        print_error("wanted error %d with \"%s\", got %d \"%s\"\n", wanted, text, got,
                    got == ERROR_NONE ? "" : err->message);
        _fail(file, line);
    }
}

uint64_t unit_random(uint64_t *seed) {
    return random_next(seed);
}

size_t unit_random_below(uint64_t *seed, size_t bound) {
    return (size_t)(random_next(seed) % bound);
}

float unit_random_float(uint64_t *seed) {
    return (float)(random_next(seed) >> 40) * 0x1p-23f - 1.0f;
}
