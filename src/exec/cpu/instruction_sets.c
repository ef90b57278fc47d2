/* instruction_sets.c: picks an instruction set at run time. */
#include "exec/cpu/instruction_sets.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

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

typedef struct {
    unsigned eax, ebx, ecx, edx;
} feature_words;

/* clang 14's __builtin_cpu_supports does not know these features. */
static feature_words extended_features(unsigned page) {
    feature_words words = {0};
    __get_cpuid_count(7, page, &words.eax, &words.ebx, &words.ecx, &words.edx);
    return words;
}

static bool has_avx_vnni(void) {
    return has_avx2() && extended_features(0).eax >= 1 && (extended_features(1).eax >> 4 & 1);
}

static bool has_amx(void) {
    const unsigned tiles_and_int8 = 3u << 24;
    return has_avx512() && (extended_features(0).edx & tiles_and_int8) == tiles_and_int8 &&
           os_request_amx();
}

static kernels kernels_amx, kernels_avx_vnni;
#elif defined(__aarch64__)
static bool has_i8mm(void) {
    return os_has_arm_dot_product() && os_has_arm_i8mm();
}

static kernels kernels_i8mm;
#endif

kernels kernels_derive(const kernels *parent, const char *name, const product_table products) {
    kernels derived = *parent;
    derived.name = name;
    derived.products = products;
    return derived;
}

/* Early, so that a program may open an engine in a constructor of its own. */
static __attribute__((constructor(101))) void derive_sets(void) {
#if defined(__x86_64__)
    kernels_amx = kernels_derive(&kernels_avx512, "amx", products_amx);
    kernels_avx_vnni = kernels_derive(&kernels_avx2, "avx-vnni", products_avx_vnni);
    use_avx_vnni_attention(&kernels_avx_vnni);
#elif defined(__aarch64__)
    kernels_i8mm = kernels_derive(&kernels_neon, "i8mm", products_i8mm);
#endif
}

/* Best first. */
static const struct {
    const kernels *table;
    bool (*runs_here)(void);
} sets[] = {
#if defined(__x86_64__)
    {&kernels_amx, has_amx},           {&kernels_avx512, has_avx512},
    {&kernels_avx_vnni, has_avx_vnni}, {&kernels_avx2, has_avx2},
#elif defined(__aarch64__)
    {&kernels_i8mm, has_i8mm},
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
            return error_set(err, ERROR_UNSUPPORTED, "this CPU lacks %s, or the system forbids it",
                             name);
        }
    }
    error_format(err, "unknown instruction set '%s': use %s", name, sets[0].table->name);
    for (size_t i = 1; i < COUNT_OF(sets); i++) {
        error_format(err, "%s or %s", err->message, sets[i].table->name);
    }
    return ERROR_INPUT;
}
