/* recurrent.c: an item's parts run one after another, each from its page to the next. */
#include "exec/cpu/recurrent.h"

static bool has_checkpoints(const workspace *ws) {
    for (size_t i = 0; i < ws->n_items; i++) {
        if (ws->items[i].n_checkpoints > 0) {
            return true;
        }
    }
    return false;
}

void recurrent_run(const workspace *ws, size_t op_index,
                   void (*run)(const workspace *ws, size_t op_index)) {
    if (!has_checkpoints(ws)) {
        run(ws, op_index);
        return;
    }
    exec_item part;
    item_start start;
    workspace view = *ws;
    view.items = &part;
    view.item_starts = &start;
    view.n_items = 1;
    for (size_t i = 0; i < ws->n_items; i++) {
        const exec_item *item = &ws->items[i];
        part = *item;
        start = ws->item_starts[i];
        for (size_t k = 0; k <= item->n_checkpoints; k++) {
            part.rows.end = k < item->n_checkpoints ? item->checkpoints[k] : item->rows.end;
            item->sequence->part = (ledger_range){k, k + 1};
            run(&view, op_index);
            start.row += ledger_range_count(part.rows);
            part.rows.begin = part.rows.end;
        }
        item->sequence->part.begin = 0;
    }
}
