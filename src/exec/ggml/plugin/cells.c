/* cells.c: copies rows of a pool within the devices, and between them and the host. */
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
            if (net->l->planes[i].pool == POOL_GLOBAL) {
                ggml_backend_t backend = net->set->backends[net->l->planes[i].device];
                tensor src = cells_as_bytes(net->planes[i], from.begin, n_cells);
                tensor dst = cells_as_bytes(net->planes[i], to, n_cells);
                ggml_backend_tensor_copy_async(backend, backend, &src, &dst);
            }
        }
    }
    backends_wait(net->set);
}

/* Between the pool's planes and the transfer buffer, where each plane's rows lie together. */
static void send_planes(const network *net, pool_kind kind, ledger_range rows, bool to_host) {
    uint8_t *transfer_buffer = ggml_backend_buffer_get_base(net->transfer_buffer);
    const size_t n_rows = ledger_range_count(rows);
    for (size_t i = 0; i < net->l->n_planes; i++) {
        const plane *p = &net->l->planes[i];
        ggml_backend_t backend = net->set->backends[p->device];
        uint8_t *bytes = transfer_buffer + n_rows * p->offset_bytes;
        if (p->pool == kind && to_host) {
            ggml_backend_tensor_get_async(backend, net->planes[i], bytes, rows.begin * p->row_bytes,
                                          n_rows * p->row_bytes);
        } else if (p->pool == kind) {
            ggml_backend_tensor_set_async(backend, net->planes[i], bytes, rows.begin * p->row_bytes,
                                          n_rows * p->row_bytes);
        }
    }
    backends_wait(net->set);
}

/* Between the transfer buffer and `bytes`, where each row's planes lie together. */
static void regroup(const network *net, pool_kind kind, size_t n_rows, uint8_t *bytes,
                    bool to_host) {
    const layout *l = net->l;
    uint8_t *transfer_buffer = ggml_backend_buffer_get_base(net->transfer_buffer);
    for (const plane *p = l->planes; p < l->planes + l->n_planes; p++) {
        for (size_t row = 0; p->pool == kind && row < n_rows; row++) {
            uint8_t *by_plane = transfer_buffer + n_rows * p->offset_bytes + row * p->row_bytes;
            uint8_t *by_row = bytes + row * l->row_bytes[kind] + p->offset_bytes;
            memcpy(to_host ? by_row : by_plane, to_host ? by_plane : by_row, p->row_bytes);
        }
    }
}

static void transfer_row(const network *net, pool_kind kind, size_t row, uint8_t *bytes,
                         bool to_host) {
    for (size_t i = 0; i < net->l->n_planes; i++) {
        const plane *p = &net->l->planes[i];
        if (p->pool == kind && to_host) {
            ggml_backend_tensor_get(net->planes[i], bytes + p->offset_bytes, row * p->row_bytes,
                                    p->row_bytes);
        } else if (p->pool == kind) {
            ggml_backend_tensor_set(net->planes[i], bytes + p->offset_bytes, row * p->row_bytes,
                                    p->row_bytes);
        }
    }
}

static void transfer(const network *net, pool_kind kind, ledger_range rows, uint8_t *bytes,
                     bool to_host) {
    const size_t row_bytes = net->l->row_bytes[kind];
    const size_t max_rows = ggml_backend_buffer_get_size(net->transfer_buffer) / row_bytes;
    backends_wait(net->set);
    while (rows.begin < rows.end) {
        const size_t n_rows = size_max(size_min(ledger_range_count(rows), max_rows), 1);
        const ledger_range part = {rows.begin, rows.begin + n_rows};
        if (max_rows == 0) {
            transfer_row(net, kind, rows.begin, bytes, to_host);
        } else if (to_host) {
            send_planes(net, kind, part, true);
            regroup(net, kind, n_rows, bytes, true);
        } else {
            regroup(net, kind, n_rows, bytes, false);
            send_planes(net, kind, part, false);
        }
        rows.begin = part.end;
        bytes += n_rows * row_bytes;
    }
}

void cells_read(const network *net, pool_kind kind, ledger_range rows, uint8_t *bytes) {
    transfer(net, kind, rows, bytes, true);
}

void cells_write(const network *net, pool_kind kind, ledger_range rows, const uint8_t *bytes) {
    transfer(net, kind, rows, (uint8_t *)bytes, false);
}
