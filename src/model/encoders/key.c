/* key.c: the hash of an encoder. A folder and the file that is converted from it have the same. */
#include "base/digest.h"
#include "base/mem.h"
#include "format/row_hash.h"
#include "model/encoders/family.h"

/* Raise it whenever an encoder gives other rows than before. */
enum { ENCODER_VERSION = 1 };

/* Rows are read and hashed in runs of about this size. */
enum { RUN_BYTES = 256 << 10 };

static void add_bytes(digest *d, const void *bytes, size_t n_bytes) {
    digest_add(d, (str){bytes, n_bytes});
}

static error_code add_tensor(digest *d, const tensor_info *tensor, error_info *err) {
    const size_t row_bytes = weight_row_bytes(tensor->type, tensor->dims[0]);
    const size_t run_rows = size_div_up(RUN_BYTES, row_bytes);
    const size_t n_rows = tensor_row_count(tensor);
    uint8_t *run = mem_resize(NULL, size_min(run_rows, n_rows), row_bytes);
    error_code code = run != NULL ? ERROR_NONE : error_memory(err);
    tensor_hash hash = {0};
    for (size_t begin = 0; code == ERROR_NONE && begin < n_rows; begin += run_rows) {
        const size_t end = size_min(begin + run_rows, n_rows);
        code = model_file_read_rows(tensor, begin, end, run, err);
        if (code == ERROR_NONE) {
            row_hash_add(&hash, begin, run, (end - begin) * row_bytes);
        }
    }
    mem_free(run);
    const uint64_t facts[] = {hash.low, hash.high, tensor->type, tensor->dims[0], n_rows};
    add_bytes(d, facts, sizeof facts);
    return code;
}

static error_code add_op(digest *d, const op *o, error_info *err) {
    const float numbers[] = {o->kind == OP_NORM ? o->norm.epsilon : 0,
                             o->kind == OP_CLAMP ? o->clamp.lowest : 0,
                             o->kind == OP_CLAMP ? o->clamp.highest : 0};
    add_bytes(d, numbers, sizeof numbers);
    op_tensor tensors[MAX_OP_TENSORS];
    for (size_t i = op_tensors(o, tensors); i-- > 0;) {
        TRY(add_tensor(d, tensors[i].tensor, err));
    }
    return ERROR_NONE;
}

static error_code compute(const encoder *e, error_info *err) {
    const uint64_t settings[] = {ENCODER_VERSION,      IMAGE_VERSION,     e->limits.min_tokens,
                                 e->limits.max_tokens, e->patch_pixels,   e->merge,
                                 e->tile_pixels,       e->longest_pixels, e->head_width};
    digest d = digest_start(DIGEST_SHA256);
    digest_add(&d, str_from(e->family->type));
    add_bytes(&d, settings, sizeof settings);
    add_bytes(&d, e->levels, sizeof e->levels);
    TRY(add_tensor(&d, e->positions, err));
    for (size_t i = 0; i < e->network.prog.n_ops; i++) {
        TRY(add_op(&d, &e->network.prog.ops[i], err));
    }
    TRY(encoder_check_source(e, err));
    uint8_t whole[DIGEST_MAX_BYTES];
    digest_finish(d, whole);
    memcpy(e->key->bytes, whole, ENCODER_KEY_BYTES);
    return ERROR_NONE;
}

error_code encoder_key(const encoder *e, uint8_t key[ENCODER_KEY_BYTES], error_info *err) {
    os_monitor_lock(e->key->monitor);
    const error_code code = e->key->is_known ? ERROR_NONE : compute(e, err);
    e->key->is_known = code == ERROR_NONE;
    if (code == ERROR_NONE) {
        memcpy(key, e->key->bytes, ENCODER_KEY_BYTES);
    }
    os_monitor_unlock(e->key->monitor);
    return code;
}
