/* family.c: looks families up in their list. */
#include "model/families/family.h"

static const family *const FAMILIES[] = {
#define FAMILY(name) &(name),
#include "model/families/list.h"
#undef FAMILY
};

error_code family_find(value metadata, const family **out, error_info *err) {
    const value name = value_get(metadata, "general.architecture");
    if (name.kind != VALUE_STRING) {
        return error_set(err, ERROR_INPUT, "general.architecture is missing");
    }
    for (size_t i = 0; i < COUNT_OF(FAMILIES); i++) {
        if (value_is_text(name, FAMILIES[i]->architecture)) {
            *out = FAMILIES[i];
            return ERROR_NONE;
        }
    }
    if (value_is_text(name, "clip")) {
        return error_set(err, ERROR_INPUT,
                         "it is an image encoder: give it with --mmproj, and its model with -m");
    }
    error_format(err, "architecture \"%.64s\" is not supported, only %s", name.string.ptr,
                 FAMILIES[0]->architecture);
    for (size_t i = 1; i < COUNT_OF(FAMILIES); i++) {
        error_format(err, "%s, %s", err->message, FAMILIES[i]->architecture);
    }
    return ERROR_UNSUPPORTED;
}

hf_family family_hf_type_at(size_t index) {
    for (size_t i = 0; i < COUNT_OF(FAMILIES); i++) {
        for (const hf_family *row = FAMILIES[i]->hf_types; row->model_type != NULL; row++) {
            if (index-- == 0) {
                hf_family found = *row;
                found.architecture = FAMILIES[i]->architecture;
                return found;
            }
        }
    }
    return (hf_family){0};
}
