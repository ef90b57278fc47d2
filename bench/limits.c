/* limits.c: `machine_limits THREADS` prints, as JSON, what no engine can beat on this machine:
 * bytes read from memory a second, and multiply-adds a second on int8 and on floats. Each is the
 * best of several runs of a loop that does nothing else. LOCKSTEP_ISA=avx2 measures that set.
 * AVX-VNNI counts as AVX2 and AMX as AVX-512, though both can multiply faster. */
#include <immintrin.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/os.h"
#include "base/pool.h"
#include "exec/numerics/unroll.h"

enum {
    N_RUNS = 5,
    N_TASKS = 512,
    TASK_BYTES = 4 << 20,
    N_STREAMS = 4,
    AHEAD_BYTES = 2048,
    N_SUMS = 12,
    TASK_TURNS = 100000,
};

#define AVX2 __attribute__((target("avx2,fma")))
#define AVX512 __attribute__((target("avx512f,avx512vnni")))

/* Several streams keep more reads in flight than one. */
static AVX2 void read_task(void *memory, size_t task, size_t thread) {
    (void)thread;
    const char *first = (const char *)memory + task * TASK_BYTES;
    __m256i sum = {0};
    for (size_t offset = 0; offset < TASK_BYTES / N_STREAMS; offset += 64) {
        UNROLL
        for (size_t stream = 0; stream < N_STREAMS; stream++) {
            const char *line = first + stream * (TASK_BYTES / N_STREAMS) + offset;
            __builtin_prefetch(line + AHEAD_BYTES);
            sum ^= *(const __m256i *)line;
        }
    }
    __asm__ volatile("" : : "x"(sum));
}

/* The empty statements keep the compiler from hoisting or merging the arithmetic. */
#define DEFINE_LOOP(name, isa, type, statement)                                                    \
    static isa void name(void *memory, size_t task, size_t thread) {                               \
        (void)memory, (void)task, (void)thread;                                                    \
        type sums[N_SUMS] = {{0}};                                                                 \
        type x = {0};                                                                              \
        for (size_t turn = 0; turn < TASK_TURNS; turn++) {                                         \
            UNROLL                                                                                 \
            for (size_t i = 0; i < N_SUMS; i++) {                                                  \
                __asm__ volatile("" : "+v"(x));                                                    \
                type sum = sums[i];                                                                \
                statement;                                                                         \
                __asm__ volatile("" : "+v"(sum));                                                  \
                sums[i] = sum;                                                                     \
            }                                                                                      \
        }                                                                                          \
    }
DEFINE_LOOP(bytes_avx2, AVX2, __m256i, sum = _mm256_add_epi16(sum, _mm256_maddubs_epi16(x, x)))
DEFINE_LOOP(floats_avx2, AVX2, __m256, sum = _mm256_fmadd_ps(x, x, sum))
DEFINE_LOOP(bytes_avx512, AVX512, __m512i, sum = _mm512_dpbusd_epi32(sum, x, x))
DEFINE_LOOP(floats_avx512, AVX512, __m512, sum = _mm512_fmadd_ps(x, x, sum))

static double best_rate(pool *workers, pool_task *run, void *memory, double task_units) {
    double best = 0;
    for (size_t i = 0; i < N_RUNS; i++) {
        const uint64_t begin_ns = os_now_ns();
        pool_run(workers, N_TASKS, run, memory);
        const double rate = N_TASKS * task_units * 1e9 / (double)(os_now_ns() - begin_ns);
        best = rate > best ? rate : best;
    }
    return best;
}

int main(int argc, char **argv) {
    const size_t n_bytes = (size_t)N_TASKS * TASK_BYTES + AHEAD_BYTES;
    const size_t n_threads = argc == 2 ? strtoul(argv[1], NULL, 10) : 0;
    void *memory = os_pages_reserve(n_bytes, true);
    pool *workers = NULL;
    error_info err;
    if (n_threads == 0 || memory == NULL || pool_create(n_threads, &workers, &err) != ERROR_NONE) {
        fprintf(stderr, "usage: machine_limits THREADS, with 2 GiB of free memory\n");
        return 2;
    }
    memset(memory, 1, n_bytes);
    const char *isa = os_env("LOCKSTEP_ISA");
    const bool is_wide = __builtin_cpu_supports("avx512vnni") &&
                         (isa == NULL || strcmp(isa, "avx512") == 0 || strcmp(isa, "amx") == 0);
    const double task_bytes = (double)TASK_TURNS * N_SUMS * (is_wide ? 64 : 32);
    const double reads = best_rate(workers, read_task, memory, TASK_BYTES);
    const double bytes = best_rate(workers, is_wide ? bytes_avx512 : bytes_avx2, NULL, task_bytes);
    const double floats =
        best_rate(workers, is_wide ? floats_avx512 : floats_avx2, NULL, task_bytes / sizeof(float));
    printf("{\"has_vnni\": %s, \"read_bytes\": %.0f, \"int8_products\": %.0f, "
           "\"float_products\": %.0f}\n",
           is_wide ? "true" : "false", reads, bytes, floats);
    pool_destroy(workers);
    os_pages_release(memory, n_bytes);
    return 0;
}
