/* flags.h: the command line. One table gives each flag's names, parsing, default and help. */
#pragma once
#include <stdio.h>

#include "base/error.h"
#include "base/value.h"

/* Bits, so that a flag can name the commands that take it. */
typedef enum {
    COMMAND_SERVE = 1,
    COMMAND_RUN = 2,
    COMMAND_BENCH = 4,
    COMMAND_CONVERT = 8,
    COMMAND_PERPLEXITY = 16,
} command_id;

/* A text that was not given, and has no default, is NULL. */
typedef struct {
    bool help, version, verbose, offline, hf_update, fixed_draft_depth, jinja, no_conversation;

    const char *model, *hf_repo, *quant;

    int64_t n_threads, context_tokens, batch_tokens, ubatch_tokens, max_parallel;
    const char *drafter;
    int64_t max_draft_tokens;

    const char *cache_type_k, *cache_type_v, *cache_dir, *slot_folder;
    int64_t max_checkpoints, cache_ram_mib, cache_dir_mib, fit_margin_mib;
    bool no_mmap, mlock, fit, context_shift;

    value request; /* the sampler flags, as the fields of a request */
    const char *template_file;
    value template_variables;

    const char *host, *alias;
    int64_t port;
    double heartbeat_seconds;

    const char *prompt, *prompt_file, *system_prompt, *output;
    int64_t n_chunks, n_repetitions;

    /* Lists that bench sweeps. */
    struct {
        value models, n_prompt, n_gen, n_depth, n_threads, batch_tokens, ubatch_tokens;
        value cache_types_k, cache_types_v;
    } sweep;
} flags;

/* `args` are those after the command's name. What `out` holds lives in `mem` or in `args`. */
MUST_USE error_code flags_parse(arena *mem, command_id command, char **args, size_t n_args,
                                flags *out, error_info *err);
void flags_print_help(command_id command, FILE *out);
