/* device_pages.c: lays out the regions, exchanges the device pages that lie outside theirs, and
 * copies in runs what the exchanges move. */
#include "exec/ggml/device_pages.h"

#include "base/mem.h"

enum { UNIT_PAGES = CELL_UNIT / PAGE_CELLS };

static const uint32_t NO_REGION = UINT32_MAX;

/* Exchanges of neighbouring device pages, in which the same sides hold entries. */
typedef struct {
    size_t from, to, n_device_pages;
    bool is_from_filled, is_to_filled;
} exchange;

error_code device_pages_init(device_page_table *t, driver *devices, size_t net, const layout *l,
                             error_info *err) {
    *t = (device_page_table){.devices = devices, .net = net, .l = l};
    t->device_page_of = mem_alloc(l->n_pages, sizeof *t->device_page_of);
    t->page_in = mem_alloc(l->n_pages, sizeof *t->page_in);
    t->is_filled = mem_alloc(l->n_pages, sizeof *t->is_filled);
    t->n_holders = mem_alloc(l->n_pages, sizeof *t->n_holders);
    t->region_of = mem_alloc(l->n_pages, sizeof *t->region_of);
    t->regions = mem_alloc(l->n_pages, sizeof *t->regions);
    if (t->device_page_of == NULL || t->page_in == NULL || t->is_filled == NULL ||
        t->n_holders == NULL || t->region_of == NULL || t->regions == NULL) {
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
    mem_free(t->n_holders);
    mem_free(t->region_of);
    mem_free(t->regions);
}

static size_t laid_out_count(const device_page_table *t) {
    return t->n_regions > 0 ? t->regions[t->n_regions - 1].end : 0;
}

/* Gives regions to the pages that have none, from the list's first page on or from its last. A
 * sequence's own pages get the room that attention's padding reads anyway, if `pads`. */
static void add_regions(device_page_table *t, const page_list *list, bool is_reversed, bool pads) {
    const size_t first = t->n_regions;
    size_t n_holders = 0;
    size_t own = SIZE_MAX;
    for (size_t i = 0; i < list->end; i++) {
        const size_t page = page_id(list, is_reversed ? list->end - 1 - i : i);
        if (t->region_of[page] != NO_REGION) {
            continue;
        }
        if (t->n_holders[page] != n_holders) {
            const size_t begin = laid_out_count(t);
            n_holders = t->n_holders[page];
            own = n_holders == 1 ? t->n_regions : own;
            t->regions[t->n_regions++] = (ledger_range){begin, begin};
        }
        t->region_of[page] = (uint32_t)t->n_regions - 1;
        t->regions[t->n_regions - 1].end++;
    }
    if (pads && own != SIZE_MAX) {
        const size_t begin = t->regions[first].begin / UNIT_PAGES * UNIT_PAGES;
        const size_t n_pages = laid_out_count(t) - begin;
        const size_t n_more = layout_round_cells(n_pages * PAGE_CELLS) / PAGE_CELLS - n_pages;
        for (size_t i = own; i < t->n_regions; i++) {
            t->regions[i].begin += i > own ? n_more : 0;
            t->regions[i].end += n_more;
        }
    }
}

static bool has_begun(const device_page_table *t, const page_list *list) {
    return list->end > 0 && t->region_of[page_id(list, 0)] != NO_REGION;
}

/* Sequences that begin alike follow each other, and the first of them lies backwards. */
static void lay_out(device_page_table *t, const page_list *const *running, size_t n_running,
                    bool pads) {
    memset(t->region_of, 0xFF, t->l->n_pages * sizeof *t->region_of);
    t->n_regions = 0;
    for (size_t i = 0; i < n_running; i++) {
        if (running[i]->end == 0 || has_begun(t, running[i])) {
            continue;
        }
        add_regions(t, running[i], true, pads);
        for (size_t later = i + 1; later < n_running; later++) {
            if (has_begun(t, running[later])) {
                add_regions(t, running[later], false, pads);
            }
        }
    }
}

static error_code copy_device_pages(const device_page_table *t, size_t from, size_t to,
                                    size_t n_device_pages, error_info *err) {
    const ledger_range cells = {from * PAGE_CELLS, (from + n_device_pages) * PAGE_CELLS};
    return t->devices->verbs->move(t->devices, t->net, cells, to * PAGE_CELLS, err);
}

static error_code carry_out(const device_page_table *t, exchange x, error_info *err) {
    const size_t spare = t->l->n_pages;
    if (x.is_from_filled && x.is_to_filled) {
        TRY(copy_device_pages(t, x.to, spare, x.n_device_pages, err));
        TRY(copy_device_pages(t, x.from, x.to, x.n_device_pages, err));
        return copy_device_pages(t, spare, x.from, x.n_device_pages, err);
    }
    if (x.is_from_filled) {
        return copy_device_pages(t, x.from, x.to, x.n_device_pages, err);
    }
    return x.is_to_filled ? copy_device_pages(t, x.to, x.from, x.n_device_pages, err) : ERROR_NONE;
}

static bool continues(const device_page_table *t, const exchange *run, const exchange *next) {
    const bool needs_spare = run->is_from_filled && run->is_to_filled;
    return next->from == run->from + run->n_device_pages &&
           next->to == run->to + run->n_device_pages &&
           next->is_from_filled == run->is_from_filled && next->is_to_filled == run->is_to_filled &&
           !(needs_spare && run->n_device_pages == t->l->n_spare_pages);
}

static bool is_in(ledger_range range, size_t index) {
    return index >= range.begin && index < range.end;
}

static void swap(device_page_table *t, size_t a, size_t b) {
    const uint32_t page = t->page_in[a];
    t->page_in[a] = t->page_in[b];
    t->page_in[b] = page;
    t->device_page_of[t->page_in[a]] = (uint32_t)a;
    t->device_page_of[page] = (uint32_t)b;
}

/* A page that is in a new page's way gets the new one's place. So new pages start from the last
 * empty places, which copies nothing, and a long prompt does not push the same pages along. */
static void start_new_pages_last(device_page_table *t) {
    size_t last = t->l->n_pages;
    for (size_t at = t->l->n_pages; at-- > 0;) {
        const uint32_t page = t->page_in[at];
        if (t->region_of[page] == NO_REGION || t->is_filled[page] ||
            is_in(t->regions[t->region_of[page]], at)) {
            continue;
        }
        while (t->is_filled[t->page_in[--last]] ||
               (last != at && t->region_of[t->page_in[last]] != NO_REGION)) {
        }
        swap(t, at, last);
    }
}

/* Brings in a region's pages that are filled, or that are not, in exchange for those of others. */
static error_code gather(device_page_table *t, size_t index, bool is_filled, error_info *err) {
    const ledger_range home = t->regions[index];
    exchange run = {0};
    for (size_t from = 0, to = home.begin; from < t->l->n_pages; from++) {
        const uint32_t page = t->page_in[from];
        if (t->region_of[page] != index || t->is_filled[page] != is_filled || is_in(home, from)) {
            continue;
        }
        while (t->region_of[t->page_in[to]] == index) {
            to++;
        }
        const uint32_t other = t->page_in[to];
        const exchange next = {from, to, 1, is_filled, t->is_filled[other]};
        if (continues(t, &run, &next)) {
            run.n_device_pages++;
        } else {
            TRY(carry_out(t, run, err));
            run = next;
        }
        swap(t, from, to);
    }
    return carry_out(t, run, err);
}

error_code device_pages_arrange(device_page_table *t, const page_pool *pages,
                                const page_list *const *running, size_t n_running,
                                error_info *err) {
    for (size_t i = 0; i < pages->n_released; i++) {
        t->is_filled[pages->released[i]] = false;
    }
    memset(t->n_holders, 0, t->l->n_pages * sizeof *t->n_holders);
    for (size_t i = 0; i < n_running; i++) {
        for (size_t number = 0; number < running[i]->end; number++) {
            t->n_holders[page_id(running[i], number)]++;
        }
    }
    lay_out(t, running, n_running, true);
    if (laid_out_count(t) > t->l->n_pages) {
        lay_out(t, running, n_running, false);
    }
    for (size_t i = 0; i < t->n_regions; i++) {
        TRY(gather(t, i, true, err));
    }
    start_new_pages_last(t);
    for (size_t i = 0; i < t->n_regions; i++) {
        TRY(gather(t, i, false, err));
    }
    return ERROR_NONE;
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
