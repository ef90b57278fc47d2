/* image_file.c: what is asked of an image once it is open. */
#include "engine/image_file.h"

#include "base/mem.h"

const ls_image_info *ls_image_describe(const ls_image *image) {
    return &image->info;
}

void ls_image_release(ls_image *image) {
    if (image != NULL && atomic_fetch_sub(&image->n_owners, 1) == 1) {
        mem_free(image);
    }
}
