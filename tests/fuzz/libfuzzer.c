/* libfuzzer.c: what libFuzzer calls. It runs FUZZ_TARGET for FUZZ_SECONDS, from the repository's
 * root. Both limits on time count the CPU's, so that a busy machine changes no outcome. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/time.h>
#include <time.h>

#include "fuzz/fuzz.h"

enum { MAX_INPUT_SECONDS = 20 };

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t n_bytes);

static const fuzz_target *target;
static long max_seconds;

static void give_up(__attribute__((unused)) int signal_number) {
    abort();
}

int LLVMFuzzerInitialize(__attribute__((unused)) int *argc, __attribute__((unused)) char ***argv) {
    const char *name = os_env("FUZZ_TARGET");
    for (size_t i = 0; i < FUZZ_N_TARGETS; i++) {
        if (name == NULL) {
            puts(FUZZ_TARGETS[i].name);
        } else if (strcmp(name, FUZZ_TARGETS[i].name) == 0) {
            target = &FUZZ_TARGETS[i];
        }
    }
    if (target == NULL && name != NULL) {
        fprintf(stderr, "there is no target named %s\n", name);
    }
    if (target == NULL) {
        exit(name != NULL);
    }
    const char *seconds = os_env("FUZZ_SECONDS");
    max_seconds = seconds != NULL ? strtol(seconds, NULL, 10) : 0;
    signal(SIGPROF, give_up);
    fuzz_prepare(target, "tests");
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t n_bytes) {
    setitimer(ITIMER_PROF, &(struct itimerval){.it_value.tv_sec = MAX_INPUT_SECONDS}, NULL);
    fuzz_run(target, (str){(const char *)bytes, n_bytes});
    if (max_seconds > 0 && clock() / CLOCKS_PER_SEC >= max_seconds) {
        max_seconds = 0;
        raise(SIGUSR1); /* libFuzzer ends with its statistics */
    }
    return 0;
}
