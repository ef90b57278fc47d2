/* commands.c: the table of subcommands. */
#include "cli/commands/commands.h"

const command commands[] = {
    {"serve", COMMAND_SERVE, serve_main, "-m MODEL",
     "Serve a model over HTTP, with OpenAI's, Anthropic's and llama-server's APIs."},
    {"run", COMMAND_RUN, run_main, "-m MODEL [-p TEXT]", "Print a reply, or chat in the terminal."},
    {"bench", COMMAND_BENCH, bench_main, "-m MODEL", "Time prompts and generation."},
    {"convert", COMMAND_CONVERT, convert_main, "MODEL -o FILE",
     "Write a Hugging Face model as a GGUF file."},
    {"perplexity", COMMAND_PERPLEXITY, perplexity_main, "-m MODEL -f FILE",
     "Measure how well a model predicts a text."},
    {"worker", COMMAND_WORKER, worker_main, "[--host ADDRESS]",
     "Offer this machine's devices to a server elsewhere, which names it with --rpc."},
    {"completions", COMMAND_COMPLETIONS, completions_main, "SHELL",
     "Print a script that completes commands and flags in bash, zsh or fish."},
    {"manual", COMMAND_MANUAL, manual_main, "> lockstep.1", "Print the man page."},
};

const size_t commands_count = COUNT_OF(commands);
