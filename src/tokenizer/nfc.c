/* nfc.c: utf8proc decomposes and composes. The ordering of combining marks in between is ours,
 * because utf8proc's takes quadratic time on a long run of them. */
#include "tokenizer/nfc.h"

#include <utf8proc.h>

#include "base/mem.h"
#include "base/utf8.h"

enum { MAX_DECOMPOSED = 4, N_CLASSES = 256, PART_BYTES = 4096 };
static const utf8proc_option_t OPTIONS = UTF8PROC_STABLE | UTF8PROC_COMPOSE;

/* Nothing before such a character interacts with it or what follows, and alone it is normal:
 * everything below the combining marks, Cyrillic letters, and the main block of ideographs. */
static bool is_stable(uint32_t c) {
    return c < 0x300 || (c >= 0x400 && c < 0x483) || (c >= 0x4E00 && c < 0xA000);
}

static size_t class_of(int32_t c) {
    return (size_t)utf8proc_get_property(c)->combining_class;
}

/* A stable counting sort by combining class. */
static void sort_marks(int32_t *marks, size_t n_marks, int32_t *spare) {
    size_t next[N_CLASSES + 1] = {0};
    for (size_t i = 0; i < n_marks; i++) {
        next[class_of(marks[i]) + 1]++;
    }
    for (size_t c = 1; c < N_CLASSES; c++) {
        next[c] += next[c - 1];
    }
    for (size_t i = 0; i < n_marks; i++) {
        spare[next[class_of(marks[i])]++] = marks[i];
    }
    memcpy(marks, spare, n_marks * sizeof *marks);
}

static void order_marks(int32_t *points, size_t n_points, int32_t *spare) {
    for (size_t begin = 0, end = 0; begin < n_points; begin = end + 1) {
        bool ordered = true;
        for (end = begin; end < n_points && class_of(points[end]) != 0; end++) {
            ordered &= end == begin || class_of(points[end - 1]) <= class_of(points[end]);
        }
        if (!ordered) {
            sort_marks(points + begin, end - begin, spare);
        }
    }
}

static void normalize(strbuf *out, str text) {
    int32_t few[256];
    /* No character decomposes into more than twice as many as it has bytes. */
    const size_t capacity = 2 * text.len + MAX_DECOMPOSED;
    int32_t *points = 2 * capacity <= COUNT_OF(few) ? few : mem_alloc(2 * capacity, sizeof *points);
    if (points == NULL) {
        out->failed = true;
        return;
    }
    size_t n_points = 0;
    for (size_t offset = 0; offset < text.len;) {
        uint32_t c = 0;
        offset += utf8_decode(text, offset, &c);
        const utf8proc_ssize_t n_parts =
            utf8proc_decompose_char((int32_t)c, points + n_points, MAX_DECOMPOSED, OPTIONS, NULL);
        ASSERT(n_parts > 0 && n_parts <= MAX_DECOMPOSED && n_points + n_parts <= 2 * offset);
        n_points += (size_t)n_parts;
    }
    order_marks(points, n_points, points + capacity);
    const utf8proc_ssize_t n_composed =
        utf8proc_normalize_utf32(points, (utf8proc_ssize_t)n_points, OPTIONS);
    for (utf8proc_ssize_t i = 0; i < n_composed; i++) {
        char bytes[UTF8_MAX_BYTES];
        strbuf_add(out, (str){bytes, utf8_encode((uint32_t)points[i], bytes)});
    }
    if (points != few) {
        mem_free(points);
    }
}

/* Whether it may combine with what is before it, or change places with that: marks, and the letters
 * of Hangul's jamo and of Kirat Rai. */
static bool looks_back(uint32_t c) {
    const utf8proc_category_t category = utf8proc_category((int32_t)c);
    return (category >= UTF8PROC_CATEGORY_MN && category <= UTF8PROC_CATEGORY_ME) ||
           (c >= 0x1160 && c < 0x1200) || (c >= 0x16D40 && c < 0x16D80);
}

/* Normalising takes many times a text's size. */
static void normalize_in_parts(strbuf *out, str text) {
    for (size_t begin = 0, end = 0; begin < text.len; begin = end) {
        end = size_min(begin + PART_BYTES, text.len);
        for (uint32_t c = 0; end < text.len; end++) {
            if ((text.ptr[end] & 0xC0) != 0x80 && utf8_decode(text, end, &c) > 0 &&
                !looks_back(c)) {
                break;
            }
        }
        normalize(out, str_slice(text, begin, end));
    }
}

/* The end of the run of characters from `offset` whose stability is `stable`. `last` receives the
 * offset of the run's last character, unless the run is empty. */
static size_t run_end(str text, size_t offset, bool stable, size_t *last) {
    while (offset < text.len) {
        uint32_t c = (uint8_t)text.ptr[offset];
        const size_t n_bytes = c < 0x80 ? 1 : utf8_decode(text, offset, &c);
        if (is_stable(c) != stable) {
            break;
        }
        *last = offset;
        offset += n_bytes;
    }
    return offset;
}

void nfc_append(strbuf *out, str text) {
    for (size_t done = 0; done < text.len;) {
        size_t base = done; /* the last stable character, which may take marks */
        const size_t stable_end = run_end(text, done, true, &base);
        if (stable_end == text.len) {
            strbuf_add(out, str_slice(text, done, text.len));
            return;
        }
        strbuf_add(out, str_slice(text, done, base));
        size_t unused = 0;
        done = run_end(text, stable_end, false, &unused);
        normalize_in_parts(out, str_slice(text, base, done));
    }
}
