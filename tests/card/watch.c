/* watch.c: traces graphs, gives them values and a duration, and finds ops that fell back. */
#include "watch.h"

#include <ggml-backend-impl.h>

#include "card.h"
#include "values.h"

typedef struct ggml_tensor tensor;
typedef ggml_backend_t start_function(ggml_backend_dev_t device, const char *params);
typedef enum ggml_status compute_function(ggml_backend_t backend, struct ggml_cgraph *graph);

/* Roughly an RTX 4090. Only the choice of draft depths depends on these. */
enum { NODE_NS = 1000, BYTES_PER_NS = 900, PRODUCTS_PER_NS = 75000 };

static ggml_backend_dev_t card_device;
static start_function *start_card, *start_host;
static compute_function *compute_on_card;

static int64_t attended_cells(const tensor *attention) {
    const tensor *mask = attention->src[3];
    return mask != NULL ? mask->ne[0] : attention->src[1]->ne[1];
}

static double duration_ns(const tensor *node) {
    const tensor *matrix = node->src[0];
    double n_bytes = 0;
    double n_products = 0;
    if (node->op == GGML_OP_MUL_MAT || node->op == GGML_OP_MUL_MAT_ID) {
        const double n_visits = (double)ggml_nrows(node) / (double)matrix->ne[2];
        n_bytes = (double)ggml_nbytes(matrix) * (n_visits < 1 ? n_visits : 1);
        n_products = (double)ggml_nelements(node) * (double)matrix->ne[0];
    } else if (node->op == GGML_OP_FLASH_ATTN_EXT) {
        const tensor *keys = node->src[1];
        const double n_cells = (double)attended_cells(node);
        n_bytes = 2 * n_cells * (double)ggml_row_size(keys->type, keys->ne[0] * keys->ne[2]);
        n_products = 2 * n_cells * (double)ggml_nelements(node);
    }
    return NODE_NS + n_bytes / BYTES_PER_NS + n_products / PRODUCTS_PER_NS;
}

/* A line for each run of layers with the same head width and cells. */
static void trace_attention(struct ggml_cgraph *graph) {
    int64_t width = 0;
    int64_t n_cells = 0;
    int64_t n_rows = 0;
    for (int i = 0; i <= ggml_graph_n_nodes(graph); i++) {
        const tensor *node = i < ggml_graph_n_nodes(graph) ? ggml_graph_node(graph, i) : NULL;
        if (node != NULL && node->op != GGML_OP_FLASH_ATTN_EXT) {
            continue;
        }
        if (n_rows > 0 &&
            (node == NULL || node->ne[0] != width || attended_cells(node) != n_cells)) {
            card_trace("attention %d %d %d", (int)width, (int)n_rows, (int)n_cells);
            n_rows = 0;
        }
        if (node != NULL) {
            width = node->ne[0];
            n_cells = attended_cells(node);
            n_rows += node->ne[2] * node->ne[3];
        }
    }
}

static enum ggml_status watch_card_graph(ggml_backend_t backend, struct ggml_cgraph *graph) {
    double total_ns = 0;
    for (int i = 0; i < ggml_graph_n_nodes(graph); i++) {
        const tensor *node = ggml_graph_node(graph, i);
        total_ns += values_is_work(node) ? duration_ns(node) : 0;
    }
    card_begin_graph((uint64_t)total_ns);
    const enum ggml_status status = compute_on_card(backend, graph);
    card_end_graph(ggml_graph_n_nodes(graph));
    trace_attention(graph);
    values_fill_on_card(graph);
    return status;
}

static enum ggml_status watch_host_graph(ggml_backend_t backend, struct ggml_cgraph *graph) {
    (void)backend;
    card_trace("host %d", ggml_graph_n_nodes(graph));
    for (int i = 0; i < ggml_graph_n_nodes(graph); i++) {
        const tensor *node = ggml_graph_node(graph, i);
        const bool is_custom = node->op >= GGML_OP_MAP_CUSTOM1 && node->op <= GGML_OP_CUSTOM;
        if (values_is_work(node) && !is_custom &&
            !ggml_backend_dev_supports_op(card_device, node)) {
            const tensor *operand = node->src[node->op == GGML_OP_FLASH_ATTN_EXT];
            card_trace("fallback %s:%s:%d", ggml_op_desc(node), ggml_type_name(operand->type),
                       (int)operand->ne[0]);
        }
    }
    values_fill_on_host(graph);
    return GGML_STATUS_SUCCESS;
}

static ggml_backend_t watch_card_start(ggml_backend_dev_t device, const char *params) {
    ggml_backend_t backend = start_card(device, params);
    compute_on_card = backend->iface.graph_compute;
    backend->iface.graph_compute = watch_card_graph;
    return backend;
}

static ggml_backend_t watch_host_start(ggml_backend_dev_t device, const char *params) {
    ggml_backend_t backend = start_host(device, params);
    backend->iface.graph_compute = watch_host_graph;
    return backend;
}

void watch_device(ggml_backend_dev_t card) {
    if (card_device != NULL) {
        return;
    }
    ggml_backend_dev_t host = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
    GGML_ASSERT(host != NULL && "the CPU backend must be loaded before the card");
    ggml_backend_t cpu = ggml_backend_dev_init(host, NULL);
    const ggml_backend_set_n_threads_t set_threads = ggml_backend_reg_get_proc_address(
        ggml_backend_dev_backend_reg(host), "ggml_backend_set_n_threads");
    set_threads(cpu, 1);
    values_start(cpu);

    card_device = card;
    start_card = card->iface.init_backend;
    card->iface.init_backend = watch_card_start;
    start_host = host->iface.init_backend;
    host->iface.init_backend = watch_host_start;
}
