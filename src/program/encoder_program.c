/* encoder_program.c: what both executors ask about an encoder's program, to cut it into slices. */
#include "program/encoder_program.h"

size_t encoder_next_attention(const encoder_program *p, size_t begin) {
    while (begin < p->prog.n_ops && p->prog.ops[begin].kind != OP_SELF_ATTENTION) {
        begin++;
    }
    return size_min(begin, p->prog.n_ops);
}

static bool is_in(operand o, size_t buffer) {
    return o.width > 0 && o.buffer == buffer;
}

/* An op that writes part of a buffer ends the life of all of it. */
static bool is_read_first(const program *prog, size_t buffer, size_t begin) {
    for (const op *o = prog->ops + begin; o < prog->ops + prog->n_ops; o++) {
        const op_info info = op_describe(o);
        for (size_t i = 0; i < MAX_OP_READS; i++) {
            if (is_in(info.reads[i], buffer)) {
                return true;
            }
        }
        if (is_in(info.writes, buffer)) {
            return false;
        }
    }
    return false;
}

bool encoder_buffer_is_kept(const encoder_program *p, size_t buffer, size_t offset) {
    bool is_kept = buffer == p->prog.logits.buffer;
    for (size_t at = encoder_next_attention(p, 0); !is_kept && at < p->prog.n_ops;
         at = encoder_next_attention(p, at + 1)) {
        is_kept = is_read_first(&p->prog, buffer, at + offset);
    }
    return is_kept;
}

double encoder_row_flops(const encoder_program *p, size_t begin, size_t end, size_t n_rows) {
    double flops = 0;
    for (const op *o = p->prog.ops + begin; o < p->prog.ops + end; o++) {
        const size_t depth = o->kind == OP_MATMUL           ? o->src.width
                             : o->kind == OP_SELF_ATTENTION ? 2 * n_rows
                                                            : 1;
        flops += 2.0 * (double)depth * (double)o->dst.width /
                 (double)encoder_buffer_divisor(p, o->dst.buffer);
    }
    return flops;
}
