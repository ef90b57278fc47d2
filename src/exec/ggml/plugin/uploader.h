/* uploader.h: pinned memory in two halves, of which the host fills one while a device reads the
 * other. */
#pragma once
#include "exec/ggml/plugin/backends.h"

typedef struct {
    ggml_backend_t backend;
    ggml_backend_buffer_t staging;
    size_t half_bytes, half, used_bytes;
    ggml_backend_event_t drained[2]; /* NULL on a device without events */
    bool is_other_busy;
} uploader;

/* Whether the device copies from pinned memory in the background. Others gain nothing from this. */
bool uploader_overlaps(const backend_set *set, size_t device);

MUST_USE error_code uploader_open(const backend_set *set, size_t device, size_t half_bytes,
                                  uploader *out, error_info *err);
void uploader_close(uploader *u); /* waits; accepts {0} */

/* Room for at least one item and at most `*n_items`, which it sets. Fill that and queue its copies
 * on the backend before the next call, which may wait for earlier ones. */
uint8_t *uploader_take(uploader *u, size_t item_bytes, size_t *n_items);
/* For a caller that knows all copies to be done. */
void uploader_rewind(uploader *u);
