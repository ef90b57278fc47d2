/* webp.c: WebP, through libwebp. A still image is an animation of one frame. */
#include <webp/decode.h>
#include <webp/demux.h>

#include "image/codec.h"

enum { RIFF_HEADER_BYTES = 8 };

static error_code open_file(str file, WebPDemuxer **out, error_info *err) {
    *out = WebPDemux(&(WebPData){(const uint8_t *)file.ptr, file.len});
    const bool is_short = image_read_uint(file, 4, 4, false) > file.len - RIFF_HEADER_BYTES;
    return *out != NULL
               ? ERROR_NONE
               : error_set(err, ERROR_INPUT, "%s", is_short ? IMAGE_CUT_SHORT : IMAGE_DAMAGED);
}

static error_code read_header(str file, image_header *out, error_info *err) {
    WebPDemuxer *chunks = NULL;
    TRY(open_file(file, &chunks, err));
    out->width = WebPDemuxGetI(chunks, WEBP_FF_CANVAS_WIDTH);
    out->height = WebPDemuxGetI(chunks, WEBP_FF_CANVAS_HEIGHT);
    WebPChunkIterator exif;
    if (WebPDemuxGetChunk(chunks, "EXIF", 1, &exif)) {
        out->exif = (str){(const char *)exif.chunk.bytes, exif.chunk.size};
        WebPDemuxReleaseChunkIterator(&exif);
    }
    WebPDemuxDelete(chunks);
    return ERROR_NONE;
}

static VP8StatusCode read_frame(const WebPIterator *frame, const image_canvas *canvas) {
    WebPDecoderConfig config;
    if (!WebPInitDecoderConfig(&config) ||
        (size_t)frame->x_offset + (size_t)frame->width > canvas->width ||
        (size_t)frame->y_offset + (size_t)frame->height > canvas->height) {
        return VP8_STATUS_BITSTREAM_ERROR;
    }
    const size_t first = (size_t)frame->y_offset * canvas->width + (size_t)frame->x_offset;
    config.output.colorspace = MODE_RGBA;
    config.output.is_external_memory = 1;
    config.output.u.RGBA = (WebPRGBABuffer){.rgba = canvas->rgba + first * 4,
                                            .stride = (int)canvas->width * 4,
                                            .size = (canvas->width * canvas->height - first) * 4};
    return WebPDecode(frame->fragment.bytes, frame->fragment.size, &config);
}

static error_code read_pixels(str file, const image_canvas *canvas, error_info *err) {
    WebPDemuxer *chunks = NULL;
    TRY(open_file(file, &chunks, err));
    VP8StatusCode status = VP8_STATUS_BITSTREAM_ERROR;
    WebPIterator frame;
    if (WebPDemuxGetFrame(chunks, 1, &frame)) {
        status = read_frame(&frame, canvas);
        WebPDemuxReleaseIterator(&frame);
    }
    WebPDemuxDelete(chunks);
    return status == VP8_STATUS_OK              ? ERROR_NONE
           : status == VP8_STATUS_OUT_OF_MEMORY ? error_memory(err)
                                                : error_set(err, ERROR_INPUT, IMAGE_DAMAGED);
}

const image_codec IMAGE_WEBP = {read_header, read_pixels};
