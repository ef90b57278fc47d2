/* image_file.h: an ls_image: a file's bytes, and the entries that stand for it. It never changes,
 * and needs no engine once it is open. Any thread. */
#pragma once
#include <stdatomic.h>

#include "engine/image_encoder.h"
#include "engine/status.h"

struct ls_image {
    atomic_size_t n_owners;
    uint64_t key[2]; /* of the file and `encoder_key` */
    uint8_t encoder_key[ENCODER_KEY_BYTES];
    str file;
    ls_image_info info;
    image_layout layout;
    ls_image_run runs[MAX_IMAGE_RUNS];
    ls_token rows[]; /* of all runs; the file follows */
};

static inline ls_image *image_file_share(ls_image *image) {
    atomic_fetch_add(&image->n_owners, 1);
    return image;
}

/* What is known of an image in one scope is never used in another. */
typedef struct {
    uint64_t key[2];
    ledger_scope scope;
} image_name;

static inline image_name image_name_of(const ls_image *image, ledger_scope scope) {
    return (image_name){{image->key[0], image->key[1]}, scope};
}

static inline bool image_name_equal(image_name a, image_name b) {
    return a.key[0] == b.key[0] && a.key[1] == b.key[1] && a.scope == b.scope;
}

/* The status of a failure to probe or decode. */
static inline ls_status image_file_status(error_code code, const error_info *err, ls_error *error) {
    const ls_status status = engine_status(code, err, error);
    return status == LS_ERROR_INPUT ? LS_ERROR_IMAGE : status;
}
