/* uploader.c: hands out the halves in turn, and marks with an event where each one's copies end. */
#include "exec/ggml/plugin/uploader.h"

enum { ROOM_ALIGNMENT_BYTES = 256 };

bool uploader_overlaps(const backend_set *set, size_t device) {
    if (!backends_is_local_gpu(set, device)) {
        return false;
    }
    struct ggml_backend_dev_props props;
    ggml_backend_dev_get_props(set->handles[device], &props);
    return props.caps.async && props.caps.host_buffer && props.caps.events;
}

error_code uploader_open(const backend_set *set, size_t device, size_t half_bytes, uploader *out,
                         error_info *err) {
    half_bytes = size_round_up(half_bytes, ROOM_ALIGNMENT_BYTES);
    ggml_backend_buffer_type_t memory = backends_host_memory(set, device);
    ggml_backend_buffer_t staging = ggml_backend_buft_alloc_buffer(memory, 2 * half_bytes);
    if (staging == NULL) {
        return backends_out_of_memory(ggml_backend_buft_name(memory), 2 * half_bytes, "uploads",
                                      err);
    }
    *out = (uploader){set->backends[device], staging, .half_bytes = half_bytes};
    for (size_t i = 0; i < COUNT_OF(out->drained); i++) {
        out->drained[i] = ggml_backend_event_new(set->handles[device]);
    }
    return ERROR_NONE;
}

void uploader_close(uploader *u) {
    if (u->staging != NULL) {
        ggml_backend_synchronize(u->backend);
        ggml_backend_event_free(u->drained[0]);
        ggml_backend_event_free(u->drained[1]);
        ggml_backend_buffer_free(u->staging);
    }
    *u = (uploader){0};
}

static void change_halves(uploader *u) {
    if (u->drained[0] == NULL || u->drained[1] == NULL) {
        ggml_backend_synchronize(u->backend);
    } else {
        ggml_backend_event_record(u->drained[u->half], u->backend);
        if (u->is_other_busy) {
            ggml_backend_event_synchronize(u->drained[1 - u->half]);
        }
    }
    u->half = 1 - u->half;
    u->used_bytes = 0;
    u->is_other_busy = true;
}

uint8_t *uploader_take(uploader *u, size_t item_bytes, size_t *n_items) {
    ASSERT(item_bytes <= u->half_bytes);
    if (item_bytes > u->half_bytes - u->used_bytes) {
        change_halves(u);
    }
    uint8_t *base = ggml_backend_buffer_get_base(u->staging);
    uint8_t *room = base + u->half * u->half_bytes + u->used_bytes;
    *n_items = size_min(*n_items, (u->half_bytes - u->used_bytes) / item_bytes);
    u->used_bytes += size_round_up(*n_items * item_bytes, ROOM_ALIGNMENT_BYTES);
    return room;
}

void uploader_rewind(uploader *u) {
    u->used_bytes = 0;
    u->is_other_busy = false;
}
