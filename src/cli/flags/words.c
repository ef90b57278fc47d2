/* words.c: nearness is the number of letters added, dropped, changed or swapped. */
#include "cli/flags/words.h"

enum { MAX_NAME_BYTES = 63 };

str words_take(str *rest, const char *separator) {
    const size_t end = str_find(*rest, str_from(separator), 0);
    const str part = str_slice(*rest, 0, size_min(end, rest->len));
    *rest = end == SIZE_MAX ? (str){0} : str_slice(*rest, end + strlen(separator), rest->len);
    return part;
}

static bool is_same_letter(char known, char typed) {
    return known == typed || (known == '-' && typed == '_');
}

bool words_include(const char *words, const char *separator, str word) {
    for (str rest = words != NULL ? str_from(words) : (str){0}; rest.ptr != NULL;) {
        str known = words_take(&rest, separator);
        bool is_same = str_strip_suffix(&known, "*") ? known.len < word.len : known.len == word.len;
        for (size_t i = 0; is_same && i < known.len; i++) {
            is_same = is_same_letter(known.ptr[i], word.ptr[i]);
        }
        if (is_same) {
            return true;
        }
    }
    return false;
}

bool words_read_bool(const char *word, bool *out) {
    const bool is_on = words_include("on|true|1|enabled", "|", str_from(word));
    if (!is_on && !words_include("off|false|0|disabled", "|", str_from(word))) {
        return false;
    }
    *out = is_on;
    return true;
}

static size_t count_edits(str known, str typed) {
    size_t rows[3][MAX_NAME_BYTES + 1] = {{0}};
    for (size_t i = 0; i <= known.len; i++) {
        size_t *row = rows[i % 3];
        const size_t *above = rows[(i + 2) % 3];
        row[0] = i;
        for (size_t j = 1; j <= typed.len; j++) {
            row[j] =
                i == 0
                    ? j
                    : size_min(size_min(row[j - 1], above[j]) + 1,
                               above[j - 1] + !is_same_letter(known.ptr[i - 1], typed.ptr[j - 1]));
            if (i > 1 && j > 1 && known.ptr[i - 1] == typed.ptr[j - 2] &&
                known.ptr[i - 2] == typed.ptr[j - 1]) {
                row[j] = size_min(row[j], rows[(i + 1) % 3][j - 2] + 1);
            }
        }
    }
    return rows[known.len % 3][typed.len];
}

void words_consider(words_guess *guess, const char *names) {
    const str typed = guess->typed;
    for (str rest = names != NULL ? str_from(names) : (str){0};
         rest.ptr != NULL && typed.len <= MAX_NAME_BYTES;) {
        const str known = words_take(&rest, ", ");
        const size_t most = size_min(typed.len / 4, 3);
        /* A name that was cut short is as near as the farthest typo. */
        const size_t n_edits = typed.len > 4 && str_starts_with(known, typed)
                                   ? size_min(known.len - typed.len, most)
                                   : count_edits(known, typed);
        if (n_edits <= most && !str_ends_with(known, STR("*")) &&
            (guess->nearest.ptr == NULL || n_edits < guess->n_edits)) {
            guess->nearest = known;
            guess->n_edits = n_edits;
        }
    }
}
