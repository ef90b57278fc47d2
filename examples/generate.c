/* generate.c: continues a text with a model's likeliest tokens.
 *
 *   cc generate.c $(pkg-config --cflags --libs lockstep) -o generate
 *   ./generate model.gguf "The capital of France is" */
#include <lockstep.h>
#include <stdio.h>
#include <string.h>

static bool print_reply(ls_request *request, ls_error *error) {
    const ls_event *event = NULL;
    do {
        event = ls_request_next(request, -1);
        printf("%.*s", (int)event->text.n_bytes, event->text.n_bytes > 0 ? event->text.bytes : "");
        fflush(stdout);
    } while (event->kind != LS_EVENT_DONE);
    putchar('\n');
    if (event->finish == LS_FINISH_ERROR) {
        snprintf(error->message, sizeof error->message, "%s", event->message);
    }
    return event->finish != LS_FINISH_ERROR;
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fprintf(stderr, "Usage: generate MODEL TEXT\n");
        return 2;
    }
    ls_engine_options settings;
    ls_engine_options_init(&settings);
    settings.model_path = argv[1];

    ls_engine *engine = NULL;
    ls_request *request = NULL;
    ls_token *prompt = NULL;
    size_t n_prompt = 0;
    ls_error error;
    bool is_done = false;
    if (ls_engine_open(&settings, &engine, &error) == LS_OK &&
        ls_tokenize(engine, argv[2], strlen(argv[2]), &prompt, &n_prompt, &error) == LS_OK) {
        ls_request_options options;
        ls_request_options_init(engine, &options);
        options.prompt = prompt;
        options.n_prompt = n_prompt;
        options.max_tokens = 64;
        options.sampling.temperature = 0;
        is_done =
            ls_submit(engine, &options, &request, &error) == LS_OK && print_reply(request, &error);
    }
    if (!is_done) {
        fprintf(stderr, "%s\n", error.message);
    }
    ls_request_release(request);
    ls_free(prompt);
    ls_engine_close(engine);
    return is_done ? 0 : 1;
}
