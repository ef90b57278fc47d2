/* png.c: PNG, through libpng. Of an animation it reads the image that stands for it. */
#include <png.h>

#include "base/mem.h"
#include "image/codec.h"

enum { SIGNATURE_BYTES = 8, CHUNK_FRAME_BYTES = 12, ROW_SLACK_BYTES = 1 << 17 };

typedef struct {
    str rest;
    size_t budget_bytes; /* that libpng may read before it gives the next row */
    bool lacks_memory;
} source;

/* EXIF may follow the pixels, which libpng could only pass by checking them all. */
static error_code read_header(str file, image_header *out, error_info *err) {
    str rest = str_slice(file, SIGNATURE_BYTES, file.len);
    bool has_pixels = false;
    for (size_t i = 0; rest.len >= CHUNK_FRAME_BYTES; i++) {
        const size_t n_bytes = image_read_uint(rest, 0, 4, true);
        const str type = str_slice(rest, 4, 8);
        if ((i == 0) != str_is(type, "IHDR")) {
            return error_set(err, ERROR_INPUT, IMAGE_DAMAGED);
        }
        if (n_bytes > rest.len - CHUNK_FRAME_BYTES || str_is(type, "IEND")) {
            has_pixels &= !str_is(type, "IDAT");
            break;
        }
        const str data = str_slice(rest, 8, 8 + n_bytes);
        if (i == 0) {
            out->width = image_read_uint(data, 0, 4, true);
            out->height = image_read_uint(data, 4, 4, true);
        }
        out->exif = str_is(type, "eXIf") ? data : out->exif;
        has_pixels |= str_is(type, "IDAT");
        rest = str_slice(rest, n_bytes + CHUNK_FRAME_BYTES, rest.len);
    }
    return has_pixels ? ERROR_NONE : error_set(err, ERROR_INPUT, IMAGE_CUT_SHORT);
}

static void give_bytes(png_structp png, png_bytep bytes, size_t n_bytes) {
    source *from = png_get_io_ptr(png);
    if (n_bytes > size_min(from->rest.len, from->budget_bytes)) {
        png_longjmp(png, 1);
    }
    memcpy(bytes, from->rest.ptr, n_bytes);
    from->rest = str_slice(from->rest, n_bytes, from->rest.len);
    from->budget_bytes -= n_bytes;
}

static void on_error(png_structp png, png_const_charp message) {
    (void)message;
    png_longjmp(png, 1);
}

static void on_warning(png_structp png, png_const_charp message) {
    (void)png;
    (void)message;
}

static png_voidp allocate(png_structp png, png_alloc_size_t n_bytes) {
    source *from = png_get_mem_ptr(png);
    void *block = mem_alloc(n_bytes, 1);
    from->lacks_memory |= block == NULL;
    return block;
}

static void release(png_structp png, png_voidp block) {
    (void)png;
    mem_free(block);
}

static void read_rows(png_structp png, png_infop info, source *from, const image_canvas *canvas) {
    png_set_read_fn(png, from, give_bytes);
    /* Text and colour profiles are compressed too, and are not needed. */
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
    png_read_info(png, info);
    png_set_expand(png);
    png_set_strip_16(png);
    png_set_gray_to_rgb(png);
    png_set_add_alpha(png, 0xff, PNG_FILLER_AFTER);
    const size_t n_passes = (size_t)png_set_interlace_handling(png);
    png_read_update_info(png, info);
    const size_t row_bytes = canvas->width * 4;
    ASSERT(png_get_rowbytes(png, info) == row_bytes);
    for (size_t i = 0; i < n_passes * canvas->height; i++) {
        /* With the last row, libpng inflates whatever follows it, which could take minutes. */
        from->budget_bytes = 4 * row_bytes + ROW_SLACK_BYTES;
        png_read_row(png, canvas->rgba + i % canvas->height * row_bytes, NULL);
    }
}

static bool try_rows(png_structp png, png_infop info, source *from, const image_canvas *canvas) {
    if (setjmp(png_jmpbuf(png)) != 0) {
        return false;
    }
    read_rows(png, info, from, canvas);
    return true;
}

static error_code read_pixels(str file, const image_canvas *canvas, error_info *err) {
    source from = {.rest = file, .budget_bytes = file.len};
    png_structp png = png_create_read_struct_2(PNG_LIBPNG_VER_STRING, NULL, on_error, on_warning,
                                               &from, allocate, release);
    png_infop info = png_create_info_struct(png);
    const bool is_read = info != NULL && try_rows(png, info, &from, canvas);
    png_destroy_read_struct(&png, &info, NULL);
    return from.lacks_memory ? error_memory(err)
           : is_read         ? ERROR_NONE
                             : error_set(err, ERROR_INPUT, IMAGE_DAMAGED);
}

const image_codec IMAGE_PNG = {read_header, read_pixels};
