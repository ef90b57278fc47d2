/* logits_tool.c: `logits_tool MODEL [QUANT [KEY_TYPE VALUE_TYPE]]` reads 32-bit token ids from
 * standard input, runs them as one sequence, and writes every row's logits as floats. A QUANT of
 * "-" is none. With MAP_WEIGHTS in the environment, matrices stay in the file. */
#include <stdio.h>
#include <stdlib.h>

#include "base/os.h"
#include "model/model.h"
#include "support/env_devices.h"

enum { STEP_ROWS = 128 };

static error_code run_steps(executor *ex, exec_sequence *sequence, const ledger_entry *entries,
                            size_t n_tokens, error_info *err) {
    for (size_t begin = 0; begin < n_tokens; begin += STEP_ROWS) {
        const size_t n_rows = size_min(STEP_ROWS, n_tokens - begin);
        const exec_item item = {sequence,
                                {begin, begin + n_rows},
                                entries + begin,
                                .n_logits = n_rows,
                                .earlier = earlier_than(entries, begin)};
        TRY(ex->verbs->reserve(ex, sequence, begin + n_rows, err));
        TRY(ex->verbs->step(ex, &item, 1, NULL, NULL, err));
        for (size_t row = 0; row < n_rows; row++) {
            fwrite(ex->verbs->logits(ex, 0, row), sizeof(float), ex->n_vocab, stdout);
        }
        ex->verbs->commit(ex, sequence, n_rows);
    }
    return ERROR_NONE;
}

static error_code run(arena *mem, const model *m, char **cache_types, error_info *err) {
    str input;
    TRY(os_read_whole(mem, "/dev/stdin", &input, err));
    const size_t n_tokens = input.len / sizeof(ledger_entry);
    const exec_limits limits = {.n_threads = 2,
                                .max_sequences = 1,
                                .resident_bytes = getenv("MAP_WEIGHTS") != NULL,
                                .max_step_rows = STEP_ROWS,
                                .max_step_logits = STEP_ROWS,
                                .context_tokens = n_tokens,
                                .key_type = cache_type_named(cache_types[0]),
                                .value_type = cache_type_named(cache_types[1])};
    executor *ex = NULL;
    exec_select *where = NULL;
    TRY(env_devices_create(&(placement_request){model_program(m), .limits = limits}, &where, &ex,
                           err));
    exec_sequence *sequence = NULL;
    error_code code = ex->verbs->sequence_create(ex, &sequence, err);
    if (code == ERROR_NONE) {
        code = run_steps(ex, sequence, (const ledger_entry *)input.ptr, n_tokens, err);
        ex->verbs->sequence_destroy(ex, sequence);
    }
    ex->verbs->destroy(ex);
    exec_select_close(where);
    return code;
}

int main(int argc, char **argv) {
    arena *mem = arena_create();
    ASSERT(argc >= 2 && mem != NULL);
    error_info err;
    model *m = NULL;
    const char *quant = argc > 2 && strcmp(argv[2], "-") != 0 ? argv[2] : NULL;
    error_code code = model_open(argv[1], quant, &m, &err);
    if (code == ERROR_NONE) {
        code = run(mem, m, argc == 5 ? argv + 3 : (char *[]){"f16", "f16"}, &err);
    }
    model_close(m);
    arena_destroy(mem);
    if (code != ERROR_NONE) {
        fprintf(stderr, "%s\n", err.message);
        return 2;
    }
    return 0;
}
