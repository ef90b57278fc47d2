/* device_pages.h: which *device page*, a run of the devices' cells, holds each page of the global
 * pool.
 *
 * Attention reads a range of cells, under a mask. So the pages of each running sequence are kept
 * side by side, one sequence after another from the front, and all others are moved out of their
 * way, on the device. Their order within a range is free: to shift a sequence by one page moves one
 * page, and a conversation that goes on alone finds its pages where it left them.
 *
 * Two sequences have what they share between them. A third that shares it spans the second too,
 * and attends through a list of its cells where the device takes one. */
#pragma once
#include "exec/ggml/driver.h"

typedef struct {
    driver *devices;
    size_t net;
    const layout *l;
    uint32_t *device_page_of; /* by page */
    uint32_t *page_in;        /* by device page */
    bool *is_filled;          /* by page: its device page holds its entries */
    /* For an arrangement. A *region* is a range of device pages for the pages that the same running
     * sequences hold. */
    uint32_t *n_holders, *region_of; /* by page */
    ledger_range *regions;
    size_t n_regions;
} device_page_table;

MUST_USE error_code device_pages_init(device_page_table *t, driver *devices, size_t net,
                                      const layout *l, error_info *err);
void device_pages_free(device_page_table *t);

static inline size_t page_id(const page_list *list, size_t number) {
    return list->ids[number - list->base];
}

/* `running` are the lists of all running sequences, in an order that lasts from step to step. */
MUST_USE error_code device_pages_arrange(device_page_table *t, const page_pool *pages,
                                         const page_list *const *running, size_t n_running,
                                         error_info *err);

MUST_USE error_code device_pages_copy_page(device_page_table *t, size_t from, size_t to,
                                           error_info *err);
void device_pages_set_filled(device_page_table *t, const page_list *list, ledger_range numbers,
                             bool is_filled);
bool device_pages_are_filled(const device_page_table *t, const page_list *list,
                             ledger_range numbers);
/* The cells of as many of `entries`, from the first on, as lie side by side. */
ledger_range device_pages_run(const device_page_table *t, const page_list *list,
                              ledger_range entries);
