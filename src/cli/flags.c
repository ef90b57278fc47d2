/* flags.c: parses arguments and prints help, both from the flag table. */
#include "cli/flags.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "base/json.h"
#include "base/os.h"
#include "cli/flag_table.h"
#include "server/params.h"

enum { HELP_COLUMN = 30 };

/* Cuts `*rest` at its first `separator`. Its `ptr` is NULL once the last part is taken. */
static str take_part(str *rest, str separator) {
    const size_t end = str_find(*rest, separator, 0);
    const str part = str_slice(*rest, 0, size_min(end, rest->len));
    *rest = end == SIZE_MAX ? (str){0} : str_slice(*rest, end + separator.len, rest->len);
    return part;
}

/* In `word`, '_' may stand for '-'. */
static bool is_among(str word, str words, str separator) {
    for (str rest = words; rest.ptr != NULL;) {
        const str known = take_part(&rest, separator);
        bool is_same = known.len == word.len;
        for (size_t i = 0; is_same && i < word.len; i++) {
            is_same = known.ptr[i] == word.ptr[i] || (known.ptr[i] == '-' && word.ptr[i] == '_');
        }
        if (is_same) {
            return true;
        }
    }
    return false;
}

static const flag *find_flag(unsigned commands, str name) {
    for (size_t i = 0; i < flag_table_count; i++) {
        const flag *f = &flag_table[i];
        if ((f->commands & commands) != 0 && is_among(name, str_from(f->names), STR(", "))) {
            return f;
        }
    }
    return NULL;
}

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
    const str words = take_part(&rest, STR(",")); /* a list's argument ends in ",..." */
    return is_among(str_from(text), words, STR("|"))
               ? ERROR_NONE
               : error_set(err, ERROR_INPUT, "expected %.*s, not '%s'", STR_ARG(words), text);
}

static error_code parse_list(arena *mem, const flag *f, const char *text, value *list,
                             error_info *err) {
    *list = value_is_set(*list) ? *list : value_list_create(mem);
    for (str rest = str_from(text); rest.ptr != NULL;) {
        value item = value_str_copy(mem, take_part(&rest, STR(",")));
        if (arena_failed(mem)) {
            return error_memory(err);
        }
        if (f->kind == FLAG_INT_LIST) {
            TRY(parse_number(f, item.string.ptr, &item, err));
        } else if (f->kind == FLAG_CHOICE_LIST) {
            TRY(check_choice(f, item.string.ptr, err));
        }
        value_push(mem, *list, item);
    }
    return ERROR_NONE;
}

static error_code parse_json(arena *mem, const char *text, value *out, error_info *err) {
    if (json_parse(mem, str_from(text), out, err) != ERROR_NONE || out->kind != VALUE_DICT) {
        return error_set(err, ERROR_INPUT, "expected a JSON object, quoted for the shell, not %s",
                         text);
    }
    return ERROR_NONE;
}

static error_code parse_bias(arena *mem, const flag *f, const char *text, value request,
                             error_info *err) {
    const char *sign = text + strspn(text, "0123456789");
    const value amount = read_number(sign);
    if (sign == text || (*sign != '+' && *sign != '-') || !value_is_set(amount)) {
        return error_set(err, ERROR_INPUT, "expected ID+BIAS or ID-BIAS, not '%s'", text);
    }
    if (!value_is_set(value_get(request, f->field))) {
        value_set(mem, request, f->field, value_list_create(mem));
    }
    const value pair = value_list_create(mem);
    value_push(mem, pair, value_int(strtoll(text, NULL, 10)));
    value_push(mem, pair, amount);
    value_push(mem, value_get(request, f->field), pair);
    return ERROR_NONE;
}

static error_code parse_request_number(arena *mem, const flag *f, const char *text, value request,
                                       error_info *err) {
    const value number = read_number(text);
    if (!value_is_set(number)) {
        return error_set(err, ERROR_INPUT, "expected a number, not '%s'", text);
    }
    value_set(mem, request, f->field, number);
    return params_read_numbers(request, &(ls_request_options){0}, err);
}

static error_code apply(arena *mem, const flag *f, const char *text, flags *out, error_info *err) {
    void *target = (char *)out + f->offset;
    value number = {0};
    switch (f->kind) {
    case FLAG_SWITCH:
    case FLAG_SWITCH_OFF:
        *(bool *)target = f->kind == FLAG_SWITCH;
        return ERROR_NONE;
    case FLAG_BOOL:
        *(bool *)target = is_among(str_from(text), STR("on|true|1|enabled"), STR("|"));
        return *(bool *)target || is_among(str_from(text), STR("off|false|0|disabled"), STR("|"))
                   ? ERROR_NONE
                   : check_choice(f, text, err);
    case FLAG_TEXT:
    case FLAG_CHOICE:
        *(const char **)target = text;
        return f->kind == FLAG_CHOICE ? check_choice(f, text, err) : ERROR_NONE;
    case FLAG_INT:
        TRY(parse_number(f, text, &number, err));
        *(int64_t *)target = number.integer;
        return ERROR_NONE;
    case FLAG_FLOAT:
        TRY(parse_number(f, text, &number, err));
        *(double *)target = number.real;
        return ERROR_NONE;
    case FLAG_JSON:
        return parse_json(mem, text, target, err);
    case FLAG_REQUEST_NUMBER:
        return parse_request_number(mem, f, text, out->request, err);
    case FLAG_REQUEST_SWITCH:
        value_set(mem, out->request, f->field, value_bool(true));
        return ERROR_NONE;
    case FLAG_REQUEST_BIAS:
        return parse_bias(mem, f, text, out->request, err);
    default:
        return parse_list(mem, f, text, target, err);
    }
}

/* Reads the flag at args[*next], with its value if it takes one. */
static error_code parse_flag(arena *mem, command_id command, char **args, size_t n_args,
                             size_t *next, bool *given, flags *out, error_info *err) {
    str rest = str_from(args[(*next)++]);
    const str name = take_part(&rest, STR("="));
    const flag *f = find_flag(command, name);
    if (f == NULL) {
        const char *problem = find_flag(~0u, name) != NULL ? "this command has no" : "unknown";
        return error_set(err, ERROR_INPUT, "%s flag '%.*s'", problem, STR_ARG(name));
    }
    if (f->argument == NULL && rest.ptr != NULL) {
        return error_set(err, ERROR_INPUT, "%.*s takes no value", STR_ARG(name));
    }
    if (f->argument != NULL && rest.ptr == NULL) {
        if (*next == n_args) {
            return error_set(err, ERROR_INPUT, "%.*s needs %s", STR_ARG(name), f->argument);
        }
        rest.ptr = args[(*next)++];
    }
    given[f - flag_table] = true;
    const error_code code = apply(mem, f, rest.ptr != NULL ? rest.ptr : "", out, err);
    return code == ERROR_NONE ? code : error_wrap(err, code, "%.*s", STR_ARG(name));
}

error_code flags_parse(arena *mem, command_id command, char **args, size_t n_args, flags *out,
                       error_info *err) {
    *out = (flags){.request = value_dict_create(mem)};
    bool *given = arena_alloc(mem, flag_table_count, sizeof *given);
    if (given == NULL) {
        return error_memory(err);
    }
    for (size_t next = 0; next < n_args;) {
        if (args[next][0] == '-') {
            TRY(parse_flag(mem, command, args, n_args, &next, given, out, err));
        } else if (command == COMMAND_CONVERT && out->model == NULL) {
            out->model = args[next++];
        } else if (command == COMMAND_CONVERT && out->output == NULL &&
                   os_path_kind_of(args[next]) == OS_PATH_MISSING) {
            /* Only a new file, so that a glob of a split model's parts destroys none. */
            out->output = args[next++];
        } else {
            return error_set(err, ERROR_INPUT, "unexpected argument '%s'", args[next]);
        }
    }
    for (size_t i = 0; i < flag_table_count; i++) {
        const flag *f = &flag_table[i];
        if ((f->commands & command) != 0 && f->fallback != NULL && !given[i]) {
            TRY(apply(mem, f, f->fallback, out, err));
        }
    }
    return arena_failed(mem) ? error_memory(err) : ERROR_NONE;
}

void flags_print_help(command_id command, FILE *out) {
    const char *heading = NULL;
    for (size_t i = 0; i < flag_table_count; i++) {
        const flag *f = &flag_table[i];
        heading = f->kind == FLAG_HEADING ? f->help : heading;
        if ((f->commands & command) == 0) {
            continue;
        }
        if (heading != NULL) {
            fprintf(out, "\n%s:\n", heading);
            heading = NULL;
        }
        int column = fprintf(out, "  %s", f->names);
        column += f->argument != NULL ? fprintf(out, " %s", f->argument) : 0;
        if (column >= HELP_COLUMN - 1) {
            fputc('\n', out);
            column = 0;
        }
        fprintf(out, "%*s%s", HELP_COLUMN - column, "", f->help);
        if (f->fallback != NULL) {
            fprintf(out, " [%s]", f->fallback);
        }
        fputc('\n', out);
    }
}
