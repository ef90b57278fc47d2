/* unit.h: cmocka, with the headers that it needs first, and what every unit test uses. */
#pragma once
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/error.h"

/* Defines a test that takes no cmocka state. */
#define TEST(name) static void name(__attribute__((unused)) void **state)

/* `call` must succeed; it reports to a local named `err`. */
#define assert_ok(call) unit_expect_ok((call), &err, #call, __FILE__, __LINE__)
/* `call` must fail with `code`, and the message in `err` must contain `text`. */
#define assert_fails(call, code, text)                                                             \
    unit_expect_error((call), (code), (text), &err, __FILE__, __LINE__)

void unit_expect_ok(error_code got, const error_info *err, const char *call, const char *file,
                    int line);
void unit_expect_error(error_code got, error_code wanted, const char *text, const error_info *err,
                       const char *file, int line);

/* A seeded generator, so that a failing case replays. */
uint64_t unit_random(uint64_t *seed);
size_t unit_random_below(uint64_t *seed, size_t bound);
float unit_random_float(uint64_t *seed); /* in [-1, 1) */
