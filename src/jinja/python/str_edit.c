/* str_edit.c: the string operations that filters, methods and formatting share. */
#include "jinja/python/str.h"

#include "jinja/python/python.h"

static bool is_stripped(jinja_vm *vm, value s, size_t begin, size_t end, value chars) {
    if (chars.kind == VALUE_STRING) {
        return pystr_find(vm, chars, pystr_slice(s, begin, end), 0) != SIZE_MAX;
    }
    vm_spend(vm, 1);
    return pychar_is_space(pystr_next(s, &begin));
}

value pystr_strip(jinja_vm *vm, value s, value chars, pystr_side side) {
    size_t begin = 0;
    for (size_t next = 0; (side & SIDE_LEFT) != 0 && next < s.string.len; begin = next) {
        pystr_next(s, &next);
        if (!is_stripped(vm, s, begin, next, chars)) {
            break;
        }
    }
    s = pystr_slice(s, begin, s.string.len);
    size_t end = s.string.len;
    for (size_t next = end; (side & SIDE_RIGHT) != 0 && next > 0; end = next) {
        pystr_previous(s, &next);
        if (!is_stripped(vm, s, next, end, chars)) {
            break;
        }
    }
    return pystr_slice(s, 0, end);
}

value pystr_replace(jinja_vm *vm, value s, value old, value fresh, int64_t max_count) {
    value out = PYSTR("");
    size_t n_copied = 0;
    for (size_t from = 0; max_count != 0; max_count -= max_count > 0) {
        const size_t found = pystr_find(vm, s, old, from);
        if (found == SIZE_MAX) {
            break;
        }
        pystr_append(vm, &out, pystr_slice(s, n_copied, found));
        pystr_append(vm, &out, fresh);
        from = n_copied = found + old.string.len;
        if (found == s.string.len) {
            break;
        }
        if (old.string.len == 0) {
            pystr_next(s, &from);
        }
    }
    const value rest = pystr_slice(s, n_copied, s.string.len);
    return with_flavor(pystr_concat(vm, out, rest), s.flavor);
}

static bool is_line_break(uint32_t c) {
    return (c >= '\n' && c <= '\r') || (c >= 0x1C && c <= 0x1E) || c == 0x85 || c == 0x2028 ||
           c == 0x2029;
}

value pystr_lines(jinja_vm *vm, value s, bool keep_ends) {
    const value lines = vm_list(vm);
    vm_spend(vm, s.string.len / 4);
    size_t begin = 0;
    for (size_t offset = 0; offset < s.string.len;) {
        const size_t end = offset;
        const uint32_t c = pystr_next(s, &offset);
        if (is_line_break(c)) {
            offset += c == '\r' && offset < s.string.len && s.string.ptr[offset] == '\n';
            vm_push(vm, lines, pystr_slice(s, begin, keep_ends ? offset : end));
            begin = offset;
        }
    }
    if (begin < s.string.len) {
        vm_push(vm, lines, pystr_slice(s, begin, s.string.len));
    }
    return lines;
}

value pystr_pad(jinja_vm *vm, value s, int64_t width, value fill, pystr_side side) {
    const int64_t length = (int64_t)pystr_length(vm, s);
    if (width <= length) {
        return s;
    }
    const int64_t n_fills = width - length;
    const int64_t n_centred = n_fills / 2 + (n_fills & width & 1);
    const int64_t n_left = side == SIDE_LEFT ? n_fills : side == SIDE_BOTH ? n_centred : 0;
    value out = with_flavor(PYSTR(""), s.flavor);
    pystr_add_repeated(vm, &out, fill, n_left);
    pystr_append(vm, &out, s);
    pystr_add_repeated(vm, &out, fill, n_fills - n_left);
    return out;
}

value pystr_escape(jinja_vm *vm, value v) {
    static const char *const entities[] = {
        ['&'] = "&amp;", ['<'] = "&lt;", ['>'] = "&gt;", ['"'] = "&#34;", ['\''] = "&#39;"};
    if (v.flavor == FLAVOR_MARKUP) {
        return v;
    }
    const value s = py_str(vm, v);
    value out = with_flavor(PYSTR(""), FLAVOR_MARKUP);
    size_t n_copied = 0;
    for (size_t i = 0; i < s.string.len; i++) {
        const uint8_t c = (uint8_t)s.string.ptr[i];
        if (c < COUNT_OF(entities) && entities[c] != NULL) {
            pystr_append(vm, &out, pystr_slice(s, n_copied, i));
            pystr_add(vm, &out, str_from(entities[c]), pystr_origin_at(s, i));
            n_copied = i + 1;
        }
    }
    pystr_append(vm, &out, pystr_slice(s, n_copied, s.string.len));
    return out;
}
