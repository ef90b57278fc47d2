/* print.c: str(), repr() and json.dumps().
 * Quotes, escapes and brackets take the origin of the value that they belong to. */
#include "jinja/python/python.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "base/json.h"
#include "jinja/python/str.h"

typedef struct {
    jinja_vm *vm;
    value out;
    const py_json_style *style;
    bool is_json;
    size_t level;
} printer;

static void print_value(printer *p, value v);

static void put(printer *p, const char *text, value owner) {
    pystr_add(p->vm, &p->out, str_from(text), owner.origin);
}

static size_t repr_escape(uint32_t c, char quote, char out[JSON_ESCAPE_BYTES]) {
    const int letter = c == '\n' ? 'n' : c == '\r' ? 'r' : c == '\t' ? 't' : 0;
    if (letter != 0 || c == '\\' || c == (uint32_t)quote) {
        return (size_t)snprintf(out, JSON_ESCAPE_BYTES, "\\%c", letter != 0 ? letter : (int)c);
    }
    if (pychar_is_printable(c)) {
        return 0;
    }
    const char *format = c < 0x100 ? "\\x%02x" : c < 0x10000 ? "\\u%04x" : "\\U%08x";
    return (size_t)snprintf(out, JSON_ESCAPE_BYTES, format, c);
}

static void print_string(printer *p, value s) {
    const bool use_double = p->is_json || (str_find(s.string, STR("'"), 0) != SIZE_MAX &&
                                           str_find(s.string, STR("\""), 0) == SIZE_MAX);
    const char quote = use_double ? '"' : '\'';
    pystr_add_char(p->vm, &p->out, (uint32_t)quote, pystr_origin_at(s, 0));
    size_t n_copied = 0;
    for (size_t begin = 0, end = 0; begin < s.string.len; begin = end) {
        const uint32_t c = pystr_next(s, &end);
        char escape[JSON_ESCAPE_BYTES];
        const size_t n_bytes = p->is_json ? json_escape(c, p->style->ascii_only, escape)
                                          : repr_escape(c, quote, escape);
        if (n_bytes > 0) {
            pystr_append(p->vm, &p->out, pystr_slice(s, n_copied, begin));
            pystr_add(p->vm, &p->out, (str){escape, n_bytes}, pystr_origin_at(s, begin));
            n_copied = end;
        }
    }
    pystr_append(p->vm, &p->out, pystr_slice(s, n_copied, s.string.len));
    pystr_add_char(p->vm, &p->out, (uint32_t)quote, pystr_origin_at(s, s.string.len - 1));
}

/* Null, a boolean or a number. */
static str scalar_text(value v, bool is_json, char buffer[JSON_DOUBLE_BYTES]) {
    static const char *const words[2][3] = {{"False", "True", "None"}, {"false", "true", "null"}};
    if (v.kind == VALUE_NULL || v.kind == VALUE_BOOL) {
        return str_from(words[is_json][v.kind == VALUE_NULL ? 2 : v.boolean]);
    }
    if (v.kind == VALUE_INT) {
        return (str){buffer, (size_t)snprintf(buffer, JSON_DOUBLE_BYTES, "%" PRId64, v.integer)};
    }
    if (v.kind == VALUE_BIGINT) {
        return v.string;
    }
    if (is_json && !isfinite(v.real)) {
        return isnan(v.real) ? STR("NaN") : v.real < 0 ? STR("-Infinity") : STR("Infinity");
    }
    return json_format_double(v.real, buffer);
}

static bool is_scalar(value v) {
    return v.kind == VALUE_NULL || py_is_number(v);
}

static void break_line(printer *p, value container) {
    if (p->style->indent.kind == VALUE_STRING && value_count(container) > 0) {
        put(p, "\n", container);
        pystr_add_repeated(p->vm, &p->out, p->style->indent, (int64_t)p->level);
    }
}

static void print_key(printer *p, value key) {
    const char *quote = p->is_json && is_scalar(key) ? "\"" : "";
    put(p, quote, key);
    print_value(p, key);
    put(p, quote, key);
    pystr_append(p->vm, &p->out, p->style->key_separator);
}

static void print_container(printer *p, value v) {
    const bool is_dict = v.kind == VALUE_DICT;
    const bool is_tuple = !p->is_json && py_is_tuple(v);
    value keys = v;
    if (is_dict && p->style->sort_keys) {
        keys = py_list(p->vm, v);
        keys = py_sorted(p->vm, keys, keys, false);
    }
    put(p, is_dict ? "{" : is_tuple ? "(" : "[", v);
    p->level++;
    for (size_t i = 0; i < value_count(v); i++) {
        if (i > 0) {
            pystr_append(p->vm, &p->out, p->style->item_separator);
        }
        break_line(p, v);
        const size_t index = keys.kind == v.kind ? i : value_find_key(v, value_at(keys, i));
        if (is_dict) {
            print_key(p, value_key_at(v, index));
        }
        print_value(p, value_at(v, index));
    }
    p->level--;
    break_line(p, v);
    put(p, is_dict ? "}" : !is_tuple ? "]" : value_count(v) == 1 ? ",)" : ")", v);
}

static void print_object(printer *p, value v) {
    if (v.flavor == FLAVOR_RANGE) {
        const py_range *range = v.object;
        const value bounds = vm_pair(p->vm, value_int(range->start), value_int(range->stop));
        if (range->step != 1) {
            vm_push(p->vm, bounds, value_int(range->step));
        }
        put(p, "range", v);
        print_value(p, bounds);
        return;
    }
    put(p, "<", v);
    put(p, py_type_name(v), v);
    if (v.flavor == FLAVOR_NAMESPACE || v.flavor == FLAVOR_MACRO) {
        put(p, " ", v);
        print_value(p, v.flavor == FLAVOR_MACRO ? p->vm->objects->attribute(p->vm, v, STR("name"))
                                                : py_namespace_dict(v));
    }
    put(p, ">", v);
}

/* What JSON has no form for. */
static void print_python_only(printer *p, value v) {
    if (p->is_json) {
        py_wrong_type(p->vm, v, "something that JSON can hold");
    }
    if (v.kind == VALUE_OBJECT) {
        print_object(p, v);
        return;
    }
    put(p, py_type_name(v), v);
    if (v.kind != VALUE_UNDEFINED) {
        put(p, "(", v);
        print_value(p, with_flavor(v, FLAVOR_PLAIN));
        put(p, ")", v);
    }
}

static void print_value(printer *p, value v) {
    vm_enter(p->vm);
    if (is_scalar(v)) {
        char buffer[JSON_DOUBLE_BYTES];
        pystr_add(p->vm, &p->out, scalar_text(v, p->is_json, buffer), v.origin);
    } else if (v.kind == VALUE_STRING && (p->is_json || v.flavor == FLAVOR_PLAIN)) {
        print_string(p, v);
    } else if (v.kind == VALUE_DICT || py_is_indexable(v)) {
        print_container(p, v);
    } else {
        print_python_only(p, v);
    }
    vm_leave(p->vm);
}

value py_repr(jinja_vm *vm, value v) {
    const py_json_style style = {.item_separator = PYSTR(", "), .key_separator = PYSTR(": ")};
    printer p = {.vm = vm, .out = PYSTR(""), .style = &style};
    print_value(&p, v);
    return p.out;
}

value py_json(jinja_vm *vm, value v, const py_json_style *style) {
    printer p = {.vm = vm, .out = PYSTR(""), .style = style, .is_json = true};
    print_value(&p, v);
    return p.out;
}

value py_str(jinja_vm *vm, value v) {
    if (is_scalar(v)) {
        char buffer[JSON_DOUBLE_BYTES];
        return pystr_copy(vm, scalar_text(v, false, buffer), v.origin);
    }
    return v.kind == VALUE_STRING ? v : v.kind == VALUE_UNDEFINED ? PYSTR("") : py_repr(vm, v);
}
