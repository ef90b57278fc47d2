/* exact_tool.c: runs a long random sequence through the native executor in a seeded random way, and
 * prints a hash of each row's logits, or a dash where none were asked for.
 *
 *   exact_tool MODEL QUANT N_TOKENS N_THREADS SEED [KEY_TYPE VALUE_TYPE]
 *
 * Seed 0 is the plain way: full steps, alone. Other seeds mix step sizes, add a second sequence and
 * wrong drafts, abort steps, and move the state through spans, checkpoints and bytes. An odd seed
 * leaves all weights in the mapping. The hashes must not change. A QUANT of "-" is none. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/mem.h"
#include "base/random.h"
#include "exec/cpu/cpu.h"
#include "model/model.h"

enum { MAX_ROWS = 200, MAX_DRAFTS = 9, N_SIDE_ROWS = 3 };

typedef struct {
    executor *ex;
    exec_sequence *main, *side;
    size_t n_main, n_side;
    uint64_t seed;
    error_info err;
} driver;

static size_t draw(driver *d, size_t bound) {
    return (size_t)(random_next(&d->seed) % bound);
}

static void fill_entries(const driver *d, size_t first, size_t n, ledger_entry *entries) {
    for (size_t i = 0; i < n; i++) {
        entries[i] = (ledger_entry)(random_mix(first + i) % d->ex->n_vocab);
    }
}

static earlier_entries main_earlier(const driver *d) {
    ledger_entry entries[MAX_NGRAM_TOKENS];
    const size_t n_entries = size_min(d->n_main, COUNT_OF(entries));
    fill_entries(d, d->n_main - n_entries, n_entries, entries);
    return earlier_than(entries, n_entries);
}

static error_code through_bytes(driver *d, const exec_span *span, exec_checkpoint **checkpoint) {
    const executor_verbs *verbs = d->ex->verbs;
    void *bytes = mem_alloc(1, size_max(d->n_main * d->ex->entry_bytes,
                                        verbs->checkpoint_export_bytes(d->ex, d->n_main)));
    verbs->span_export(d->ex, span, (ledger_range){0, d->n_main}, bytes);
    error_code code = verbs->import(d->ex, d->main, bytes, d->n_main, &d->err);
    if (code == ERROR_NONE && *checkpoint != NULL) {
        verbs->checkpoint_export(d->ex, *checkpoint, bytes);
        verbs->checkpoint_release(d->ex, *checkpoint);
        code = verbs->checkpoint_import(d->ex, bytes, d->n_main, checkpoint, &d->err);
    }
    mem_free(bytes);
    return code;
}

static error_code move_to_a_new_sequence(driver *d) {
    const executor_verbs *verbs = d->ex->verbs;
    exec_span *span = NULL;
    exec_checkpoint *checkpoint = NULL;
    TRY(verbs->span_capture(d->ex, d->main, (ledger_range){0, d->n_main}, &span, &d->err));
    if (d->ex->needs_checkpoints) {
        TRY(verbs->snapshot(d->ex, d->main, &checkpoint, &d->err));
    }
    verbs->sequence_destroy(d->ex, d->main);
    TRY(verbs->sequence_create(d->ex, &d->main, &d->err));
    TRY(draw(d, 2) == 0 ? through_bytes(d, span, &checkpoint)
                        : verbs->attach(d->ex, d->main, span, d->n_main, &d->err));
    if (checkpoint != NULL) {
        TRY(verbs->restore(d->ex, d->main, checkpoint, &d->err));
        verbs->checkpoint_release(d->ex, checkpoint);
    }
    verbs->span_release(d->ex, span);
    return ERROR_NONE;
}

static error_code run_step(driver *d, size_t n_true, size_t n_wrong, size_t n_logits,
                           bool with_side, bool keep) {
    const executor_verbs *verbs = d->ex->verbs;
    ledger_entry entries[MAX_ROWS + MAX_DRAFTS];
    fill_entries(d, d->n_main, n_true, entries);
    fill_entries(d, draw(d, 1000), n_wrong, entries + n_true);
    /* Some true rows go as drafts, so that the commit accepts them. */
    const size_t n_right = n_wrong > 0 && n_logits > 0 ? draw(d, n_logits) : 0;
    const size_t n_side = size_min(n_true, N_SIDE_ROWS);
    const exec_item items[] = {
        {d->side,
         {d->n_side, d->n_side + n_side},
         entries,
         n_side - 1,
         .n_logits = n_side,
         .earlier = {.count = MAX_NGRAM_TOKENS - 1}},
        {d->main,
         {d->n_main, d->n_main + n_true + n_wrong},
         entries,
         n_right + n_wrong,
         .n_logits = n_logits + n_wrong,
         .earlier = main_earlier(d)},
    };
    const size_t first = with_side ? 0 : 1;
    for (size_t i = first; i < COUNT_OF(items); i++) {
        TRY(verbs->reserve(d->ex, items[i].sequence, items[i].rows.end, &d->err));
    }
    TRY(verbs->step(d->ex, items + first, COUNT_OF(items) - first, NULL, NULL, &d->err));
    for (size_t i = 0; keep && i < n_true; i++) {
        if (i < n_true - n_logits) {
            puts("-");
            continue;
        }
        const float *logits = verbs->logits(d->ex, 1 - first, i - (n_true - n_logits));
        printf("%" PRIx64 "\n", str_hash((str){(const char *)logits, 4 * d->ex->n_vocab}));
    }
    if (with_side) {
        verbs->commit(d->ex, d->side, 1);
        d->n_side++;
    }
    verbs->commit(d->ex, d->main, keep ? n_true : 0);
    d->n_main += keep ? n_true : 0;
    return ERROR_NONE;
}

static error_code drive(driver *d, size_t n_tokens) {
    static const size_t step_sizes[] = {1, 1, 2, 8, 40, MAX_ROWS};
    const bool plain = d->seed == 0;
    TRY(d->ex->verbs->sequence_create(d->ex, &d->main, &d->err));
    TRY(d->ex->verbs->sequence_create(d->ex, &d->side, &d->err));
    while (d->n_main < n_tokens) {
        const size_t most = step_sizes[draw(d, COUNT_OF(step_sizes))];
        const size_t n_true = size_min(n_tokens - d->n_main, plain ? MAX_ROWS : 1 + draw(d, most));
        if (plain) {
            TRY(run_step(d, n_true, 0, n_true, false, true));
            continue;
        }
        const size_t n_wrong = draw(d, 2) == 0 ? draw(d, MAX_DRAFTS) : 0;
        const size_t n_logits = draw(d, 4) == 0 ? draw(d, n_true) : n_true;
        const bool with_side = draw(d, 2) == 0;
        TRY(run_step(d, n_true, n_wrong, n_logits, with_side, draw(d, 10) > 0));
        if (d->n_main > 0 && draw(d, 8) == 0) {
            TRY(move_to_a_new_sequence(d));
        }
    }
    d->ex->verbs->sequence_destroy(d->ex, d->main);
    d->ex->verbs->sequence_destroy(d->ex, d->side);
    return ERROR_NONE;
}

int main(int argc, char **argv) {
    ASSERT(argc == 6 || argc == 8);
    const size_t n_tokens = strtoul(argv[3], NULL, 10);
    const size_t n_rows = MAX_ROWS + MAX_DRAFTS + N_SIDE_ROWS;
    driver d = {.seed = strtoul(argv[5], NULL, 10)};
    const exec_limits limits = {
        .n_threads = strtoul(argv[4], NULL, 10),
        .max_sequences = 2,
        .max_step_rows = n_rows,
        .max_step_logits = n_rows,
        .context_tokens = 3 * n_tokens,
        .checkpoint_bytes = 64 << 20,
        .key_type = argc == 8 ? cache_type_named(argv[6]) : CACHE_F16,
        .value_type = argc == 8 ? cache_type_named(argv[7]) : CACHE_F16,
        .resident_bytes = d.seed % 2,
    };
    model *m = NULL;
    const bool failed =
        model_open(argv[1], strcmp(argv[2], "-") != 0 ? argv[2] : NULL, &m, &d.err) != ERROR_NONE ||
        cpu_executor_create(model_program(m), &limits, &d.ex, &d.err) != ERROR_NONE ||
        drive(&d, n_tokens) != ERROR_NONE;
    if (failed) {
        fprintf(stderr, "%s\n", d.err.message);
    }
    if (d.ex != NULL) {
        d.ex->verbs->destroy(d.ex);
    }
    model_close(m);
    return failed;
}
