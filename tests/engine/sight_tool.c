/* sight_tool.c: sends a prompt with images through the public API, and prints as JSON what it said.
 *
 *   sight_tool MODEL [NAME=VALUE | text=TEXT | image=FILE]...
 *
 * The prompt is asked twice, and the second reply must have the bits of the first. A row of an
 * image is printed as -1. Each scored or generated token comes with the log-probabilities of all
 * tokens. It runs on the devices that support/env_devices.h names. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/arena.h"
#include "base/os.h"
#include "base/random.h"
#include "lockstep.h"
#include "support/env_devices.h"

enum { MAX_PARTS = 16 };

static ls_error failure;

static void must(ls_status status) {
    if (status != LS_OK) {
        fprintf(stderr, "%s\n", failure.message);
        exit(2);
    }
}

static const char *value_of(const char *argument, const char *name) {
    const size_t length = strlen(name);
    return strncmp(argument, name, length) == 0 && argument[length] == '=' ? argument + length + 1
                                                                           : NULL;
}

static const char *setting(char **arguments, const char *name, const char *otherwise) {
    while (*arguments != NULL && value_of(*arguments, name) == NULL) {
        arguments++;
    }
    return *arguments != NULL ? value_of(*arguments, name) : otherwise;
}

static size_t count(char **arguments, const char *name, const char *otherwise) {
    return strtoul(setting(arguments, name, otherwise), NULL, 10);
}

static ls_engine *open_engine(char **arguments) {
    ls_engine_options o = env_devices_options(false);
    o.model_path = arguments[0];
    o.encoder_path = setting(arguments, "mmproj", NULL);
    o.draft_path = setting(arguments, "draft", NULL);
    o.drafter = setting(arguments, "drafter", "none");
    o.n_threads = count(arguments, "threads", "1");
    o.batch_tokens = count(arguments, "batch", "512");
    o.image_min_tokens = count(arguments, "min_tokens", "0");
    o.image_max_tokens = count(arguments, "max_tokens", "0");
    o.context_tokens = 2048;
    o.fixed_draft_depth = true;
    ls_engine *engine = NULL;
    must(ls_engine_open(&o, &engine, &failure));
    return engine;
}

static size_t read_parts(ls_engine *engine, char **arguments, ls_prompt_part *parts,
                         ls_image **images, size_t *n_images) {
    arena *mem = arena_create();
    size_t n_parts = 0;
    for (; *arguments != NULL && n_parts < MAX_PARTS; arguments++) {
        const char *text = value_of(*arguments, "text");
        const char *path = value_of(*arguments, "image");
        if (text != NULL) {
            parts[n_parts++] = (ls_prompt_part){.text = {text, strlen(text)}};
        } else if (path != NULL) {
            str file;
            error_info err;
            ASSERT(os_read_whole(mem, path, &file, &err) == ERROR_NONE);
            must(ls_image_open(engine, file.ptr, file.len, &images[*n_images], &failure));
            parts[n_parts++] = (ls_prompt_part){.image = images[(*n_images)++]};
        }
    }
    arena_destroy(mem);
    return n_parts;
}

static void print_row(const ls_event *event, const char *before) {
    printf("%s{\"token\": %u, \"logprobs\": {", before, (unsigned)event->token);
    for (size_t i = 0; i < event->n_top; i++) {
        printf("%s\"%u\": %.9g", i > 0 ? ", " : "", (unsigned)event->top[i].token,
               (double)event->top[i].logprob);
    }
    printf("}}");
}

/* Returns a digest of the generated tokens and their log-probabilities. */
static uint64_t ask(ls_engine *engine, const ls_request_options *options, bool prints,
                    ls_usage *usage) {
    ls_request *request = NULL;
    must(ls_submit(engine, options, &request, &failure));
    uint64_t digest = 0;
    const ls_event *event = NULL;
    for (size_t n_rows = 0; (event = ls_request_next(request, -1))->kind != LS_EVENT_DONE;) {
        if (prints && event->kind != LS_EVENT_PROGRESS) {
            print_row(event, n_rows++ > 0 ? ", " : "");
        }
        if (event->kind == LS_EVENT_TOKEN) {
            digest =
                random_mix(digest + event->token + ((uint64_t)fp_to_bits(event->logprob) << 32));
        }
    }
    snprintf(failure.message, sizeof failure.message, "%s", event->message);
    must(event->status);
    *usage = event->usage;
    ls_request_release(request);
    return digest;
}

int main(int argc, char **argv) {
    ASSERT(argc > 2);
    ls_engine *engine = open_engine(argv + 1);
    ls_prompt_part parts[MAX_PARTS];
    ls_image *images[MAX_PARTS];
    ls_request_options o;
    ls_request_options_init(engine, &o);
    const size_t n_parts = read_parts(engine, argv + 2, parts, images, &o.n_images);
    ls_token *prompt = NULL;
    must(ls_tokenize_parts(engine, parts, n_parts, &prompt, &o.n_prompt, &failure));
    o.prompt = prompt;
    o.images = images;
    o.max_tokens = count(argv + 1, "predict", "8");
    o.sampling.temperature = 0;
    o.ignore_eos = o.logprobs = true;
    o.n_top_logprobs = count(argv + 1, "top", "1000");
    o.n_scored = o.n_prompt;

    printf("{\"prompt\": [");
    for (size_t i = 0; i < o.n_prompt; i++) {
        printf("%s%ld", i > 0 ? ", " : "", ledger_is_row(prompt[i]) ? -1L : (long)prompt[i]);
    }
    printf("], \"rows\": [");
    ls_usage first, second;
    const uint64_t digest = ask(engine, &o, true, &first);
    o.n_scored = 0;
    ASSERT(ask(engine, &o, false, &second) == digest || env_devices_are_set());
    printf("], \"encoded\": [%zu, %zu], \"reused\": %zu, \"drafted\": %zu, \"accepted\": %zu}\n",
           first.n_images_encoded, second.n_images_encoded, second.n_reused, first.n_drafted,
           first.n_accepted);
    for (size_t i = 0; i < o.n_images; i++) {
        ls_image_release(images[i]);
    }
    ls_free(prompt);
    ls_engine_close(engine);
    return 0;
}
