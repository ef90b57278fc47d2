/* closure.c: Earley's completion and prediction.
 *
 * Calls wait in a heap until all callers of their routine are known, which the routines' ranks
 * ensure, and then share one context. A call that may read nothing is stepped over at once, so a
 * routine that was just entered never has to return. The same heap sorts the result. */
#include "grammar/closure.h"

#include "base/mem.h"
#include "base/random.h"

enum { MIN_BUCKETS = 1 << 14 };

static const uint32_t RANK_OF_RESULTS = UINT32_MAX;

typedef struct {
    item it;
    uint32_t bucket;
    uint32_t next; /* in the bucket; or UINT32_MAX */
} seen_item;

typedef struct {
    uint32_t rank;
    uint32_t routine;
    item it;
} waiting_item;

struct closure {
    const grammar *g;
    item_sets *sets;
    seen_item *seen; /* also the queue */
    size_t n_seen, n_expanded;
    uint32_t *buckets; /* never cleared: an entry counts if it names an item of its bucket */
    size_t n_buckets;  /* a power of two */
    waiting_item *heap;
    size_t n_waiting;
    bool has_entered; /* a routine */
    size_t n_steps;
};

error_code closure_create(const grammar *g, item_sets *sets, closure **out, error_info *err) {
    closure *c = mem_alloc(1, sizeof *c);
    if (c == NULL) {
        return error_memory(err);
    }
    c->g = g;
    c->sets = sets;
    c->seen = mem_resize(NULL, CLOSURE_MAX_ITEMS, sizeof *c->seen);
    c->heap = mem_resize(NULL, CLOSURE_MAX_ITEMS, sizeof *c->heap);
    c->n_buckets = MIN_BUCKETS;
    while (c->n_buckets < size_min(g->n_instructions, CLOSURE_MAX_ITEMS)) {
        c->n_buckets *= 2;
    }
    c->buckets = mem_alloc(c->n_buckets, sizeof *c->buckets);
    if (c->seen == NULL || c->heap == NULL || c->buckets == NULL) {
        closure_destroy(c);
        return error_memory(err);
    }
    *out = c;
    return ERROR_NONE;
}

void closure_destroy(closure *c) {
    if (c != NULL) {
        mem_free(c->seen);
        mem_free(c->heap);
        mem_free(c->buckets);
        mem_free(c);
    }
}

static bool is_same(item a, item b) {
    return a.at == b.at && a.count == b.count && a.context == b.context;
}

void closure_add(closure *c, item it) {
    const uint64_t hash = random_mix(((uint64_t)it.at << 32 | it.context) + random_mix(it.count));
    const uint32_t bucket = (uint32_t)(hash & (c->n_buckets - 1));
    uint32_t first = c->buckets[bucket];
    first = first < c->n_seen && c->seen[first].bucket == bucket ? first : UINT32_MAX;
    c->n_steps++;
    for (uint32_t i = first; i != UINT32_MAX; i = c->seen[i].next) {
        if (is_same(c->seen[i].it, it)) {
            return;
        }
    }
    c->sets->is_full |= c->n_seen == CLOSURE_MAX_ITEMS;
    if (!c->sets->is_full) {
        c->buckets[bucket] = (uint32_t)c->n_seen;
        c->seen[c->n_seen++] = (seen_item){it, bucket, first};
    }
}

static bool is_before(const waiting_item *a, const waiting_item *b) {
    if (a->rank != b->rank) {
        return a->rank < b->rank;
    }
    if (a->it.at != b->it.at) {
        return a->it.at < b->it.at;
    }
    return a->it.count != b->it.count ? a->it.count < b->it.count : a->it.context < b->it.context;
}

static void push(closure *c, waiting_item fresh) {
    c->sets->is_full |= c->n_waiting == CLOSURE_MAX_ITEMS;
    if (c->sets->is_full) {
        return;
    }
    size_t place = c->n_waiting++;
    for (; place > 0 && is_before(&fresh, &c->heap[(place - 1) / 2]); place = (place - 1) / 2) {
        c->heap[place] = c->heap[(place - 1) / 2];
    }
    c->heap[place] = fresh;
    c->n_steps++;
}

static item pop(closure *c) {
    const item first = c->heap[0].it;
    const waiting_item last = c->heap[--c->n_waiting];
    size_t place = 0;
    for (size_t child = 1; child < c->n_waiting; place = child, child = 2 * child + 1) {
        child += child + 1 < c->n_waiting && is_before(&c->heap[child + 1], &c->heap[child]);
        if (!is_before(&c->heap[child], &last)) {
            break;
        }
        c->heap[place] = c->heap[child];
    }
    c->heap[place] = last;
    return first;
}

/* A tail call takes over its caller's context, so right recursion makes no new sets. */
static void call(closure *c, uint32_t routine, item after) {
    const uint32_t rank = c->g->routines[routine].rank;
    if (after.at != GRAMMAR_AT_RETURN) {
        push(c, (waiting_item){rank, routine, after});
        return;
    }
    const item *end = item_sets_end(c->sets, after.context);
    for (const item *it = item_sets_begin(c->sets, after.context); it < end; it++) {
        push(c, (waiting_item){rank, routine, *it});
    }
}

static void repeat(closure *c, const grammar_instruction *in, item it) {
    if (it.count >= in->low) {
        closure_add(c, (item){in->next, it.context, 0});
    }
    if (it.count < in->high) {
        const bool is_counting = in->high != GRAMMAR_UNBOUNDED || it.count < in->low;
        call(c, in->operand, (item){it.at, it.context, it.count + is_counting});
    }
}

static void guard(closure *c, const grammar_instruction *in, item next) {
    const uint64_t bits = (uint64_t)in->high << 32 | in->low;
    const uint32_t n_set = (uint32_t)__builtin_popcountll(next.count & bits);
    if (in->op == GRAMMAR_WITHIN     ? next.count >= in->low && next.count <= in->high
        : in->op == GRAMMAR_AT_LEAST ? n_set >= in->operand
                                     : n_set < in->operand) {
        next.count |= in->op == GRAMMAR_MARK ? bits : 0;
        closure_add(c, next);
    }
}

static void expand(closure *c, item it, bool may_return) {
    const grammar_instruction *in = &c->g->code[it.at];
    const item next = {in->next, it.context, it.count};
    switch (in->op) {
    case GRAMMAR_FAIL:
        break;
    case GRAMMAR_RETURN:
        for (const item *caller = item_sets_begin(c->sets, it.context);
             may_return && caller < item_sets_end(c->sets, it.context); caller++) {
            closure_add(c, *caller);
        }
        break;
    case GRAMMAR_FORK:
        closure_add(c, (item){in->operand, it.context, it.count});
        closure_add(c, next);
        break;
    case GRAMMAR_JUMP:
    case GRAMMAR_SET:
        closure_add(c, next);
        break;
    case GRAMMAR_CALL:
        call(c, in->operand, next);
        if (c->g->routines[in->operand].is_nullable) {
            closure_add(c, next);
        }
        break;
    case GRAMMAR_REPEAT:
        repeat(c, in, it);
        break;
    case GRAMMAR_MARK:
    case GRAMMAR_AT_LEAST:
    case GRAMMAR_FEWER:
    case GRAMMAR_WITHIN:
        guard(c, in, next);
        break;
    case GRAMMAR_CLEAR:
        closure_add(c, (item){in->next, it.context, 0});
        break;
    case GRAMMAR_NEXT:
        closure_add(c, (item){c->g->routines[in->operand].entry, it.context,
                              it.count + (it.count < in->high)});
        break;
    default:
        push(c, (waiting_item){RANK_OF_RESULTS, 0, it});
    }
}

/* Of the items that have the lowest rank. */
static uint32_t pop_set(closure *c) {
    const uint32_t rank = c->heap[0].rank;
    item previous = {.at = UINT32_MAX};
    while (c->n_waiting > 0 && c->heap[0].rank == rank) {
        const item it = pop(c);
        if (!is_same(it, previous)) {
            item_sets_add(c->sets, it);
        }
        previous = it;
    }
    return item_sets_close(c->sets);
}

static bool has_waiting_call(const closure *c) {
    return c->n_waiting > 0 && c->heap[0].rank != RANK_OF_RESULTS;
}

bool closure_finish(closure *c, uint64_t *n_steps, uint64_t max_steps, uint32_t *set) {
    bool has_steps = true;
    while (!c->sets->is_full && (c->n_expanded < c->n_seen || has_waiting_call(c))) {
        if (!has_steps) {
            return false;
        }
        if (c->n_expanded < c->n_seen) {
            expand(c, c->seen[c->n_expanded++].it, !c->has_entered);
        } else {
            const uint32_t entry = c->g->routines[c->heap[0].routine].entry;
            closure_add(c, (item){entry, pop_set(c), 0});
            c->has_entered = true;
        }
        *n_steps += c->n_steps;
        c->n_steps = 0;
        has_steps = *n_steps <= max_steps;
    }
    *set = c->n_waiting > 0 && !c->sets->is_full ? pop_set(c) : ITEM_SET_EMPTY;
    closure_abandon(c);
    return true;
}

void closure_abandon(closure *c) {
    c->n_seen = c->n_expanded = c->n_waiting = 0;
    c->has_entered = false;
}
