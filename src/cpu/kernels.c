/* kernels.c: picks an instruction set at run time. */
#include "cpu/kernels.h"

static bool always(void) {
    return true;
}

#if defined(__x86_64__)
/* Every CPU that has these two has F16C as well. */
static bool has_avx2(void) {
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}

static bool has_avx512(void) {
    return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") &&
           __builtin_cpu_supports("avx512vnni");
}
#endif

/* Best first. */
static const struct {
    const kernels *table;
    bool (*runs_here)(void);
} sets[] = {
#if defined(__x86_64__)
    {&kernels_avx512, has_avx512},
    {&kernels_avx2, has_avx2},
#endif
    {&kernels_scalar, always},
};

error_code kernels_select(const char *name, const kernels **out, error_info *err) {
    for (size_t i = 0; i < COUNT_OF(sets); i++) {
        if (name != NULL && strcmp(name, sets[i].table->name) != 0) {
            continue;
        }
        if (sets[i].runs_here()) {
            *out = sets[i].table;
            return ERROR_NONE;
        }
        if (name != NULL) {
            return error_set(err, ERROR_UNSUPPORTED, "this CPU lacks %s", name);
        }
    }
    return error_set(err, ERROR_INPUT, "unknown instruction set '%s': use scalar, avx2 or avx512",
                     name);
}
