/* values.c: a flag's text to its value, for each kind of flag. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "base/json.h"
#include "cli/flags/table.h"
#include "cli/flags/words.h"
#include "server/api/params.h"

/* An integer if the text is one, a float if it is any other number, and otherwise undefined. */
static value read_number(const char *text) {
    char *end = NULL;
    errno = 0;
    const long long integer = strtoll(text, &end, 10);
    if (end != text && *end == '\0' && errno == 0) {
        return value_int(integer);
    }
    const double real = strtod(text, &end);
    return end != text && *end == '\0' ? value_float(real) : (value){0};
}

static error_code parse_number(const flag *f, const char *text, value *out, error_info *err) {
    *out = read_number(text);
    const bool is_whole = f->kind != FLAG_FLOAT;
    double real = 0;
    if (!value_to_double(*out, &real) || (is_whole && out->kind != VALUE_INT) ||
        !(real >= (double)f->min && real <= (double)f->max)) {
        return error_set(err, ERROR_INPUT, "expected %s from %" PRId64 " to %" PRId64 ", not '%s'",
                         is_whole ? "an integer" : "a number", f->min, f->max, text);
    }
    *out = is_whole ? *out : value_float(real);
    return ERROR_NONE;
}

static error_code check_choice(const flag *f, const char *text, error_info *err) {
    str rest = str_from(f->argument);
    const str words = words_take(&rest, ","); /* a list's argument ends in ",..." */
    for (rest = words; rest.ptr != NULL;) {
        if (str_is(words_take(&rest, "|"), text)) {
            return ERROR_NONE;
        }
    }
    return error_set(err, ERROR_INPUT, "expected %.*s, not '%s'", STR_ARG(words), text);
}

static error_code parse_bool(const char *text, bool *out, error_info *err) {
    return words_read_bool(text, out)
               ? ERROR_NONE
               : error_set(err, ERROR_INPUT, "expected on|off, not '%s'", text);
}

static error_code parse_on_off_auto(const char *text, int64_t *out, error_info *err) {
    bool is_on = false;
    const bool is_auto = words_include("auto|-1", "|", str_from(text));
    if (!is_auto && !words_read_bool(text, &is_on)) {
        return error_set(err, ERROR_INPUT, "expected on|off|auto, not '%s'", text);
    }
    *out = is_auto ? FLAG_AUTO : is_on;
    return ERROR_NONE;
}

/* A switch that is on stands for all layers. */
static error_code parse_layers(const flag *f, const char *text, int64_t *out, error_info *err) {
    bool is_on = false;
    if (f->argument == NULL) {
        TRY(parse_bool(text, &is_on, err));
        *out = is_on ? FLAG_ALL : 0;
        return ERROR_NONE;
    }
    const value number = strcmp(text, "all") == 0    ? value_int(FLAG_ALL)
                         : strcmp(text, "auto") == 0 ? value_int(FLAG_AUTO)
                                                     : read_number(text);
    if (number.kind != VALUE_INT || number.integer < FLAG_ALL || number.integer > INT32_MAX) {
        return error_set(err, ERROR_INPUT, "expected a number of layers, auto or all, not '%s'",
                         text);
    }
    *out = number.integer;
    return ERROR_NONE;
}

static error_code parse_list(arena *mem, const flag *f, const char *text, value *list,
                             error_info *err) {
    *list = value_is_set(*list) ? *list : value_list_create(mem);
    for (str rest = str_from(text); rest.ptr != NULL;) {
        value item = value_str_copy(mem, words_take(&rest, ","));
        if (arena_failed(mem)) {
            return error_memory(err);
        }
        if (f->kind == FLAG_INT_LIST || f->kind == FLAG_LARGEST) {
            TRY(parse_number(f, item.string.ptr, &item, err));
        } else if (f->kind == FLAG_CHOICE_LIST) {
            TRY(check_choice(f, item.string.ptr, err));
        }
        value_push(mem, *list, item);
    }
    return ERROR_NONE;
}

static error_code parse_largest(arena *mem, const flag *f, const char *text, int64_t *out,
                                error_info *err) {
    value list = {0};
    TRY(parse_list(mem, f, text, &list, err));
    *out = f->min;
    for (size_t i = 0; i < value_count(list); i++) {
        *out = value_at(list, i).integer > *out ? value_at(list, i).integer : *out;
    }
    return ERROR_NONE;
}

static error_code parse_json(arena *mem, const char *text, value *out, error_info *err) {
    const error_code code = json_parse(mem, str_from(text), out, err);
    if (code == ERROR_NONE && out->kind == VALUE_DICT) {
        return ERROR_NONE;
    }
    if (code != ERROR_NONE && strchr(text, '"') != NULL && text[strspn(text, " \t\r\n")] == '{' &&
        strchr(text, '}') != NULL) {
        return error_wrap(err, code, "expected a JSON object");
    }
    return error_set(err, ERROR_INPUT,
                     "expected a JSON object, not %.200s; if the shell has split it or taken its "
                     "quotes, put it in single quotes, as in '{\"enable_thinking\": false}'",
                     text);
}

static value request_list(arena *mem, const flag *f, value request) {
    if (!value_is_set(value_get(request, f->field))) {
        value_set(mem, request, f->field, value_list_create(mem));
    }
    return value_get(request, f->field);
}

static error_code parse_bias(arena *mem, const flag *f, const char *text, value request,
                             error_info *err) {
    const char *sign = text + strspn(text, "0123456789");
    const value amount = read_number(sign);
    if (sign == text || (*sign != '+' && *sign != '-') || !value_is_set(amount)) {
        return error_set(err, ERROR_INPUT, "expected ID+BIAS or ID-BIAS, not '%s'", text);
    }
    const value pair = value_list_create(mem);
    value_push(mem, pair, value_int(strtoll(text, NULL, 10)));
    value_push(mem, pair, amount);
    value_push(mem, request_list(mem, f, request), pair);
    return ERROR_NONE;
}

static error_code parse_request_field(arena *mem, const flag *f, const char *text, value request,
                                      error_info *err) {
    value item = value_text(text);
    if (f->kind == FLAG_REQUEST_NUMBER) {
        item = read_number(text);
        if (!value_is_set(item)) {
            return error_set(err, ERROR_INPUT, "expected a number, not '%s'", text);
        }
    } else if (f->kind == FLAG_REQUEST_BOOL) {
        item = value_bool(false);
        TRY(parse_bool(text, &item.boolean, err));
    } else if (f->kind == FLAG_REQUEST_NAMES) {
        item = value_list_create(mem);
        for (str rest = str_from(text); rest.len > 0;) {
            value_push(mem, item, value_str(str_trim(words_take(&rest, ";"))));
        }
    }
    value_set(mem, request, f->field, item);
    return arena_failed(mem) ? error_memory(err)
                             : params_read_numbers(request, &(ls_request_options){0}, err);
}

static const char *joined(arena *mem, const char *earlier, const char *text) {
    return earlier != NULL ? arena_printf(mem, "%s,%s", earlier, text) : text;
}

error_code flag_apply(arena *mem, const flag *f, const char *text, flags *out, error_info *err) {
    void *target = (char *)out + f->offset;
    value number = {0};
    switch (f->kind) {
    case FLAG_BOOL:
        return parse_bool(text, target, err);
    case FLAG_ON_OFF_AUTO:
        return parse_on_off_auto(text, target, err);
    case FLAG_TEXT:
    case FLAG_CHOICE:
        *(const char **)target = text;
        return f->kind == FLAG_CHOICE ? check_choice(f, text, err) : ERROR_NONE;
    case FLAG_JOINED:
        *(const char **)target = joined(mem, *(const char **)target, text);
        return ERROR_NONE;
    case FLAG_INT:
        TRY(parse_number(f, text, &number, err));
        *(int64_t *)target = number.integer;
        return ERROR_NONE;
    case FLAG_LAYERS:
        return parse_layers(f, text, target, err);
    case FLAG_LARGEST:
        return parse_largest(mem, f, text, target, err);
    case FLAG_FLOAT:
        TRY(parse_number(f, text, &number, err));
        *(double *)target = number.real;
        return ERROR_NONE;
    case FLAG_JSON:
        return parse_json(mem, text, target, err);
    case FLAG_TEXT_LIST:
    case FLAG_CHOICE_LIST:
    case FLAG_INT_LIST:
        return parse_list(mem, f, text, target, err);
    case FLAG_REQUEST_TEXTS:
        value_push(mem, request_list(mem, f, out->request), value_text(text));
        return ERROR_NONE;
    case FLAG_REQUEST_BIAS:
        return parse_bias(mem, f, text, out->request, err);
    default:
        return parse_request_field(mem, f, text, out->request, err);
    }
}
