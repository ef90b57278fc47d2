/* cells.c: copies cells of the global pool within the devices. */
#include "exec/ggml/plugin/network.h"

enum { MAX_MOVED_CELLS = 16384 /* keeps each copy's size within 32 bits */ };

static tensor cells_as_bytes(const tensor *whole, size_t first, size_t n_cells) {
    return backends_bytes(whole->buffer, (uint8_t *)whole->data + first * whole->nb[1],
                          n_cells * whole->nb[1]);
}

void cells_move(const network *net, ledger_range from, size_t to) {
    backends_wait(net->set);
    for (; from.begin < from.end; from.begin += MAX_MOVED_CELLS, to += MAX_MOVED_CELLS) {
        const size_t n_cells = size_min(ledger_range_count(from), MAX_MOVED_CELLS);
        for (size_t i = 0; i < net->l->n_planes; i++) {
            if (net->l->planes[i].pool == POOL_GLOBAL && net->l->planes[i].width > 0) {
                ggml_backend_t backend = net->set->backends[net->l->planes[i].device];
                tensor src = cells_as_bytes(net->planes[i], from.begin, n_cells);
                tensor dst = cells_as_bytes(net->planes[i], to, n_cells);
                ggml_backend_tensor_copy_async(backend, backend, &src, &dst);
            }
        }
    }
    backends_wait(net->set);
}
