/* text_set.c: Aho-Corasick. A node is a beginning of some text, and node 0 the empty one. */
#include "sample/text_set.h"

#include "base/random.h"

typedef struct {
    uint32_t parent;
    uint32_t fallback; /* the longest other node that this one ends with */
    uint8_t byte;
    bool ends_a_text;
} node;

struct text_set {
    node *nodes;
    uint32_t roots[256]; /* the children of node 0 */
    uint32_t *edges;     /* other nodes, by open addressing on their parent and byte; 0 is free */
    size_t edges_mask;
};

static uint32_t *edge(const text_set *set, uint32_t parent, uint8_t byte) {
    for (size_t i = random_mix((uint64_t)parent << 8 | byte);; i++) {
        uint32_t *bucket = &set->edges[i & set->edges_mask];
        if (*bucket == 0 ||
            (set->nodes[*bucket].parent == parent && set->nodes[*bucket].byte == byte)) {
            return bucket;
        }
    }
}

static uint32_t advance(const text_set *set, uint32_t from, uint8_t byte) {
    for (; from != 0; from = set->nodes[from].fallback) {
        const uint32_t child = *edge(set, from, byte);
        if (child != 0) {
            return child;
        }
    }
    return set->roots[byte];
}

static uint32_t add_child(text_set *set, uint32_t parent, uint8_t byte, uint32_t *n_nodes) {
    uint32_t *child = parent != 0 ? edge(set, parent, byte) : &set->roots[byte];
    if (*child == 0) {
        const uint32_t fallback = parent != 0 ? advance(set, set->nodes[parent].fallback, byte) : 0;
        *child = (*n_nodes)++;
        set->nodes[*child] = (node){parent, fallback, byte, set->nodes[fallback].ends_a_text};
    }
    return *child;
}

const text_set *text_set_build(arena *mem, const ls_text *texts, size_t n_texts) {
    size_t n_bytes = 0, max_bytes = 0, n_edges = 2;
    for (size_t i = 0; i < n_texts; i++) {
        n_bytes += texts[i].n_bytes;
        max_bytes = size_max(max_bytes, texts[i].n_bytes);
    }
    while (n_edges < 2 * n_bytes) {
        n_edges *= 2;
    }
    text_set *set = arena_alloc(mem, 1, sizeof *set);
    node *nodes = arena_alloc(mem, n_bytes + 1, sizeof *nodes);
    uint32_t *edges = arena_alloc(mem, n_edges, sizeof *edges);
    uint32_t *reached = arena_alloc(mem, n_texts + 1, sizeof *reached);
    if (set == NULL || nodes == NULL || edges == NULL || reached == NULL) {
        return NULL;
    }
    *set = (text_set){.nodes = nodes, .edges = edges, .edges_mask = n_edges - 1};
    /* Shorter nodes come first, so a new node's fallback is complete. */
    uint32_t n_nodes = 1;
    for (size_t depth = 0; depth < max_bytes; depth++) {
        for (size_t i = 0; i < n_texts; i++) {
            if (depth < texts[i].n_bytes) {
                reached[i] = add_child(set, reached[i], (uint8_t)texts[i].bytes[depth], &n_nodes);
                nodes[reached[i]].ends_a_text |= depth + 1 == texts[i].n_bytes;
            }
        }
    }
    return set;
}

bool text_set_search(const text_set *set, uint32_t *state, str piece) {
    bool is_found = false;
    for (size_t i = 0; i < piece.len; i++) {
        *state = advance(set, *state, (uint8_t)piece.ptr[i]);
        is_found |= set->nodes[*state].ends_a_text;
    }
    return is_found;
}
