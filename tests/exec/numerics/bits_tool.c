/* bits_tool.c: runs a fixed sequence through the native executor, and writes all that the numerics
 * version stands for: the files "logits", "span" and "checkpoint". It prints the state format.
 *
 *   bits_tool MODEL QUANT KEY_TYPE VALUE_TYPE N_TOKENS
 *
 * A QUANT of "-" is none. A model with an MTP head keeps features, which are part of the span. */
#include <stdio.h>
#include <stdlib.h>

#include "base/mem.h"
#include "exec/cpu/cpu.h"
#include "model/drafters/draft_model.h"

enum { STEP_ROWS = 50 };

static void append(const char *path, const void *bytes, size_t n_bytes) {
    FILE *file = fopen(path, "ab");
    ASSERT(file != NULL);
    const size_t n_written = fwrite(bytes, 1, n_bytes, file);
    const int closed = fclose(file);
    ASSERT(n_written == n_bytes && closed == 0);
}

static error_code write_logits(executor *ex, exec_sequence *sequence, size_t n_tokens,
                               error_info *err) {
    earlier_entries earlier = {0};
    for (size_t begin = 0; begin < n_tokens; begin += STEP_ROWS) {
        const size_t n_rows = size_min(STEP_ROWS, n_tokens - begin);
        ledger_entry entries[STEP_ROWS];
        for (size_t i = 0; i < n_rows; i++) {
            entries[i] = (ledger_entry)((begin + i) * (begin + i + 5) / 2 % ex->n_vocab);
        }
        const exec_item item = {
            sequence, {begin, begin + n_rows}, entries, .n_logits = n_rows, .earlier = earlier};
        earlier = earlier_after(earlier, entries, n_rows);
        TRY(ex->verbs->reserve(ex, sequence, item.rows.end, err));
        TRY(ex->verbs->step(ex, &item, 1, NULL, NULL, err));
        for (size_t i = 0; i < n_rows; i++) {
            append("logits", ex->verbs->logits(ex, 0, i), ex->n_vocab * sizeof(float));
        }
        ex->verbs->commit(ex, sequence, n_rows);
    }
    return ERROR_NONE;
}

static error_code write_state(executor *ex, exec_sequence *sequence, size_t n_tokens,
                              error_info *err) {
    const ledger_range all = {0, n_tokens};
    const size_t span_bytes = n_tokens * ex->entry_bytes;
    const size_t checkpoint_bytes = ex->verbs->checkpoint_export_bytes(ex, n_tokens);
    exec_span *span = NULL;
    exec_checkpoint *checkpoint = NULL;
    TRY(ex->verbs->span_capture(ex, sequence, all, &span, err));
    if (ex->needs_checkpoints) {
        TRY(ex->verbs->snapshot(ex, sequence, &checkpoint, err));
    }
    void *bytes = mem_alloc(1, span_bytes + checkpoint_bytes);
    ex->verbs->span_export(ex, span, all, bytes);
    ex->verbs->span_release(ex, span);
    append("span", bytes, span_bytes);
    if (checkpoint != NULL) {
        ex->verbs->checkpoint_export(ex, checkpoint, bytes);
        ex->verbs->checkpoint_release(ex, checkpoint);
        append("checkpoint", bytes, checkpoint_bytes);
    }
    mem_free(bytes);
    return ERROR_NONE;
}

static error_code run(model *m, const exec_limits *limits, size_t n_tokens, error_info *err) {
    const draft_model *head = NULL;
    if (draft_model_is_built_in(m)) {
        TRY(draft_model_open(m, NULL, NULL, &head, err));
    }
    executor *ex = NULL;
    exec_sequence *sequence = NULL;
    TRY(cpu_executor_create(model_program(m), limits, &ex, err));
    TRY(ex->verbs->sequence_create(ex, &sequence, err));
    TRY(write_logits(ex, sequence, n_tokens, err));
    TRY(write_state(ex, sequence, n_tokens, err));
    puts(ex->state_format);
    ex->verbs->sequence_destroy(ex, sequence);
    ex->verbs->destroy(ex);
    return ERROR_NONE;
}

int main(int argc, char **argv) {
    ASSERT(argc == 6);
    const size_t n_tokens = strtoul(argv[5], NULL, 10);
    const exec_limits limits = {
        .n_threads = 1,
        .max_sequences = 1,
        .max_step_rows = STEP_ROWS,
        .max_step_logits = STEP_ROWS,
        .context_tokens = n_tokens,
        .checkpoint_bytes = 16 << 20,
        .key_type = cache_type_named(argv[3]),
        .value_type = cache_type_named(argv[4]),
    };
    model *m = NULL;
    error_info err;
    const bool failed =
        model_open(argv[1], strcmp(argv[2], "-") != 0 ? argv[2] : NULL, &m, &err) != ERROR_NONE ||
        run(m, &limits, n_tokens, &err) != ERROR_NONE;
    if (failed) {
        fprintf(stderr, "%s\n", err.message);
    }
    model_close(m);
    return failed;
}
