/* hub_tool.c: `hub_tool SPEC [WORD...]` fetches a model for the Python tests. A word is
 * offline, update, a role (draft-model, drafter, companion) or a kind of drafter.
 * It prints "progress DONE TOTAL NAME" lines, then "quant QUANT" if any, and "path PATH". */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "hub/hub.h"

static void on_progress(void *context, const char *name, uint64_t done_bytes,
                        uint64_t total_bytes) {
    fprintf(context, "progress %" PRIu64 " %" PRIu64 " %s\n", done_bytes, total_bytes, name);
    fflush(context);
}

static void read_word(const char *word, hub_options *options) {
    if (strcmp(word, "offline") == 0) {
        options->offline = true;
    } else if (strcmp(word, "update") == 0) {
        options->update = true;
    } else if (strcmp(word, "draft-model") == 0) {
        options->query.role = HUB_DRAFT_MODEL;
    } else if (strcmp(word, "drafter") == 0) {
        options->query.role = HUB_DRAFTER;
    } else if (strcmp(word, "companion") == 0) {
        options->query.role = HUB_COMPANION;
    } else {
        options->query.kind = word;
    }
}

int main(int argc, char **argv) {
    ASSERT(argc >= 2);
    hub_options options = {.on_progress = on_progress, .context = stdout};
    for (int i = 2; i < argc; i++) {
        read_word(argv[i], &options);
    }
    arena *mem = arena_create();
    hub_model model = {0};
    error_info err;
    const error_code code = hub_fetch(mem, argv[1], &options, &model, &err);
    if (code != ERROR_NONE) {
        fprintf(stderr, "%s\n", err.message);
    } else {
        if (model.quant != NULL) {
            printf("quant %s\n", model.quant);
        }
        printf("path %s\n", model.path);
    }
    arena_destroy(mem);
    return code != ERROR_NONE;
}
