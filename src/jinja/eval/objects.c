/* objects.c: passes each question about a value to the file that defines its type. */
#include "jinja/eval/objects.h"

#include "jinja/eval/loop.h"
#include "jinja/eval/macro.h"

const builtin *objects_find_method(value owner, str name) {
    const builtin *table = owner.kind == VALUE_DICT        ? builtin_dict_methods
                           : owner.kind == VALUE_STRING    ? builtin_string_methods
                           : owner.flavor == FLAVOR_LOOP   ? loop_methods
                           : owner.flavor == FLAVOR_CYCLER ? builtin_cycler_methods
                           : py_is_indexable(owner)        ? builtin_list_methods
                                                           : NULL;
    return table != NULL ? builtin_find(table, name) : NULL;
}

static value bind_method(jinja_vm *vm, value owner, str name) {
    const builtin *method = objects_find_method(owner, name);
    if (method == NULL) {
        return OMITTED;
    }
    return method->run != NULL ? builtin_bind(vm, method, owner)
                               : (value){.flavor = FLAVOR_FORBIDDEN, .string = name};
}

static value attribute(jinja_vm *vm, value owner, str name) {
    return owner.flavor == FLAVOR_LOOP ? loop_attribute(vm, owner.object, name)
                                       : macro_attribute(vm, owner.object, name);
}

static size_t length(jinja_vm *vm, value loop) {
    return loop_length(vm, loop.object);
}

const vm_object_protocol objects_protocol = {bind_method, attribute, length};
