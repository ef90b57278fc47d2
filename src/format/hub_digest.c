/* hub_digest.c: SHA-1 and SHA-256, which share their block size and padding. */
#include "format/hub_digest.h"

#include <stdio.h>

/* The fractional parts of the cube roots of the first 64 primes. */
static const uint32_t SHA256_CONSTANTS[64] = {
    0x428a2f98, 0x71374491, 0xb5c0fbcf, 0xe9b5dba5, 0x3956c25b, 0x59f111f1, 0x923f82a4, 0xab1c5ed5,
    0xd807aa98, 0x12835b01, 0x243185be, 0x550c7dc3, 0x72be5d74, 0x80deb1fe, 0x9bdc06a7, 0xc19bf174,
    0xe49b69c1, 0xefbe4786, 0x0fc19dc6, 0x240ca1cc, 0x2de92c6f, 0x4a7484aa, 0x5cb0a9dc, 0x76f988da,
    0x983e5152, 0xa831c66d, 0xb00327c8, 0xbf597fc7, 0xc6e00bf3, 0xd5a79147, 0x06ca6351, 0x14292967,
    0x27b70a85, 0x2e1b2138, 0x4d2c6dfc, 0x53380d13, 0x650a7354, 0x766a0abb, 0x81c2c92e, 0x92722c85,
    0xa2bfe8a1, 0xa81a664b, 0xc24b8b70, 0xc76c51a3, 0xd192e819, 0xd6990624, 0xf40e3585, 0x106aa070,
    0x19a4c116, 0x1e376c08, 0x2748774c, 0x34b0bcb5, 0x391c0cb3, 0x4ed8aa4a, 0x5b9cca4f, 0x682e6ff3,
    0x748f82ee, 0x78a5636f, 0x84c87814, 0x8cc70208, 0x90befffa, 0xa4506ceb, 0xbef9a3f7, 0xc67178f2,
};

static uint32_t rotate_right(uint32_t x, unsigned n_bits) {
    return x >> n_bits | x << (32 - n_bits);
}

static void load_words(const uint8_t *block, uint32_t *words) {
    for (size_t i = 0; i < 16; i++, block += 4) {
        words[i] = (uint32_t)block[0] << 24 | block[1] << 16 | block[2] << 8 | block[3];
    }
}

static void sha1_block(uint32_t *state, const uint8_t *block) {
    uint32_t w[80];
    load_words(block, w);
    for (size_t t = 16; t < 80; t++) {
        w[t] = rotate_right(w[t - 3] ^ w[t - 8] ^ w[t - 14] ^ w[t - 16], 31);
    }
    uint32_t v[5];
    memcpy(v, state, sizeof v);
    for (size_t t = 0; t < 80; t++) {
        const uint32_t mixed = t < 20   ? ((v[1] & v[2]) | (~v[1] & v[3])) + 0x5a827999
                               : t < 40 ? (v[1] ^ v[2] ^ v[3]) + 0x6ed9eba1
                               : t < 60 ? ((v[1] & v[2]) | (v[3] & (v[1] | v[2]))) + 0x8f1bbcdc
                                        : (v[1] ^ v[2] ^ v[3]) + 0xca62c1d6;
        const uint32_t next[5] = {rotate_right(v[0], 27) + mixed + v[4] + w[t], v[0],
                                  rotate_right(v[1], 2), v[2], v[3]};
        memcpy(v, next, sizeof v);
    }
    for (size_t i = 0; i < 5; i++) {
        state[i] += v[i];
    }
}

static uint32_t two_rotations(uint32_t x, unsigned first, unsigned second) {
    return rotate_right(x, first) ^ rotate_right(x, second);
}

/* The eight working variables change roles each round, rather than places. */
static ALWAYS_INLINE void sha256_round(uint32_t *v, unsigned turn, uint32_t input) {
    const uint32_t a = v[(8 - turn) % 8];
    const uint32_t b = v[(9 - turn) % 8];
    const uint32_t c = v[(10 - turn) % 8];
    const uint32_t e = v[(12 - turn) % 8];
    const uint32_t choice = (e & v[(13 - turn) % 8]) ^ (~e & v[(14 - turn) % 8]);
    uint32_t *h = &v[(15 - turn) % 8];
    *h += (two_rotations(e, 6, 11) ^ rotate_right(e, 25)) + choice + input;
    v[(11 - turn) % 8] += *h;
    *h += (two_rotations(a, 2, 13) ^ rotate_right(a, 22)) + ((a & b) | (c & (a | b)));
}

static void sha256_block(uint32_t *state, const uint8_t *block) {
    uint32_t w[64];
    load_words(block, w);
    for (size_t t = 16; t < 64; t++) {
        w[t] = w[t - 16] + (two_rotations(w[t - 15], 7, 18) ^ w[t - 15] >> 3) + w[t - 7] +
               (two_rotations(w[t - 2], 17, 19) ^ w[t - 2] >> 10);
    }
    uint32_t v[8];
    memcpy(v, state, sizeof v);
    for (size_t t = 0; t < 64; t += 8) {
#pragma GCC unroll 8
        for (unsigned turn = 0; turn < 8; turn++) {
            sha256_round(v, turn, SHA256_CONSTANTS[t + turn] + w[t + turn]);
        }
    }
    for (size_t i = 0; i < 8; i++) {
        state[i] += v[i];
    }
}

digest digest_start(digest_kind kind) {
    static const digest STARTS[] = {
        {.kind = DIGEST_SHA1,
         .state = {0x67452301, 0xefcdab89, 0x98badcfe, 0x10325476, 0xc3d2e1f0}},
        {.kind = DIGEST_SHA256,
         .state = {0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a, 0x510e527f, 0x9b05688c,
                   0x1f83d9ab, 0x5be0cd19}},
    };
    return STARTS[kind];
}

void digest_add(digest *d, str bytes) {
    for (size_t done = 0; done < bytes.len;) {
        const size_t n_held = d->n_bytes % sizeof d->block;
        const size_t n_taken = size_min(sizeof d->block - n_held, bytes.len - done);
        memcpy(d->block + n_held, bytes.ptr + done, n_taken);
        d->n_bytes += n_taken;
        done += n_taken;
        if (n_held + n_taken == sizeof d->block) {
            (d->kind == DIGEST_SHA1 ? sha1_block : sha256_block)(d->state, d->block);
        }
    }
}

void digest_hex(digest d, char out[SHA256_HEX_DIGITS + 1]) {
    char n_bits[8];
    for (size_t i = 0; i < sizeof n_bits; i++) {
        n_bits[i] = (char)(d.n_bytes * 8 >> (56 - 8 * i));
    }
    digest_add(&d, STR("\x80"));
    while (d.n_bytes % sizeof d.block != sizeof d.block - sizeof n_bits) {
        digest_add(&d, STR("\0"));
    }
    digest_add(&d, (str){n_bits, sizeof n_bits});
    for (size_t i = 0; i < (d.kind == DIGEST_SHA1 ? 5u : 8u); i++) {
        snprintf(out + 8 * i, 9, "%08x", d.state[i]);
    }
}
