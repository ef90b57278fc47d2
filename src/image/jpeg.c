/* jpeg.c: JPEG, through libjpeg-turbo. */
#include <setjmp.h>
#include <stdio.h>

#include <jpeglib.h>

#include <jerror.h>

#include "image/codec.h"

/* Each scan passes over the whole image, and can be a few bytes long. Encoders write about ten. */
enum { MAX_SCANS = 64, EXIF_MARKER = JPEG_APP0 + 1 };

typedef struct {
    struct jpeg_decompress_struct jpeg;
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf escape;
    bool has_ended; /* the decoder has asked for more than the file holds */
    image_header *header;
    const image_canvas *canvas; /* NULL to read only the header */
} reader;

static void on_error(j_common_ptr jpeg) {
    reader *r = jpeg->client_data;
    longjmp(r->escape, 1);
}

/* The library would go on with grey or noise in place of lost pixels. Other warnings are common in
 * cameras' files, and so is a missing end marker, which only Huffman codes in one scan can spare.
 */
static void on_message(j_common_ptr jpeg, int level) {
    reader *r = jpeg->client_data;
    const int code = level < 0 ? r->errors.msg_code : JMSG_NOMESSAGE;
    r->has_ended |= code == JWRN_JPEG_EOF;
    if (code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC ||
        (r->has_ended && (r->jpeg.progressive_mode || r->jpeg.arith_code))) {
        on_error(jpeg);
    }
}

static void on_progress(j_common_ptr jpeg) {
    const reader *r = jpeg->client_data;
    if (r->jpeg.input_scan_number > MAX_SCANS) {
        on_error(jpeg);
    }
}

/* Notes where the first EXIF block lies in the file, which is all in the source's buffer. */
static boolean on_exif_marker(j_decompress_ptr jpeg) {
    const reader *r = jpeg->client_data;
    const str rest = {(const char *)jpeg->src->next_input_byte, jpeg->src->bytes_in_buffer};
    const size_t n_bytes = size_min(size_max(image_read_uint(rest, 0, 2, true), 2), rest.len);
    const str data = str_slice(rest, size_min(2, n_bytes), n_bytes);
    if (r->header->exif.len == 0 && str_starts_with(data, STR("Exif\0\0"))) {
        r->header->exif = data;
    }
    jpeg->src->skip_input_data(jpeg, (long)n_bytes);
    return TRUE;
}

/* Inks are stored inverted, as Adobe's programs write them. */
static void convert_inks(uint8_t *row, size_t width) {
    for (uint8_t *pixel = row; pixel < row + width * 4; pixel += 4) {
        for (size_t c = 0; c < 3; c++) {
            pixel[c] = (uint8_t)((pixel[c] * pixel[3] + 127) / 255);
        }
        pixel[3] = 255;
    }
}

static void read_rows(reader *r) {
    const bool has_inks = r->jpeg.out_color_space == JCS_CMYK;
    r->jpeg.out_color_space = has_inks ? JCS_CMYK : JCS_EXT_RGBA;
    r->progress.progress_monitor = on_progress;
    r->jpeg.progress = &r->progress;
    jpeg_start_decompress(&r->jpeg);
    ASSERT(r->jpeg.output_width == r->canvas->width && r->jpeg.output_components == 4);
    for (size_t y = 0; y < r->canvas->height; y++) {
        JSAMPROW row = r->canvas->rgba + y * r->canvas->width * 4;
        jpeg_read_scanlines(&r->jpeg, &row, 1);
        if (has_inks) {
            convert_inks(row, r->canvas->width);
        }
    }
}

static bool try_reading(reader *r, str file) {
    if (setjmp(r->escape) != 0) {
        return false;
    }
    jpeg_create_decompress(&r->jpeg);
    jpeg_mem_src(&r->jpeg, (const unsigned char *)file.ptr, (unsigned long)file.len);
    jpeg_set_marker_processor(&r->jpeg, EXIF_MARKER, on_exif_marker);
    jpeg_read_header(&r->jpeg, TRUE);
    r->header->width = r->jpeg.image_width;
    r->header->height = r->jpeg.image_height;
    if (r->canvas != NULL) {
        read_rows(r);
    }
    return true;
}

static error_code explain(const reader *r, error_info *err) {
    if (r->errors.msg_code == JERR_OUT_OF_MEMORY) {
        return error_memory(err);
    }
    if (r->jpeg.input_scan_number > MAX_SCANS) {
        return error_set(err, ERROR_LIMIT, "has more than the limit of %d scans", MAX_SCANS);
    }
    if (r->errors.msg_code == JERR_BAD_PRECISION || r->errors.msg_code == JERR_SOF_UNSUPPORTED) {
        return error_set(err, ERROR_UNSUPPORTED, "is lossless or has more than 8 bits");
    }
    return error_set(err, ERROR_INPUT, "%s", r->has_ended ? IMAGE_CUT_SHORT : IMAGE_DAMAGED);
}

static error_code read_file(str file, image_header *header, const image_canvas *canvas,
                            error_info *err) {
    reader r = {.header = header, .canvas = canvas};
    r.jpeg.err = jpeg_std_error(&r.errors);
    r.jpeg.client_data = &r;
    r.errors.error_exit = on_error;
    r.errors.emit_message = on_message;
    const error_code code = try_reading(&r, file) ? ERROR_NONE : explain(&r, err);
    jpeg_destroy_decompress(&r.jpeg);
    return code;
}

static error_code read_header(str file, image_header *out, error_info *err) {
    return read_file(file, out, NULL, err);
}

static error_code read_pixels(str file, const image_canvas *canvas, error_info *err) {
    return read_file(file, &(image_header){0}, canvas, err);
}

const image_codec IMAGE_JPEG = {read_header, read_pixels};
