/* vm.h: the state of one compilation or rendering, its limits, and how it fails.
 *
 * Everything is allocated in one arena and nothing else is held. So an error simply jumps back to
 * `vm_run`, and no other function of the engine returns one. */
#pragma once
#include <inttypes.h>
#include <setjmp.h>

#include "jinja/jinja.h"

/* What a value's `flavor` says, by kind. */
enum {
    FLAVOR_PLAIN,
    /* Undefined. Its `string` is the name that was looked up. */
    FLAVOR_NO_ATTRIBUTE,
    FLAVOR_FORBIDDEN, /* a method that would change a list or dict */
    FLAVOR_OMITTED,   /* an argument that was not passed, or a variable not assigned yet */
    /* A string. */
    FLAVOR_MARKUP,
    /* A list. */
    FLAVOR_TUPLE,
    FLAVOR_GROUP, /* a tuple from `groupby` */
    FLAVOR_KEYS,
    FLAVOR_VALUES,
    FLAVOR_ITEMS,
    /* An object. */
    FLAVOR_NAMESPACE,
    FLAVOR_RANGE,
    FLAVOR_GENERATOR,
    FLAVOR_CYCLER,
    FLAVOR_JOINER,
    FLAVOR_LOOP,
    FLAVOR_MACRO,
    FLAVOR_FUNCTION,
};

#define OMITTED ((value){.flavor = FLAVOR_OMITTED})

typedef struct frame frame;
typedef struct scan_memo scan_memo;
typedef struct jinja_vm jinja_vm;

/* What python/ asks about the things that the folders after it define. */
typedef struct {
    value (*method)(jinja_vm *vm, value owner, str name);    /* bound; OMITTED if there is none */
    value (*attribute)(jinja_vm *vm, value owner, str name); /* of a loop or a macro */
    size_t (*length)(jinja_vm *vm, value loop);
} vm_object_protocol;

struct jinja_vm {
    arena *mem;
    jinja_limits limits;
    int64_t unix_seconds;
    uint64_t n_steps; /* taken */
    size_t line;
    size_t depth;
    jmp_buf escape;
    error_code code;
    error_info *err;

    /* While rendering. */
    const vm_object_protocol *objects;
    value variables;
    value output;
    frame *frame;
    frame **spare_frames; /* a list for each scope */
    value *literals;      /* constant lists and dicts, each built on first use */
    scan_memo *scans;
};

MUST_USE error_code vm_run(jinja_vm *vm, void (*function)(jinja_vm *, void *), void *context);

_Noreturn void vm_stop(jinja_vm *vm, error_code code);
#define vm_fail_as(vm, code, ...) (error_format((vm)->err, __VA_ARGS__), vm_stop((vm), (code)))
#define vm_fail(vm, ...) vm_fail_as((vm), ERROR_INPUT, __VA_ARGS__)

static inline void vm_spend(jinja_vm *vm, uint64_t n_steps) {
    if (n_steps > vm->limits.n_steps - vm->n_steps) {
        vm_fail_as(vm, ERROR_LIMIT, "rendering takes more than %" PRIu64 " steps",
                   vm->limits.n_steps);
    }
    vm->n_steps += n_steps;
}

/* For copying, comparing or searching bytes. */
static inline void vm_spend_bytes(jinja_vm *vm, size_t n_bytes) {
    vm_spend(vm, 1 + n_bytes / 16);
}

/* Every recursion passes through this pair, which bounds the C stack. */
static inline void vm_enter(jinja_vm *vm) {
    enum { MAX_DEPTH = 2000 };
    vm_spend(vm, 1);
    if (++vm->depth > MAX_DEPTH) {
        vm_fail_as(vm, ERROR_LIMIT, "nesting or recursion is too deep: more than %d levels",
                   MAX_DEPTH);
    }
}

static inline void vm_leave(jinja_vm *vm) {
    vm->depth--;
}

/* These fail instead of returning nothing. */
void *vm_alloc(jinja_vm *vm, size_t n_items, size_t item_bytes) __attribute__((returns_nonnull));
value vm_list(jinja_vm *vm);
value vm_dict(jinja_vm *vm);
value vm_pair(jinja_vm *vm, value first, value second); /* a tuple */
value vm_slice(jinja_vm *vm, value list, size_t begin, size_t end);
void vm_push(jinja_vm *vm, value list, value item);
void vm_set(jinja_vm *vm, value dict, value key, value item);

static inline value with_flavor(value v, uint8_t flavor) {
    v.flavor = flavor;
    return v;
}

static inline value with_origin(value v, uint8_t origin) {
    v.origin = origin;
    return v;
}

static inline value object_value(uint8_t flavor, void *object) {
    return (value){.kind = VALUE_OBJECT, .flavor = flavor, .object = object};
}

static inline bool is_given(value argument) {
    return argument.flavor != FLAVOR_OMITTED;
}
