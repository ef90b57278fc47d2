/* commands.h: the subcommands. Results go to standard output, and all else to standard error. */
#pragma once
#include "cli/flags/flags.h"

/* `mem` lives as long as the program. */
typedef error_code command_main(arena *mem, const flags *f, error_info *err);

command_main serve_main, launch_main, run_main, bench_main, convert_main, perplexity_main;
command_main check_main, worker_main, devices_main, completions_main, manual_main;

typedef struct {
    const char *name;
    command_id id;
    command_main *run;
    const char *usage;
    const char *summary;
    /* The first name of each flag that --help shows, separated by ", "; NULL shows all. */
    const char *common_flags;
    const char *examples[2]; /* what follows "lockstep"; may be NULL */
} command;

/* `serve` is the first. */
extern const command commands[];
extern const size_t commands_count;
