/* logit_row.c: logits in blocks, each with its maximum.
 *
 * Loading is the only pass that the default chain makes over the vocabulary: searches then skip
 * every block whose maximum is too low. An edit copies just its own block. Loops run over a fixed
 * number of lanes, so the compiler can vectorise them without reordering a sum. */
#include "sample/logit_row.h"

#include <float.h>
#include <math.h>

#include "base/fp.h"
#include "base/mem.h"

enum { BLOCK = 64, LANES = 4 };

/* Blocks this far below the top weigh under 1e-13 a token, and are left out of the total. */
static const float NEGLIGIBLE_GAP = 30.0f;

typedef float floats __attribute__((vector_size(LANES * sizeof(float))));
typedef uint32_t words __attribute__((vector_size(LANES * sizeof(float))));

struct logit_row {
    size_t n_vocab;
    size_t n_blocks;
    const float *loaded; /* NULL while it shows `best` */
    const best_logits *best;
    float ceiling;
    float loaded_top;
    float top;
    const float *
        *blocks;     /* each points into `loaded`, at its own place in `copies`, or at `banned` */
    float *maxima;   /* [n_blocks] */
    float *copies;   /* [n_blocks][BLOCK]; touched only where edited */
    candidate *list; /* [n_vocab]; touched only as far as it fills */
    float banned[BLOCK];
};

error_code logit_row_create(size_t n_vocab, logit_row **out, error_info *err) {
    logit_row *row = mem_alloc(1, sizeof *row);
    if (row == NULL) {
        return error_memory(err);
    }
    row->n_vocab = n_vocab;
    row->n_blocks = size_div_up(n_vocab, BLOCK);
    row->blocks = mem_alloc(row->n_blocks, sizeof *row->blocks);
    row->maxima = mem_alloc(row->n_blocks, sizeof *row->maxima);
    row->copies = mem_resize(NULL, row->n_blocks, BLOCK * sizeof *row->copies);
    row->list = mem_resize(NULL, n_vocab, sizeof *row->list);
    if (row->blocks == NULL || row->maxima == NULL || row->copies == NULL || row->list == NULL) {
        logit_row_destroy(row);
        return error_memory(err);
    }
    for (size_t i = 0; i < BLOCK; i++) {
        row->banned[i] = -INFINITY;
    }
    *out = row;
    return ERROR_NONE;
}

void logit_row_destroy(logit_row *row) {
    if (row != NULL) {
        mem_free(row->blocks);
        mem_free(row->maxima);
        mem_free(row->copies);
        mem_free(row->list);
        mem_free(row);
    }
}

static ALWAYS_INLINE float larger(float a, float b) {
    return a > b ? a : b;
}

static ALWAYS_INLINE floats lanes_at(const float *values) {
    floats x;
    memcpy(&x, values, sizeof x);
    return x;
}

/* The maximum of each lane, and each lane's sum, by halving. */
static ALWAYS_INLINE float block_max(const float *block, floats *sum) {
    float half[BLOCK / 4];
    for (size_t i = 0; i < BLOCK / 4; i++) {
        half[i] = larger(larger(block[i], block[i + 16]), larger(block[i + 32], block[i + 48]));
    }
    float lanes[LANES];
    for (size_t i = 0; i < LANES; i++) {
        lanes[i] = larger(larger(half[i], half[i + 4]), larger(half[i + 8], half[i + 12]));
    }
    floats total = {0};
#pragma GCC unroll 16
    for (size_t i = 0; i < BLOCK; i += LANES) {
        total += lanes_at(block + i);
    }
    *sum += total;
    return larger(larger(lanes[0], lanes[1]), larger(lanes[2], lanes[3]));
}

/* The last block is padded with bans. */
static float *copy_block(logit_row *row, size_t index) {
    float *copy = row->copies + index * BLOCK;
    const size_t n_real = size_min(BLOCK, row->n_vocab - index * BLOCK);
    memcpy(copy, row->blocks[index], n_real * sizeof *copy);
    for (size_t i = n_real; i < BLOCK; i++) {
        copy[i] = -INFINITY;
    }
    row->blocks[index] = copy;
    return copy;
}

/* Returns the sum of the whole blocks, which shows what kinds of values they hold. */
static float scan(logit_row *row, const float *logits) {
    row->loaded = logits;
    row->ceiling = -INFINITY;
    const size_t n_whole = row->n_vocab / BLOCK;
    floats sum = {0};
    for (size_t b = 0; b < n_whole; b++) {
        row->blocks[b] = logits + b * BLOCK;
        row->maxima[b] = block_max(logits + b * BLOCK, &sum);
    }
    if (n_whole < row->n_blocks) {
        row->blocks[n_whole] = logits + n_whole * BLOCK;
        copy_block(row, n_whole);
    }
    logit_row_settle(row);
    row->loaded_top = row->top;
    return sum[0] + sum[1] + sum[2] + sum[3];
}

/* With `is_clear`, the whole blocks are known to be good. */
static error_code check_range(const logit_row *row, bool is_clear, float lowest, const char *source,
                              error_info *err) {
    for (size_t i = is_clear ? row->n_vocab / BLOCK * BLOCK : 0; i < row->n_vocab; i++) {
        if (!(row->loaded[i] >= lowest && row->loaded[i] <= FLT_MAX)) {
            return error_set(err, ERROR_INTERNAL, "the %s gave token %zu the logit %f", source, i,
                             (double)row->loaded[i]);
        }
    }
    return ERROR_NONE;
}

error_code logit_row_load(logit_row *row, const float *logits, error_info *err) {
    return check_range(row, isfinite(scan(row, logits)), -FLT_MAX, "model", err);
}

error_code logit_row_load_draft(logit_row *row, const float *logits, error_info *err) {
    TRY(check_range(row, scan(row, logits) < INFINITY, -INFINITY, "drafter", err));
    return row->top > -INFINITY
               ? ERROR_NONE
               : error_set(err, ERROR_INTERNAL, "the drafter gave every token the logit -inf");
}

static void spread(logit_row *row, const best_logits *best) {
    row->loaded = NULL;
    row->best = best;
    for (size_t b = 0; b < row->n_blocks; b++) {
        row->blocks[b] = row->banned;
        row->maxima[b] = -INFINITY;
    }
    for (size_t i = 0; i < best->count; i++) {
        *logit_row_edit(row, best->tokens[i]) = best->logits[i];
    }
    logit_row_settle(row);
}

void logit_row_load_best(logit_row *row, const best_logits *best) {
    spread(row, best);
    row->ceiling = row->top;
    for (size_t i = 0; i < best->count; i++) {
        row->ceiling = fminf(row->ceiling, best->logits[i]);
    }
}

void logit_row_load_draft_best(logit_row *row, const best_logits *best) {
    spread(row, best);
    row->ceiling = -INFINITY;
}

float logit_row_ceiling(const logit_row *row) {
    return row->ceiling;
}

size_t logit_row_count(const logit_row *row) {
    return row->n_vocab;
}

float logit_row_top(const logit_row *row) {
    return row->top;
}

float logit_row_at(const logit_row *row, uint32_t token) {
    return row->blocks[token / BLOCK][token % BLOCK];
}

float *logit_row_edit(logit_row *row, uint32_t token) {
    const size_t index = token / BLOCK;
    if (row->blocks[index] != row->copies + index * BLOCK) {
        copy_block(row, index);
    }
    return row->copies + token;
}

void logit_row_settle(logit_row *row) {
    float top = -INFINITY;
    for (size_t b = 0; b < row->n_blocks; b++) {
        if (row->blocks[b] == row->copies + b * BLOCK) {
            floats unused = {0};
            row->maxima[b] = block_max(row->blocks[b], &unused);
        }
        top = larger(row->maxima[b], top);
    }
    row->top = top;
}

void logit_row_restrict(logit_row *row, const uint64_t *mask) {
    _Static_assert(BLOCK == 64, "a word of the mask covers a block");
    for (size_t b = 0; b < row->n_blocks; b++) {
        if (mask[b] == 0) {
            row->blocks[b] = row->banned;
            row->maxima[b] = -INFINITY;
        } else if (mask[b] != UINT64_MAX) {
            float *block = logit_row_edit(row, (uint32_t)(b * BLOCK));
            for (uint64_t bans = ~mask[b]; bans != 0; bans &= bans - 1) {
                block[__builtin_ctzll(bans)] = -INFINITY;
            }
        }
    }
    logit_row_settle(row);
}

void logit_row_undo_edits(logit_row *row) {
    if (row->loaded != NULL) {
        scan(row, row->loaded);
    } else {
        spread(row, row->best);
    }
}

size_t logit_row_at_least(logit_row *row, double floor, candidate **out) {
    const float lowest = floor > -FLT_MAX ? (float)floor : -FLT_MAX;
    size_t n_found = 0;
    for (size_t b = 0; b < row->n_blocks; b++) {
        if (row->maxima[b] < lowest) {
            continue;
        }
        const float *block = row->blocks[b];
        for (size_t i = 0; i < BLOCK; i++) {
            if (block[i] >= lowest) {
                row->list[n_found++] = (candidate){(uint32_t)(b * BLOCK + i), block[i], 0};
            }
        }
    }
    *out = row->list;
    return n_found;
}

/* A logit that at least `count` tokens reach: the lowest of the maxima of that many groups of
 * blocks. The groups interleave, because likely tokens cluster at low ids. */
static float floor_of_best(const logit_row *row, size_t count) {
    float floor = count <= row->n_blocks ? INFINITY : -INFINITY;
    for (size_t group = 0; group < count && floor > -INFINITY; group++) {
        float best = -INFINITY;
        for (size_t b = group; b < row->n_blocks; b += count) {
            best = larger(row->maxima[b], best);
        }
        floor = best < floor ? best : floor;
    }
    return floor;
}

size_t logit_row_best(logit_row *row, size_t count, candidate **out) {
    ASSERT(count > 0);
    const size_t n_found = logit_row_at_least(row, floor_of_best(row, count), out);
    return n_found <= count ? n_found : candidates_keep(*out, n_found, count, INFINITY);
}

/* exp(x) for x <= 0, to a relative error of 3e-7; zero below -80. */
static ALWAYS_INLINE floats exp_lanes(floats x) {
    const words is_in_range = (words)(x > -80.0f);
    x = (floats)((words)x & is_in_range);
    const floats shifted = x * 0x1.715476p+0f + 0x1.8p23f; /* its low bits are x / ln 2, rounded */
    const floats n = shifted - 0x1.8p23f;
    const floats r = (x - n * 0x1.62e4p-1f) - n * 0x1.7f7d1cp-20f;
    const floats r2 = r * r;
    const floats high = (1.0f / 24 + r * (1.0f / 120)) + r2 * (1.0f / 720);
    const floats series = (1.0f + r) + r2 * ((0.5f + r * (1.0f / 6)) + r2 * high);
    return (floats)(((words)series + ((words)shifted << 23)) & is_in_range);
}

void logit_row_weigh(const logit_row *row, candidate *items, size_t n_items) {
    for (size_t i = 0; i < n_items; i++) {
        items[i].weight = exp_lanes((floats){items[i].logit - row->top})[0];
    }
}

void logit_row_weigh_against(double top, double temperature, candidate *items, size_t n_items) {
    const double coldness = 1 / temperature;
    for (size_t i = 0; i < n_items; i += LANES) {
        const size_t n_lanes = size_min(LANES, n_items - i);
        floats gaps = {0};
        for (size_t j = 0; j < n_lanes; j++) {
            const double gap = (items[i + j].logit - top) * coldness;
            gaps[j] = gap > -FLT_MAX ? (float)gap : -FLT_MAX;
        }
        const floats weights = exp_lanes(gaps);
        for (size_t j = 0; j < n_lanes; j++) {
            items[i + j].weight = weights[j];
        }
    }
}

double logit_row_total_weight(const logit_row *row) {
    double total = 0;
    for (size_t b = 0; b < row->n_blocks; b++) {
        if (row->top - row->maxima[b] > NEGLIGIBLE_GAP) {
            continue;
        }
        floats sum = {0};
        for (size_t i = 0; i < BLOCK; i += LANES) {
            sum += exp_lanes(lanes_at(row->blocks[b] + i) - row->top);
        }
        total += ((double)sum[0] + sum[1]) + ((double)sum[2] + sum[3]);
    }
    return total;
}

double logit_row_softmax(logit_row *row, ls_logprob *top, size_t n_top) {
    const double log_total = fp_log(logit_row_total_weight(row));
    if (n_top > 0) {
        candidate *best = NULL;
        const size_t n_best = logit_row_best(row, n_top, &best);
        ASSERT(n_best == n_top);
        candidates_sort(best, n_top);
        for (size_t i = 0; i < n_top; i++) {
            top[i] = (ls_logprob){best[i].token, logit_row_logprob(row, log_total, best[i].token)};
        }
    }
    return log_total;
}

float logit_row_logprob(const logit_row *row, double log_total, uint32_t token) {
    const double logprob = ((double)row->loaded[token] - row->loaded_top) - log_total;
    return logprob > -FLT_MAX ? (float)logprob : -FLT_MAX;
}
