/* attachment.c: data URLs, base64, and which files are text. */
#include "server/api/attachment.h"

#include <strings.h>

#include "server/api/base64.h"
#include "server/old_images.h"

#define DATA_SCHEME "data:"

enum { MAX_TYPE_BYTES = 256, MAX_SCHEME_BYTES = 16 };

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

/* Its `ptr` is NULL if memory runs out. */
static str decode_percents(arena *mem, str text) {
    if (memchr(text.ptr, '%', text.len) == NULL) {
        return text;
    }
    char *bytes = arena_alloc(mem, text.len, 1);
    size_t n_bytes = 0;
    for (size_t i = 0; bytes != NULL && i < text.len; i++) {
        const int high = text.ptr[i] == '%' && i + 2 < text.len ? hex_digit(text.ptr[i + 1]) : -1;
        const int low = high >= 0 ? hex_digit(text.ptr[i + 2]) : -1;
        bytes[n_bytes++] = (char)(low >= 0 ? high * 16 + low : text.ptr[i]);
        i += low >= 0 ? 2 : 0;
    }
    return (str){bytes, n_bytes};
}

static error_code decode_base64(arena *mem, str text, str *out, error_info *err) {
    char *bytes = arena_alloc(mem, base64_max_bytes(text), 1);
    if (bytes == NULL) {
        return error_memory(err);
    }
    const size_t n_bytes = base64_read(text, bytes);
    if (n_bytes == SIZE_MAX) {
        return error_set(err, ERROR_INPUT, "the file's data is not base64");
    }
    *out = (str){bytes, n_bytes};
    return ERROR_NONE;
}

static bool is_address(str data) {
    const str start = str_slice(data, 0, size_min(data.len, MAX_SCHEME_BYTES));
    return !attachment_is_data_url(data) && str_find(start, STR("://"), 0) != SIZE_MAX;
}

error_code attachment_read(arena *mem, str data, str media_type, attachment *out, error_info *err) {
    *out = (attachment){.media_type = media_type};
    const size_t n_spaces = data.len > 0 ? (size_t)(str_trim(data).ptr - data.ptr) : 0;
    data = str_slice(data, size_min(n_spaces, data.len), data.len);
    if (is_address(data)) {
        return ERROR_NONE;
    }
    bool is_base64 = true;
    /* Some clients put their own prefix before what was a data URL already. */
    while (is_base64 && attachment_is_data_url(data)) {
        const size_t comma = str_find(data, STR(","), 0);
        if (comma == SIZE_MAX) {
            return error_set(err, ERROR_INPUT, "the file's data URL has no comma");
        }
        out->media_type = str_slice(data, strlen(DATA_SCHEME), comma);
        is_base64 = mentions(out->media_type, ";base64") || mentions(out->media_type, "; base64");
        data = str_slice(data, comma + 1, data.len);
    }
    out->is_left_out = is_base64 && str_starts_with(data, STR(OLD_IMAGES_MARK));
    if (out->is_left_out) {
        return ERROR_NONE;
    }
    data = decode_percents(mem, data);
    if (data.ptr == NULL) {
        return error_memory(err);
    }
    out->bytes = is_base64 ? (str){0} : data;
    return is_base64 ? decode_base64(mem, data, &out->bytes, err) : ERROR_NONE;
}

bool attachment_is_pdf(const attachment *file) {
    return str_starts_with(file->bytes, STR("%PDF-")) ||
           has_at(file->media_type, 0, "application/pdf");
}

text_file attachment_text(arena *mem, const attachment *file) {
    if (file->bytes.ptr == NULL || attachment_is_pdf(file)) { /* which may be all ASCII */
        return (text_file){0};
    }
    const str type = file->media_type;
    const bool is_latin = mentions(type, "windows-1252") || mentions(type, "latin1") ||
                          (mentions(type, "iso-8859-1") && !mentions(type, "8859-15"));
    const text_file text = text_file_decode(mem, file->bytes, is_latin);
    return text.bad_line == 0 || has_at(type, 0, "text/") ? text : (text_file){0};
}
