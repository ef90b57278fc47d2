/* pattern.c: recursive descent over ECMA-262's syntax. */
#include "grammar/schema/pattern.h"

#include "base/utf8.h"
#include "grammar/grammar.h"
#include "grammar/schema/unicode.h"

enum { STEPS_PER_UNICODE_CLASS = 1 << 10, MAX_READ_STEPS = 1 << 20 };

typedef struct {
    bool is_caseless, is_dot_all;
} flags;

typedef struct {
    arena *mem;
    str rest;
    size_t depth;
    flags mode;
    bool is_terminal;
    pattern spare; /* stands in for nodes once memory has run out */
    error_info *err;
} reader;

#define NO_POINT UINT32_MAX

static const char_range EVERYTHING[] = {{0, 0xD7FF}, {0xE000, CHAR_MAX_POINT}};
static const char_range DIGITS[] = {{'0', '9'}};
static const char_range WORD[] = {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
static const char_range SPACE[] = {
    {'\t', '\r'},     {' ', ' '},       {0xA0, 0xA0},     {0x1680, 0x1680}, {0x2000, 0x200A},
    {0x2028, 0x2029}, {0x202F, 0x202F}, {0x205F, 0x205F}, {0x3000, 0x3000}, {0xFEFF, 0xFEFF}};
static const char_range LINE_ENDS[] = {{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}};

static bool take(reader *r, const char *text) {
    return str_strip_prefix(&r->rest, text);
}

static bool is_next(const reader *r, const char *text) {
    return str_starts_with(r->rest, str_from(text));
}

static void skip(reader *r, size_t n_bytes) {
    r->rest = str_slice(r->rest, n_bytes, r->rest.len);
}

static error_code refuse(const reader *r, const char *what) {
    return error_set(r->err, ERROR_INPUT, "%s", what);
}

static pattern *create(reader *r, pattern node) {
    pattern *place = arena_alloc(r->mem, 1, sizeof *place);
    place = place != NULL ? place : &r->spare;
    *place = node;
    return place;
}

static void append(pattern *parent, pattern *child) {
    *(parent->last != NULL ? &parent->last->next : &parent->first) = child;
    parent->last = child;
}

static void add_ranges(char_set *set, const char_range *ranges, size_t n_ranges, bool is_negated) {
    uint32_t next = 0;
    for (const char_range *range = ranges; range < ranges + n_ranges; range++) {
        char_set_add(set, is_negated ? next : range->low,
                     is_negated ? range->low - 1 : range->high);
        next = range->high + 1;
    }
    if (is_negated) {
        char_set_add(set, next, CHAR_MAX_POINT);
    }
}

static bool read_hex(reader *r, size_t n_digits, uint32_t *point) {
    size_t n_read = 0;
    const bool found = char_read_hex(r->rest, &n_read, n_digits, point);
    skip(r, n_read);
    return found;
}

static bool read_unicode(reader *r, uint32_t *point) {
    if (take(r, "{")) {
        const size_t n_digits = str_find(r->rest, STR("}"), 0);
        return n_digits <= 6 && read_hex(r, n_digits, point) && take(r, "}");
    }
    uint32_t low = 0;
    if (!read_hex(r, 4, point)) {
        return false;
    }
    if (*point >> 10 == 0xD800 >> 10 && take(r, "\\u")) {
        if (!read_hex(r, 4, &low) || low >> 10 != 0xDC00 >> 10) {
            return false;
        }
        *point = 0x10000 + ((*point & 0x3FF) << 10 | (low & 0x3FF));
    }
    return true;
}

static void add_literal(const reader *r, char_set *set, uint32_t low, uint32_t high) {
    char_set_add(set, low, high);
    if (r->mode.is_caseless && low != NO_POINT) {
        unicode_add_other_cases(set, low, high);
    }
}

static error_code read_category(reader *r, char_set *set, bool is_negated) {
    const bool has_braces = take(r, "{");
    const size_t n_bytes = has_braces ? str_find(r->rest, STR("}"), 0) : 1;
    if (n_bytes > r->rest.len) {
        return refuse(r, "it ends inside a class or an escape");
    }
    str name = str_slice(r->rest, 0, n_bytes);
    skip(r, n_bytes + has_braces);
    str_strip_prefix(&name, "General_Category=");
    str_strip_prefix(&name, "gc=");
    return unicode_add_category(set, name, is_negated)
               ? ERROR_NONE
               : refuse(r, "of the Unicode properties, only general categories are supported");
}

/* A class such as \d goes into `set`, and gives NO_POINT. */
static error_code read_char(reader *r, bool in_class, char_set *set, uint32_t *point) {
    const bool is_escape = take(r, "\\");
    if (r->rest.len == 0) {
        return refuse(r, "it ends inside a class or an escape");
    }
    skip(r, utf8_decode(r->rest, 0, point));
    const uint32_t letter = *point | 0x20;
    if (!is_escape || !((letter >= 'a' && letter <= 'z') || (*point >= '0' && *point <= '9'))) {
        return ERROR_NONE;
    }
    if (letter == 'p') {
        const bool is_negated = *point != letter;
        *point = NO_POINT;
        return read_category(r, set, is_negated);
    }
    if (letter == 'd' || letter == 'w' || letter == 's') {
        add_ranges(set,
                   letter == 'd'   ? DIGITS
                   : letter == 'w' ? WORD
                                   : SPACE,
                   letter == 'd'   ? COUNT_OF(DIGITS)
                   : letter == 'w' ? COUNT_OF(WORD)
                                   : COUNT_OF(SPACE),
                   *point != letter);
        *point = NO_POINT;
        return ERROR_NONE;
    }
    static const char ESCAPES[] = "0tnvfrb", MEANINGS[] = "\0\t\n\v\f\r\b";
    const char *escape = strchr(ESCAPES, (int)*point);
    const char name = (char)*point;
    if (escape != NULL && (name != 'b' || in_class)) {
        *point = (uint8_t)MEANINGS[escape - ESCAPES];
    } else if (!(name == 'x' ? read_hex(r, 2, point) : name == 'u' && read_unicode(r, point))) {
        return error_set(r->err, ERROR_INPUT, "its escape \\%c is not supported", name);
    }
    return ERROR_NONE;
}

static bool is_posix_class(str text) {
    const bool opens = str_strip_prefix(&text, "[:");
    const size_t n_letters =
        opens ? str_find(str_slice(text, 0, size_min(text.len, 8)), STR(":]"), 0) : 0;
    return n_letters >= strlen("word") && n_letters != SIZE_MAX;
}

static error_code read_class(reader *r, char_set *set) {
    while (!take(r, "]")) {
        if (is_posix_class(r->rest)) {
            return refuse(r, "POSIX classes are not supported");
        }
        uint32_t low = 0;
        TRY(read_char(r, true, set, &low));
        uint32_t high = low;
        if (low != NO_POINT && !is_next(r, "-]") && take(r, "-")) {
            TRY(read_char(r, true, set, &high));
            if (high == NO_POINT) {
                char_set_add(set, '-', '-');
                high = low;
            }
        }
        add_literal(r, set, low, high);
    }
    return ERROR_NONE;
}

static error_code read_chars(reader *r, pattern **out) {
    char_set set = {0};
    error_code code = ERROR_NONE;
    const bool is_negated = take(r, "[^");
    if (is_negated || take(r, "[")) {
        code = read_class(r, &set);
    } else if (take(r, ".")) {
        const size_t n_ends = r->is_terminal ? 1 : COUNT_OF(LINE_ENDS);
        add_ranges(&set, LINE_ENDS, r->mode.is_dot_all ? 0 : n_ends, true);
    } else {
        uint32_t point = NO_POINT;
        code = read_char(r, false, &set, &point);
        add_literal(r, &set, point, point);
    }
    char_set_settle(&set, is_negated);
    *out = create(r, (pattern){.kind = PATTERN_CHARS,
                               .ranges = arena_copy(r->mem, set.storage.ptr, set.storage.len),
                               .n_ranges = char_set_count(&set)});
    code = set.storage.failed ? error_memory(r->err) : code;
    strbuf_free(&set.storage);
    return code;
}

static error_code read_choice(reader *r, pattern **out);

/* Takes `opener`, flags such as `i-s` and `closer`, or else nothing. Patterns are always Unicode's,
 * as `u` asks. */
static bool take_flags(reader *r, const char *opener, const char *closer) {
    const str before = r->rest;
    flags mode = r->mode;
    const bool opens = take(r, opener);
    for (bool is_on = true; opens;) {
        if (take(r, "i")) {
            mode.is_caseless = is_on;
        } else if (take(r, "s")) {
            mode.is_dot_all = is_on;
        } else if (take(r, "-")) {
            is_on = false;
        } else if (!is_on || !take(r, "u")) {
            break;
        }
    }
    const bool found = opens && take(r, closer);
    r->rest = found ? r->rest : before;
    r->mode = found ? mode : r->mode;
    return found;
}

static error_code read_group(reader *r, pattern **out) {
    const flags outer = r->mode;
    if (is_next(r, "?<=") || is_next(r, "?<!")) {
        return refuse(r, "look-behind is not supported");
    }
    pattern look = {.kind = is_next(r, "?=") ? PATTERN_AHEAD : PATTERN_NOT_AHEAD};
    const bool is_look = is_next(r, "?=") || is_next(r, "?!");
    if (is_look) {
        skip(r, 2);
    } else if (take(r, "?<") || take(r, "?P<")) {
        skip(r, size_min(str_find(r->rest, STR(">"), 0), r->rest.len));
        take(r, ">");
    } else if (!take_flags(r, "?", ":") && is_next(r, "?")) {
        return refuse(r, "of the flags, only i and s are supported");
    }
    if (++r->depth > PATTERN_MAX_DEPTH) {
        return error_set(r->err, ERROR_INPUT, "groups nest deeper than the limit of %d",
                         PATTERN_MAX_DEPTH);
    }
    TRY(read_choice(r, out));
    r->depth--;
    r->mode = outer;
    if (is_look) {
        append(&look, *out);
        *out = create(r, look);
    }
    return take(r, ")") ? ERROR_NONE : refuse(r, "a group is not closed");
}

static bool read_number(reader *r, size_t *number) {
    size_t n_digits = 0, sum = 0;
    for (; r->rest.len > 0 && r->rest.ptr[0] >= '0' && r->rest.ptr[0] <= '9'; n_digits++) {
        sum = size_min(sum * 10 + (size_t)(r->rest.ptr[0] - '0'), GRAMMAR_MAX_REPEATS);
        skip(r, 1);
    }
    *number = n_digits > 0 ? sum : *number;
    return n_digits > 0;
}

/* A brace that begins no bounds is a character. */
static bool read_bounds(reader *r, pattern *repeat) {
    const str before = r->rest;
    if (take(r, "*") || take(r, "+") || take(r, "?")) {
        repeat->min = before.ptr[0] == '+';
        repeat->max = before.ptr[0] == '?' ? 1 : SIZE_MAX;
        return true;
    }
    if (take(r, "{") && read_number(r, &repeat->min)) {
        repeat->max = repeat->min;
        if (take(r, ",") && !read_number(r, &repeat->max)) {
            repeat->max = SIZE_MAX;
        }
        if (take(r, "}")) {
            return true;
        }
    }
    r->rest = before;
    return false;
}

static error_code read_term(reader *r, pattern **out) {
    pattern repeat = {.kind = PATTERN_REPEAT};
    if (read_bounds(r, &repeat)) {
        return refuse(r, "a repeat has nothing before it");
    }
    if (take(r, "^") || take(r, "\\A")) {
        *out = create(r, (pattern){.kind = PATTERN_START});
    } else if (take(r, "$") || take(r, "\\Z") || take(r, "\\z")) {
        *out = create(r, (pattern){.kind = PATTERN_END});
    } else if (is_next(r, "\\b") || is_next(r, "\\B")) {
        const pattern_kind kind = is_next(r, "\\b") ? PATTERN_BOUNDARY : PATTERN_NOT_BOUNDARY;
        skip(r, 2);
        *out = create(r, (pattern){.kind = kind, .ranges = WORD, .n_ranges = COUNT_OF(WORD)});
    } else {
        TRY(take(r, "(") ? read_group(r, out) : read_chars(r, out));
    }
    if (read_bounds(r, &repeat)) {
        take(r, "?"); /* laziness does not change what matches */
        append(&repeat, *out);
        *out = create(r, repeat);
    }
    return repeat.first == NULL || repeat.min <= repeat.max
               ? ERROR_NONE
               : refuse(r, "a repeat's bounds are out of order");
}

static error_code read_choice(reader *r, pattern **out) {
    pattern choice = {.kind = PATTERN_CHOICE};
    do {
        pattern sequence = {.kind = PATTERN_SEQUENCE};
        while (r->rest.len > 0 && !is_next(r, "|") && !is_next(r, ")")) {
            pattern *term = NULL;
            if (!take_flags(r, "(?", ")")) {
                TRY(read_term(r, &term));
                append(&sequence, term);
            }
        }
        append(&choice, create(r, sequence));
    } while (take(r, "|"));
    *out = choice.first == choice.last ? choice.first : create(r, choice);
    return ERROR_NONE;
}

static bool has_kind(const pattern *node, pattern_kind kind) {
    bool found = node->kind == kind;
    for (const pattern *child = node->first; child != NULL && !found; child = child->next) {
        found = has_kind(child, kind);
    }
    return found;
}

/* Drops the anchors at one edge, and lets any text stand there on each path that has none. */
static void open_edge(reader *r, pattern *node, pattern_kind anchor) {
    if (node->kind == anchor) {
        node->kind = PATTERN_SEQUENCE;
    } else if (node->kind == PATTERN_CHOICE && has_kind(node, anchor)) {
        for (pattern *child = node->first; child != NULL; child = child->next) {
            open_edge(r, child, anchor);
        }
    } else if (node->kind == PATTERN_SEQUENCE && has_kind(node, anchor)) {
        open_edge(r, anchor == PATTERN_START ? node->first : node->last, anchor);
    } else {
        pattern any = {.kind = PATTERN_REPEAT, .max = SIZE_MAX};
        append(&any, create(r, (pattern){.ranges = EVERYTHING, .n_ranges = COUNT_OF(EVERYTHING)}));
        pattern *padding = create(r, any), *moved = create(r, *node);
        moved->next = NULL;
        *node = (pattern){.kind = PATTERN_SEQUENCE, .next = node->next};
        append(node, anchor == PATTERN_START ? padding : moved);
        append(node, anchor == PATTERN_START ? moved : padding);
    }
}

/* A category, or a range whose other cases are wanted, is a walk through one of Unicode's tables.
 */
size_t pattern_read_steps(str text) {
    text = str_slice(text, 0, size_min(text.len, PATTERN_MAX_BYTES));
    size_t n_classes = 0;
    bool has_flags = false;
    for (size_t i = 1; i < text.len; i++) {
        const char before = text.ptr[i - 1], c = text.ptr[i];
        has_flags |= before == '?' && strchr("isu-", c) != NULL;
        n_classes += (before == '\\' && (c | 0x20) == 'p') ||
                     (has_flags && before == '-' && (c == '\\' || (uint8_t)c > 0x7F));
    }
    return text.len + n_classes * STEPS_PER_UNICODE_CLASS;
}

static error_code read_whole(reader *r, pattern **out) {
    if (r->rest.len > PATTERN_MAX_BYTES) {
        return error_set(r->err, ERROR_INPUT, "it is longer than the limit of %d bytes",
                         PATTERN_MAX_BYTES);
    }
    if (pattern_read_steps(r->rest) > MAX_READ_STEPS) {
        return refuse(r, "it has more Unicode classes than the limit");
    }
    TRY(read_choice(r, out));
    if (r->rest.len > 0) {
        return refuse(r, "a ')' closes no group");
    }
    return arena_failed(r->mem) ? error_memory(r->err) : ERROR_NONE;
}

error_code pattern_read(arena *mem, str text, pattern **out, error_info *err) {
    return read_whole(&(reader){.mem = mem, .rest = text, .err = err}, out);
}

/* Of `kind`, or of one that comes later in pattern_kind. */
static bool has_kind_from(const pattern *node, pattern_kind kind) {
    bool found = node->kind >= kind;
    for (const pattern *child = node->first; child != NULL && !found; child = child->next) {
        found = has_kind_from(child, kind);
    }
    return found;
}

error_code pattern_read_terminal(arena *mem, str text, pattern **out, error_info *err) {
    reader r = {.mem = mem, .rest = text, .is_terminal = true, .err = err};
    TRY(read_whole(&r, out));
    return has_kind_from(*out, PATTERN_START)
               ? refuse(&r, "anchors, look-ahead and word boundaries are not supported")
               : ERROR_NONE;
}

error_code pattern_read_plain(arena *mem, str text, pattern **out, error_info *err) {
    TRY(pattern_read(mem, text, out, err));
    reader r = {.mem = mem, .err = err};
    if (has_kind_from(*out, PATTERN_AHEAD)) {
        return refuse(&r, "it looks ahead, or for a word boundary");
    }
    for (pattern_kind anchor = PATTERN_START; anchor <= PATTERN_END; anchor++) {
        if (!arena_failed(mem)) {
            open_edge(&r, *out, anchor);
        }
    }
    if (arena_failed(mem)) {
        return error_memory(err);
    }
    return has_kind(*out, PATTERN_START) || has_kind(*out, PATTERN_END)
               ? refuse(&r, "it has '^' or '$' in the middle")
               : ERROR_NONE;
}

pattern *pattern_of_text(arena *mem, str text, bool is_whole) {
    pattern *nodes = arena_alloc(mem, text.len + 3, sizeof *nodes);
    char_range *ranges = arena_alloc(mem, text.len, sizeof *ranges);
    if (nodes == NULL || ranges == NULL) {
        return NULL;
    }
    nodes[0].kind = PATTERN_SEQUENCE;
    nodes[1].kind = is_whole ? PATTERN_START : PATTERN_SEQUENCE;
    nodes[2].kind = is_whole ? PATTERN_END : PATTERN_SEQUENCE;
    append(nodes, &nodes[1]);
    for (size_t at = 0, i = 0; at < text.len; i++) {
        at += utf8_decode(text, at, &ranges[i].low);
        ranges[i].high = ranges[i].low;
        nodes[3 + i] = (pattern){.kind = PATTERN_CHARS, .ranges = &ranges[i], .n_ranges = 1};
        append(nodes, &nodes[3 + i]);
    }
    append(nodes, &nodes[2]);
    return nodes;
}

bool pattern_has_char(const pattern *chars, uint32_t point) {
    size_t begin = 0;
    for (size_t end = chars->n_ranges; begin < end;) {
        const size_t middle = (begin + end) / 2;
        if (chars->ranges[middle].high < point) {
            begin = middle + 1;
        } else {
            end = middle;
        }
    }
    return begin < chars->n_ranges && chars->ranges[begin].low <= point;
}

pattern_context pattern_after(uint32_t point) {
    const pattern word = {.ranges = WORD, .n_ranges = COUNT_OF(WORD)};
    return pattern_has_char(&word, point) ? PATTERN_AFTER_WORD : PATTERN_AFTER_OTHER;
}
