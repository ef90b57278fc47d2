/* overrides.c: replaces a model's metadata as it loads, as llama.cpp's --override-kv does. */
#include "base/json.h"
#include "format/model_store.h"

static value read_typed(arena *mem, str typed) {
    if (str_strip_prefix(&typed, "str:")) {
        return value_str_copy(mem, typed);
    }
    const bool is_real = str_strip_prefix(&typed, "float:");
    const value_kind kind = is_real                             ? VALUE_FLOAT
                            : str_strip_prefix(&typed, "int:")  ? VALUE_INT
                            : str_strip_prefix(&typed, "bool:") ? VALUE_BOOL
                                                                : VALUE_UNDEFINED;
    value item = {0};
    error_info unused;
    if (json_parse(mem, typed, &item, &unused) != ERROR_NONE) {
        return (value){0};
    }
    double real = 0;
    item = is_real && value_to_double(item, &real) ? value_float(real) : item;
    return item.kind == kind ? item : (value){0};
}

static error_code override(model_file *file, str entry, error_info *err) {
    const size_t equals = str_find(entry, STR("="), 0);
    const value item = equals > 0 && equals != SIZE_MAX
                           ? read_typed(file->mem, str_slice(entry, equals + 1, entry.len))
                           : (value){0};
    if (!value_is_set(item)) {
        return error_set(
            err, ERROR_INPUT,
            "the override '%.*s' is not KEY=TYPE:VALUE with an int, float, bool or str",
            STR_ARG(entry));
    }
    const value family = value_get(file->metadata, "general.architecture");
    const char *prefix =
        entry.ptr[0] == '.' && family.kind == VALUE_STRING ? family.string.ptr : "";
    const char *key = arena_printf(file->mem, "%s%.*s", prefix, (int)equals, entry.ptr);
    if (key != NULL) {
        value_set(file->mem, file->metadata, key, item);
    }
    return arena_failed(file->mem) ? error_memory(err) : ERROR_NONE;
}

error_code model_file_override(model_file *file, const char *overrides, error_info *err) {
    for (const char *rest = overrides != NULL ? overrides : ""; *rest != '\0';) {
        const str entry = {rest, strcspn(rest, ",")};
        TRY(override(file, entry, err));
        rest += entry.len + (rest[entry.len] == ',');
    }
    return ERROR_NONE;
}
