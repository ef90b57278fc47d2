/* images.c: marks are digits between underscores, which no template escapes, trims or recases. */
#include "chat/images.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/json.h"

#define SECRET_FORMAT "_%020" PRIu64

enum { SECRET_BYTES = 21, MAX_IMAGES = 1000000 };

str chat_image_mark(const chat_images *images, size_t index, arena *mem) {
    ASSERT(index < images->n_images && index < MAX_IMAGES);
    const char *mark = arena_printf(mem, SECRET_FORMAT "%06zu_", images->secret, index);
    return str_from(mark != NULL ? mark : "");
}

size_t chat_image_find(const chat_images *images, str text, size_t from,
                       const ls_image_info **out) {
    char secret[SECRET_BYTES + 1];
    snprintf(secret, sizeof secret, SECRET_FORMAT, images->secret);
    size_t at = images->n_images > 0 ? str_find(text, str_from(secret), from) : SIZE_MAX;
    for (; at != SIZE_MAX && text.len - at >= CHAT_IMAGE_MARK_BYTES;
         at = str_find(text, str_from(secret), at + 1)) {
        int64_t index = 0;
        const str digits = str_slice(text, at + SECRET_BYTES, at + CHAT_IMAGE_MARK_BYTES - 1);
        if (json_read_int(digits, &index) && (uint64_t)index < images->n_images &&
            images->infos[index] != NULL) {
            *out = images->infos[index];
            return at;
        }
    }
    return SIZE_MAX;
}
