/* str_unicode.c: Python's character classes and case mappings, from utf8proc's tables. */
#include "jinja/python/str.h"

#include <utf8proc.h>

enum {
    DOTTED_CAPITAL_I = 0x130,
    CAPITAL_SIGMA = 0x3A3,
    FINAL_SIGMA = 0x3C2,
    SMALL_IOTA = 0x3B9,
    IOTA_SUBSCRIPT = 0x345,
    MAX_FOLDED = 4,
};

static bool in_categories(uint32_t c, utf8proc_category_t first, utf8proc_category_t last) {
    const utf8proc_category_t category = utf8proc_category((int32_t)c);
    return category >= first && category <= last;
}

static bool in_category(uint32_t c, utf8proc_category_t category) {
    return in_categories(c, category, category);
}

bool pychar_is_space(uint32_t c) {
    if (c < 0x80) {
        return (c >= '\t' && c <= '\r') || (c >= 0x1C && c <= ' ');
    }
    return c == 0x85 || in_categories(c, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool pychar_is_alpha(uint32_t c) {
    return in_categories(c, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO);
}

bool pychar_is_decimal(uint32_t c) {
    return in_category(c, UTF8PROC_CATEGORY_ND);
}

/* Raised, lowered and circled digits count too. */
bool pychar_is_digit(uint32_t c) {
    int32_t plain[MAX_FOLDED];
    return pychar_is_decimal(c) ||
           (in_category(c, UTF8PROC_CATEGORY_NO) &&
            utf8proc_decompose_char((int32_t)c, plain, MAX_FOLDED,
                                    UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT, NULL) == 1 &&
            pychar_is_decimal((uint32_t)plain[0]));
}

bool pychar_is_numeric(uint32_t c) {
    return in_categories(c, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO);
}

bool pychar_is_alnum(uint32_t c) {
    return pychar_is_alpha(c) || pychar_is_numeric(c);
}

bool pychar_is_word(uint32_t c) {
    return c == '_' || pychar_is_alnum(c);
}

bool pychar_is_printable(uint32_t c) {
    return c == ' ' || in_categories(c, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_SO);
}

unsigned pychar_digit_value(uint32_t c) {
    const uint32_t letter = (c | 0x20) - 'a';
    return c - '0' < 10 ? c - '0' : letter < 26 ? letter + 10 : 36;
}

static bool is_titlecase(uint32_t c) {
    return in_category(c, UTF8PROC_CATEGORY_LT);
}

static bool is_upper(uint32_t c) {
    return in_category(c, UTF8PROC_CATEGORY_LU) ||
           (!is_titlecase(c) && utf8proc_tolower((int32_t)c) != (int32_t)c);
}

static bool is_lower(uint32_t c) {
    return in_category(c, UTF8PROC_CATEGORY_LL) || c == 0xAA || c == 0xBA ||
           (!is_titlecase(c) && utf8proc_toupper((int32_t)c) != (int32_t)c);
}

static bool is_cased(uint32_t c) {
    return is_lower(c) || is_upper(c) || is_titlecase(c);
}

static bool is_case_ignorable(uint32_t c) {
    return c == '\'' || c == '.' || c == ':' || c == 0xB7 || c == 0x2018 || c == 0x2019 ||
           in_category(c, UTF8PROC_CATEGORY_MN) || in_category(c, UTF8PROC_CATEGORY_ME) ||
           in_category(c, UTF8PROC_CATEGORY_CF) || in_category(c, UTF8PROC_CATEGORY_LM) ||
           in_category(c, UTF8PROC_CATEGORY_SK);
}

static bool ends_word(value s, size_t begin, size_t end) {
    uint32_t before = '.';
    uint32_t after = '.';
    while (begin > 0 && is_case_ignorable(before)) {
        before = pystr_previous(s, &begin);
    }
    while (end < s.string.len && is_case_ignorable(after)) {
        after = pystr_next(s, &end);
    }
    return is_cased(before) && !is_cased(after);
}

/* utf8proc maps case one to one. The letters that become several are those that fold to several,
 * so their folding is mapped instead. */
static size_t map_char(uint32_t c, pystr_case mode, int32_t out[MAX_FOLDED]) {
    const size_t n =
        (size_t)utf8proc_decompose_char((int32_t)c, out, MAX_FOLDED, UTF8PROC_CASEFOLD, NULL);
    if (mode == CASE_FOLD || (mode == CASE_LOWER && c == DOTTED_CAPITAL_I)) {
        return n;
    }
    if (mode == CASE_LOWER) {
        out[0] = utf8proc_tolower((int32_t)c);
        return 1;
    }
    const bool has_subscript = n > 1 && out[n - 1] == SMALL_IOTA;
    const int32_t title = is_titlecase(c) ? utf8proc_totitle(utf8proc_tolower((int32_t)c))
                                          : utf8proc_totitle((int32_t)c);
    if (n == 1 || is_upper(c) || (mode == CASE_TITLE && is_titlecase((uint32_t)title))) {
        out[0] = mode == CASE_TITLE ? title : utf8proc_toupper((int32_t)c);
        return 1;
    }
    for (size_t i = 0; i < n; i++) {
        const bool is_first = i == 0 || !is_upper((uint32_t)out[0]);
        out[i] = mode == CASE_UPPER || is_first ? utf8proc_toupper(out[i]) : out[i];
    }
    if (mode == CASE_TITLE && has_subscript) {
        out[n - 1] = IOTA_SUBSCRIPT;
    }
    return n;
}

value pystr_change_case(jinja_vm *vm, value s, pystr_case mode) {
    value out = with_flavor(PYSTR(""), s.flavor);
    bool in_word = false;
    for (size_t begin = 0, end = 0; begin < s.string.len; begin = end) {
        const uint32_t c = pystr_next(s, &end);
        pystr_case target = mode;
        if (mode == CASE_SWAP) {
            target = is_upper(c) ? CASE_LOWER : is_lower(c) ? CASE_UPPER : CASE_SWAP;
        } else if (mode == CASE_TITLE || mode == CASE_CAPITALIZE) {
            target = in_word ? CASE_LOWER : CASE_TITLE;
            in_word = mode == CASE_CAPITALIZE || is_cased(c);
        }
        if (target == CASE_SWAP || !is_cased(c)) {
            pystr_append(vm, &out, pystr_slice(s, begin, end));
            continue;
        }
        int32_t mapped[MAX_FOLDED] = {FINAL_SIGMA};
        const bool is_final =
            c == CAPITAL_SIGMA && target == CASE_LOWER && ends_word(s, begin, end);
        const size_t n_mapped = is_final ? 1 : map_char(c, target, mapped);
        for (size_t i = 0; i < n_mapped; i++) {
            pystr_add_char(vm, &out, (uint32_t)mapped[i], pystr_origin_at(s, begin));
        }
    }
    return out;
}

bool pystr_has_case(jinja_vm *vm, value s, pystr_case mode) {
    vm_spend(vm, s.string.len);
    bool any_cased = false;
    bool in_word = false;
    for (size_t offset = 0; offset < s.string.len;) {
        const uint32_t c = pystr_next(s, &offset);
        const bool wants_lower = mode == CASE_LOWER || (mode == CASE_TITLE && in_word);
        in_word = is_cased(c);
        any_cased |= in_word;
        if (in_word && (is_lower(c) != wants_lower || (mode == CASE_UPPER && is_titlecase(c)))) {
            return false;
        }
    }
    return any_cased;
}
