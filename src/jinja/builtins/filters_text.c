/* filters_text.c: the filters that make or change a string. */
#include "jinja/builtins/builtin.h"

#include "jinja/python/python.h"
#include "jinja/python/str.h"

static value input(const function_call *c) {
    return py_str(c->vm, c->self);
}

static value fall_back(const function_call *c) {
    const bool is_missing =
        py_truth(c->args[1]) ? !py_truth(c->self) : c->self.kind == VALUE_UNDEFINED;
    return is_missing ? call_argument_or(c, 0, PYSTR("")) : c->self;
}

static value attribute(const function_call *c) {
    return py_attribute(c->vm, c->self, py_as_string(c->vm, c->args[0]));
}

static value mark_safe(const function_call *c) {
    return with_flavor(input(c), FLAVOR_MARKUP);
}

static value escape(const function_call *c) {
    return pystr_escape(c->vm, c->self);
}

static value force_escape(const function_call *c) {
    return pystr_escape(c->vm, with_flavor(input(c), FLAVOR_PLAIN));
}

static value change_case(const function_call *c) {
    return pystr_change_case(c->vm, input(c), (pystr_case)c->variant);
}

static bool starts_title_word(uint32_t before) {
    return pychar_is_space(before) ||
           (before > 0 && before < 0x80 && strchr("-({[<", (int)before) != NULL);
}

/* Unlike str.title, this starts no word after an apostrophe or a digit. */
static value title(const function_call *c) {
    const value s = input(c);
    value out = PYSTR("");
    for (size_t begin = 0, end = 0; begin < s.string.len; begin = end) {
        uint32_t last = pystr_next(s, &end);
        const size_t first_end = end;
        while (!starts_title_word(last) && end < s.string.len) {
            last = pystr_next(s, &end);
        }
        pystr_append(c->vm, &out,
                     pystr_change_case(c->vm, pystr_slice(s, begin, first_end), CASE_UPPER));
        pystr_append(c->vm, &out,
                     pystr_change_case(c->vm, pystr_slice(s, first_end, end), CASE_LOWER));
    }
    return out;
}

static value trim(const function_call *c) {
    const value chars = value_is_set(c->args[0]) ? py_as_string(c->vm, c->args[0]) : OMITTED;
    return pystr_strip(c->vm, input(c), chars, SIDE_BOTH);
}

static value replace(const function_call *c) {
    return pystr_replace(c->vm, with_flavor(input(c), FLAVOR_PLAIN), py_str(c->vm, c->args[0]),
                         py_str(c->vm, c->args[1]), py_as_int_or(c->vm, c->args[2], -1));
}

static value format(const function_call *c) {
    const value positional = call_positional(c->vm, c->all);
    const value named = call_named(c->vm, c->all);
    if (value_count(positional) > 0 && value_count(named) > 0) {
        vm_fail(c->vm, "'format' takes positional or named arguments, but not both");
    }
    return py_percent_format(c->vm, input(c), value_count(named) > 0 ? named : positional);
}

static value count_words(const function_call *c) {
    const value s = input(c);
    vm_spend(c->vm, s.string.len);
    int64_t n_words = 0;
    bool in_word = false;
    for (size_t offset = 0; offset < s.string.len;) {
        const bool was_in_word = in_word;
        in_word = pychar_is_word(pystr_next(s, &offset));
        n_words += in_word && !was_in_word;
    }
    return value_int(n_words);
}

/* transformers' own, which is json.dumps and escapes no HTML. */
static value to_json(const function_call *c) {
    py_json_style style = {.ascii_only = py_truth(c->args[0]),
                           .sort_keys = py_truth(c->args[3]),
                           .item_separator = PYSTR(", "),
                           .key_separator = PYSTR(": ")};
    if (value_is_set(c->args[1])) {
        const value indent = c->args[1];
        style.indent = indent.kind == VALUE_STRING
                           ? indent
                           : py_binary(c->vm, OP_MULTIPLY, PYSTR(" "), indent);
        style.item_separator = PYSTR(",");
    }
    if (value_is_set(c->args[2])) {
        const value separators = py_list(c->vm, c->args[2]);
        if (value_count(separators) != 2) {
            vm_fail(c->vm, "'tojson' needs 2 separators, not %zu", value_count(separators));
        }
        style.item_separator = py_as_string(c->vm, value_at(separators, 0));
        style.key_separator = py_as_string(c->vm, value_at(separators, 1));
    }
    /* Python refuses a generator, but templates that were written for llama.cpp give one. */
    return py_json(c->vm, c->self.flavor == FLAVOR_GENERATOR ? py_list(c->vm, c->self) : c->self,
                   &style);
}

static void add_url_quoted(jinja_vm *vm, value *out, value v, bool in_query) {
    static const char hex[] = "0123456789ABCDEF";
    const value s = py_str(vm, v);
    for (size_t i = 0; i < s.string.len; i++) {
        const uint8_t byte = (uint8_t)s.string.ptr[i];
        const char code[] = {'%', hex[byte >> 4], hex[byte & 15]};
        const bool is_plain = pychar_digit_value(byte) < 36 || (byte == '/' && !in_query) ||
                              (byte != 0 && strchr("_.-~", byte) != NULL);
        const str text = is_plain                  ? str_slice(s.string, i, i + 1)
                         : in_query && byte == ' ' ? STR("+")
                                                   : (str){code, sizeof code};
        pystr_add(vm, out, text, pystr_origin_at(s, i));
    }
}

static value url_encode(const function_call *c) {
    value out = PYSTR("");
    if (c->self.kind == VALUE_STRING || !py_is_iterable(c->self)) {
        add_url_quoted(c->vm, &out, c->self, false);
        return out;
    }
    const value pairs = py_pairs(c->vm, c->self);
    for (size_t i = 0; i < value_count(pairs); i++) {
        const value pair = value_at(pairs, i);
        pystr_add_repeated(c->vm, &out, PYSTR("&"), i > 0);
        add_url_quoted(c->vm, &out, value_at(pair, 0), true);
        pystr_append(c->vm, &out, PYSTR("="));
        add_url_quoted(c->vm, &out, value_at(pair, 1), true);
    }
    return out;
}

static value xml_attributes(const function_call *c) {
    const value pairs = py_dict_items(c->vm, c->self);
    const bool leads_with_space = py_truth(call_argument_or(c, 0, value_bool(true)));
    value out = PYSTR("");
    for (size_t i = 0; i < value_count(pairs); i++) {
        const value pair = value_at(pairs, i);
        if (!value_is_set(value_at(pair, 1))) {
            continue;
        }
        const str name = py_as_string(c->vm, value_at(pair, 0)).string;
        for (const char *bad = " \t\n\r\f\v/>="; *bad != 0; bad++) {
            if (str_find(name, (str){bad, 1}, 0) != SIZE_MAX) {
                vm_fail(c->vm, "'%.*s' cannot name an XML attribute", STR_ARG(name));
            }
        }
        pystr_add_repeated(c->vm, &out, PYSTR(" "), leads_with_space || out.string.len > 0);
        const value pattern = with_flavor(PYSTR("%s=\"%s\""), FLAVOR_MARKUP);
        pystr_append(c->vm, &out, py_percent_format(c->vm, pattern, pair));
    }
    return out;
}

const builtin builtin_text_filters[] = {
    {"default", fall_back, 0, {"default_value", "boolean"}, 0},
    {"d", fall_back, 0, {"default_value", "boolean"}, 0},
    {"attr", attribute, 1, {"name"}, 0},
    {"string", input, 0, {0}, 0},
    {"safe", mark_safe, 0, {0}, 0},
    {"escape", escape, 0, {0}, 0},
    {"e", escape, 0, {0}, 0},
    {"forceescape", force_escape, 0, {0}, 0},
    {"lower", change_case, 0, {0}, CASE_LOWER},
    {"upper", change_case, 0, {0}, CASE_UPPER},
    {"capitalize", change_case, 0, {0}, CASE_CAPITALIZE},
    {"title", title, 0, {0}, 0},
    {"trim", trim, 0, {"chars"}, 0},
    {"replace", replace, 2, {"old", "new", "count"}, 0},
    {"format", format, VARIADIC, {0}, 0},
    {"wordcount", count_words, 0, {0}, 0},
    {"tojson", to_json, 0, {"ensure_ascii", "indent", "separators", "sort_keys"}, 0},
    {"urlencode", url_encode, 0, {0}, 0},
    {"xmlattr", xml_attributes, 0, {"autospace"}, 0},
    {0},
};
