/* instruction_sets.c: picks an instruction set at run time. */
#include "exec/cpu/instruction_sets.h"

#include "base/os.h"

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
#elif defined(__aarch64__)
    {&kernels_neon, os_has_arm_dot_product},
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
    error_format(err, "unknown instruction set '%s': use %s", name, sets[0].table->name);
    for (size_t i = 1; i < COUNT_OF(sets); i++) {
        error_format(err, "%s or %s", err->message, sets[i].table->name);
    }
    return ERROR_INPUT;
}
