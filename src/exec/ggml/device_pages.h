/* device_pages.h: which *device page*, a run of the devices' cells, holds each page of the global
 * pool.
 *
 * Attention reads all cells up to the last that a step needs, under a mask. So the pages of live
 * sequences are kept at the front, and those that only spans hold are moved behind them, on the
 * device. A conversation that goes on finds its pages where it left them. */
#pragma once
#include "exec/ggml/driver.h"

typedef struct {
    driver *devices;
    size_t net;
    const layout *l;
    uint32_t *device_page_of; /* by page */
    uint32_t *page_in;        /* by device page */
    bool *is_filled;          /* by page: its device page holds its entries */
    bool *is_live;
    size_t n_live;
} device_page_table;

MUST_USE error_code device_pages_init(device_page_table *t, driver *devices, size_t net,
                                      const layout *l, error_info *err);
void device_pages_free(device_page_table *t);

static inline size_t page_id(const page_list *list, size_t number) {
    return list->ids[number - list->base];
}

/* To arrange: begin, name the pages of every live sequence, and end. */
void device_pages_begin(device_page_table *t, const page_pool *pages);
void device_pages_keep_in_front(device_page_table *t, const page_list *list);
MUST_USE error_code device_pages_end(device_page_table *t, error_info *err);

MUST_USE error_code device_pages_copy_page(device_page_table *t, size_t from, size_t to,
                                           error_info *err);
void device_pages_set_filled(device_page_table *t, const page_list *list, ledger_range numbers,
                             bool is_filled);
bool device_pages_are_filled(const device_page_table *t, const page_list *list,
                             ledger_range numbers);
/* The cells of as many of `entries`, from the first on, as lie side by side. */
ledger_range device_pages_run(const device_page_table *t, const page_list *list,
                              ledger_range entries);
