/* import.c: reads settings and writes keys. Reals are rounded to the floats that a GGUF holds,
 * so a folder and the file converted from it give the same bits. */
#include "format/hf/import.h"

#include <float.h>

#include "base/json.h"

void hf_refuse(hf_import *in, error_code code, const char *setting, value found,
               const char *verdict) {
    if (in->code != ERROR_NONE) {
        return;
    }
    strbuf text = {0};
    json_write(&text, found);
    if (value_is_set(found)) {
        in->code = error_set(in->err, code, "%s is %.120s, which is %s", setting,
                             strbuf_str(&text).ptr, verdict);
    } else {
        in->code = error_set(in->err, ERROR_INPUT, "%s is missing", setting);
    }
    strbuf_free(&text);
}

size_t hf_get_count(hf_import *in, value dict, const char *setting, size_t fallback) {
    const value v = value_get(dict, setting);
    if (!value_is_set(v) && fallback > 0) {
        return fallback;
    }
    if (v.kind != VALUE_INT || v.integer < 1 || v.integer > INT32_MAX) {
        hf_refuse(in, ERROR_INPUT, setting, v, "not a positive 32-bit integer");
        return 1;
    }
    return (size_t)v.integer;
}

double hf_get_real(hf_import *in, value dict, const char *setting, double fallback) {
    const value v = value_get(dict, setting);
    double real = value_is_set(v) ? 0 : fallback;
    (void)value_to_double(v, &real);
    if (!(real >= FLT_MIN && real <= FLT_MAX)) {
        hf_refuse(in, ERROR_INPUT, setting, v, "not a positive number");
        return 1;
    }
    return real;
}

double hf_get_real_or_zero(hf_import *in, value dict, const char *setting) {
    const value v = value_get(dict, setting);
    double real = 1;
    const bool is_zero = !value_is_set(v) || (value_to_double(v, &real) && real == 0);
    return is_zero ? 0 : hf_get_real(in, dict, setting, 0);
}

bool hf_get_flag(hf_import *in, value dict, const char *setting, bool fallback) {
    const value v = value_get(dict, setting);
    if (v.kind == VALUE_INT && (v.integer == 0 || v.integer == 1)) {
        return v.integer == 1;
    }
    if (value_is_set(v) && v.kind != VALUE_BOOL) {
        hf_refuse(in, ERROR_INPUT, setting, v, "not true or false");
    }
    return v.kind == VALUE_BOOL ? v.boolean : fallback;
}

value hf_get_dict(hf_import *in, value dict, const char *setting) {
    const value v = value_get(dict, setting);
    if (value_is_set(v) && v.kind != VALUE_DICT) {
        hf_refuse(in, ERROR_INPUT, setting, v, "not an object");
    }
    return v;
}

void hf_copy_settings(arena *mem, value from, value to) {
    for (size_t i = 0; from.kind == VALUE_DICT && i < value_count(from); i++) {
        value_set_key(mem, to, value_key_at(from, i), value_at(from, i));
    }
}

void hf_put(const hf_import *in, const char *key, value v) {
    const char *full_key = arena_printf(in->file->mem, "%s.%s", in->family->architecture, key);
    if (full_key != NULL) {
        value_set(in->file->mem, in->file->metadata, full_key, v);
    }
}

void hf_put_count(const hf_import *in, const char *key, size_t count) {
    hf_put(in, key, value_int((int64_t)count));
}

void hf_put_real(const hf_import *in, const char *key, double real) {
    hf_put(in, key, value_float((float)real));
}

void hf_put_vector(hf_import *in, const char *name, const float *values, size_t width) {
    const stored_tensor tensor = {
        {name, WEIGHT_F32, 1, {width, 1, 1, 1}}, WEIGHT_F32, .computed = values};
    if (in->code == ERROR_NONE) {
        in->code = name != NULL && values != NULL ? model_store_add(in->file, &tensor, in->err)
                                                  : error_memory(in->err);
    }
}

void hf_put_layer_numbers(hf_import *in, const char *key, const char *setting, bool are_flags) {
    const value given = value_get(in->config, setting);
    if (!value_is_set(given)) {
        return;
    }
    const size_t n_layers = hf_get_count(in, in->config, "num_hidden_layers", 0);
    const value items = value_list_create(in->file->mem);
    for (size_t layer = 0; layer < n_layers && in->code == ERROR_NONE; layer++) {
        const value v = value_at(given, layer);
        double real = 0;
        const bool fits = are_flags
                              ? value_to_double(v, &real)
                              : v.kind == VALUE_INT && v.integer > 0 && v.integer <= INT32_MAX;
        if (given.kind != VALUE_LIST || !fits) {
            hf_refuse(in, ERROR_INPUT, setting, given, "not a list with a number for each layer");
        }
        value_push(in->file->mem, items, are_flags ? value_bool(real != 0) : v);
    }
    hf_put(in, key, items);
}

static void check_list(hf_import *in, value dict, const hf_constraint *list) {
    for (const hf_constraint *c = list; c != NULL && c->setting != NULL; c++) {
        const value v = value_get(dict, c->setting);
        strbuf text = {0};
        strbuf_add_char(&text, '|');
        json_write(&text, v);
        strbuf_add_char(&text, '|');
        if (text.failed && in->code == ERROR_NONE) {
            in->code = error_memory(in->err);
        }
        if (value_is_set(v) && strstr(c->accepted, strbuf_str(&text).ptr) == NULL) {
            hf_refuse(in, ERROR_UNSUPPORTED, c->setting, v, "not supported");
        }
        strbuf_free(&text);
    }
}

void hf_check_constraints(hf_import *in, value dict) {
    check_list(in, dict, in->family->layout->constraints);
    check_list(in, dict, in->family->constraints);
}
