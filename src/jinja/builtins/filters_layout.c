/* filters_layout.c: the filters that fit text to a width. */
#include "jinja/builtins/builtin.h"

#include "jinja/python/python.h"
#include "jinja/python/str.h"

static value center(const function_call *c) {
    const int64_t width = py_as_int_or(c->vm, c->args[0], 80);
    return pystr_pad(c->vm, py_str(c->vm, c->self), width, PYSTR(" "), SIDE_BOTH);
}

static value indent(const function_call *c) {
    const value width = call_argument_or(c, 0, value_int(4));
    const value margin =
        width.kind == VALUE_STRING ? width : py_binary(c->vm, OP_MULTIPLY, PYSTR(" "), width);
    const value text = pystr_concat(c->vm, py_as_string(c->vm, c->self), PYSTR("\n"));
    const value lines = pystr_lines(c->vm, text, false);
    const value whole_lines = pystr_lines(c->vm, text, true);
    value out = with_flavor(PYSTR(""), c->self.flavor);
    for (size_t i = 0; i < value_count(lines); i++) {
        const value line = value_at(lines, i);
        const bool is_indented =
            i == 0 ? py_truth(c->args[1]) : py_truth(line) || py_truth(c->args[2]);
        pystr_add_repeated(c->vm, &out, margin, is_indented);
        pystr_append(c->vm, &out, line);
        if (i + 1 < value_count(lines)) {
            pystr_add(c->vm, &out, STR("\n"),
                      pystr_origin_at(value_at(whole_lines, i), line.string.len));
        }
    }
    return out;
}

static value truncate_text(const function_call *c) {
    const int64_t limit = py_as_int_or(c->vm, c->args[0], 255);
    const value ending = py_as_string(c->vm, call_argument_or(c, 2, PYSTR("...")));
    const int64_t ending_length = (int64_t)pystr_length(c->vm, ending);
    const int64_t leeway = py_as_int_or(c->vm, c->args[3], 5);
    if (limit < ending_length || leeway < 0) {
        vm_fail(c->vm,
                "'truncate' needs a length that holds its ending, and a leeway of 0 or more");
    }
    if ((int64_t)py_length(c->vm, c->self) - limit <= leeway) {
        return c->self;
    }
    value kept = py_as_string(c->vm, c->self);
    kept = pystr_slice(kept, 0, pystr_offset(c->vm, kept, limit - ending_length));
    const size_t last_space =
        py_truth(c->args[1]) ? SIZE_MAX : pystr_find_last(c->vm, kept, PYSTR(" "));
    return py_binary(c->vm, OP_ADD, pystr_slice(kept, 0, size_min(last_space, kept.string.len)),
                     ending);
}

/* Word wrapping, as Python's textwrap does it. It works on a list of characters. */

typedef struct {
    jinja_vm *vm;
    value chars;
    size_t width;
    bool breaks_long_words;
    bool breaks_on_hyphens;
} wrapper;

/* 0 outside the text. */
static uint32_t char_at(const wrapper *w, size_t index) {
    size_t offset = 0;
    return index < value_count(w->chars) ? pystr_next(value_at(w->chars, index), &offset) : 0;
}

static bool blank_at(const wrapper *w, size_t i) {
    const uint32_t c = char_at(w, i);
    return c == ' ' || c == '\t';
}

static bool letter_at(const wrapper *w, size_t i) {
    return pychar_is_word(char_at(w, i)) && !pychar_is_decimal(char_at(w, i));
}

/* The end of a dash of two or more hyphens between words, or `i` if none starts there. */
static size_t dash_end(const wrapper *w, size_t i) {
    const uint32_t before = char_at(w, i - 1);
    if (!pychar_is_word(before) &&
        (before == 0 || before > '~' || strchr("!\"'&.,?", (int)before) == NULL)) {
        return i;
    }
    size_t end = i;
    while (char_at(w, end) == '-') {
        end++;
    }
    return end >= i + 2 && pychar_is_word(char_at(w, end)) ? end : i;
}

static bool is_breaking_hyphen(const wrapper *w, size_t i) {
    return char_at(w, i) == '-' && letter_at(w, i - 1) &&
           (letter_at(w, i - 2) || (char_at(w, i - 2) == '-' && letter_at(w, i - 3))) &&
           letter_at(w, i + 1) && letter_at(w, i + 2 + (char_at(w, i + 2) == '-'));
}

/* A chunk is a run of blanks, a dash, or a word up to where it may break. */
static size_t chunk_end(const wrapper *w, size_t begin) {
    const bool is_blank = blank_at(w, begin);
    const bool may_break = w->breaks_on_hyphens && !is_blank;
    if (may_break && dash_end(w, begin) > begin) {
        return dash_end(w, begin);
    }
    size_t end = begin + 1;
    for (; end < value_count(w->chars) && blank_at(w, end) == is_blank; end++) {
        if (may_break && is_breaking_hyphen(w, end)) {
            return end + 1;
        }
        if (may_break && dash_end(w, end) > end) {
            break;
        }
    }
    return end;
}

/* Where to cut a word that no line can hold: after its last hyphen before `limit`, or there. */
static size_t cut_long_word(const wrapper *w, size_t begin, size_t limit) {
    size_t cut = limit;
    bool seen_other = false;
    for (size_t i = begin; w->breaks_on_hyphens && i < limit; i++) {
        cut = char_at(w, i) == '-' && seen_other ? i + 1 : cut;
        seen_other |= char_at(w, i) != '-';
    }
    return cut;
}

static void wrap_paragraph(const wrapper *w, value lines) {
    const size_t n_chars = value_count(w->chars);
    const size_t n_earlier_lines = value_count(lines);
    size_t at = 0;
    size_t next = 0; /* the end of the chunk that holds `at` */
    while (at < n_chars) {
        next = next > at ? next : chunk_end(w, at);
        if (blank_at(w, at) && value_count(lines) > n_earlier_lines) {
            at = next;
            continue;
        }
        const size_t begin = at;
        size_t last = at; /* where the line's last chunk starts */
        for (; at < n_chars && next - begin <= w->width; next = chunk_end(w, at)) {
            last = at;
            at = next;
        }
        if (at < n_chars && next - at > w->width && (w->breaks_long_words || at == begin)) {
            last = at;
            at = w->breaks_long_words ? cut_long_word(w, at, begin + w->width) : next;
        }
        value line = PYSTR("");
        for (size_t i = begin; i < (blank_at(w, last) ? last : at); i++) {
            pystr_append(w->vm, &line, value_at(w->chars, i));
        }
        if (line.string.len > 0) {
            vm_push(w->vm, lines, line);
        }
    }
    if (value_count(lines) == n_earlier_lines) {
        vm_push(w->vm, lines, PYSTR(""));
    }
}

static value wrap_words(const function_call *c) {
    const int64_t width = py_as_int_or(c->vm, c->args[0], 79);
    if (width <= 0) {
        vm_fail(c->vm, "'wordwrap' needs a positive width");
    }
    wrapper w = {.vm = c->vm,
                 .width = (size_t)width,
                 .breaks_long_words = !is_given(c->args[1]) || py_truth(c->args[1]),
                 .breaks_on_hyphens = !is_given(c->args[3]) || py_truth(c->args[3])};
    const value paragraphs = pystr_lines(c->vm, py_as_string(c->vm, c->self), false);
    const value lines = vm_list(c->vm);
    for (size_t i = 0; i < value_count(paragraphs); i++) {
        w.chars = py_list(c->vm, value_at(paragraphs, i));
        wrap_paragraph(&w, lines);
    }
    const value line_break =
        value_is_set(c->args[2]) ? py_as_string(c->vm, c->args[2]) : PYSTR("\n");
    value out = PYSTR("");
    for (size_t i = 0; i < value_count(lines); i++) {
        pystr_add_repeated(c->vm, &out, line_break, i > 0);
        pystr_append(c->vm, &out, value_at(lines, i));
    }
    return out;
}

const builtin builtin_layout_filters[] = {
    {"center", center, 0, {"width"}, 0},
    {"indent", indent, 0, {"width", "first", "blank"}, 0},
    {"truncate", truncate_text, 0, {"length", "killwords", "end", "leeway"}, 0},
    {"wordwrap", wrap_words, 0, {"width", "break_long_words", "wrapstring", "break_on_hyphens"}, 0},
    {0},
};
