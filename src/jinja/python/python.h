/* python.h: what Python does with values: truth, iteration, operators, lookup and conversion to
 * text.
 */
#pragma once
#include "jinja/vm.h"

/* The comparisons come last. */
typedef enum {
    OP_ADD,
    OP_SUBTRACT,
    OP_MULTIPLY,
    OP_DIVIDE,
    OP_FLOOR_DIVIDE,
    OP_MODULO,
    OP_POWER,
    OP_CONCAT,
    OP_EQUAL,
    OP_NOT_EQUAL,
    OP_LESS,
    OP_LESS_EQUAL,
    OP_GREATER,
    OP_GREATER_EQUAL,
    OP_IN,
    OP_NOT_IN,
} py_operator;

typedef struct {
    int64_t start;
    int64_t stop;
    int64_t step;
    size_t n_items;
} py_range;

/* A generator, a cycler or a joiner. */
typedef struct {
    value items;
    size_t n_taken;
} py_cursor;

/* What iterating over a value yields. */
typedef struct {
    value source; /* a list, a dict or a range */
    size_t n_items;
} py_sequence;

/* Types and iteration (types.c) */

const char *py_type_name(value v);
bool py_truth(value v);
bool py_is_integer(value v); /* a bool or an int within 64 bits */
bool py_is_number(value v);
bool py_is_tuple(value v);
bool py_is_indexable(value v); /* a list or a tuple */
bool py_is_iterable(value v);
/* These fail for a value of another type. */
void py_require_defined(jinja_vm *vm, value v);
_Noreturn void py_wrong_type(jinja_vm *vm, value v, const char *wanted);
int64_t py_as_int(jinja_vm *vm, value v);
int64_t py_as_int_or(jinja_vm *vm, value v, int64_t fallback); /* if omitted or none */
double py_as_float(jinja_vm *vm, value v);
value py_as_string(jinja_vm *vm, value v);
size_t py_length(jinja_vm *vm, value v);
py_sequence py_iterate(jinja_vm *vm, value v); /* uses up a generator */
value py_sequence_at(py_sequence sequence, size_t index);
value py_list(jinja_vm *vm, value v);
value py_dict_items(jinja_vm *vm, value dict); /* a list of pairs */
value py_pairs(jinja_vm *vm, value v);         /* of a dict, or of anything that yields pairs */
value py_cursor_create(jinja_vm *vm, uint8_t flavor, value items);
value py_range_create(jinja_vm *vm, int64_t start, int64_t stop, int64_t step);
value py_namespace_dict(value space);

/* Operators (arithmetic.c, compare.c) */

value py_binary(jinja_vm *vm, py_operator op, value left, value right);
value py_negate(jinja_vm *vm, value v);
value py_float_to_int(jinja_vm *vm, double real);
bool py_compare(jinja_vm *vm, py_operator op, value left, value right);
/* A stable sort of the list `items` by the list `keys`. */
value py_sorted(jinja_vm *vm, value items, value keys, bool reverse);

/* Lookup (lookup.c). What is not there is undefined. */

value py_attribute(jinja_vm *vm, value owner, value name); /* attributes only */
value py_dot(jinja_vm *vm, value owner, value name);       /* attributes, then items */
value py_subscript(jinja_vm *vm, value owner, value key);  /* items, then attributes */
value py_slice(jinja_vm *vm, value owner, value start, value stop, value step);

/* Text (print.c) */

typedef struct {
    bool ascii_only;
    bool sort_keys;
    value indent; /* a string, or undefined for one line */
    value item_separator;
    value key_separator;
} py_json_style;

value py_str(jinja_vm *vm, value v); /* markup stays markup */
value py_repr(jinja_vm *vm, value v);
value py_json(jinja_vm *vm, value v, const py_json_style *style);

/* Formatting (format.c) */

value py_percent_format(jinja_vm *vm, value format, value arguments);
value py_brace_format(jinja_vm *vm, value format, value positional, value named);
/* As printf's %.*f, %.*e or %.*g, in any locale. */
value py_float_text(jinja_vm *vm, double real, char type, int64_t precision, bool alternate);
