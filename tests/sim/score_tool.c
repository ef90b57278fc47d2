/* score_tool.c: score_tool MODEL TOKENS N_TOP LENGTH...
 *
 * Computes a file of 32-bit token ids in one uninterrupted pass. For each LENGTH, in rising order,
 * it prints a line of the likeliest ids after that many tokens, each with its log-probability. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/os.h"
#include "lockstep.h"

static void must(ls_status status, const ls_error *error) {
    if (status != LS_OK) {
        fprintf(stderr, "%s\n", error->message);
        abort();
    }
}

static ls_engine *open_engine(const char *path, size_t n_tokens) {
    ls_engine_options options;
    ls_engine_options_init(&options);
    options.model_path = path;
    options.context_tokens = n_tokens;
    options.max_checkpoints = 0;
    options.cache_ram_bytes = 0;
    ls_engine *engine = NULL;
    ls_error error;
    must(ls_engine_open(&options, &engine, &error), &error);
    return engine;
}

static void print_scores(ls_request *request, size_t length, char **wanted) {
    for (const ls_event *event = NULL; (event = ls_request_next(request, -1)) != NULL;) {
        if (event->kind != LS_EVENT_SCORE) {
            continue;
        }
        if (*wanted != NULL && length == strtoull(*wanted, NULL, 10)) {
            for (size_t i = 0; i < event->n_top; i++) {
                printf("%" PRIu32 " %a ", event->top[i].token, (double)event->top[i].logprob);
            }
            printf("\n");
            wanted++;
        }
        length++;
    }
    ASSERT(*wanted == NULL);
}

int main(int argc, char **argv) {
    arena *mem = arena_create();
    str bytes;
    error_info err;
    ASSERT(argc > 4 && os_read_whole(mem, argv[2], &bytes, &err) == ERROR_NONE);
    const size_t n_tokens = bytes.len / sizeof(ls_token);
    const size_t first_length = strtoull(argv[4], NULL, 10);
    ls_engine *engine = open_engine(argv[1], n_tokens);
    ls_request_options options;
    ls_request_options_init(engine, &options);
    options.prompt = (const ls_token *)bytes.ptr;
    options.n_prompt = n_tokens;
    options.max_tokens = 0;
    options.logprobs = true;
    options.n_top_logprobs = strtoull(argv[3], NULL, 10);
    options.n_scored = n_tokens - first_length;
    ls_request *request = NULL;
    ls_error error;
    must(ls_submit(engine, &options, &request, &error), &error);
    print_scores(request, first_length, argv + 4);
    ls_request_release(request);
    ls_engine_close(engine);
    arena_destroy(mem);
    return 0;
}
