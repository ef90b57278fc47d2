/* fuzz_image.c: an image file. It decodes to the size that its header gave, and can be resized. */
#include "fuzz/fuzz.h"
#include "image/image.h"

enum { MAX_DECODED_PIXELS = 1 << 18 /* larger ones only take longer */, MAX_RESIZED_SIDE = 40 };

static bool is_plain_text(const char *text) {
    while (*text >= ' ' && *text <= '~') {
        text++;
    }
    return *text == '\0';
}

bool fuzz_image(arena *mem, str input) {
    (void)mem;
    image_info info;
    image picture = {0};
    if (image_probe(input, &info, &fuzz_err) != ERROR_NONE ||
        info.width * info.height > MAX_DECODED_PIXELS ||
        image_decode(input, &picture, &fuzz_err) != ERROR_NONE) {
        ASSERT(is_plain_text(fuzz_err.message));
        return false;
    }
    ASSERT(picture.width == info.width && picture.height == info.height);
    ASSERT(strcmp(info.format, image_format_name(input)) == 0);
    const uint64_t bits = str_hash(input);
    image resized = {0};
    MUST(image_resize(&picture, 1 + bits % MAX_RESIZED_SIDE, 1 + (bits >> 16) % MAX_RESIZED_SIDE,
                      (image_filter)((bits >> 32) % (IMAGE_LANCZOS + 1)), &resized, &fuzz_err));
    image_free(&resized);
    image_free(&picture);
    return true;
}
