/* values.c: walks a graph in order, and remembers which nodes have values. */
#include "values.h"

#include <string.h>

#include "card.h"
#include "draws.h"

typedef struct ggml_tensor tensor;

enum { MAX_ROWS = 8192, MAX_LAYERS = 256, N_MARKS = 1 << 16, MAX_HOPS = 8 };

/* A blank drafter's last norm starts with this weight. */
static const float DRAFTER_MARK = 2;

static struct {
    ggml_backend_t cpu;
    struct ggml_cgraph *single;
    size_t n_vocab, n_experts;
    const tensor *known[N_MARKS];

    /* The step under way, which may have begun in an earlier graph. */
    int32_t positions[MAX_ROWS], kept_rows[MAX_ROWS];
    int64_t n_rows, n_kept;

    unsigned phase;
    const void *routers[MAX_LAYERS];
    size_t n_routed[MAX_LAYERS];
} state;

void values_start(ggml_backend_t cpu) {
    const struct ggml_init_params params = {ggml_graph_overhead_custom(1, false), NULL, true};
    state.cpu = cpu;
    state.single = ggml_new_graph_custom(ggml_init(params), 1, false);
    state.n_vocab = card_setting("CARD_VOCAB", 0);
    state.n_experts = card_setting("CARD_EXPERTS", 0);
}

static bool is_view(const tensor *t) {
    return t->op == GGML_OP_VIEW || t->op == GGML_OP_RESHAPE || t->op == GGML_OP_PERMUTE ||
           t->op == GGML_OP_TRANSPOSE;
}

bool values_is_work(const tensor *node) {
    return node->op != GGML_OP_NONE && !is_view(node) && !ggml_is_empty(node) &&
           (node->flags & GGML_TENSOR_FLAG_COMPUTE) != 0;
}

static const tensor *behind_views(const tensor *t) {
    while (is_view(t)) {
        t = t->src[0];
    }
    return t;
}

static bool is_leaf(const tensor *t) {
    return behind_views(t)->op == GGML_OP_NONE;
}

/* Tensors of one context lie in a row, so those of a step have a mark each. */
static const tensor **mark_of(const tensor *t) {
    return &state.known[(uintptr_t)t / sizeof *t % N_MARKS];
}

static bool is_known(const tensor *t) {
    return *mark_of(behind_views(t)) == behind_views(t);
}

static const void *read_leaf(const tensor *t) {
    card_will_read(t->data, ggml_nbytes(t));
    return t->data;
}

static void *row_of(const tensor *t, int64_t row) {
    return (uint8_t *)t->data + (size_t)row * t->nb[1];
}

static void compute(tensor *node) {
    ggml_graph_clear(state.single);
    ggml_graph_add_node(state.single, node);
    ggml_backend_graph_compute(state.cpu, state.single);
}

static void note_rows(const tensor *node) {
    const tensor *list = node->src[1];
    if (node->op == GGML_OP_ROPE && is_leaf(list) && node->ne[2] <= MAX_ROWS) {
        state.n_rows = node->ne[2];
        memcpy(state.positions, read_leaf(list), (size_t)state.n_rows * sizeof(int32_t));
    } else if (node->op == GGML_OP_GET_ROWS && is_leaf(list) && list->ne[0] < state.n_rows &&
               node->src[0]->ne[1] == state.n_rows) {
        state.n_kept = list->ne[0];
        memcpy(state.kept_rows, read_leaf(list), (size_t)state.n_kept * sizeof(int32_t));
    }
}

static int32_t position_of(int64_t output, int64_t n_outputs) {
    const bool is_picked = n_outputs == state.n_kept && n_outputs < state.n_rows;
    const int64_t row = is_picked ? state.kept_rows[output] : state.n_rows - n_outputs + output;
    return row >= 0 && row < state.n_rows ? state.positions[row] : 0;
}

static bool is_drafters(const tensor *head) {
    const tensor *t = head->src[1];
    for (int n_hops = 0; t != NULL && n_hops < MAX_HOPS; n_hops++, t = t->src[0]) {
        if (t->op == GGML_OP_MUL && is_leaf(t->src[1])) {
            return *(const float *)read_leaf(t->src[1]) == DRAFTER_MARK;
        }
    }
    return false;
}

/* A target's row predicts the next token, and a block drafter's names its own. */
static void draw_logits(tensor *head) {
    const bool is_draft = is_drafters(head);
    const int64_t n_rows = ggml_nrows(head);
    card_trace("logits %s %d", is_draft ? "drafter" : "target", (int)n_rows);
    int32_t depth = 0;
    for (int64_t row = 0; row < n_rows; row++) {
        const int32_t position = position_of(row, n_rows);
        const bool follows = row > 0 && position == position_of(row - 1, n_rows) + 1;
        depth = follows ? depth + 1 : n_rows < state.n_rows;
        if (is_draft) {
            draw_draft_logits(position, depth, row_of(head, row), state.n_vocab);
        } else {
            draw_target_logits(position + 1, row_of(head, row), state.n_vocab);
        }
    }
}

/* A layer before the first attention has no positions, so rows are counted from a phase's start. */
static void route(tensor *router) {
    if (state.phase != card_phase()) {
        state.phase = card_phase();
        memset(state.n_routed, 0, sizeof state.n_routed);
    }
    size_t layer = 0;
    while (layer + 1 < MAX_LAYERS && state.routers[layer] != NULL &&
           state.routers[layer] != router->src[0]->data) {
        layer++;
    }
    state.routers[layer] = router->src[0]->data;
    for (int64_t row = 0; row < ggml_nrows(router); row++) {
        draw_scores(layer, state.n_routed[layer]++, row_of(router, row), state.n_experts);
    }
}

static bool draw(tensor *node) {
    if (node->op != GGML_OP_MUL_MAT) {
        return false;
    }
    const tensor *matrix = node->src[0];
    const size_t width = (size_t)node->ne[0];
    const bool is_head = width == state.n_vocab;
    const bool is_router =
        width == state.n_experts && matrix->type == GGML_TYPE_F32 && matrix->ne[0] != matrix->ne[1];
    if (is_head || is_router) {
        card_will_write(node->data, ggml_nbytes(node));
        (is_head ? draw_logits : route)(node);
    }
    return is_head || is_router;
}

static bool is_heavy(const tensor *node) {
    return node->op == GGML_OP_MUL_MAT || node->op == GGML_OP_MUL_MAT_ID ||
           node->op == GGML_OP_FLASH_ATTN_EXT;
}

static bool follows_from_draws(const tensor *node) {
    /* An earlier graph may have left them there. */
    const tensor *first = node->src[0];
    bool has_draws =
        first != NULL && is_leaf(first) && first->type == GGML_TYPE_F32 &&
        ((size_t)first->ne[0] == state.n_vocab || (size_t)first->ne[0] == state.n_experts);
    for (size_t i = 0; i < GGML_MAX_SRC; i++) {
        const tensor *src = node->src[i];
        const bool is_target = node->op == GGML_OP_CPY && i == 1;
        if (src != NULL && !is_target && !is_known(src) && !is_leaf(src)) {
            return false;
        }
        has_draws |= src != NULL && !is_leaf(src) && is_known(src);
    }
    /* Experts' biases are added to products. */
    return has_draws && !is_heavy(node) && node->op != GGML_OP_ADD_ID;
}

static void derive(tensor *node) {
    for (size_t i = 0; i < GGML_MAX_SRC; i++) {
        if (node->src[i] != NULL && is_leaf(node->src[i])) {
            read_leaf(node->src[i]);
        }
    }
    card_will_write(node->data, ggml_nbytes(node));
    if (node->op == GGML_OP_UNARY && ggml_get_unary_op(node) == GGML_UNARY_OP_TANH &&
        ggml_is_contiguous(node->src[0])) {
        /* A soft cap keeps the order of logits, and would take most of the time. */
        memmove(node->data, node->src[0]->data, ggml_nbytes(node));
    } else {
        compute(node);
    }
}

/* Ids must be valid even where their scores are unknown. */
static bool number_ids(tensor *node) {
    if (node->op != GGML_OP_ARGSORT && node->op != GGML_OP_TOP_K && node->op != GGML_OP_ARGMAX) {
        return false;
    }
    for (int64_t i = 0; i < ggml_nelements(node); i++) {
        ((int32_t *)node->data)[i] = node->op == GGML_OP_ARGMAX ? 0 : (int32_t)(i % node->ne[0]);
    }
    return true;
}

static bool fill_on_card(tensor *node) {
    if (follows_from_draws(node)) {
        derive(node);
        return true;
    }
    return draw(node) || number_ids(node);
}

/* False if the card only draws. */
static bool compute_all(struct ggml_cgraph *graph) {
    return card_computes() && ggml_backend_graph_compute(state.cpu, graph) == GGML_STATUS_SUCCESS;
}

void values_fill_on_card(struct ggml_cgraph *graph) {
    if (compute_all(graph)) {
        return;
    }
    for (int i = 0; i < ggml_graph_n_nodes(graph); i++) {
        tensor *node = ggml_graph_node(graph, i);
        if (values_is_work(node)) {
            note_rows(node);
            *mark_of(node) = fill_on_card(node) ? node : NULL;
        }
    }
}

void values_fill_on_host(struct ggml_cgraph *graph) {
    if (compute_all(graph)) {
        return;
    }
    for (int i = 0; i < ggml_graph_n_nodes(graph); i++) {
        tensor *node = ggml_graph_node(graph, i);
        if (!values_is_work(node) || draw(node)) {
            continue;
        }
        note_rows(node);
        if (is_heavy(node)) {
            memset(node->data, 0, ggml_nbytes(node));
        } else {
            compute(node);
        }
    }
}
