/* cache_type.h: how a KV cache keeps keys or values, and the names that users give these types. */
#pragma once
#include <string.h>

typedef enum {
    CACHE_F16,
    CACHE_BF16,
    CACHE_Q8_0,
    CACHE_Q5_0,
    CACHE_Q5_1,
    CACHE_Q4_0,
    CACHE_Q4_1,
    CACHE_TYPE_COUNT,
} cache_type;

static inline const char *cache_type_name(cache_type type) {
    static const char *const names[CACHE_TYPE_COUNT] = {
        [CACHE_F16] = "f16",   [CACHE_BF16] = "bf16", [CACHE_Q8_0] = "q8_0", [CACHE_Q5_0] = "q5_0",
        [CACHE_Q5_1] = "q5_1", [CACHE_Q4_0] = "q4_0", [CACHE_Q4_1] = "q4_1",
    };
    return names[type];
}

/* CACHE_TYPE_COUNT if no type has this name. */
static inline cache_type cache_type_named(const char *name) {
    cache_type type = CACHE_F16;
    while (type < CACHE_TYPE_COUNT && strcmp(name, cache_type_name(type)) != 0) {
        type++;
    }
    return type;
}
