/* twin_tool.c: drives the native executor and the one that support/env_devices.h names through the
 * same seeded life, and prints as JSON how far their logits lie apart.
 *
 *   twin_tool MODEL QUANT KEY_TYPE VALUE_TYPE N_STEPS [SEED]
 *
 * Three sequences take steps together, with drafts that are partly kept and steps that are aborted.
 * They are saved, end, and come back from spans or bytes, several from one, in a context so small
 * that pages keep changing places. Both executors must give every verb the same answer. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/mem.h"
#include "base/random.h"
#include "exec/cpu/cpu.h"
#include "model/model.h"
#include "support/env_devices.h"

enum { N_LANES = 3, N_SAVED = 4, MAX_ROWS = 90, MAX_LOGITS = 6, CONTEXT_TOKENS = 1536 };

typedef struct {
    exec_sequence *sequences[2];
    size_t n_tokens;
} lane;

typedef struct {
    exec_span *spans[2];
    exec_checkpoint *checkpoints[2];
    size_t n_tokens; /* 0 while it is empty */
} saved;

typedef struct {
    executor *twins[2];
    lane lanes[N_LANES];
    saved saves[N_SAVED];
    uint64_t seed;
    error_info err;
    float *errors; /* of each row: the root mean square of the difference, over that of the row */
    size_t n_errors, n_resumed, n_cut;
} rig;

static size_t draw(rig *r, size_t bound) {
    return (size_t)(random_next(&r->seed) % bound);
}

static void must(const rig *r, error_code code) {
    if (code != ERROR_NONE) {
        fprintf(stderr, "%s\n", r->err.message);
        exit(2);
    }
}

static void renew(rig *r, lane *l) {
    for (size_t t = 0; t < 2; t++) {
        executor *ex = r->twins[t];
        ex->verbs->sequence_destroy(ex, l->sequences[t]);
        must(r, ex->verbs->sequence_create(ex, &l->sequences[t], &r->err));
    }
    l->n_tokens = 0;
}

static void forget(rig *r, saved *s) {
    for (size_t t = 0; t < 2; t++) {
        r->twins[t]->verbs->span_release(r->twins[t], s->spans[t]);
        r->twins[t]->verbs->checkpoint_release(r->twins[t], s->checkpoints[t]);
    }
    *s = (saved){0};
}

static void save(rig *r, const lane *l, saved *s) {
    forget(r, s);
    s->n_tokens = l->n_tokens;
    for (size_t t = 0; t < 2 && l->n_tokens > 0; t++) {
        executor *ex = r->twins[t];
        const ledger_range all = {0, l->n_tokens};
        must(r, ex->verbs->span_capture(ex, l->sequences[t], all, &s->spans[t], &r->err));
        if (ex->needs_checkpoints) {
            must(r, ex->verbs->snapshot(ex, l->sequences[t], &s->checkpoints[t], &r->err));
        }
    }
}

static error_code through_bytes(rig *r, size_t t, exec_sequence *sequence, saved *s, size_t n) {
    executor *ex = r->twins[t];
    const executor_verbs *verbs = ex->verbs;
    uint8_t *bytes = mem_alloc(1, n * ex->entry_bytes + verbs->checkpoint_export_bytes(ex, n));
    verbs->span_export(ex, s->spans[t], (ledger_range){0, n}, bytes);
    error_code code = verbs->import(ex, sequence, bytes, n / 2, &r->err);
    if (code == ERROR_NONE) {
        code = verbs->import(ex, sequence, bytes + n / 2 * ex->entry_bytes, n - n / 2, &r->err);
    }
    if (ex->needs_checkpoints) {
        verbs->checkpoint_export(ex, s->checkpoints[t], bytes);
        verbs->checkpoint_release(ex, s->checkpoints[t]);
        must(r, verbs->checkpoint_import(ex, bytes, n, &s->checkpoints[t], &r->err));
    }
    mem_free(bytes);
    return code;
}

static void resume(rig *r, lane *l, saved *s) {
    renew(r, l);
    if (s->n_tokens == 0) {
        return;
    }
    const size_t n = r->twins[0]->needs_checkpoints ? s->n_tokens : 1 + draw(r, s->n_tokens);
    const bool copies = draw(r, 3) == 0;
    error_code codes[2];
    for (size_t t = 0; t < 2; t++) {
        executor *ex = r->twins[t];
        codes[t] = copies ? through_bytes(r, t, l->sequences[t], s, n)
                          : ex->verbs->attach(ex, l->sequences[t], s->spans[t], n, &r->err);
        if (codes[t] == ERROR_NONE && ex->needs_checkpoints) {
            must(r, ex->verbs->restore(ex, l->sequences[t], s->checkpoints[t], &r->err));
        }
    }
    ASSERT(codes[0] == codes[1]);
    l->n_tokens = n;
    r->n_resumed++;
    if (codes[0] != ERROR_NONE) {
        renew(r, l);
    }
}

static bool reserve(rig *r, const lane *l, size_t n_tokens) {
    error_code codes[2] = {ERROR_MEMORY, ERROR_MEMORY};
    for (size_t t = 0; t < 2 && n_tokens <= CONTEXT_TOKENS; t++) {
        codes[t] = r->twins[t]->verbs->reserve(r->twins[t], l->sequences[t], n_tokens, &r->err);
    }
    ASSERT(codes[0] == codes[1]);
    return codes[0] == ERROR_NONE;
}

static void compare(rig *r, size_t item, size_t index) {
    const float *wanted = r->twins[0]->verbs->logits(r->twins[0], item, index);
    const float *got = r->twins[1]->verbs->logits(r->twins[1], item, index);
    double difference = 0;
    double size = 0;
    for (size_t i = 0; i < r->twins[0]->n_vocab; i++) {
        difference += (double)(got[i] - wanted[i]) * (got[i] - wanted[i]);
        size += (double)wanted[i] * wanted[i];
    }
    r->errors[r->n_errors++] = isfinite(difference) ? (float)sqrt(difference / size) : 1e9f;
}

static exec_item draw_item(rig *r, const lane *l, ledger_entry *entries) {
    const size_t kind = draw(r, 3);
    const size_t n_rows = kind == 0 ? 1 : 1 + draw(r, kind == 1 ? MAX_LOGITS : MAX_ROWS);
    for (size_t i = 0; i < n_rows; i++) {
        entries[i] = (ledger_entry)draw(r, r->twins[0]->n_vocab);
    }
    /* Both twins get the same, which is all that matters here. */
    const earlier_entries earlier = {MAX_NGRAM_TOKENS - 1, {entries[n_rows - 1], entries[0], 1}};
    return (exec_item){.rows = {l->n_tokens, l->n_tokens + n_rows},
                       .earlier = earlier,
                       .entries = entries,
                       .n_drafts = kind == 1 ? n_rows - 1 : 0,
                       .n_logits = kind < 2 ? n_rows : size_min(draw(r, 3), n_rows)};
}

static void step(rig *r) {
    ledger_entry entries[N_LANES][MAX_ROWS];
    exec_item items[N_LANES];
    lane *lanes[N_LANES];
    size_t n_items = 0;
    for (size_t i = 0, first = draw(r, N_LANES), n = 1 + draw(r, N_LANES); i < n; i++) {
        lane *l = lanes[n_items] = &r->lanes[(first + i) % N_LANES];
        items[n_items] = draw_item(r, l, entries[i]);
        if (reserve(r, l, items[n_items].rows.end)) {
            n_items++;
        } else {
            renew(r, l);
        }
    }
    for (size_t t = 0; t < 2 && n_items > 0; t++) {
        for (size_t i = 0; i < n_items; i++) {
            items[i].sequence = lanes[i]->sequences[t];
        }
        mem_forbid(true);
        must(r, r->twins[t]->verbs->step(r->twins[t], items, n_items, NULL, NULL, &r->err));
        mem_forbid(false);
    }
    for (size_t i = 0; i < n_items; i++) {
        for (size_t index = 0; index < items[i].n_logits; index++) {
            compare(r, i, index);
        }
        const size_t n_rejected = draw(r, items[i].n_drafts + 1);
        const size_t n_kept = draw(r, 12) > 0 ? ledger_range_count(items[i].rows) - n_rejected : 0;
        for (size_t t = 0; t < 2; t++) {
            r->twins[t]->verbs->commit(r->twins[t], lanes[i]->sequences[t], n_kept);
        }
        lanes[i]->n_tokens += n_kept;
        r->n_cut += n_kept > 0 && n_rejected > 0;
    }
}

static void live(rig *r, size_t n_steps) {
    for (size_t i = 0; i < N_LANES; i++) {
        renew(r, &r->lanes[i]);
    }
    for (size_t i = 0; i < n_steps; i++) {
        step(r);
        if (draw(r, 3) == 0) {
            save(r, &r->lanes[draw(r, N_LANES)], &r->saves[draw(r, N_SAVED)]);
        }
        if (draw(r, 4) == 0) {
            resume(r, &r->lanes[draw(r, N_LANES)], &r->saves[draw(r, N_SAVED)]);
        }
    }
    for (size_t i = 0; i < N_SAVED; i++) {
        forget(r, &r->saves[i]);
    }
    for (size_t i = 0; i < 2 * N_LANES; i++) {
        r->twins[i % 2]->verbs->sequence_destroy(r->twins[i % 2], r->lanes[i / 2].sequences[i % 2]);
    }
}

static int ascending(const void *a, const void *b) {
    return (*(const float *)a > *(const float *)b) - (*(const float *)a < *(const float *)b);
}

int main(int argc, char **argv) {
    ASSERT(argc == 6 || argc == 7);
    log_set_level(os_env("TEST_VERBOSE") != NULL ? LOG_DEBUG : LOG_WARNING);
    const size_t n_steps = strtoul(argv[5], NULL, 10);
    rig r = {.seed = argc == 7 ? strtoul(argv[6], NULL, 10) : 1,
             .errors = mem_alloc(n_steps * N_LANES * MAX_LOGITS, sizeof(float))};
    model *m = NULL;
    must(&r, model_open(argv[1], strcmp(argv[2], "-") != 0 ? argv[2] : NULL, &m, &r.err));
    placement_request request = {
        model_program(m),
        .limits = {.n_threads = model_facts_of(m)->n_layers > 8 ? os_usable_cores() : 1,
                   .max_sequences = N_LANES,
                   .max_step_rows = N_LANES * MAX_ROWS,
                   .max_step_logits = N_LANES * MAX_LOGITS,
                   .context_tokens = CONTEXT_TOKENS,
                   .checkpoint_bytes = (size_t)4 << 30,
                   .key_type = cache_type_named(argv[3]),
                   .value_type = cache_type_named(argv[4])}};
    exec_select *where = NULL;
    must(&r, env_devices_create(&request, &where, &r.twins[1], &r.err));
    must(&r, cpu_executor_create(request.prog, &request.limits, &r.twins[0], &r.err));
    live(&r, n_steps);

    qsort(r.errors, r.n_errors, sizeof *r.errors, ascending);
    printf(
        "{\"executor\": \"%s\", \"rows\": %zu, \"resumed\": %zu, \"cut\": %zu, \"median\": %.3g, "
        "\"ninth_decile\": %.3g, \"worst\": %.3g}\n",
        r.twins[1]->name, r.n_errors, r.n_resumed, r.n_cut, r.errors[r.n_errors / 2],
        r.errors[r.n_errors * 9 / 10], r.errors[r.n_errors - 1]);
    r.twins[0]->verbs->destroy(r.twins[0]);
    r.twins[1]->verbs->destroy(r.twins[1]);
    exec_select_close(where);
    model_close(m);
    mem_free(r.errors);
    return 0;
}
