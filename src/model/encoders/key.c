/* key.c: the hash of an encoder. A folder and the file that is converted from it have the same. */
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

static error_code compute(const encoder *e, uint8_t key[DIGEST_MAX_BYTES], error_info *err) {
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
    digest_finish(d, key);
    return ERROR_NONE;
}

static void hash_stamps(const encoder *e, uint8_t out[DIGEST_MAX_BYTES]) {
    digest d = digest_start(DIGEST_SHA256);
    for (const model_source_file *s = model_file_sources(e->file); s != NULL; s = s->next) {
        const os_file_stamp stamp = os_file_stamp_of(s->file);
        add_bytes(&d, &stamp, sizeof stamp);
    }
    digest_finish(d, out);
}

/* Each file's size and first bytes, which say where its tensors lie. */
static error_code hash_headers(const encoder *e, uint8_t out[DIGEST_MAX_BYTES], error_info *err) {
    uint8_t *head = mem_resize(NULL, RUN_BYTES, 1);
    error_code code = head != NULL ? ERROR_NONE : error_memory(err);
    digest d = digest_start(DIGEST_SHA256);
    for (const model_source_file *s = model_file_sources(e->file); s != NULL && code == ERROR_NONE;
         s = s->next) {
        const uint64_t size_bytes = os_file_stamp_of(s->file).size_bytes;
        const size_t n_bytes = size_min(size_bytes, RUN_BYTES);
        code = os_file_read(s->file, 0, head, n_bytes, err);
        add_bytes(&d, &size_bytes, sizeof size_bytes);
        add_bytes(&d, head, code == ERROR_NONE ? n_bytes : 0);
    }
    digest_finish(d, out);
    mem_free(head);
    return code;
}

error_code encoder_note_source(const encoder *e, error_info *err) {
    hash_stamps(e, e->key->stamps);
    return hash_headers(e, e->key->headers, err);
}

/* Renaming or removing an open file changes only its stamp. */
static error_code verify(const encoder *e, error_info *err) {
    key_cache *known = e->key;
    uint8_t stamps[DIGEST_MAX_BYTES], found[DIGEST_MAX_BYTES];
    hash_stamps(e, stamps);
    if (memcmp(stamps, known->stamps, sizeof stamps) == 0) {
        return ERROR_NONE;
    }
    TRY(hash_headers(e, found, err));
    bool is_same = memcmp(found, known->headers, sizeof found) == 0;
    if (is_same && known->is_known) {
        TRY(compute(e, found, err));
        is_same = memcmp(found, known->bytes, ENCODER_KEY_BYTES) == 0;
    }
    if (!is_same) {
        return error_set(err, ERROR_IO, "%s has been overwritten since it was opened; restart",
                         model_file_path(e->file));
    }
    memcpy(known->stamps, stamps, sizeof stamps);
    return ERROR_NONE;
}

error_code encoder_check_source(const encoder *e, error_info *err) {
    os_monitor_lock(e->key->monitor);
    const error_code code = verify(e, err);
    os_monitor_unlock(e->key->monitor);
    return code;
}

static error_code learn(const encoder *e, error_info *err) {
    uint8_t whole[DIGEST_MAX_BYTES];
    TRY(verify(e, err));
    TRY(compute(e, whole, err));
    memcpy(e->key->bytes, whole, ENCODER_KEY_BYTES);
    e->key->is_known = true;
    return verify(e, err);
}

error_code encoder_key(const encoder *e, uint8_t key[ENCODER_KEY_BYTES], error_info *err) {
    os_monitor_lock(e->key->monitor);
    const error_code code = e->key->is_known ? ERROR_NONE : learn(e, err);
    e->key->is_known = code == ERROR_NONE;
    if (code == ERROR_NONE) {
        memcpy(key, e->key->bytes, ENCODER_KEY_BYTES);
    }
    os_monitor_unlock(e->key->monitor);
    return code;
}
