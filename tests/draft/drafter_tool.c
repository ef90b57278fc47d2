/* drafter_tool.c: `drafter_tool TARGET DRAFTER N_GENERATED MAX_DRAFTS [CONTEXT]` reads a prompt of
 * 32-bit token ids from standard input, and decodes greedily with the drafter at a fixed depth
 * until it has at least so many tokens. A DRAFTER of "-" is the target's own. Each round is a line
 * of JSON: its anchor's index, drafts, confidences, and the tokens that it gave. The first round's
 * anchor is the prompt's last token.
 *
 * In the environment:
 *   DRAFT_LOGITS    a file for the logits of every draft, as floats over the target's vocabulary
 *   TARGET_LOGITS   a file for the target's, of every token that it gave
 *   DRAFT_QUANT     the type that the drafter is quantised to
 *   AFTER_A_TWIN    each draft is the second job of its call, after one for the same ledger
 *   WRONG_TAP       a fault. With "position", each row gets the feature before its own. With
 *                   "layer", a drafter that reads the final state gets the last layer's input. */
#include <stdio.h>
#include <stdlib.h>

#include "base/os.h"
#include "engine/learned.h"
#include "model/layers/decoder.h"
#include "support/env_devices.h"

enum { STEP_ROWS = DRAFT_MAX_TOKENS + 1 };

typedef struct {
    exec_select *where;
    executor *target, *companion;
    drafter *d;
    draft_state *state, *twin;
    exec_sequence *sequence;
    ledger *l;
    FILE *dump, *target_dump;
} rig;

static const executor_verbs *true_verbs;

static error_code step_with_early_features(executor *ex, const exec_item *items, size_t n_items,
                                           bool (*cancelled)(void *context), void *context,
                                           error_info *err) {
    ASSERT(n_items == 1);
    exec_item item = *items;
    item.first_feature -= item.first_feature > 0;
    return true_verbs->step(ex, &item, 1, cancelled, context, err);
}

static void tap_earlier_position(executor *companion) {
    static executor_verbs wrong_verbs;
    true_verbs = companion->verbs;
    wrong_verbs = *true_verbs;
    wrong_verbs.step = step_with_early_features;
    companion->verbs = &wrong_verbs;
}

static void tap_earlier_layer(const model *m) {
    const model_facts *facts = model_facts_of(m);
    op *ops = (op *)model_program(m)->ops;
    const size_t begin = facts->outline->layer_begins[facts->n_layers - 1];
    const size_t end = facts->outline->layer_begins[facts->n_layers];
    ASSERT(ops[end].kind == OP_FEATURE);
    memmove(ops + begin + 1, ops + begin, (end - begin) * sizeof *ops);
    ops[begin] = (op){.kind = OP_FEATURE, .src = facts->outline->residual};
}

static bool is_wrong_tap(const char *fault) {
    const char *asked = getenv("WRONG_TAP");
    return asked != NULL && strcmp(asked, fault) == 0;
}

static FILE *open_dump(const char *variable) {
    const char *path = getenv(variable);
    return path != NULL ? fopen(path, "wb") : NULL;
}

static ledger_entry best_of(const float *logits, size_t n_vocab) {
    size_t best = 0;
    for (size_t token = 1; token < n_vocab; token++) {
        best = logits[token] > logits[best] ? token : best;
    }
    return (ledger_entry)best;
}

static error_code pick(const draft_job *job, const float *logits, error_info *err) {
    (void)err;
    const rig *r = job->context;
    if (r->dump != NULL && job->state != r->twin) {
        fwrite(logits, sizeof *logits, r->target->n_vocab, r->dump);
    }
    job->out->tokens[job->out->n_tokens] = best_of(logits, r->target->n_vocab);
    job->out->confidences[job->out->n_tokens++] = 1;
    return ERROR_NONE;
}

/* With PICK_AMONG_BEST. It writes nothing to the dump, which so shows the rows that came whole. */
static error_code pick_among(const draft_job *job, const best_logits *best, error_info *err) {
    (void)err;
    job->out->tokens[job->out->n_tokens] = best->tokens[best_of(best->logits, best->count)];
    job->out->confidences[job->out->n_tokens++] = 1;
    return ERROR_NONE;
}

static error_code run_item(const rig *r, const exec_item *item, error_info *err) {
    TRY(r->target->verbs->reserve(r->target, r->sequence, item->rows.end, err));
    return r->target->verbs->step(r->target, item, 1, NULL, NULL, err);
}

static void keep(const rig *r, size_t n_rows) {
    r->target->verbs->commit(r->target, r->sequence, n_rows);
    ledger_commit(r->l, n_rows);
}

static error_code run_prompt(const rig *r, error_info *err) {
    for (ledger_range left = ledger_pending(r->l); ledger_range_count(left) > 1;
         left = ledger_pending(r->l)) {
        const exec_item item = {
            .sequence = r->sequence,
            .rows = {left.begin, size_min(left.begin + STEP_ROWS, left.end - 1)},
            .entries = ledger_entries(r->l) + left.begin,
            .earlier = earlier_than(ledger_entries(r->l), left.begin)};
        TRY(run_item(r, &item, err));
        keep(r, ledger_range_count(item.rows));
    }
    return ERROR_NONE;
}

static void print_tokens(const char *name, const ledger_entry *tokens, size_t n_tokens) {
    printf(", \"%s\": [", name);
    for (size_t i = 0; i < n_tokens; i++) {
        printf("%s%u", i > 0 ? ", " : "", tokens[i]);
    }
    printf("]");
}

static void print_round(const ledger *l, size_t anchor, const draft *proposed) {
    printf("{\"anchor\": %zu", anchor);
    print_tokens("drafts", proposed->tokens, proposed->n_tokens);
    print_tokens("tokens", ledger_entries(l) + anchor + 1, ledger_count(l) - anchor - 1);
    printf(", \"confidences\": [");
    for (size_t i = 0; i < proposed->n_tokens; i++) {
        printf("%s%.9g", i > 0 ? ", " : "", (double)proposed->confidences[i]);
    }
    printf("]}\n");
}

static error_code run_round(rig *r, size_t max_drafts, error_info *err) {
    draft proposed = {0};
    const draft_job job = {.state = r->state,
                           .ledger = r->l,
                           .source = r->sequence,
                           .max_tokens = max_drafts,
                           .pick = pick,
                           .pick_among = getenv("PICK_AMONG_BEST") != NULL ? pick_among : NULL,
                           .context = r,
                           .out = &proposed};
    draft_job jobs[] = {job, job};
    jobs[0].state = r->twin;
    jobs[0].out = &(draft){0};
    const size_t first = r->twin == NULL;
    TRY(r->d->verbs->propose(r->d, jobs + first, COUNT_OF(jobs) - first, err));

    const size_t anchor = ledger_count(r->l) - 1;
    ledger_entry entries[STEP_ROWS] = {ledger_entries(r->l)[anchor]};
    memcpy(entries + 1, proposed.tokens, proposed.n_tokens * sizeof *entries);
    const exec_item item = {.sequence = r->sequence,
                            .rows = {anchor, anchor + 1 + proposed.n_tokens},
                            .entries = entries,
                            .earlier = earlier_than(ledger_entries(r->l), anchor),
                            .n_drafts = proposed.n_tokens,
                            .n_logits = proposed.n_tokens + 1};
    TRY(run_item(r, &item, err));
    size_t n_rows = 0;
    ledger_entry token = 0;
    do {
        const float *logits = r->target->verbs->logits(r->target, 0, n_rows++);
        if (r->target_dump != NULL) {
            fwrite(logits, sizeof *logits, r->target->n_vocab, r->target_dump);
        }
        token = best_of(logits, r->target->n_vocab);
        ledger_append(r->l, token);
    } while (n_rows <= proposed.n_tokens && token == entries[n_rows]);
    keep(r, n_rows);
    print_round(r->l, anchor, &proposed);
    return ERROR_NONE;
}

static error_code run(arena *mem, model *m, char **args, rig *r, error_info *err) {
    const draft_model *net = NULL;
    const char *path = strcmp(args[0], "-") != 0 ? args[0] : NULL;
    if (path == NULL && !draft_model_is_built_in(m)) {
        return error_set(err, ERROR_INPUT, "the model has no head that drafts");
    }
    TRY(draft_model_open(m, path, getenv("DRAFT_QUANT"), &net, err));
    if (is_wrong_tap("layer")) {
        tap_earlier_layer(m);
    }
    str input;
    TRY(os_read_whole(mem, "/dev/stdin", &input, err));
    const size_t n_prompt = input.len / sizeof(ledger_entry);
    const size_t n_wanted = n_prompt + strtoul(args[1], NULL, 10);
    const size_t n_jobs = getenv("AFTER_A_TWIN") != NULL ? 2 : 1;
    const model_drafter_options options = {
        .dm = net,
        .target = {.n_threads = 1,
                   .max_sequences = n_jobs,
                   .max_step_rows = STEP_ROWS,
                   .max_step_logits = STEP_ROWS,
                   .context_tokens = n_jobs * (n_wanted + STEP_ROWS)},
        .n_vocab = model_facts_of(m)->n_vocab,
        .context_tokens = args[3] != NULL ? strtoul(args[3], NULL, 10) : 0,
    };
    const exec_limits limits = model_drafter_limits(&options, 0);
    const learned_drafter learned = {net, options.n_vocab, options.context_tokens, NULL};
    placement_request request = {model_program(m), .limits = options.target};
    learned_place(&learned, &request);
    TRY(env_devices_create(&request, &r->where, &r->target, err));
    TRY(r->target->verbs->companion_create(r->target, net->prog, &limits, &r->companion, err));
    if (is_wrong_tap("position")) {
        tap_earlier_position(r->companion);
    }
    TRY(model_drafter_create(&options, r->companion, &r->d, err));
    TRY(ledger_create((const ledger_entry *)input.ptr, n_prompt, n_wanted + STEP_ROWS, &r->l, err));
    TRY(r->target->verbs->sequence_create(r->target, &r->sequence, err));
    TRY(r->d->verbs->state_create(r->d, r->l, &r->state, err));
    if (n_jobs > 1) {
        TRY(r->d->verbs->state_create(r->d, r->l, &r->twin, err));
    }
    TRY(run_prompt(r, err));
    while (ledger_count(r->l) < n_wanted) {
        TRY(run_round(r, size_min(strtoul(args[2], NULL, 10), DRAFT_MAX_TOKENS), err));
    }
    return ERROR_NONE;
}

static void release(const rig *r) {
    if (r->twin != NULL) {
        r->d->verbs->state_destroy(r->d, r->twin, r->l);
    }
    if (r->state != NULL) {
        r->d->verbs->state_destroy(r->d, r->state, r->l);
    }
    if (r->d != NULL) {
        r->d->verbs->destroy(r->d);
    }
    if (r->companion != NULL) {
        r->companion->verbs->destroy(r->companion);
    }
    if (r->target != NULL) {
        r->target->verbs->sequence_destroy(r->target, r->sequence);
        r->target->verbs->destroy(r->target);
    }
    exec_select_close(r->where);
    if (r->dump != NULL) {
        fclose(r->dump);
    }
    if (r->target_dump != NULL) {
        fclose(r->target_dump);
    }
    ledger_destroy(r->l);
}

int main(int argc, char **argv) {
    arena *mem = arena_create();
    ASSERT(argc >= 5 && mem != NULL);
    rig r = {.dump = open_dump("DRAFT_LOGITS"), .target_dump = open_dump("TARGET_LOGITS")};
    error_info err;
    model *m = NULL;
    error_code code = model_open(argv[1], NULL, &m, &err);
    if (code == ERROR_NONE) {
        code = run(mem, m, argv + 2, &r, &err);
    }
    release(&r);
    model_close(m);
    arena_destroy(mem);
    if (code != ERROR_NONE) {
        fprintf(stderr, "%s\n", err.message);
        return 2;
    }
    return 0;
}
