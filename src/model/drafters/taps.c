/* taps.c: copies a program's ops, with taps between its layers. */
#include "model/drafters/taps.h"

#include "model/layers/decoder.h"

enum { MAX_FUSION_OPS = 4, N_NEW_BUFFERS = 2 };

typedef struct {
    const program *old;
    size_t n_copied;
    op *ops;
    size_t n_ops;
    bool has_dropped_rows; /* OP_KEEP_OUTPUTS came too early, and was left out */
} splice;

static void add(splice *s, op o) {
    s->ops[s->n_ops++] = o;
}

/* Every row needs its feature, so until then none may be dropped. */
static void copy_with_all_rows(splice *s, size_t op_end) {
    for (; s->n_copied < op_end; s->n_copied++) {
        const op *o = &s->old->ops[s->n_copied];
        if (o->kind == OP_KEEP_OUTPUTS) {
            s->has_dropped_rows = true;
        } else {
            add(s, *o);
        }
    }
}

static void add_norm(splice *s, const tap_spec *spec, const tensor_info *weight, operand x) {
    if (weight != NULL) {
        add(s, (op){OP_NORM, x, x, .norm = {NORM_RMS, x.width, spec->epsilon, weight}});
    }
}

static void add_taps(splice *s, const model_facts *facts, const tap_spec *spec, operand taps) {
    const operand residual = facts->outline->residual;
    const operand streams = facts->outline->streams;
    for (size_t layer = 0; layer <= facts->n_layers; layer++) {
        for (size_t i = 0; i < spec->n_taps; i++) {
            if (spec->layers[i] == layer) {
                const operand tap = {taps.buffer, i * residual.width, residual.width};
                copy_with_all_rows(s, facts->outline->layer_begins[layer]);
                add(s, streams.width > 0 ? (op){OP_MERGE, tap, .src = streams}
                                         : (op){OP_COPY, tap, residual,
                                                .copy = {residual.width, residual.width}});
            }
        }
    }
}

error_code taps_insert(arena *mem, const model_facts *facts, const tap_spec *spec, program *prog,
                       error_info *err) {
    op *ops = arena_alloc(mem, prog->n_ops + spec->n_taps + MAX_FUSION_OPS, sizeof *ops);
    size_t *widths = arena_alloc(mem, prog->n_buffers + N_NEW_BUFFERS, sizeof *widths);
    if (ops == NULL || widths == NULL) {
        return error_memory(err);
    }
    memcpy(widths, prog->buffer_widths, prog->n_buffers * sizeof *widths);
    splice s = {prog, .ops = ops};
    operand feature;
    const bool has_streams = facts->outline->streams.width > 0;
    operand live = has_streams ? facts->outline->streams : facts->outline->residual;
    if (spec->n_taps == 0 && has_streams && !facts->outline->style.mtp_without_streams) {
        copy_with_all_rows(&s, facts->outline->layer_begins[facts->n_layers]);
        feature = live;
    } else if (spec->n_taps == 0) {
        size_t final_norm = facts->outline->layer_begins[facts->n_layers];
        final_norm += prog->ops[final_norm].kind == OP_MERGE;
        copy_with_all_rows(&s, final_norm + 1);
        feature = live = prog->ops[final_norm].dst;
    } else {
        const operand taps = {prog->n_buffers++, 0, spec->fusion.weight->dims[0]};
        feature = (operand){prog->n_buffers++, 0, spec->fusion.weight->dims[1]};
        widths[taps.buffer] = taps.width;
        widths[feature.buffer] = feature.width;
        add_taps(&s, facts, spec, taps);
        add_norm(&s, spec, spec->input_norm, taps);
        add(&s, (op){OP_MATMUL, feature, taps, .matmul = spec->fusion});
        add_norm(&s, spec, spec->norm, feature);
    }
    add(&s, (op){.kind = OP_FEATURE, .dst = feature, .src = feature});
    if (s.has_dropped_rows) {
        add(&s, (op){.kind = OP_KEEP_OUTPUTS, .dst = live, .src = live});
    }
    while (s.n_copied < prog->n_ops) {
        add(&s, prog->ops[s.n_copied++]);
    }
    prog->ops = ops;
    prog->n_ops = prog->passes[PASS_FULL].op_end = s.n_ops;
    prog->buffer_widths = widths;
    prog->feature_width = feature.width;
    return ERROR_NONE;
}
