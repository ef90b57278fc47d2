/* builtin.h: filters, tests, methods and global functions, which are all rows of one kind. */
#pragma once
#include "jinja/vm.h"

enum { MAX_PARAMETERS = 5, VARIADIC = -1 };

typedef struct {
    value name; /* undefined for a positional argument */
    value value;
} call_argument;

typedef struct {
    call_argument *items;
    size_t n_items;
} call_arguments;

typedef struct {
    jinja_vm *vm;
    value self;                 /* what is filtered or tested, or the method's owner */
    value args[MAX_PARAMETERS]; /* by parameter; OMITTED where none was passed */
    const call_arguments *all;
    int variant;
} function_call;

/* A table of these ends with a row of zeros. */
typedef struct { // NOLINT(clang-analyzer-optin.performance.Padding): a row reads as a signature
    const char *name;
    value (*run)(const function_call *c); /* NULL for a method that the sandbox forbids */
    int n_required;                       /* VARIADIC: `run` reads `all` instead of `args` */
    const char *parameters[MAX_PARAMETERS];
    int variant; /* tells apart the rows that share `run` */
} builtin;

typedef struct {
    const builtin *function;
    value self;
} bound_builtin;

extern const builtin builtin_text_filters[];
extern const builtin builtin_layout_filters[];
extern const builtin builtin_number_filters[];
extern const builtin builtin_list_filters[];
extern const builtin builtin_tests[];
extern const builtin builtin_string_methods[];
extern const builtin builtin_list_methods[];
extern const builtin builtin_dict_methods[];
extern const builtin builtin_cycler_methods[];
extern const builtin builtin_globals[];
extern const builtin builtin_joiner_call;

/* NULL if there is none. */
const builtin *builtin_find(const builtin *table, str name);
const builtin *builtin_find_filter(str name);
const builtin *builtin_find_test(str name);
_Noreturn void builtin_fail_unknown(jinja_vm *vm, bool is_test, str name);

value builtin_bind(jinja_vm *vm, const builtin *function, value self);
value builtin_call(jinja_vm *vm, const builtin *function, value self, const call_arguments *all);

static inline bool call_is_named(const call_argument *argument) {
    return argument->name.kind == VALUE_STRING;
}

static inline value call_argument_or(const function_call *c, size_t index, value fallback) {
    return is_given(c->args[index]) ? c->args[index] : fallback;
}

value call_positional(jinja_vm *vm, const call_arguments *all); /* a tuple */
value call_named(jinja_vm *vm, const call_arguments *all);      /* a dict */
