/* hub_tool.c: `hub_tool SPEC [offline|update|drafter]` fetches a model for the Python tests.
 * It prints "progress DONE TOTAL NAME" lines, then "quant QUANT" if any, and "path PATH". */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "format/hub.h"

static void on_progress(void *context, const char *name, uint64_t done_bytes,
                        uint64_t total_bytes) {
    fprintf(context, "progress %" PRIu64 " %" PRIu64 " %s\n", done_bytes, total_bytes, name);
    fflush(context);
}

int main(int argc, char **argv) {
    ASSERT(argc >= 2);
    const hub_options options = {.offline = argc > 2 && strcmp(argv[2], "offline") == 0,
                                 .update = argc > 2 && strcmp(argv[2], "update") == 0,
                                 .on_progress = on_progress,
                                 .context = stdout,
                                 .is_drafter = argc > 2 && strcmp(argv[2], "drafter") == 0};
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
