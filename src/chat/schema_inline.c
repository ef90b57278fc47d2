/* schema_inline.c: copies a schema, with each reference's target in its place. */
#include "chat/schema_inline.h"

#include "grammar/schema/schema.h"

enum { MAX_GROWTH = 4, BYTES_PER_VALUE = 4, MAX_OPEN_REFERENCES = 8 };

typedef struct {
    arena *mem;
    value root;
    const value_dict *open[MAX_OPEN_REFERENCES]; /* the targets being copied; first the root */
    size_t n_open;
    size_t copied_bytes;
    size_t max_copied_bytes;
    bool has_reference;
} inliner;

static bool is_too_large(const inliner *in) {
    return in->copied_bytes > in->max_copied_bytes;
}

static size_t own_bytes(value v) {
    return BYTES_PER_VALUE + (v.kind == VALUE_STRING ? v.string.len : 0);
}

static size_t total_bytes(value v) {
    size_t n_bytes = own_bytes(v);
    for (size_t i = 0; i < value_count(v); i++) {
        n_bytes += total_bytes(value_at(v, i));
        n_bytes += v.kind == VALUE_DICT ? own_bytes(value_key_at(v, i)) : 0;
    }
    return n_bytes;
}

static bool is_definitions(value key) {
    return value_is_text(key, "$defs") || value_is_text(key, "definitions");
}

static bool may_open(const inliner *in, value target) {
    bool may = target.kind == VALUE_DICT && in->n_open < MAX_OPEN_REFERENCES;
    for (size_t i = 0; may && i < in->n_open; i++) {
        may = in->open[i] != target.dict;
    }
    return may;
}

static value copy(inliner *in, value v, bool is_root);

/* Undefined if the reference stays. */
static value copy_target(inliner *in, str reference, bool is_root) {
    const value target =
        is_root || !is_too_large(in) ? schema_follow(in->root, reference) : (value){0};
    if (!may_open(in, target)) {
        in->has_reference = true;
        if (in->n_open == MAX_OPEN_REFERENCES) {
            in->copied_bytes += in->max_copied_bytes; /* so deep a chain counts as too large */
        }
        return (value){0};
    }
    in->open[in->n_open++] = target.dict;
    const value out = copy(in, target, is_root);
    in->n_open--;
    return out;
}

/* Keywords beside a reference hold together with its target. */
static value with_branch(arena *mem, value schema, value branch) {
    if (value_count(schema) == 0) {
        return branch;
    }
    if (value_get(schema, "allOf").kind != VALUE_LIST) {
        value_set(mem, schema, "allOf", value_list_create(mem));
    }
    value_push(mem, value_get(schema, "allOf"), branch);
    return schema;
}

static value copy_dict(inliner *in, value dict, bool is_root) {
    const value reference = value_get(dict, "$ref");
    const value target =
        reference.kind == VALUE_STRING ? copy_target(in, reference.string, is_root) : (value){0};
    const value out = value_dict_create(in->mem);
    for (size_t i = 0; i < value_count(dict); i++) {
        const value key = value_key_at(dict, i);
        const bool is_followed = value_is_set(target) && value_is_text(key, "$ref");
        if (!is_followed && !(dict.dict == in->root.dict && is_definitions(key))) {
            value_set_key(in->mem, out, copy(in, key, false), copy(in, value_at(dict, i), false));
        }
    }
    return value_is_set(target) ? with_branch(in->mem, out, target) : out;
}

static value copy(inliner *in, value v, bool is_root) {
    if (in->n_open > 1) {
        in->copied_bytes += own_bytes(v);
    }
    if (v.kind != VALUE_LIST) {
        return v.kind == VALUE_DICT ? copy_dict(in, v, is_root) : v;
    }
    const value out = value_list_create(in->mem);
    for (size_t i = 0; i < value_count(v); i++) {
        value_push(in->mem, out, copy(in, value_at(v, i), false));
    }
    return out;
}

inlined_schema schema_inline(arena *mem, value root) {
    inlined_schema out = {root, value_dict_create(mem)};
    if (root.kind != VALUE_DICT) {
        return out;
    }
    inliner in = {.mem = mem,
                  .root = root,
                  .open = {root.dict},
                  .n_open = 1,
                  .max_copied_bytes = MAX_GROWTH * total_bytes(root)};
    out.schema = copy(&in, root, true);
    if (is_too_large(&in)) { /* again: it is too large from the start, so references stay */
        out.schema = copy(&in, root, true);
    }
    for (size_t i = 0; in.has_reference && i < value_count(root); i++) {
        if (is_definitions(value_key_at(root, i))) {
            value_set_key(mem, out.definitions, value_key_at(root, i), value_at(root, i));
        }
    }
    return out;
}
