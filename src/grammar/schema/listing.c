/* listing.c: multiplies a list of beginnings by each node in turn. */
#include "grammar/schema/listing.h"

#include "base/utf8.h"

enum { MAX_STRINGS = 256, MAX_STEPS = 1 << 14 };

typedef struct {
    arena *mem;
    size_t n_steps;
} lister;

static bool has_room(lister *l, value list) {
    l->n_steps += value_count(list) > MAX_STRINGS ? MAX_STEPS : 1;
    return l->n_steps < MAX_STEPS;
}

static void add_all(lister *l, value to, value from) {
    for (size_t i = 0; i < value_count(from) && has_room(l, to); i++) {
        value_push(l->mem, to, value_at(from, i));
    }
}

static void add_extended(lister *l, value to, str head, const pattern *chars) {
    for (const char_range *r = chars->ranges; r < chars->ranges + chars->n_ranges; r++) {
        for (uint32_t point = r->low; point <= r->high && has_room(l, to); point++) {
            char *text = arena_alloc(l->mem, head.len + UTF8_MAX_BYTES, 1);
            if (text != NULL) {
                memcpy(text, head.ptr, head.len);
                const size_t n_bytes = head.len + utf8_encode(point, text + head.len);
                value_push(l->mem, to, value_str((str){text, n_bytes}));
            }
        }
    }
}

static value extend(lister *l, value heads, const pattern *node) {
    const value all = value_list_create(l->mem);
    for (size_t i = 0; node->kind == PATTERN_CHARS && i < value_count(heads); i++) {
        add_extended(l, all, value_at(heads, i).string, node);
    }
    for (size_t n = 0; node->kind == PATTERN_REPEAT && n <= node->max && has_room(l, all); n++) {
        heads = n > 0 ? extend(l, heads, node->first) : heads;
        add_all(l, all, n >= node->min ? heads : (value){0});
    }
    for (const pattern *child = node->first;
         node->kind != PATTERN_REPEAT && child != NULL && has_room(l, all); child = child->next) {
        const value own = extend(l, heads, child);
        add_all(l, all, node->kind == PATTERN_CHOICE ? own : (value){0});
        heads = node->kind == PATTERN_SEQUENCE ? own : heads;
    }
    return node->kind == PATTERN_SEQUENCE ? heads : all;
}

value pattern_list(arena *mem, const pattern *plain, size_t *n_steps) {
    lister l = {.mem = mem};
    const value empty = value_list_create(mem);
    value_push(mem, empty, value_text(""));
    const value all = extend(&l, empty, plain);
    *n_steps += size_min(l.n_steps, MAX_STEPS);
    return has_room(&l, all) ? all : (value){0};
}
