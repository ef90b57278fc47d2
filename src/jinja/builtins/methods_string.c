/* methods_string.c: the methods of strings. On markup, they escape the text that they insert. */
#include "jinja/builtins/builtin.h"

#include "jinja/python/python.h"
#include "jinja/python/str.h"

enum { FROM_RIGHT = 1, MUST_FIND = 2 };

static value string_argument(const function_call *c, size_t index) {
    return py_as_string(c->vm, c->args[index]);
}

static value inserted(const function_call *c, value text) {
    return c->self.flavor == FLAVOR_MARKUP ? pystr_escape(c->vm, text) : py_as_string(c->vm, text);
}

static bool is_none_or_omitted(value v) {
    return !is_given(v) || v.kind == VALUE_NULL;
}

static value change_case(const function_call *c) {
    return pystr_change_case(c->vm, c->self, (pystr_case)c->variant);
}

static value has_case(const function_call *c) {
    return value_bool(pystr_has_case(c->vm, c->self, (pystr_case)c->variant));
}

static bool is_ascii(uint32_t code_point) {
    return code_point < 0x80;
}

enum { ALPHA, ALNUM, DECIMAL, DIGIT, NUMERIC, SPACE, ASCII, PRINTABLE };

static value all_in_class(const function_call *c) {
    static bool (*const classes[])(uint32_t) = {
        [ALPHA] = pychar_is_alpha, [ALNUM] = pychar_is_alnum,         [DECIMAL] = pychar_is_decimal,
        [DIGIT] = pychar_is_digit, [NUMERIC] = pychar_is_numeric,     [SPACE] = pychar_is_space,
        [ASCII] = is_ascii,        [PRINTABLE] = pychar_is_printable,
    };
    bool all = c->self.string.len > 0 || c->variant >= ASCII;
    for (size_t offset = 0; all && offset < c->self.string.len;) {
        vm_spend(c->vm, 1);
        all = classes[c->variant](pystr_next(c->self, &offset));
    }
    return value_bool(all);
}

static value strip(const function_call *c) {
    const value chars = is_none_or_omitted(c->args[0]) ? OMITTED : string_argument(c, 0);
    return pystr_strip(c->vm, c->self, chars, (pystr_side)c->variant);
}

static value replace(const function_call *c) {
    return pystr_replace(c->vm, c->self, string_argument(c, 0), inserted(c, c->args[1]),
                         py_as_int_or(c->vm, c->args[2], -1));
}

/* The part of the string that the `start` and `end` arguments select. */
static value searched_part(const function_call *c) {
    return py_slice(c->vm, c->self, c->args[1], c->args[2], OMITTED);
}

static bool has_affix(jinja_vm *vm, value s, value affix, bool at_end) {
    vm_spend_bytes(vm, py_as_string(vm, affix).string.len);
    return at_end ? str_ends_with(s.string, affix.string) : str_starts_with(s.string, affix.string);
}

static value starts_or_ends_with(const function_call *c) {
    const value s = searched_part(c);
    const value affixes = c->args[0];
    bool found = !py_is_tuple(affixes) && has_affix(c->vm, s, affixes, c->variant);
    for (size_t i = 0; !found && i < value_count(affixes); i++) {
        found = has_affix(c->vm, s, value_at(affixes, i), c->variant);
    }
    return value_bool(found);
}

static value remove_affix(const function_call *c) {
    const bool found = has_affix(c->vm, c->self, c->args[0], c->variant);
    const size_t n_bytes = found ? c->args[0].string.len : 0;
    const size_t len = c->self.string.len;
    return c->variant ? pystr_slice(c->self, 0, len - n_bytes) : pystr_slice(c->self, n_bytes, len);
}

static size_t search(const function_call *c, value s, value needle) {
    return c->variant & FROM_RIGHT ? pystr_find_last(c->vm, s, needle)
                                   : pystr_find(c->vm, s, needle, 0);
}

static value find(const function_call *c) {
    const value part = searched_part(c);
    const size_t found = search(c, part, string_argument(c, 0));
    if (found == SIZE_MAX && (c->variant & MUST_FIND) != 0) {
        vm_fail(c->vm, "the substring '%.*s' was not found", STR_ARG(c->args[0].string));
    }
    if (found == SIZE_MAX) {
        return value_int(-1);
    }
    const size_t offset = pystr_offset(c->vm, c->self, py_as_int_or(c->vm, c->args[1], 0)) + found;
    return value_int((int64_t)pystr_length(c->vm, pystr_slice(c->self, 0, offset)));
}

static value count(const function_call *c) {
    const value s = searched_part(c);
    const value needle = string_argument(c, 0);
    if (needle.string.len == 0) {
        return value_int((int64_t)pystr_length(c->vm, s) + 1);
    }
    int64_t n_found = 0;
    for (size_t at = pystr_find(c->vm, s, needle, 0); at != SIZE_MAX; n_found++) {
        at = pystr_find(c->vm, s, needle, at + needle.string.len);
    }
    return value_int(n_found);
}

static value separator_argument(const function_call *c) {
    if (string_argument(c, 0).string.len == 0) {
        vm_fail(c->vm, "a separator cannot be empty");
    }
    return c->args[0];
}

static value partition(const function_call *c) {
    const value s = c->self;
    const size_t found = search(c, s, separator_argument(c));
    const size_t begin = found != SIZE_MAX ? found : c->variant ? 0 : s.string.len;
    const size_t end = found != SIZE_MAX ? found + c->args[0].string.len : begin;
    const value parts = vm_pair(c->vm, pystr_slice(s, 0, begin), pystr_slice(s, begin, end));
    vm_push(c->vm, parts, pystr_slice(s, end, s.string.len));
    return parts;
}

/* The first white space from the method's side, or SIZE_MAX. */
static size_t find_space(const function_call *c, value s) {
    for (size_t offset = c->variant ? s.string.len : 0;
         c->variant ? offset > 0 : offset < s.string.len;) {
        vm_spend(c->vm, 1);
        const size_t before = offset;
        if (pychar_is_space(c->variant ? pystr_previous(s, &offset) : pystr_next(s, &offset))) {
            return before;
        }
    }
    return SIZE_MAX;
}

static value split(const function_call *c) {
    const bool on_space = is_none_or_omitted(c->args[0]);
    const value separator = on_space ? PYSTR("") : separator_argument(c);
    const value parts = vm_list(c->vm);
    value rest = c->self;
    for (int64_t n_left = py_as_int_or(c->vm, c->args[1], -1);; n_left -= n_left > 0) {
        if (on_space) {
            rest = pystr_strip(c->vm, rest, OMITTED, c->variant ? SIDE_RIGHT : SIDE_LEFT);
        }
        const size_t found = n_left == 0 ? SIZE_MAX
                             : on_space  ? find_space(c, rest)
                                         : search(c, rest, separator);
        if (found == SIZE_MAX) {
            break;
        }
        const value before = pystr_slice(rest, 0, found);
        const value after = pystr_slice(rest, found + separator.string.len, rest.string.len);
        vm_push(c->vm, parts, c->variant ? after : before);
        rest = c->variant ? before : after;
    }
    if (!on_space || rest.string.len > 0) {
        vm_push(c->vm, parts, rest);
    }
    return c->variant ? py_slice(c->vm, parts, OMITTED, OMITTED, value_int(-1)) : parts;
}

static value split_lines(const function_call *c) {
    return pystr_lines(c->vm, c->self, py_truth(c->args[0]));
}

static value join(const function_call *c) {
    const py_sequence items = py_iterate(c->vm, c->args[0]);
    value out = with_flavor(PYSTR(""), c->self.flavor);
    for (size_t i = 0; i < items.n_items; i++) {
        pystr_add_repeated(c->vm, &out, c->self, i > 0);
        pystr_append(c->vm, &out, inserted(c, py_sequence_at(items, i)));
    }
    return out;
}

static value pad(const function_call *c) {
    const value fill = py_as_string(c->vm, call_argument_or(c, 1, PYSTR(" ")));
    if (pystr_length(c->vm, fill) != 1) {
        vm_fail(c->vm, "the fill '%.*s' is not one character", STR_ARG(fill.string));
    }
    return pystr_pad(c->vm, c->self, py_as_int(c->vm, c->args[0]), fill, (pystr_side)c->variant);
}

static value zero_fill(const function_call *c) {
    const value s = c->self;
    const int64_t width = py_as_int(c->vm, c->args[0]);
    const bool has_sign =
        str_starts_with(s.string, STR("-")) || str_starts_with(s.string, STR("+"));
    const value digits = pystr_pad(c->vm, pystr_slice(s, has_sign, s.string.len),
                                   width - (has_sign && width > 0), PYSTR("0"), SIDE_LEFT);
    return with_flavor(pystr_concat(c->vm, pystr_slice(s, 0, has_sign), digits), s.flavor);
}

static value expand_tabs(const function_call *c) {
    const int64_t tab_width = py_as_int_or(c->vm, c->args[0], 8);
    value out = with_flavor(PYSTR(""), c->self.flavor);
    int64_t column = 0;
    for (size_t begin = 0, end = 0; begin < c->self.string.len; begin = end) {
        const uint32_t character = pystr_next(c->self, &end);
        if (character != '\t') {
            pystr_append(c->vm, &out, pystr_slice(c->self, begin, end));
        } else if (tab_width > 0) {
            const value space = with_origin(PYSTR(" "), pystr_origin_at(c->self, begin));
            pystr_add_repeated(c->vm, &out, space, tab_width - column % tab_width);
        }
        column = character == '\t' || character == '\n' || character == '\r' ? 0 : column + 1;
    }
    return out;
}

static value format(const function_call *c) {
    return py_brace_format(c->vm, c->self, call_positional(c->vm, c->all),
                           call_named(c->vm, c->all));
}

static value format_map(const function_call *c) {
    return py_brace_format(c->vm, c->self, value_null(), c->args[0]);
}

const builtin builtin_string_methods[] = {
    {"startswith", starts_or_ends_with, 1, {"prefix", "start", "end"}, 0},
    {"endswith", starts_or_ends_with, 1, {"suffix", "start", "end"}, FROM_RIGHT},
    {"strip", strip, 0, {"chars"}, SIDE_BOTH},
    {"lstrip", strip, 0, {"chars"}, SIDE_LEFT},
    {"rstrip", strip, 0, {"chars"}, SIDE_RIGHT},
    {"split", split, 0, {"sep", "maxsplit"}, 0},
    {"rsplit", split, 0, {"sep", "maxsplit"}, FROM_RIGHT},
    {"splitlines", split_lines, 0, {"keepends"}, 0},
    {"partition", partition, 1, {"sep"}, 0},
    {"rpartition", partition, 1, {"sep"}, FROM_RIGHT},
    {"removeprefix", remove_affix, 1, {"prefix"}, 0},
    {"removesuffix", remove_affix, 1, {"suffix"}, FROM_RIGHT},
    {"replace", replace, 2, {"old", "new", "count"}, 0},
    {"join", join, 1, {"iterable"}, 0},
    {"format", format, VARIADIC, {0}, 0},
    {"format_map", format_map, 1, {"mapping"}, 0},
    {"find", find, 1, {"sub", "start", "end"}, 0},
    {"rfind", find, 1, {"sub", "start", "end"}, FROM_RIGHT},
    {"index", find, 1, {"sub", "start", "end"}, MUST_FIND},
    {"rindex", find, 1, {"sub", "start", "end"}, FROM_RIGHT | MUST_FIND},
    {"count", count, 1, {"sub", "start", "end"}, 0},
    {"lower", change_case, 0, {0}, CASE_LOWER},
    {"upper", change_case, 0, {0}, CASE_UPPER},
    {"capitalize", change_case, 0, {0}, CASE_CAPITALIZE},
    {"title", change_case, 0, {0}, CASE_TITLE},
    {"swapcase", change_case, 0, {0}, CASE_SWAP},
    {"casefold", change_case, 0, {0}, CASE_FOLD},
    {"ljust", pad, 1, {"width", "fillchar"}, SIDE_RIGHT},
    {"rjust", pad, 1, {"width", "fillchar"}, SIDE_LEFT},
    {"center", pad, 1, {"width", "fillchar"}, SIDE_BOTH},
    {"zfill", zero_fill, 1, {"width"}, 0},
    {"expandtabs", expand_tabs, 0, {"tabsize"}, 0},
    {"islower", has_case, 0, {0}, CASE_LOWER},
    {"isupper", has_case, 0, {0}, CASE_UPPER},
    {"istitle", has_case, 0, {0}, CASE_TITLE},
    {"isalpha", all_in_class, 0, {0}, ALPHA},
    {"isalnum", all_in_class, 0, {0}, ALNUM},
    {"isdecimal", all_in_class, 0, {0}, DECIMAL},
    {"isdigit", all_in_class, 0, {0}, DIGIT},
    {"isnumeric", all_in_class, 0, {0}, NUMERIC},
    {"isspace", all_in_class, 0, {0}, SPACE},
    {"isascii", all_in_class, 0, {0}, ASCII},
    {"isprintable", all_in_class, 0, {0}, PRINTABLE},
    {0},
};
