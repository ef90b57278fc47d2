/* gif.c: a GIF's first frame, through giflib. */
#include <gif_lib.h>

#include "image/codec.h"

typedef struct {
    str rest;
    bool has_ended; /* giflib has asked for more than the file holds */
    GifFileType *gif;
    int transparent; /* a colour's index, or NO_TRANSPARENT_COLOR */
} reader;

static int give_bytes(GifFileType *gif, GifByteType *bytes, int n_wanted) {
    reader *r = gif->UserData;
    const size_t n_bytes = size_min((size_t)n_wanted, r->rest.len);
    memcpy(bytes, r->rest.ptr, n_bytes);
    r->rest = str_slice(r->rest, n_bytes, r->rest.len);
    r->has_ended |= n_bytes < (size_t)n_wanted;
    return (int)n_bytes;
}

static bool read_extension(reader *r) {
    int kind = 0;
    GifByteType *block = NULL; /* its length, and then its bytes */
    bool is_read = DGifGetExtension(r->gif, &kind, &block) == GIF_OK;
    GraphicsControlBlock control;
    if (is_read && block != NULL && kind == GRAPHICS_EXT_FUNC_CODE &&
        DGifExtensionToGCB(block[0], block + 1, &control) == GIF_OK) {
        r->transparent = control.TransparentColor;
    }
    while (is_read && block != NULL) {
        is_read = DGifGetExtensionNext(r->gif, &block) == GIF_OK;
    }
    return is_read;
}

static bool find_frame(reader *r) {
    GifRecordType type = UNDEFINED_RECORD_TYPE;
    while (DGifGetRecordType(r->gif, &type) == GIF_OK) {
        if (type != EXTENSION_RECORD_TYPE) {
            return type == IMAGE_DESC_RECORD_TYPE && DGifGetImageDesc(r->gif) == GIF_OK &&
                   r->gif->Image.Width > 0 && r->gif->Image.Height > 0;
        }
        if (!read_extension(r)) {
            break;
        }
    }
    return false;
}

/* The indices are read into the row's start, and widened from its end. Without a palette they are
 * shades of grey. */
static bool read_row(const reader *r, size_t y, const image_canvas *canvas) {
    const GifImageDesc *frame = &r->gif->Image;
    const ColorMapObject *palette = frame->ColorMap != NULL ? frame->ColorMap : r->gif->SColorMap;
    uint8_t *row = canvas->rgba + (((size_t)frame->Top + y) * canvas->width + frame->Left) * 4;
    if (DGifGetLine(r->gif, row, frame->Width) != GIF_OK) {
        return false;
    }
    for (size_t x = (size_t)frame->Width; x-- > 0;) {
        const uint8_t index = row[x];
        const GifColorType colour = palette == NULL ? (GifColorType){index, index, index}
                                    : index < palette->ColorCount ? palette->Colors[index]
                                                                  : (GifColorType){0};
        const uint8_t alpha = index == r->transparent ? 0 : 255;
        memcpy(row + x * 4, (uint8_t[]){colour.Red, colour.Green, colour.Blue, alpha}, 4);
    }
    return true;
}

static bool read_rows(const reader *r, const image_canvas *canvas) {
    static const struct { size_t first, step; } passes[] = {{0, 1}, {0, 8}, {4, 8}, {2, 4}, {1, 2}};
    const GifImageDesc *frame = &r->gif->Image;
    for (size_t i = frame->Interlace; i < (frame->Interlace ? COUNT_OF(passes) : 1); i++) {
        for (size_t y = passes[i].first; y < (size_t)frame->Height; y += passes[i].step) {
            if (!read_row(r, y, canvas)) {
                return false;
            }
        }
    }
    return true;
}

/* `canvas` is NULL to read only the header. A frame that passes the screen's edge enlarges it. */
static error_code read_file(str file, image_header *header, const image_canvas *canvas,
                            error_info *err) {
    reader r = {.rest = file, .transparent = NO_TRANSPARENT_COLOR};
    int cause = 0;
    r.gif = DGifOpen(&r, give_bytes, &cause);
    bool is_read = r.gif != NULL && find_frame(&r);
    if (is_read) {
        const GifImageDesc *frame = &r.gif->Image;
        header->width = size_max((size_t)r.gif->SWidth, (size_t)frame->Left + frame->Width);
        header->height = size_max((size_t)r.gif->SHeight, (size_t)frame->Top + frame->Height);
        is_read = canvas == NULL || read_rows(&r, canvas);
    }
    if (r.gif != NULL) {
        cause = r.gif->Error;
        DGifCloseFile(r.gif, NULL);
    }
    return is_read ? ERROR_NONE
           : cause == D_GIF_ERR_NOT_ENOUGH_MEM
               ? error_memory(err)
               : error_set(err, ERROR_INPUT, "%s", r.has_ended ? IMAGE_CUT_SHORT : IMAGE_DAMAGED);
}

static error_code read_header(str file, image_header *out, error_info *err) {
    return read_file(file, out, NULL, err);
}

static error_code read_pixels(str file, const image_canvas *canvas, error_info *err) {
    return read_file(file, &(image_header){0}, canvas, err);
}

const image_codec IMAGE_GIF = {read_header, read_pixels};
