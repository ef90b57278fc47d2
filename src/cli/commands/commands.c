/* commands.c: the table of subcommands. */
#include "cli/commands/commands.h"

/* clang-format off */
const command commands[] = {
    {"serve", COMMAND_SERVE, serve_main, "MODEL",
     "Serve a model with OpenAI's, Anthropic's and llama-server's APIs.",
     "-m, -hf, --host, --port, -a, --api-key, -t, -c, -np, -md, -ngl, --cache-dir, -v",
     {"serve -hf Qwen/Qwen3-4B-GGUF:Q4_K_M",
      "serve model.gguf -c 65536 --cache-dir ~/.cache/lockstep"}},
    {"launch", COMMAND_LAUNCH, launch_main, "AGENT [MODEL]",
     "Run claude, codex, opencode or aider on a local model.",
     "--print, -m, -hf, --port, --api-key, -t, -c, -md, -ngl, --cache-dir",
     {"launch claude -hf unsloth/Qwen3.5-9B-GGUF:Q4_K_M",
      "launch codex -- exec \"Fix the tests\""}},
    {"run", COMMAND_RUN, run_main, "MODEL [-p TEXT]",
     "Print a reply, or chat in the terminal.",
     "-m, -hf, -p, -f, -sys, -t, -c, -md, -ngl, -n, -s, --temp, -v",
     {"run model.gguf -p \"Why is the sky blue?\"",
      "run https://huggingface.co/Qwen/Qwen3-4B-GGUF"}},
    {"bench", COMMAND_BENCH, bench_main, "MODEL",
     "Measure how fast a model reads prompts and generates.",
     "-m, -hf, -p, -n, -d, -t, -r, -f, -o, -md, -ngl",
     {"bench model.gguf -p 512 -n 128 -t 4,8", "bench model.gguf -md drafter.gguf -f prompts.txt"}},
    {"check", COMMAND_CHECK, check_main, "MODEL",
     "Compare your GPU's results with the CPU's, under the flags of serve.",
     "-m, -hf, -dev, -ngl, -c, -ctk, -ctv, -md, -t",
     {"check model.gguf", "check model.gguf -c 32768 -ctk q8_0 -ctv q8_0 -md drafter.gguf"}},
    {"convert", COMMAND_CONVERT, convert_main, "MODEL -o FILE",
     "Write a Hugging Face model as a GGUF file.",
     "-m, -hf, --quant, -o, -t",
     {"convert path/to/folder -o model.gguf --quant Q4_K_M",
      "convert -hf Qwen/Qwen3-0.6B -o qwen3.gguf"}},
    {"perplexity", COMMAND_PERPLEXITY, perplexity_main, "MODEL -f FILE",
     "Measure how well a model predicts a text.",
     "-m, -hf, --quant, -f, -c, --chunks, -t, -ngl",
     {"perplexity model.gguf -f text.txt",
      "perplexity path/to/folder --quant Q4_K_M -f text.txt --chunks 20"}},
    {"worker", COMMAND_WORKER, worker_main, "[--host ADDRESS]",
     "Offer this machine's GPUs to a server that names it in --rpc.",
     NULL, {"worker --host 192.168.1.20"}},
    {"completions", COMMAND_COMPLETIONS, completions_main, "SHELL",
     "Print a script that completes flags in bash, zsh or fish.",
     NULL, {"completions fish > ~/.config/fish/completions/lockstep.fish"}},
    {"manual", COMMAND_MANUAL, manual_main, "> lockstep.1", "Print the man page.", NULL, {NULL}},
};
/* clang-format on */

const size_t commands_count = COUNT_OF(commands);
