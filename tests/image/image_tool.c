/* image_tool.c: image_tool FILE [FILTER WIDTH HEIGHT] decodes a file, and resizes it. It prints
 * "FORMAT WIDTH HEIGHT" on a line and then the pixels, or else the stage that failed and why. */
#include <stdio.h>
#include <stdlib.h>

#include "base/os.h"
#include "image/image.h"

static void show(str file, char **resizing) {
    error_info err;
    image_info info;
    image picture = {0};
    if (image_probe(file, &info, &err) != ERROR_NONE) {
        printf("probe: %s\n", err.message);
        return;
    }
    if (image_decode(file, &picture, &err) != ERROR_NONE) {
        printf("decode: %s\n", err.message);
        return;
    }
    ASSERT(picture.width == info.width && picture.height == info.height);
    if (resizing[0] != NULL) {
        image source = picture;
        ASSERT(image_resize(&source, strtoul(resizing[1], NULL, 10), strtoul(resizing[2], NULL, 10),
                            (image_filter)strtoul(resizing[0], NULL, 10), &picture,
                            &err) == ERROR_NONE);
        image_free(&source);
    }
    printf("%s %zu %zu\n", info.format, picture.width, picture.height);
    fwrite(picture.rgb, 3, picture.width * picture.height, stdout);
    image_free(&picture);
}

int main(int argc, char **argv) {
    arena *mem = arena_create();
    str file = {0};
    error_info err;
    ASSERT((argc == 2 || argc == 5) && mem != NULL);
    ASSERT(os_read_whole(mem, argv[1], &file, &err) == ERROR_NONE);
    show(file, argv + 2);
    arena_destroy(mem);
    return 0;
}
