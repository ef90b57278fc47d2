/* compress_inputs.c: the sizes and the values of those inputs. */
#include "exec/ggml/plugin/compress_inputs.h"

enum {
    /* Up to so many rows, a copy of each row's chosen entries is less than a pass over all. */
    MAX_GATHERING_ROWS = 16,
    MASK_HIDES = 0xFC00, /* minus infinity */
};

static size_t cache_index_of(const op *o) {
    return o->kind == OP_COMPRESS ? o->compress.cache
           : o->kind == OP_CHOOSE ? o->choose.cache
                                  : o->attention.compressed;
}

/* Its group's range of cells has room for all its tokens. */
static size_t token_bound(const step_shape *shape, size_t item) {
    size_t group = 0;
    while (item >= attention_group_items(shape, group, shape->n_recurrences).end) {
        group++;
    }
    return ledger_range_count(shape->groups[group].cells[false][POOL_GLOBAL]);
}

compress_part compress_part_of(const network *net, const step_graphs *p, size_t op_index,
                               size_t item) {
    const program *prog = net->l->prog;
    const op *o = &prog->ops[op_index];
    compress_part part = {o, .cache = &prog->caches[cache_index_of(o)]};
    for (size_t i = 0; i <= item; i++) {
        part.first_row += part.n_rows;
        part.first_fresh += part.n_fresh;
        part.n_rows = (size_t)p->recurrences[i].n_rows;
        part.n_fresh = size_div_up(part.n_rows, part.cache->ratio) + 1;
    }
    if (o->kind == OP_COMPRESS) {
        return part;
    }
    part.n_entries =
        size_round_up(size_div_up(token_bound(&p->shape, item), part.cache->ratio), CELL_UNIT);
    const size_t budget = o->kind == OP_CHOOSE ? o->dst.width : o->attention.chosen.width;
    part.n_chosen = budget < part.n_entries ? budget : 0;
    if (o->kind == OP_ATTENTION) {
        part.gathers = part.n_chosen > 0 && part.n_rows <= MAX_GATHERING_ROWS;
        part.n_window =
            size_round_up(program_cache_of(prog, o)->window - 1 + part.n_rows, CELL_UNIT);
    }
    return part;
}

static size_t member_count(const compress_part *part) {
    return part->cache->ratio * (part->op->compress.overlaps ? 2 : 1);
}

static size_t value_count_of(const compress_part *part, compress_input kind) {
    const size_t ratio = part->cache->ratio;
    switch (kind) {
    case COMPRESS_MEMBERS:
        return part->n_fresh * 2 * member_count(part);
    case COMPRESS_POSITIONS:
        return part->n_fresh;
    case COMPRESS_SLICES:
    case COMPRESS_CELLS:
        return part->n_fresh * ratio + part->n_rows;
    case COMPRESS_ENTRIES:
        return part->n_entries * ratio / compress_piece_cells(part->cache);
    case COMPRESS_ENTRY_MASK:
        return part->n_entries * part->n_rows;
    default:
        return part->n_window * (kind == COMPRESS_WINDOW_MASK ? part->n_rows : 1);
    }
}

static bool reads_compressed(const op *o) {
    return (o->kind == OP_CHOOSE && o->choose.pooling == POOLING_DONE) ||
           (o->kind == OP_ATTENTION && o->attention.has_compressed);
}

static bool shares_input(const program *prog, const op *o, const op *other, compress_input kind) {
    if (kind >= COMPRESS_WINDOW) {
        return other->kind == OP_ATTENTION && other->attention.has_compressed &&
               program_cache_of(prog, other)->window == program_cache_of(prog, o)->window;
    }
    const bool is_alike =
        kind >= COMPRESS_ENTRIES
            ? reads_compressed(other)
            : other->kind == OP_COMPRESS && other->compress.overlaps == o->compress.overlaps;
    return is_alike &&
           prog->caches[cache_index_of(other)].ratio == prog->caches[cache_index_of(o)].ratio;
}

static size_t count_before(const builder *b, compress_input kind, size_t item_end) {
    size_t n_values = 0;
    for (size_t item = 0; item < item_end; item++) {
        const compress_part part = compress_part_of(b->net, b->p, b->index, item);
        n_values += value_count_of(&part, kind);
    }
    return n_values;
}

static bool is_mask(compress_input kind) {
    return kind == COMPRESS_ENTRY_MASK || kind == COMPRESS_WINDOW_MASK;
}

tensor *compress_input_whole(builder *b, compress_input kind) {
    const program *prog = b->net->l->prog;
    size_t first = 0;
    while (!shares_input(prog, builder_op(b), &prog->ops[first], kind)) {
        first++;
    }
    return builder_input(b, INPUT_COMPRESSED, first * N_COMPRESS_INPUTS + kind,
                         is_mask(kind) ? GGML_TYPE_F16 : GGML_TYPE_I32,
                         (int64_t)count_before(b, kind, b->p->shape.n_recurrences), 1);
}

tensor *compress_input_part(builder *b, compress_input kind, size_t item) {
    tensor *whole = compress_input_whole(b, kind);
    const compress_part part = compress_part_of(b->net, b->p, b->index, item);
    const size_t n_rows = is_mask(kind) ? part.n_rows : 1;
    const size_t width = value_count_of(&part, kind) / n_rows;
    return ggml_view_2d(b->ctx, whole, (int64_t)width, (int64_t)n_rows, width * whole->nb[0],
                        count_before(b, kind, item) * whole->nb[0]);
}

typedef struct {
    const layout *l;
    compress_part part;
    const batch_item *b;
    size_t item, begin;
} filling;

/* An unfinished entry repeats the item's last row. Nothing sees it. */
static size_t member_at(const filling *f, size_t i) {
    const size_t ratio = f->part.cache->ratio;
    const size_t n_members = member_count(&f->part);
    const size_t n_halves = n_members / ratio;
    const size_t n_kept = n_members + ratio - 1;
    const size_t half = i % n_halves;
    const size_t row = (i / n_members / 2 + half) * ratio + i % n_members / n_halves + ratio - 1 -
                       f->begin % ratio;
    const size_t first = f->part.first_row + f->item * n_kept;
    return ((first + size_min(row, n_kept + f->part.n_rows - 1)) * 2 + i / n_members % 2) *
               n_halves +
           half;
}

static size_t slice_at(const filling *f, size_t i) {
    const size_t ratio = f->part.cache->ratio;
    const size_t n_staged = f->part.n_fresh * ratio;
    return f->part.first_fresh * ratio + (i < n_staged ? i : f->begin % ratio + i - n_staged);
}

static size_t cell_at(const filling *f, size_t i) {
    const size_t n_staged = f->part.n_fresh * f->part.cache->ratio;
    return i < n_staged ? f->l->first_staging_cell + slice_at(f, i)
                        : cell_of(f->l, &f->b->own, POOL_GLOBAL, f->begin + i - n_staged);
}

static size_t piece_at(const filling *f, size_t i) {
    const size_t ratio = f->part.cache->ratio;
    const size_t n_cells = compress_piece_cells(f->part.cache);
    const size_t index = ratio + i * n_cells;
    const size_t fresh_begin = f->begin - f->begin % ratio;
    const size_t cell =
        index < fresh_begin
            ? cell_of(f->l, &f->b->own, POOL_GLOBAL, index)
            : cell_at(f, size_min(index - fresh_begin, f->part.n_fresh * ratio - n_cells));
    return cell / n_cells;
}

/* The first index that one of the item's rows sees. */
static size_t window_begin(const filling *f, size_t row) {
    const size_t n_seen = f->begin + row + 1;
    return n_seen - size_min(n_seen, program_cache_of(f->l->prog, f->part.op)->window);
}

static size_t index_at(const filling *f, compress_input kind, size_t i) {
    const size_t ratio = f->part.cache->ratio;
    switch (kind) {
    case COMPRESS_MEMBERS:
        return member_at(f, i);
    case COMPRESS_POSITIONS:
        return ledger_position(f->b->item.map, (size_max(f->begin / ratio + i, 1) - 1) * ratio);
    case COMPRESS_SLICES:
        return slice_at(f, i);
    case COMPRESS_CELLS:
        return cell_at(f, i);
    case COMPRESS_ENTRIES:
        return piece_at(f, i);
    default:
        return cell_of(f->l, &f->b->own, POOL_WINDOW,
                       size_min(window_begin(f, 0) + i, f->b->item.rows.end - 1));
    }
}

static void fill_mask(const filling *f, compress_input kind, uint16_t *out) {
    const bool is_window = kind == COMPRESS_WINDOW_MASK;
    const size_t width = is_window ? f->part.n_window : f->part.n_entries;
    for (size_t row = 0; row < f->part.n_rows; row++, out += width) {
        const size_t n_seen = f->begin + row + 1;
        const size_t begin = is_window ? window_begin(f, row) - window_begin(f, 0) : 0;
        const size_t end = is_window ? n_seen - window_begin(f, 0) : n_seen / f->part.cache->ratio;
        for (size_t i = 0; i < begin; i++) {
            out[i] = MASK_HIDES;
        }
        memset(out + begin, 0, (end - begin) * sizeof *out);
        for (size_t i = end; i < width; i++) {
            out[i] = MASK_HIDES;
        }
    }
}

void compress_inputs_fill(const network *net, const step_graphs *p, size_t which,
                          const batch_item *items, void *out) {
    const compress_input kind = (compress_input)(which % N_COMPRESS_INPUTS);
    for (size_t item = 0, at = 0; item < p->shape.n_recurrences; item++) {
        const filling f = {net->l, compress_part_of(net, p, which / N_COMPRESS_INPUTS, item),
                           &items[item], item, items[item].item.rows.begin};
        const size_t n_values = value_count_of(&f.part, kind);
        if (is_mask(kind)) {
            fill_mask(&f, kind, (uint16_t *)out + at);
        }
        for (size_t i = 0; !is_mask(kind) && i < n_values; i++) {
            ((int32_t *)out)[at + i] = (int32_t)index_at(&f, kind, i);
        }
        at += n_values;
    }
}

/* The largest steps give nearly all rows to one item, and few cells to the last. */
size_t compress_inputs_spare_bytes(const layout *l) {
    if (l->first_staging_cell == 0) {
        return 0;
    }
    const size_t n_items = l->limits.max_sequences;
    const size_t n_rows = l->limits.max_step_rows;
    return n_items * (4 * l->n_rows[POOL_GLOBAL] + 16 * MAX_COMPRESSION * N_COMPRESS_INPUTS) +
           (n_rows + n_items) * (n_items + 2 * CELL_UNIT) * sizeof(int32_t);
}
