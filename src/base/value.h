/* value.h: the one dynamic value, for JSON, templates and model metadata.
 *
 * A value is passed by value; what it points to lives in an arena. Reading never fails: a missing
 * key, an index out of range or a container of the wrong kind gives an undefined value. Building
 * gives an undefined value, or does nothing, when memory runs out: check `arena_failed` once. */
#pragma once
#include "base/arena.h"
#include "base/str.h"

typedef enum {
    VALUE_UNDEFINED,
    VALUE_NULL,
    VALUE_BOOL,
    VALUE_INT,
    VALUE_BIGINT, /* an integer past int64, kept as its decimal text in `string` */
    VALUE_FLOAT,
    VALUE_STRING,
    VALUE_LIST,
    VALUE_DICT,   /* keeps insertion order */
    VALUE_OBJECT, /* belongs to the template engine: a macro, a namespace, a loop */
} value_kind;

typedef struct value_list value_list;
typedef struct value_dict value_dict;

typedef struct {
    value_kind kind;
    uint8_t origin; /* a text_origin: that of all a string's bytes, when `origins` is NULL */
    uint8_t flavor; /* belongs to the template engine, which tells a tuple from a list by it */
    union {
        bool boolean;
        int64_t integer;
        double real;
        struct {
            str string;
            const uint8_t *origins; /* [string.len], or NULL */
        };
        value_list *list;
        value_dict *dict;
        void *object;
    };
} value;

static inline value value_null(void) {
    return (value){.kind = VALUE_NULL};
}

static inline value value_bool(bool boolean) {
    return (value){.kind = VALUE_BOOL, .boolean = boolean};
}

static inline value value_int(int64_t integer) {
    return (value){.kind = VALUE_INT, .integer = integer};
}

static inline value value_float(double real) {
    return (value){.kind = VALUE_FLOAT, .real = real};
}

/* Borrows the bytes. */
static inline value value_str(str string) {
    return (value){.kind = VALUE_STRING, .string = string};
}

static inline value value_text(const char *text) {
    return value_str(str_from(text));
}

/* Neither undefined nor null. */
static inline bool value_is_set(value v) {
    return v.kind > VALUE_NULL;
}

/* Copies the bytes, and puts a NUL byte after them. */
value value_str_copy(arena *mem, str string);
value value_list_create(arena *mem);
value value_dict_create(arena *mem);

void value_push(arena *mem, value list, value item);
/* Borrows the key. A key that is already there keeps its place. */
void value_set(arena *mem, value dict, const char *key, value item);
void value_set_str(arena *mem, value dict, str key, value item);

/* The key may be any scalar. As in Python, 1, 1.0 and true are one key. */
void value_set_key(arena *mem, value dict, value key, value item);
/* A list of the items [begin, end), in constant time. Pushing to either list leaves the other
 * alone, but writes to storage that they share: one thread at a time. */
value value_list_slice(arena *mem, value list, size_t begin, size_t end);
/* Whether `tail` is a slice that ends where `list` does, and has no items that `list` lacks. */
bool value_list_is_tail(value tail, value list);

size_t value_count(value container);
value value_at(value container, size_t index); /* a list's item, or a dict's value */
value value_key_at(value dict, size_t index);
/* Constant time on average. */
value value_get(value dict, const char *key);
value value_get_str(value dict, str key);
/* The key's index in the dict, or SIZE_MAX. */
size_t value_find_key(value dict, value key);

/* False, leaving `out` alone, unless `v` is a number. */
bool value_to_double(value v, double *out);
/* Whether `v` is a string equal to `text`. */
bool value_is_text(value v, const char *text);
/* For messages: "a string", "an array", "an object", "null", ... */
const char *value_kind_name(value v);
