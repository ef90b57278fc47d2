/* input.c: a marker that the input ends inside is waited for, unless no more will come. */
#include "chat/parse/input.h"

enum { MAX_SPACE_BYTES = 64 };

void marker_list_add(marker_list *list, const char *const *markers, size_t max_count) {
    for (size_t i = 0; i < max_count && markers[i] != NULL; i++) {
        ASSERT(list->count + 1 < COUNT_OF(list->items));
        list->items[list->count++] = markers[i];
    }
}

str input_take(chat_parser *p, size_t n_bytes) {
    const str taken = str_slice(p->input, 0, n_bytes);
    p->input = str_slice(p->input, n_bytes, p->input.len);
    if (p->call.is_tentative) {
        strbuf_add(&p->call.raw, taken);
    }
    return taken;
}

static bool is_one_of(char c, const char *characters) {
    return c != '\0' && strchr(characters, c) != NULL;
}

/* 0 if `text` begins with the marker. */
static int compare(str text, const char *marker) {
    for (size_t at = 0; *marker != '\0'; marker++) {
        if (*marker == INPUT_ANY_SPACE[0]) {
            while (at < size_min(text.len, MAX_SPACE_BYTES) &&
                   is_one_of(text.ptr[at], INPUT_SPACE)) {
                at++;
            }
        } else if (at == text.len) {
            return MATCH_WAIT;
        } else if (text.ptr[at++] != *marker) {
            return MATCH_NONE;
        }
    }
    return 0;
}

static int marker_at(const chat_parser *p, const char *const *markers, size_t offset) {
    const str rest = str_slice(p->input, offset, p->input.len);
    int found = MATCH_NONE;
    for (int i = 0; markers[i] != NULL; i++) {
        const int result = compare(rest, markers[i]);
        if (result == 0) {
            return i;
        }
        found = p->is_last || result == MATCH_NONE ? found : MATCH_WAIT;
    }
    return found;
}

int input_peek(const chat_parser *p, const char *const *markers) {
    return marker_at(p, markers, 0);
}

bool input_is_cut_off(const chat_parser *p, const char *const *markers) {
    for (; p->is_last && !p->is_complete && *markers != NULL; markers++) {
        if (compare(p->input, *markers) == MATCH_WAIT) {
            return true;
        }
    }
    return false;
}

int input_match(chat_parser *p, const char *const *markers) {
    const int found = marker_at(p, markers, 0);
    input_take(p, found >= 0 ? strlen(markers[found]) : 0);
    return found;
}

int input_scan(chat_parser *p, const char *const *markers, str *before) {
    size_t offset = 0;
    int found = MATCH_NONE;
    while (offset < p->input.len && (found = marker_at(p, markers, offset)) == MATCH_NONE) {
        offset++;
    }
    *before = input_take(p, offset);
    return found >= 0 ? found : MATCH_WAIT;
}

bool input_skip(chat_parser *p, const char *characters) {
    size_t len = 0;
    while (len < p->input.len && is_one_of(p->input.ptr[len], characters)) {
        len++;
    }
    input_take(p, len);
    return p->input.len > 0;
}
