/* sim_tool.c: runs worlds with consecutive seeds, and prints what happened in them as JSON.
 *
 * They run in a child process, so that the seed is reported however it dies. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/log.h"
#include "base/os.h"
#include "sim/disk.h"
#include "sim/world.h"

enum { MAX_WORLD_SECONDS = 600 };

typedef struct {
    uint64_t first_seed, n_steps;
    const char *model_path, *draft_path;
    bool is_traced;
} settings;

static bool parse(int argc, char **argv, settings *out) {
    for (int i = 1; i < argc; i++) {
        const char *flag = argv[i];
        char *end = "";
        if (strcmp(flag, "--trace") == 0) {
            out->is_traced = true;
        } else if (++i < argc && strcmp(flag, "--model") == 0) {
            out->model_path = argv[i];
        } else if (i < argc && strcmp(flag, "--draft") == 0) {
            out->draft_path = argv[i];
        } else if (i < argc && strcmp(flag, "--seed") == 0) {
            out->first_seed = strtoull(argv[i], &end, 10);
        } else if (i < argc && strcmp(flag, "--steps") == 0) {
            out->n_steps = strtoull(argv[i], &end, 10);
        } else {
            return false;
        }
        if (*end != '\0') {
            return false;
        }
    }
    return true;
}

static void run_worlds(const settings *s, const char *folder, volatile uint64_t *seed) {
    log_set_level(s->is_traced ? LOG_DEBUG : LOG_ERROR);
    sim_model source = sim_model_open(s->model_path, s->draft_path);
    sim_model_open_album(&source);
    world_tally tally = {0};
    for (*seed = s->first_seed;; ++*seed) {
        alarm(MAX_WORLD_SECONDS);
        world_run(&source, *seed, folder, &tally);
        if (tally.steps >= s->n_steps) {
            break;
        }
    }
    sim_model_close(&source);
    printf("{\"worlds\": %" PRIu64 ", ", *seed - s->first_seed + 1);
#define X(name) printf("\"" #name "\": %zu, ", tally.name);
    WORLD_COUNTS(X)
#undef X
    printf("\"digest\": \"%016" PRIx64 "\"}\n", tally.digest);
}

/* On a real disk, most of a run goes to waiting for it. */
static const char *scratch_folder(void) {
    if (access("/dev/shm", W_OK) == 0) {
        return "/dev/shm";
    }
    return os_env("TMPDIR") != NULL ? os_env("TMPDIR") : "/tmp";
}

int main(int argc, char **argv) {
    settings s = {0};
    if (!parse(argc, argv, &s)) {
        fprintf(stderr, "usage: sim_tool [--seed FIRST] [--steps AT_LEAST] [--model PATH] "
                        "[--draft PATH] [--trace]\nWithout --steps it runs one world.\n");
        return 2;
    }
    char folder[1024];
    snprintf(folder, sizeof folder, "%s/lockstep-sim-XXXXXX", scratch_folder());
    uint64_t *seed =
        mmap(NULL, sizeof *seed, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    ASSERT(seed != MAP_FAILED && mkdtemp(folder) != NULL);
    const pid_t child = fork();
    if (child == 0) {
        run_worlds(&s, folder, seed);
        return 0;
    }
    int status = 0;
    ASSERT(child > 0 && waitpid(child, &status, 0) == child);
    disk_remove(folder);
    if (status != 0) {
        fprintf(stderr,
                "seed %" PRIu64 " failed. To replay: %s --seed %" PRIu64 "%s%s%s%s --trace\n",
                *seed, argv[0], *seed, s.model_path != NULL ? " --model " : "",
                s.model_path != NULL ? s.model_path : "", s.draft_path != NULL ? " --draft " : "",
                s.draft_path != NULL ? s.draft_path : "");
    }
    return status != 0;
}
