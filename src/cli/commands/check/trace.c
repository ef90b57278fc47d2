/* trace.c: keeps a request's log-probabilities, and compares them. */
#include "cli/commands/check/trace.h"

#include <math.h>
#include <string.h>

#include "cli/commands/request.h"

/* Fewer than are kept, so that the other engine's list still has those that it ranks lower. */
enum { COMPARED_TOP = 16 };

static bool keep_row(void *context, const ls_event *event) {
    trace *t = context;
    if (event == NULL || (event->kind != LS_EVENT_TOKEN && event->kind != LS_EVENT_SCORE)) {
        return true;
    }
    if (event->kind == LS_EVENT_TOKEN) {
        t->tokens[t->n_tokens++] = event->token;
    }
    t->n_top = size_min(t->n_top, event->n_top);
    for (size_t rank = 0; rank < event->n_top; rank++) {
        t->top[t->n_rows][rank] = event->top[rank];
    }
    t->n_rows++;
    return true;
}

error_code trace_record(arena *mem, ls_engine *engine, ls_request_options options, trace *out,
                        error_info *err) {
    trace t = {
        .tokens = arena_alloc(mem, options.n_prompt + options.max_tokens, sizeof *t.tokens),
        .n_tokens = options.n_prompt,
        .top = arena_alloc(mem, options.n_scored + options.max_tokens, sizeof *t.top),
        .n_top = TRACE_TOP,
    };
    if (t.tokens == NULL || t.top == NULL) {
        return error_memory(err);
    }
    memcpy(t.tokens, options.prompt, options.n_prompt * sizeof *t.tokens);
    options.n_top_logprobs = TRACE_TOP;
    TRY(request_run(engine, &options, keep_row, &t, &t.usage, err));
    *out = t;
    return ERROR_NONE;
}

error_code trace_repeat(arena *mem, ls_engine *engine, const trace *other, trace *out,
                        error_info *err) {
    ls_request_options options;
    ls_request_options_init(engine, &options);
    options.prompt = other->tokens;
    options.n_prompt = other->n_tokens;
    options.n_scored = other->n_rows;
    options.max_tokens = 0;
    options.logprobs = true;
    return trace_record(mem, engine, options, out, err);
}

/* A token that is not listed is at most as likely as the last one that is. */
static double logprob_in(const ls_logprob *top, size_t n_top, ls_token token) {
    size_t rank = 0;
    while (rank + 1 < n_top && top[rank].token != token) {
        rank++;
    }
    return top[rank].logprob;
}

static ls_token best_token(const trace *t, size_t row) {
    return t->n_top > 0 ? t->top[row][0].token : t->tokens[t->n_tokens - t->n_rows + row];
}

static double row_difference(const trace *reference, const trace *other, size_t row) {
    const ls_logprob *top = reference->top[row];
    if (other->n_top == 0) {
        return top->logprob - logprob_in(top, reference->n_top, best_token(other, row));
    }
    const size_t n_compared = size_min(COMPARED_TOP, reference->n_top);
    double sum = 0;
    for (const ls_logprob *p = top; p < top + n_compared; p++) {
        sum += fabs(p->logprob - logprob_in(other->top[row], other->n_top, p->token));
    }
    return isfinite(sum) ? sum / (double)n_compared : INFINITY;
}

trace_difference trace_compare(const trace *reference, const trace *other) {
    ASSERT(reference->n_rows == other->n_rows);
    trace_difference d = {0};
    for (size_t row = 0; row < other->n_rows; row++) {
        const double difference = row_difference(reference, other, row);
        d.n_same_best += best_token(reference, row) == best_token(other, row);
        d.mean += difference / (double)other->n_rows;
        d.worst = fmax(d.worst, difference);
    }
    return d;
}
