/* pieces.c: which node holds each run of a buffer's columns, and which runs are still needed. */
#include "exec/ggml/plugin/builder.h"

/* Backends bind a view at its offset, which some of them need to be a multiple of this. */
enum { VIEW_ALIGNMENT_BYTES = 64 };

static size_t end_of(operand o) {
    return o.offset + o.width;
}

static tensor *as_rows(const builder *b, const piece *p) {
    if ((size_t)p->values->ne[0] == p->width && p->values->ne[1] == b->n_rows) {
        return p->values;
    }
    return ggml_reshape_2d(b->ctx, builder_dense(b, p->values), (int64_t)p->width, b->n_rows);
}

static tensor *columns_of(const builder *b, const piece *p, size_t begin, size_t end) {
    tensor *rows = as_rows(b, p);
    if (end - begin == p->width) {
        return rows;
    }
    const size_t offset_bytes = (p->first_column + begin - p->place.offset) * sizeof(float);
    tensor *view =
        ggml_view_2d(b->ctx, rows, (int64_t)(end - begin), b->n_rows, rows->nb[1], offset_bytes);
    return offset_bytes % VIEW_ALIGNMENT_BYTES == 0 ? view : ggml_cont(b->ctx, view);
}

static const piece *piece_at(const builder *b, size_t buffer, size_t column) {
    const piece *p = b->pieces;
    for (; !operands_overlap(p->place, (operand){buffer, column, 1}); p++) {
        ASSERT(p + 1 < b->pieces + b->n_pieces);
    }
    return p;
}

tensor *pieces_read(builder *b, operand o) {
    tensor *joined = NULL;
    for (size_t begin = o.offset, end = 0; begin < end_of(o); begin = end) {
        const piece *p = piece_at(b, o.buffer, begin);
        end = size_min(end_of(o), end_of(p->place));
        tensor *part = columns_of(b, p, begin, end);
        joined = joined != NULL ? ggml_concat(b->ctx, joined, part, 0) : part;
    }
    return joined;
}

tensor *pieces_read_groups(builder *b, operand o, size_t group_width) {
    const piece *p = piece_at(b, o.buffer, o.offset);
    const int64_t n_groups = (int64_t)(o.width / group_width);
    if (p->place.offset == o.offset && p->place.width == o.width && p->width == o.width &&
        (size_t)p->values->ne[0] == group_width && p->values->ne[1] == n_groups) {
        return p->values;
    }
    tensor *rows = pieces_read(b, o);
    return ggml_is_contiguous(rows)
               ? ggml_reshape_3d(b->ctx, rows, (int64_t)group_width, n_groups, b->n_rows)
               : ggml_view_3d(b->ctx, rows, (int64_t)group_width, n_groups, b->n_rows,
                              group_width * sizeof(float), rows->nb[1], 0);
}

static piece part_of(piece p, size_t begin, size_t end) {
    p.first_column += begin - p.place.offset;
    p.place = (operand){p.place.buffer, begin, end - begin};
    return p;
}

static void add_piece(builder *b, piece p) {
    ASSERT(b->n_pieces < MAX_PIECES);
    b->pieces[b->n_pieces++] = p;
}

void pieces_write(builder *b, operand o, tensor *values) {
    for (size_t i = b->n_pieces; i-- > 0;) {
        const piece old = b->pieces[i];
        if (!operands_overlap(old.place, o)) {
            continue;
        }
        b->pieces[i] = b->pieces[--b->n_pieces];
        if (old.place.offset < o.offset) {
            add_piece(b, part_of(old, old.place.offset, o.offset));
        }
        if (end_of(o) < end_of(old.place)) {
            add_piece(b, part_of(old, end_of(o), end_of(old.place)));
        }
    }
    add_piece(b, (piece){o, values, o.width, 0, HOME_NONE});
}

void pieces_store(builder *b, tensor *values) {
    const op *o = builder_op(b);
    if (o->accumulate) {
        /* With the old value in the graph first, the addition follows its product or its norm at
         * once, and backends fuse the two. */
        tensor *old = builder_add(b, pieces_read(b, o->dst));
        values = as_rows(b, &(piece){.values = values, .width = o->dst.width});
        values = builder_add(b, ggml_add(b->ctx, values, old));
    }
    pieces_write(b, o->dst, values);
}

/* Whether ops from `begin` on read any of these columns before they overwrite them. */
static bool is_live(const builder *b, operand columns, size_t begin) {
    const program *prog = b->net->l->prog;
    const pass *running = &prog->passes[b->p->shape.pass];
    for (size_t i = begin; i < running->op_end && columns.width > 0; i++) {
        const op_info info = op_describe(&prog->ops[i]);
        for (size_t r = 0; r < MAX_OP_READS; r++) {
            if (operands_overlap(info.reads[r], columns)) {
                return true;
            }
        }
        if (operands_overlap(info.writes, columns)) {
            const size_t head_end = size_max(info.writes.offset, columns.offset);
            const size_t tail_begin = size_min(end_of(info.writes), end_of(columns));
            const operand head = {columns.buffer, columns.offset, head_end - columns.offset};
            const operand tail = {columns.buffer, tail_begin, end_of(columns) - tail_begin};
            return is_live(b, head, i + 1) || is_live(b, tail, i + 1);
        }
    }
    return operands_overlap(columns, prog->logits) || operands_overlap(columns, running->extra);
}

void pieces_keep_live(builder *b, size_t begin) {
    size_t n_kept = 0;
    for (size_t i = 0; i < b->n_pieces; i++) {
        const piece p = b->pieces[i];
        if (is_live(b, p.place, begin)) {
            tensor *values = columns_of(b, &p, p.place.offset, end_of(p.place));
            b->pieces[n_kept++] =
                (piece){p.place, values, p.place.width, 0, values == p.values ? p.home : HOME_NONE};
        }
    }
    b->n_pieces = n_kept;
}
