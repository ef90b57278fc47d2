/* device_pages.c: exchanges device pages, and copies in runs what the exchanges move. */
#include "exec/ggml/device_pages.h"

#include "base/mem.h"

/* A filled page stays where it is while no more than this part of the front is holes. */
enum { SLACK_SHARE = 16 };

/* Exchanges of neighbouring device pages, in which the same sides hold entries. */
typedef struct {
    size_t back, front, n_device_pages;
    bool is_back_filled, is_front_filled;
} exchange;

error_code device_pages_init(device_page_table *t, driver *devices, size_t net, const layout *l,
                             error_info *err) {
    *t = (device_page_table){.devices = devices, .net = net, .l = l};
    t->device_page_of = mem_alloc(l->n_pages, sizeof *t->device_page_of);
    t->page_in = mem_alloc(l->n_pages, sizeof *t->page_in);
    t->is_filled = mem_alloc(l->n_pages, sizeof *t->is_filled);
    t->is_live = mem_alloc(l->n_pages, sizeof *t->is_live);
    if (t->device_page_of == NULL || t->page_in == NULL || t->is_filled == NULL ||
        t->is_live == NULL) {
        return error_memory(err);
    }
    for (uint32_t i = 0; i < l->n_pages; i++) {
        t->device_page_of[i] = t->page_in[i] = i;
    }
    return ERROR_NONE;
}

void device_pages_free(device_page_table *t) {
    mem_free(t->device_page_of);
    mem_free(t->page_in);
    mem_free(t->is_filled);
    mem_free(t->is_live);
}

void device_pages_begin(device_page_table *t, const page_pool *pages) {
    for (size_t i = 0; i < pages->n_released; i++) {
        t->is_filled[pages->released[i]] = false;
    }
    memset(t->is_live, 0, t->l->n_pages * sizeof *t->is_live);
    t->n_live = 0;
}

void device_pages_keep_in_front(device_page_table *t, const page_list *list) {
    for (size_t number = list->begin; number < list->end; number++) {
        t->n_live += !t->is_live[page_id(list, number)];
        t->is_live[page_id(list, number)] = true;
    }
}

static error_code copy_device_pages(const device_page_table *t, size_t from, size_t to,
                                    size_t n_device_pages, error_info *err) {
    const ledger_range cells = {from * PAGE_CELLS, (from + n_device_pages) * PAGE_CELLS};
    return t->devices->verbs->move(t->devices, t->net, cells, to * PAGE_CELLS, err);
}

static error_code carry_out(const device_page_table *t, exchange x, error_info *err) {
    const size_t spare = t->l->n_pages;
    if (x.is_back_filled && x.is_front_filled) {
        TRY(copy_device_pages(t, x.front, spare, x.n_device_pages, err));
        TRY(copy_device_pages(t, x.back, x.front, x.n_device_pages, err));
        return copy_device_pages(t, spare, x.back, x.n_device_pages, err);
    }
    if (x.is_back_filled) {
        return copy_device_pages(t, x.back, x.front, x.n_device_pages, err);
    }
    return x.is_front_filled ? copy_device_pages(t, x.front, x.back, x.n_device_pages, err)
                             : ERROR_NONE;
}

static bool continues(const device_page_table *t, const exchange *run, const exchange *next) {
    const bool needs_spare = run->is_back_filled && run->is_front_filled;
    return next->back == run->back + run->n_device_pages &&
           next->front == run->front + run->n_device_pages &&
           next->is_back_filled == run->is_back_filled &&
           next->is_front_filled == run->is_front_filled &&
           !(needs_spare && run->n_device_pages == t->l->n_spare_pages);
}

/* Moves the live pages from device page `first` on that are filled, or that are not, into the
 * holes. */
static error_code bring_forward(device_page_table *t, size_t first, bool is_filled,
                                error_info *err) {
    exchange run = {0};
    for (size_t back = first, front = 0; back < t->l->n_pages; back++) {
        const uint32_t page = t->page_in[back];
        if (!t->is_live[page] || t->is_filled[page] != is_filled) {
            continue;
        }
        while (t->is_live[t->page_in[front]]) {
            front++;
        }
        const uint32_t other = t->page_in[front];
        const exchange next = {back, front, 1, is_filled, t->is_filled[other]};
        if (continues(t, &run, &next)) {
            run.n_device_pages++;
        } else {
            TRY(carry_out(t, run, err));
            run = next;
        }
        t->page_in[front] = page;
        t->page_in[back] = other;
        t->device_page_of[page] = (uint32_t)front;
        t->device_page_of[other] = (uint32_t)back;
    }
    return carry_out(t, run, err);
}

error_code device_pages_end(device_page_table *t, error_info *err) {
    size_t n_filled = 0;
    bool is_scattered = false;
    for (size_t device_page = 0; device_page < t->l->n_pages; device_page++) {
        const size_t page = t->page_in[device_page];
        if (t->is_live[page] && t->is_filled[page]) {
            n_filled++;
            is_scattered |= device_page > t->n_live + t->n_live / SLACK_SHARE;
        }
    }
    if (is_scattered) {
        TRY(bring_forward(t, t->n_live, true, err));
    }
    return n_filled < t->n_live ? bring_forward(t, t->n_live, false, err) : ERROR_NONE;
}

error_code device_pages_copy_page(device_page_table *t, size_t from, size_t to, error_info *err) {
    t->is_filled[to] = t->is_filled[from];
    return copy_device_pages(t, t->device_page_of[from], t->device_page_of[to], 1, err);
}

void device_pages_set_filled(device_page_table *t, const page_list *list, ledger_range numbers,
                             bool is_filled) {
    for (size_t number = numbers.begin; number < numbers.end; number++) {
        t->is_filled[page_id(list, number)] = is_filled;
    }
}

bool device_pages_are_filled(const device_page_table *t, const page_list *list,
                             ledger_range numbers) {
    for (size_t number = numbers.begin; number < numbers.end; number++) {
        if (!t->is_filled[page_id(list, number)]) {
            return false;
        }
    }
    return true;
}

ledger_range device_pages_run(const device_page_table *t, const page_list *list,
                              ledger_range entries) {
    const ledger_range numbers = pages_of(entries);
    const size_t device_page = t->device_page_of[page_id(list, numbers.begin)];
    size_t end = numbers.begin + 1;
    while (end < numbers.end &&
           t->device_page_of[page_id(list, end)] == device_page + end - numbers.begin) {
        end++;
    }
    const size_t first = device_page * PAGE_CELLS + entries.begin % PAGE_CELLS;
    return (ledger_range){first, first + size_min(entries.end, end * PAGE_CELLS) - entries.begin};
}
