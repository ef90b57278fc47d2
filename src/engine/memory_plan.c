/* memory_plan.c: gives out memory in order of need: the least that can run, a few checkpoints, a
 * context for an agent, the weights, more context and checkpoints, and the RAM tier. */
#include "engine/memory_plan.h"

#include <stdio.h>

#include "base/log.h"

enum {
    DEFAULT_MARGIN_BYTES = 1024 * MIB,
    /* A context that is cut to fit is a multiple of the first, and at least the second. */
    CONTEXT_UNIT_TOKENS = 256,
    SHORT_CONTEXT_TOKENS = 4096,
    /* An agent's first prompt is tens of thousands of tokens, so this much comes before weights. */
    AGENT_CONTEXT_TOKENS = 65536,
    /* With fewer, a conversation is computed again so often that mapped weights cost less. */
    VITAL_CHECKPOINTS = 4,
    /* More save only part of an edit's cost, while the RAM tier saves whole conversations. */
    AMPLE_CHECKPOINTS = 32,
    /* State may have these parts of the budget, even if weights then stay mapped. */
    CONTEXT_SHARE = 8,
    CHECKPOINT_SHARE = 16,
    FEWEST_RESIDENT_BYTES = 1, /* as 0 sets no limit */
};

static size_t plus(size_t a, size_t b) {
    return a > SIZE_MAX - b ? SIZE_MAX : a + b;
}

static size_t less(size_t a, size_t b) {
    return a - size_min(a, b);
}

static double mib(size_t n_bytes) {
    return (double)n_bytes / MIB;
}

static size_t budget_of(const memory_request *r, const memory_plan *p) {
    return less(r->free_bytes, p->margin_bytes);
}

/* What no context or checkpoint takes, nor the model's weights. */
static size_t fixed_bytes(const memory_plan *p) {
    return plus(plus(p->sizes.scratch_bytes, p->sizes.companion_bytes), p->encoder_bytes);
}

static size_t all_but_weights(const memory_plan *p) {
    return plus(plus(fixed_bytes(p), p->sizes.state_bytes),
                plus(p->limits.checkpoint_bytes, p->buffer_bytes));
}

/* All but the RAM tier. */
static size_t total_of(const memory_plan *p) {
    return plus(p->sizes.weights_bytes, all_but_weights(p));
}

static void set_checkpoints(memory_plan *p, size_t n_wanted, size_t room_bytes) {
    const size_t each_bytes = p->sizes.one_checkpoint_bytes;
    p->n_checkpoints = each_bytes > 0 ? size_min(n_wanted, room_bytes / each_bytes) : 0;
    p->limits.checkpoint_bytes = p->n_checkpoints * each_bytes;
}

/* As many as fit under `ceiling_bytes`, beside all else in the plan. */
static void fit_checkpoints(const memory_request *r, memory_plan *p, size_t n_wanted,
                            size_t ceiling_bytes) {
    p->limits.checkpoint_bytes = 0;
    set_checkpoints(p, n_wanted, size_min(r->checkpoint_bytes, less(ceiling_bytes, total_of(p))));
}

/* Measures the plan anew, with the number of checkpoints that it has. */
static error_code resize(const memory_request *r, memory_plan *p, size_t context_tokens,
                         size_t resident_bytes, error_info *err) {
    p->limits.context_tokens = context_tokens;
    p->limits.resident_bytes = resident_bytes;
    p->limits.max_step_rows =
        size_min(r->limits.max_step_rows, size_max(context_tokens, r->limits.max_step_logits));
    TRY(r->measure(r->model, &p->limits, &p->sizes, err));
    set_checkpoints(p, p->n_checkpoints, r->checkpoint_bytes);
    if (r->buffer_bytes > 0) {
        /* A checkpoint is written and read whole. */
        p->unwritten_bytes = size_max(r->buffer_bytes, p->sizes.one_checkpoint_bytes);
        p->buffer_bytes = plus(p->unwritten_bytes, p->sizes.one_checkpoint_bytes);
    }
    return ERROR_NONE;
}

/* Lengthens the context, at most to what was wanted, while the plan stays under the ceiling. */
static error_code grow_context(const memory_request *r, memory_plan *p, size_t max_tokens,
                               size_t ceiling_bytes, error_info *err) {
    size_t n_fitting = p->limits.context_tokens;
    size_t n_too_many = size_max(n_fitting, size_min(max_tokens, r->limits.context_tokens)) + 1;
    while (n_too_many - n_fitting > 1) {
        const size_t n_tried = n_fitting + (n_too_many - n_fitting) / 2;
        TRY(resize(r, p, n_tried, p->limits.resident_bytes, err));
        *(total_of(p) <= ceiling_bytes ? &n_fitting : &n_too_many) = n_tried;
    }
    if (n_fitting < r->limits.context_tokens) {
        n_fitting -= n_fitting % CONTEXT_UNIT_TOKENS;
    }
    return resize(r, p, n_fitting, p->limits.resident_bytes, err);
}

/* Mapped weights are read through the page cache, which gets as much of the room as the weights
 * lack, and at most half. */
static error_code map_weights(const memory_request *r, memory_plan *p, size_t weights_bytes,
                              size_t room_bytes, error_info *err) {
    const size_t page_cache_bytes = size_min(room_bytes / 2, less(weights_bytes, room_bytes));
    const size_t resident_bytes = size_max(room_bytes - page_cache_bytes, FEWEST_RESIDENT_BYTES);
    return resize(r, p, p->limits.context_tokens, resident_bytes, err);
}

static error_code refuse(const memory_request *r, const memory_plan *p, error_info *err) {
    return error_set(
        err, ERROR_MEMORY,
        "a context of %zu tokens does not fit in memory: it needs %.0f MiB (state %.0f, weights "
        "%.0f, buffers and drafter %.0f), and %.0f MiB are free, of which %.0f are to stay free; "
        "%s%s, or turn "
        "the check off with --fit off",
        p->limits.context_tokens, mib(total_of(p)), mib(p->sizes.state_bytes),
        mib(p->sizes.weights_bytes), mib(plus(fixed_bytes(p), p->buffer_bytes)), mib(r->free_bytes),
        mib(p->margin_bytes),
        r->limits.no_mapping ? "drop --no-mmap, lower -c or -fitt"
                             : "lower -c or -fitt, quantise the cache with -ctk and -ctv",
        p->encoder_bytes > 0 ? ", do without images with --no-mmproj" : "");
}

/* The least that can run, and the vital checkpoints. With a short context and mapped weights there
 * is nothing left to give up, so they may take from the margin. */
static error_code plan_least(const memory_request *r, memory_plan *p, error_info *err) {
    const size_t n_tokens =
        size_min(r->limits.context_tokens, r->may_shorten ? SHORT_CONTEXT_TOKENS : SIZE_MAX);
    TRY(resize(r, p, n_tokens, FEWEST_RESIDENT_BYTES, err));
    const bool is_least = n_tokens <= SHORT_CONTEXT_TOKENS && !r->limits.no_mapping;
    const size_t ceiling_bytes = is_least ? r->free_bytes : budget_of(r, p);
    if (total_of(p) > ceiling_bytes) {
        return refuse(r, p, err);
    }
    fit_checkpoints(r, p, size_min(r->n_checkpoints, VITAL_CHECKPOINTS), ceiling_bytes);
    return ERROR_NONE;
}

/* Once checkpoints are ample, the RAM tier may have half of what is left. */
static void share_rest(const memory_request *r, memory_plan *p, size_t budget_bytes) {
    fit_checkpoints(r, p, size_min(r->n_checkpoints, AMPLE_CHECKPOINTS), budget_bytes);
    const size_t tier_bytes = size_min(r->ram_tier_bytes, (budget_bytes - total_of(p)) / 2);
    fit_checkpoints(r, p, r->n_checkpoints, budget_bytes - tier_bytes);
    p->ram_tier_bytes = size_min(r->ram_tier_bytes, budget_bytes - total_of(p));
}

/* What the context leaves for checkpoints: enough to be ample, but at most half of the rest. */
static size_t checkpoint_claim(const memory_request *r, const memory_plan *p, size_t budget_bytes) {
    memory_plan ample = *p;
    set_checkpoints(&ample, size_min(r->n_checkpoints, AMPLE_CHECKPOINTS), r->checkpoint_bytes);
    return size_min(total_of(&ample) - total_of(p), (budget_bytes - total_of(p)) / 2);
}

static error_code plan_fitted(const memory_request *r, memory_plan *p, error_info *err) {
    const size_t budget_bytes = budget_of(r, p);
    TRY(plan_least(r, p, err));
    const size_t spare_bytes = less(budget_bytes, total_of(p));
    TRY(grow_context(r, p, AGENT_CONTEXT_TOKENS, total_of(p) + spare_bytes / CONTEXT_SHARE, err));
    memory_plan resident = *p;
    TRY(resize(r, &resident, p->limits.context_tokens, 0, err));
    if (total_of(&resident) > budget_bytes) {
        const size_t lacking_bytes = total_of(&resident) - budget_bytes;
        fit_checkpoints(r, p, r->n_checkpoints,
                        total_of(p) + size_min(spare_bytes / CHECKPOINT_SHARE, lacking_bytes));
        return map_weights(r, p, resident.sizes.weights_bytes,
                           less(budget_bytes, all_but_weights(p)), err);
    }
    *p = resident;
    TRY(grow_context(r, p, SIZE_MAX, budget_bytes - checkpoint_claim(r, p, budget_bytes), err));
    share_rest(r, p, budget_bytes);
    return ERROR_NONE;
}

/* Weights that would not fit even beside an empty context still stay mapped. */
static error_code plan_as_asked(const memory_request *r, memory_plan *p, error_info *err) {
    p->n_checkpoints = r->n_checkpoints;
    p->ram_tier_bytes = r->ram_tier_bytes;
    TRY(resize(r, p, r->limits.context_tokens, 0, err));
    const size_t room_bytes = less(r->free_bytes, fixed_bytes(p));
    return p->sizes.weights_bytes > room_bytes
               ? map_weights(r, p, p->sizes.weights_bytes, room_bytes, err)
               : ERROR_NONE;
}

error_code memory_plan_make(const memory_request *request, memory_plan *out, error_info *err) {
    memory_plan plan = {.limits = request->limits, .encoder_bytes = request->encoder_bytes};
    if (request->fit) {
        plan.margin_bytes = request->margin_bytes != MEMORY_MARGIN_AUTOMATIC
                                ? request->margin_bytes
                                : size_min(request->free_bytes / 8, DEFAULT_MARGIN_BYTES);
    }
    TRY((request->fit ? plan_fitted : plan_as_asked)(request, &plan, err));
    *out = plan;
    return ERROR_NONE;
}

static void log_row(const char *what, size_t n_bytes, const char *remark) {
    if (n_bytes == MEMORY_UNLIMITED) {
        log_write(LOG_INFO, "  %-16s %14s", what, "no limit");
    } else {
        log_write(LOG_INFO, "  %-16s %10.1f MiB%s%s", what, mib(n_bytes),
                  remark[0] != '\0' ? "  " : "", remark);
    }
}

static void log_table(const memory_request *r, const memory_plan *p) {
    char remark[96];
    log_write(LOG_INFO, "memory: %.0f MiB are free, and %.0f are to stay free", mib(r->free_bytes),
              mib(p->margin_bytes));
    log_row("weights", p->sizes.weights_bytes, "");
    if (p->sizes.mapped_bytes > 0) {
        log_row("mapped weights", p->sizes.mapped_bytes, "read from the file as needed");
    }
    log_row("scratch", p->sizes.scratch_bytes, "");
    snprintf(remark, sizeof remark, "for %zu tokens, taken as it is used",
             p->limits.context_tokens);
    log_row("context", p->sizes.state_bytes, remark);
    if (p->sizes.one_checkpoint_bytes > 0) {
        snprintf(remark, sizeof remark, "for %zu of %.1f MiB, taken as they are made",
                 p->n_checkpoints, mib(p->sizes.one_checkpoint_bytes));
        log_row("checkpoints", p->limits.checkpoint_bytes, remark);
    }
    if (p->sizes.companion_bytes > 0) {
        log_row("drafter", p->sizes.companion_bytes, "its context is taken as it is used");
    }
    if (p->encoder_bytes > 0) {
        log_row("image encoder", p->encoder_bytes, "taken when images come");
    }
    log_row("RAM tier", p->ram_tier_bytes, p->ram_tier_bytes > 0 ? "taken as it is used" : "off");
    if (p->buffer_bytes > 0) {
        log_row("disk buffer", p->buffer_bytes, "");
    }
}

void memory_plan_log(const memory_request *request, const memory_plan *plan) {
    log_table(request, plan);
    if (plan->limits.context_tokens < request->limits.context_tokens) {
        log_write(LOG_INFO, "the context is lowered from %zu to %zu tokens, to fit in memory",
                  request->limits.context_tokens, plan->limits.context_tokens);
    }
    if (plan->ram_tier_bytes < request->ram_tier_bytes &&
        request->ram_tier_bytes != MEMORY_UNLIMITED) {
        log_write(LOG_INFO, "--cache-ram is lowered from %.0f to %.0f MiB, to fit in memory",
                  mib(request->ram_tier_bytes), mib(plan->ram_tier_bytes));
    }
    if (plan->sizes.one_checkpoint_bytes > 0 && plan->n_checkpoints < request->n_checkpoints) {
        const bool is_scarce = plan->n_checkpoints < 2 * (size_t)VITAL_CHECKPOINTS;
        log_write(is_scarce ? LOG_WARNING : LOG_INFO,
                  "there is room for %zu checkpoints, not %zu%s", plan->n_checkpoints,
                  request->n_checkpoints,
                  is_scarce ? ", so side requests may cost a conversation its cache; lower -c or "
                              "-np, or quantise the cache"
                            : "");
    }
    if (plan->limits.resident_bytes > 0 && plan->sizes.mapped_bytes > 0) {
        log_write(LOG_WARNING,
                  "the weights do not fit in memory: %.1f MiB stay mapped, which is slower; the "
                  "context has %.1f MiB, which -c, -np, -ub, -ctk and -ctv can lower",
                  mib(plan->sizes.mapped_bytes), mib(plan->sizes.state_bytes));
    }
    if (total_of(plan) > budget_of(request, plan)) {
        log_write(LOG_WARNING,
                  "a full context of %zu tokens needs %.0f MiB in all; %.0f MiB are free, and %.0f "
                  "were to stay free",
                  plan->limits.context_tokens, mib(total_of(plan)), mib(request->free_bytes),
                  mib(plan->margin_bytes));
    }
}
