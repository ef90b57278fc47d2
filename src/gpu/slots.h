/* slots.h: which *slot*, a page of the devices' cells, holds each page of the global pool.
 *
 * Attention reads all cells up to the last that a step needs, under a mask. So the pages of live
 * sequences are kept at the front, and those that only spans hold are moved behind them, on the
 * device. A conversation that goes on finds its pages where it left them. */
#pragma once
#include "gpu/driver.h"

typedef struct {
    driver *devices;
    size_t net;
    const layout *l;
    uint32_t *slot_of; /* by page */
    uint32_t *page_in; /* by slot */
    bool *is_filled;   /* by page: its slot holds its entries */
    bool *is_live;
    size_t n_live;
} slot_table;

MUST_USE error_code slots_init(slot_table *t, driver *devices, size_t net, const layout *l,
                               error_info *err);
void slots_free(slot_table *t);

static inline size_t page_id(const page_list *list, size_t number) {
    return list->ids[number - list->base];
}

/* To arrange: begin, name the pages of every live sequence, and end. */
void slots_begin(slot_table *t, const page_pool *pages);
void slots_keep_in_front(slot_table *t, const page_list *list);
MUST_USE error_code slots_end(slot_table *t, error_info *err);

MUST_USE error_code slots_copy_page(slot_table *t, size_t from, size_t to, error_info *err);
void slots_set_filled(slot_table *t, const page_list *list, ledger_range numbers, bool is_filled);
bool slots_are_filled(const slot_table *t, const page_list *list, ledger_range numbers);
/* The cells of as many of `entries`, from the first on, as lie side by side. */
ledger_range slots_run(const slot_table *t, const page_list *list, ledger_range entries);
