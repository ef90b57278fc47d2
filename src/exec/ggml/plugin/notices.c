/* notices.c: the wording of slow paths and their remedies, and ggml's log. ggml may log from any
 * thread, but reports slow paths from the one that runs a graph. */
#include "exec/ggml/plugin/notices.h"

#include <stdatomic.h>

enum { MAX_WARNINGS = 64 };

static _Atomic(driver *) newest_driver;

static void add_fallback(driver *d, const char *line) {
    fallback_list *list = &d->fallbacks;
    for (size_t i = 0; i < list->count; i++) {
        if (strcmp(list->lines[i], line) == 0) {
            return;
        }
    }
    if (list->count < COUNT_OF(list->lines)) {
        snprintf(list->lines[list->count++], sizeof *list->lines, "%s", line);
        log_write(LOG_WARNING, "slow path: %s", line);
    }
}

static tensor with_type(const tensor *t, enum ggml_type type) {
    tensor copy = *t;
    copy.type = type;
    copy.nb[0] = ggml_type_size(type);
    for (size_t i = 1; i < GGML_MAX_DIMS; i++) {
        copy.nb[i] = ggml_row_size(type, (int64_t)(t->nb[i] / t->nb[0]) * ggml_blck_size(t->type));
    }
    return copy;
}

static bool attends_over(ggml_backend_dev_t device, const tensor *node, enum ggml_type type) {
    if (node->src[1]->ne[0] % ggml_blck_size(type) != 0 ||
        node->src[2]->ne[0] % ggml_blck_size(type) != 0) {
        return false;
    }
    tensor keys = with_type(node->src[1], type), values = with_type(node->src[2], type);
    tensor trial = *node;
    trial.src[1] = &keys;
    trial.src[2] = &values;
    return ggml_backend_dev_supports_op(device, &trial);
}

/* Cache types with which the device would run this attention, or NULL. */
static const char *working_cache_type(ggml_backend_dev_t device, const tensor *node) {
    if (ggml_is_quantized(node->src[1]->type) && attends_over(device, node, GGML_TYPE_Q8_0)) {
        return "q8_0";
    }
    return attends_over(device, node, GGML_TYPE_F16) ? "f16" : NULL;
}

void notices_fallback(backend_set *set, size_t device, const tensor *node) {
    const char *name = set->base.devices[device].name;
    const bool is_attention = node->op == GGML_OP_FLASH_ATTN_EXT;
    const tensor *input = node->src[is_attention];
    const char *type = is_attention ? working_cache_type(set->handles[device], node) : NULL;
    char line[sizeof *set->base.fallbacks.lines];
    if (type != NULL) {
        snprintf(line, sizeof line,
                 "%s cannot run attention over a cache of %s and %s, so the CPU will: use -ctk %s "
                 "-ctv %s%s",
                 name, ggml_type_name(input->type), ggml_type_name(node->src[2]->type), type, type,
                 str_starts_with(str_from(name), STR("CUDA"))
                     ? ", or a ggml that was built with -DGGML_CUDA_FA_ALL_QUANTS=ON"
                     : "");
    } else {
        const bool is_product = node->op == GGML_OP_MUL_MAT || node->op == GGML_OP_MUL_MAT_ID;
        snprintf(line, sizeof line,
                 "%s cannot run %s on this shape of %s, so the CPU will: use %sa newer ggml "
                 "or another of its backends, or compare with -ngl 0",
                 name, ggml_op_desc(node), ggml_type_name(input->type),
                 is_product ? "weights of another type, " : "");
    }
    add_fallback(&set->base, line);
}

/* CUDA takes any pair of cache types, and says so when it lacks that pair's own kernel. */
static bool note_missing_kernel(const char *text) {
    driver *d = atomic_load(&newest_driver);
    const char *types = strstr(text, "K/V types ");
    char keys[16], values[16], line[sizeof *d->fallbacks.lines];
    if (d == NULL || types == NULL || strstr(text, "GGML_CUDA_FA_QUANTS") == NULL ||
        sscanf(types, "K/V types %15[^-]-%15[^,]", keys, values) != 2) {
        return false;
    }
    snprintf(line, sizeof line,
             "this ggml has no attention kernel for a cache of %s and %s, so each token converts "
             "the cache to f16: use -ctk q8_0 -ctv q8_0 or -ctk q4_0 -ctv q4_0, or a ggml that was "
             "built with -DGGML_CUDA_FA_QUANTS=all, as by `make gpu GGML=cuda`",
             keys, values);
    add_fallback(d, line);
    return true;
}

/* Warnings that differ only in their numbers count as one. */
static bool is_new_warning(str line) {
    static atomic_uint_least64_t seen[MAX_WARNINGS];
    uint_least64_t hash = 0;
    for (size_t i = 0; i < line.len; i++) {
        const uint8_t c = (uint8_t)line.ptr[i];
        hash = c >= '0' && c <= '9' ? hash : hash * 257 + c;
    }
    for (size_t i = 0; i < MAX_WARNINGS; i++) {
        uint_least64_t found = 0;
        if (atomic_compare_exchange_strong(&seen[i], &found, hash) || found == hash) {
            return found == 0;
        }
    }
    return false;
}

static bool is_worth_a_warning(enum ggml_log_level level, const char *text, str line) {
    /* A worker says this whenever a server leaves. */
    const bool is_routine = strstr(text, "(peer closed?)") != NULL;
    return level == GGML_LOG_LEVEL_ERROR || (level == GGML_LOG_LEVEL_WARN && !is_routine &&
                                             !note_missing_kernel(text) && is_new_warning(line));
}

static void pass_on_log(enum ggml_log_level level, const char *text, void *context) {
    (void)context;
    const str line = str_trim(str_from(text));
    if (line.len > 0) {
        log_write(is_worth_a_warning(level, text, line) ? LOG_WARNING : LOG_DEBUG, "ggml: %.*s",
                  STR_ARG(line));
    }
}

static void report_abort(const char *message) {
    log_write(LOG_ERROR, "ggml: %s", message);
}

void notices_start(driver *d) {
    atomic_store(&newest_driver, d);
    ggml_log_set(pass_on_log, NULL);
    ggml_set_abort_callback(report_abort);
}

void notices_stop(driver *d) {
    atomic_compare_exchange_strong(&newest_driver, &d, NULL);
}
