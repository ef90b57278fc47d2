/* random.h: SplitMix64, as a hash and as a stream. Not for secrets. */
#pragma once
#include <stdint.h>

/* A bijection whose output bits each depend on every input bit. */
static inline uint64_t random_mix(uint64_t x) {
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9u;
    x = (x ^ (x >> 27)) * 0x94d049bb133111ebu;
    return x ^ (x >> 31);
}

static inline uint64_t random_next(uint64_t *state) {
    *state += 0x9e3779b97f4a7c15u;
    return random_mix(*state);
}
