/* rules.c: CUDA's refusals and aborts, and when it captures a graph. Nothing is fused. */
#include "light/rules.h"

#include <stdlib.h>

#include "values.h"

typedef struct ggml_tensor tensor;

enum { MAX_GRAPHS = 4096, CELL_UNIT = 256, FIRST_WITH_GRAPHS = 70, FIRST_WITH_ROW_LISTS = 75 };
static const uint64_t GRAPH_LIFE_NS = 10000000000;

static bool is_cache_type(enum ggml_type type) {
    return type == GGML_TYPE_F32 || type == GGML_TYPE_F16 || type == GGML_TYPE_BF16 ||
           type == GGML_TYPE_Q4_0 || type == GGML_TYPE_Q4_1 || type == GGML_TYPE_Q5_0 ||
           type == GGML_TYPE_Q5_1 || type == GGML_TYPE_Q8_0;
}

static bool supports_attention(const tensor *node) {
    /* The widest kernels take heads only in groups. */
    static const struct {
        int64_t keys, values, group;
    } widths[] = {{40, 40, 0},   {64, 64, 0},    {72, 72, 0},   {80, 80, 0},
                  {96, 96, 0},   {112, 112, 0},  {128, 128, 0}, {256, 256, 0},
                  {192, 128, 8}, {320, 256, 32}, {512, 512, 1}, {576, 512, 1}};
    const tensor *keys = node->src[1];
    const tensor *values = node->src[2];
    const tensor *mask = node->src[3];
    const int64_t group = node->src[0]->ne[2] / keys->ne[2];
    const bool is_grouped = group > 1 && mask != NULL && mask->ne[0] % CELL_UNIT == 0;
    bool has_kernel = false;
    for (size_t i = 0; i < sizeof widths / sizeof *widths; i++) {
        has_kernel |= widths[i].keys == keys->ne[0] && widths[i].values == values->ne[0] &&
                      (widths[i].group == 0 || (is_grouped && group % widths[i].group == 0));
    }
    return has_kernel && is_cache_type(keys->type) && is_cache_type(values->type) &&
           (node->src[5] == NULL || card_capability() >= FIRST_WITH_ROW_LISTS);
}

/* With CARD_REACH_MIB it is like Vulkan, which holds any tensor, but computes only with those that
 * it can address. */
static bool is_in_reach(const tensor *node) {
    const char *mib = getenv("CARD_REACH_MIB");
    const tensor *read = node->src[0] != NULL ? node->src[0] : node;
    return mib == NULL || node->op == GGML_OP_NONE ||
           ggml_nbytes(read) <= strtoul(mib, NULL, 10) << 20;
}

bool rules_support(const tensor *node) {
    if (!is_in_reach(node)) {
        return false;
    }
    switch (node->op) {
    case GGML_OP_FLASH_ATTN_EXT:
        return supports_attention(node);
    case GGML_OP_SSM_CONV:
        return node->src[0]->ne[1] % 128 == 0;
    default:
        return true;
    }
}

size_t rules_allocation_bytes(const tensor *node) {
    size_t n_bytes = ggml_nbytes(node);
    for (size_t i = 1; node->op == GGML_OP_FLASH_ATTN_EXT && i <= 2; i++) {
        const bool is_copied = node->src[i]->type != GGML_TYPE_F16;
        n_bytes += is_copied ? (size_t)ggml_nelements(node->src[i]) * sizeof(ggml_fp16_t) : 0;
    }
    return n_bytes;
}

/* CUDA claims to support these in any size. */
static void abort_without_kernel(const tensor *node) {
    const int64_t width = node->op == GGML_OP_GATED_DELTA_NET ? node->src[2]->ne[0] : 16;
    const int64_t n_taps = node->op == GGML_OP_SSM_CONV ? node->src[1]->ne[0] : 4;
    GGML_ASSERT(width == 16 || width == 32 || width == 64 || width == 128);
    GGML_ASSERT((n_taps >= 2 && n_taps <= 5) || n_taps == 7 || n_taps == 9 || n_taps == 15);
    GGML_ASSERT(rules_support(node));
}

static void launch_nodes(card_queue *queue, struct ggml_cgraph *graph) {
    for (int i = 0; i < ggml_graph_n_nodes(graph); i++) {
        const tensor *node = ggml_graph_node(graph, i);
        if (values_is_work(node)) {
            abort_without_kernel(node);
            card_launch(queue, ggml_op_desc(node));
        }
    }
}

static uint64_t hash_words(uint64_t hash, const void *bytes, size_t n_bytes) {
    for (const uint32_t *word = bytes; n_bytes > 0; n_bytes -= sizeof *word) {
        hash = (hash ^ *word++) * 0x100000001B3u;
    }
    return hash;
}

static uint64_t hash_graph(struct ggml_cgraph *graph) {
    uint64_t hash = 1;
    for (int i = 0; i < ggml_graph_n_nodes(graph); i++) {
        const tensor *node = ggml_graph_node(graph, i);
        hash = hash_words(hash, node, sizeof *node);
        for (size_t s = 0; s < GGML_MAX_SRC; s++) {
            const tensor *src = node->src[s];
            if (src != NULL) {
                hash = hash_words(hash, &src->data, sizeof src->data);
                hash = hash_words(hash, src->ne, sizeof src->ne);
                hash = hash_words(hash, src->nb, sizeof src->nb);
            }
        }
    }
    return hash;
}

typedef struct {
    const tensor *first_node;
    uint64_t hash, used_ns;
    card_recording *recording;
} known_graph;

static known_graph *find_graph(const tensor *first_node) {
    static known_graph graphs[MAX_GRAPHS];
    known_graph *oldest = graphs;
    for (known_graph *g = graphs; g < graphs + MAX_GRAPHS; g++) {
        if (g->first_node == first_node) {
            return g;
        }
        oldest = g->used_ns < oldest->used_ns ? g : oldest;
    }
    oldest->first_node = first_node;
    oldest->hash = 0;
    return oldest;
}

/* A graph is known by its first node. Its second run without a change is captured. */
void rules_launch(card_queue *queue, struct ggml_cgraph *graph) {
    if (ggml_graph_n_nodes(graph) == 0) {
        return;
    }
    known_graph *g = find_graph(ggml_graph_node(graph, 0));
    const uint64_t hash = hash_graph(graph);
    const bool is_same = hash == g->hash && card_now_ns() < g->used_ns + GRAPH_LIFE_NS;
    g->hash = hash;
    g->used_ns = card_now_ns();
    if (!is_same || card_capability() < FIRST_WITH_GRAPHS) {
        free(g->recording);
        g->recording = NULL;
        launch_nodes(queue, graph);
        return;
    }
    if (g->recording == NULL) {
        card_begin_capture();
        launch_nodes(queue, graph);
        g->recording = card_end_capture();
    }
    card_replay(queue, g->recording);
}
