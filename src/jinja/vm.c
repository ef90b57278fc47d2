/* vm.c: failure, and allocation within the memory limit. */
#include "jinja/vm.h"

error_code vm_run(jinja_vm *vm, void (*function)(jinja_vm *, void *), void *context) {
    if (setjmp(vm->escape) == 0) {
        function(vm, context);
    }
    return vm->code;
}

void vm_stop(jinja_vm *vm, error_code code) {
    vm->code = error_wrap(vm->err, code, "line %zu", vm->line);
    longjmp(vm->escape, 1);
}

static void check_memory(jinja_vm *vm, size_t n_more_bytes) {
    if (arena_failed(vm->mem)) {
        vm_fail_as(vm, ERROR_MEMORY, "out of memory");
    }
    const size_t limit_bytes = vm->limits.memory_bytes;
    if (n_more_bytes > limit_bytes || arena_used_bytes(vm->mem) > limit_bytes - n_more_bytes) {
        vm_fail_as(vm, ERROR_LIMIT, "needs more than %zu MiB of memory", limit_bytes >> 20);
    }
}

void *vm_alloc(jinja_vm *vm, size_t n_items, size_t item_bytes) {
    size_t n_bytes = 0;
    check_memory(vm, __builtin_mul_overflow(n_items, item_bytes, &n_bytes) ? SIZE_MAX : n_bytes);
    void *items = arena_alloc(vm->mem, n_items, item_bytes);
    if (items == NULL) {
        vm_fail_as(vm, ERROR_MEMORY, "out of memory");
    }
    return items;
}

static value checked(jinja_vm *vm, value fresh) {
    check_memory(vm, 0);
    return fresh;
}

value vm_list(jinja_vm *vm) {
    return checked(vm, value_list_create(vm->mem));
}

value vm_dict(jinja_vm *vm) {
    return checked(vm, value_dict_create(vm->mem));
}

value vm_slice(jinja_vm *vm, value list, size_t begin, size_t end) {
    return checked(vm, value_list_slice(vm->mem, list, begin, end));
}

value vm_pair(jinja_vm *vm, value first, value second) {
    const value pair = vm_list(vm);
    vm_push(vm, pair, first);
    vm_push(vm, pair, second);
    return with_flavor(pair, FLAVOR_TUPLE);
}

void vm_push(jinja_vm *vm, value list, value item) {
    vm_spend(vm, 1);
    value_push(vm->mem, list, item);
    check_memory(vm, 0);
}

void vm_set(jinja_vm *vm, value dict, value key, value item) {
    if (key.kind == VALUE_LIST || key.kind == VALUE_DICT) {
        vm_fail(vm, "%s cannot be a key", value_kind_name(key));
    }
    vm_spend_bytes(vm, key.kind == VALUE_STRING ? key.string.len : 0);
    value_set_key(vm->mem, dict, key, item);
    check_memory(vm, 0);
}
