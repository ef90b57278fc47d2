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
    COMMAND_WORKER = 32,
    COMMAND_COMPLETIONS = 64,
    COMMAND_MANUAL = 128,
    COMMAND_LAUNCH = 256,
    COMMAND_CHECK = 512,
} command_id;

enum { FLAG_AUTO = -1, FLAG_ALL = -2 }; /* what those words are, where a number may be one */

/* A text that was not given, and has no default, is NULL. */
typedef struct {
    bool help, help_all, version, completion_bash, list_devices, verbose, quiet, no_effect;
    int64_t verbosity;
    const char *log_file;
    value notices; /* a list of lines about flags that were ignored */

    const char *model, *hf_repo, *hf_file, *hf_token, *quant, *overrides;
    bool offline, hf_update;

    const char *mmproj, *mmproj_url, *mmproj_device;
    bool mmproj_auto, mmproj_offload, only_mmproj;
    int64_t image_min_tokens, image_max_tokens;

    struct {
        const char *scaling;
        double factor, frequency_scale, base;
        int64_t original_tokens;
        double extrapolation, attention, beta_fast, beta_slow;
    } rope;

    int64_t n_threads, context_tokens, batch_tokens, ubatch_tokens, max_parallel;
    bool exact_threads;
    const char *numa;

    const char *drafter, *draft_model, *draft_hf_repo, *depth_controller;
    int64_t max_draft_tokens, min_draft_tokens, draft_context_tokens, cross_context_tokens;
    double draft_p_min;
    bool adaptive_depth;

    const char *devices, *tensor_split, *tensor_overrides, *rpc_servers, *split_mode;
    int64_t gpu_layers, draft_gpu_layers, cpu_expert_layers, expert_cache_mib, main_gpu;
    const char *ggml_folder, *rpc_key, *rpc_key_file;

    const char *cache_type_k, *cache_type_v, *cache_dir, *slot_folder, *load_mode;
    int64_t max_checkpoints, cache_ram_mib, cache_dir_mib, fit_margin_mib;
    bool mmap, mlock, fit, context_shift;
    bool precomputes;

    value request; /* the sampler flags, as the fields of a request */
    bool escape, show_control;

    const char *template_text, *template_file;
    value template_variables;
    const char *reasoning_format, *reasoning_effort, *reasoning_budget_message;
    int64_t reasoning, reasoning_preserve, reasoning_budget;
    const char *grammar, *grammar_file, *schema_file;
    value schema;

    const char *host, *alias, *api_keys, *api_key_files, *api_prefix, *allowed_hosts;
    const char *cors_origins, *cors_methods, *cors_headers;
    int64_t port, max_queue;
    double heartbeat_seconds, progress_seconds, timeout_seconds, sleep_idle_seconds;
    bool cors_credentials, has_page, has_slots, shares_cache, shares_metrics;
    value key_texts; /* a list of every copy of `api_keys` and its parts */

    const char *prompt, *prompt_file, *system_prompt, *image_files, *output;
    bool no_conversation;
    int64_t n_chunks, n_repetitions;
    double bench_seconds;

    const char *agent;
    value agent_arguments; /* a list of those after "--" */
    bool print;

    /* Lists that bench sweeps. */
    struct {
        value models, n_prompt, n_gen, n_depth, n_threads, batch_tokens, ubatch_tokens;
        value cache_types_k, cache_types_v;
    } sweep;
} flags;

/* `args` are those after the command's name. For `serve` and `launch`, llama-server's environment
 * variables stand in for flags that are absent. What `out` holds lives in `mem`, in `args` or in
 * the environment. */
MUST_USE error_code flags_parse(arena *mem, command_id command, char **args, size_t n_args,
                                flags *out, error_info *err);
/* Turns an address on the hub, given for the model or the drafter, into the name that -hf or -hfd
 * takes. flags_parse does so for all but the models that bench sweeps. */
MUST_USE error_code flags_resolve_urls(arena *mem, flags *f, error_info *err);
/* Overwrites the API keys, also in `args` and the environment, where others could read them. */
void flags_wipe_keys(const flags *f);
