/* attachment.c: data URLs, base64, and which files are text. */
#include "server/api/attachment.h"

#include <nettle/base64.h>
#include <strings.h>

#define DATA_SCHEME "data:"

enum { MAX_TYPE_BYTES = 256 };

static bool has_at(str text, size_t offset, const char *word) {
    return text.len - offset >= strlen(word) &&
           strncasecmp(text.ptr + offset, word, strlen(word)) == 0;
}

static bool mentions(str media_type, const char *word) {
    for (size_t i = 0; i < size_min(media_type.len, MAX_TYPE_BYTES); i++) {
        if (has_at(media_type, i, word)) {
            return true;
        }
    }
    return false;
}

bool attachment_is_data_url(str url) {
    return has_at(url, 0, DATA_SCHEME);
}

bool attachment_is_text_url(str url) {
    return has_at(url, 0, DATA_SCHEME "text/");
}

static int hex_digit(char c) {
    const int lower = c | ' ';
    return c >= '0' && c <= '9' ? c - '0' : lower >= 'a' && lower <= 'f' ? lower - 'a' + 10 : -1;
}

/* These two work in place. */
static size_t decode_percents(char *bytes, size_t len) {
    size_t n_bytes = 0;
    for (size_t i = 0; i < len; i++) {
        const int high = bytes[i] == '%' && i + 2 < len ? hex_digit(bytes[i + 1]) : -1;
        const int low = high >= 0 ? hex_digit(bytes[i + 2]) : -1;
        bytes[n_bytes++] = (char)(low >= 0 ? high * 16 + low : bytes[i]);
        i += low >= 0 ? 2 : 0;
    }
    return n_bytes;
}

/* SIZE_MAX if it is not base64. Padding may be missing, and lines may be wrapped. */
static size_t decode_base64(char *bytes, size_t len) {
    struct base64_decode_ctx decoder;
    base64_decode_init(&decoder);
    size_t n_bytes = len;
    return base64_decode_update(&decoder, &n_bytes, (uint8_t *)bytes, len, bytes) ? n_bytes
                                                                                  : SIZE_MAX;
}

error_code attachment_read(arena *mem, str data, str media_type, text_file *out, error_info *err) {
    *out = (text_file){0};
    const bool is_url = attachment_is_data_url(data);
    if (has_at(data, 0, "https://") || has_at(data, 0, "http://") || has_at(data, 0, "file://") ||
        has_at(data, 0, "gs://") || has_at(data, 0, "s3://")) {
        return ERROR_NONE;
    }
    if (is_url) {
        const size_t comma = str_find(data, STR(","), 0);
        if (comma == SIZE_MAX) {
            return error_set(err, ERROR_INPUT, "the file's data URL has no comma");
        }
        media_type = str_slice(data, strlen(DATA_SCHEME), comma);
        data = str_slice(data, comma + 1, data.len);
    }
    char *bytes = arena_copy(mem, data.ptr, data.len);
    if (bytes == NULL) {
        return error_memory(err);
    }
    size_t len = is_url ? decode_percents(bytes, data.len) : data.len;
    len = !is_url || mentions(media_type, ";base64") ? decode_base64(bytes, len) : len;
    if (len == SIZE_MAX) {
        return error_set(err, ERROR_INPUT, "the file's data is not base64");
    }
    const str whole = {bytes, len};
    if (str_starts_with(whole, STR("%PDF-")) || has_at(media_type, 0, "application/pdf")) {
        return ERROR_NONE; /* it may be all ASCII */
    }
    const bool is_latin = mentions(media_type, "windows-1252") || mentions(media_type, "latin1") ||
                          (mentions(media_type, "iso-8859-1") && !mentions(media_type, "8859-15"));
    const text_file file = text_file_decode(mem, whole, is_latin);
    if (file.bad_line == 0 || has_at(media_type, 0, "text/")) {
        *out = file;
    }
    return arena_failed(mem) ? error_memory(err) : ERROR_NONE;
}
