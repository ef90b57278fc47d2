/* main.c: picks the subcommand, and turns its error into a message and an exit status. */
#include "base/log.h"
#include "cli/commands.h"
#include "lockstep.h"

enum { EXIT_FAILED = 1, EXIT_USAGE = 2 };

typedef struct {
    const char *name;
    command_id id;
    command_main *run;
    const char *usage;
    const char *summary;
} command;

static const command commands[] = {
    {"serve", COMMAND_SERVE, serve_main, "-m MODEL",
     "Serve a model over HTTP, with OpenAI's and llama-server's APIs."},
    {"run", COMMAND_RUN, run_main, "-m MODEL [-p TEXT]", "Print a reply, or chat in the terminal."},
    {"bench", COMMAND_BENCH, bench_main, "-m MODEL", "Time prompts and generation."},
    {"convert", COMMAND_CONVERT, convert_main, "MODEL -o FILE",
     "Write a Hugging Face model as a GGUF file."},
    {"perplexity", COMMAND_PERPLEXITY, perplexity_main, "-m MODEL -f FILE",
     "Measure how well a model predicts a text."},
};

static void print_commands(FILE *out) {
    fprintf(out, "Usage: lockstep COMMAND [flags]\n\nCommands:\n");
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        fprintf(out, "  %-12s%s\n", commands[i].name, commands[i].summary);
    }
    fprintf(out, "\n'lockstep COMMAND --help' lists a command's flags, and 'lockstep --version' "
                 "prints the version.\n");
}

static void print_version(void) {
    printf("lockstep %s\n", ls_version());
}

static int run_command(arena *mem, const command *c, char **args, size_t n_args) {
    flags f;
    error_info err;
    if (flags_parse(mem, c->id, args, n_args, &f, &err) != ERROR_NONE) {
        log_write(LOG_ERROR, "%s (see 'lockstep %s --help')", err.message, c->name);
        return EXIT_USAGE;
    }
    if (f.help) {
        printf("Usage: lockstep %s %s [flags]\n\n%s\n", c->name, c->usage, c->summary);
        flags_print_help(c->id, stdout);
        return 0;
    }
    if (f.version) {
        print_version();
        return 0;
    }
    log_set_level(f.verbose ? LOG_DEBUG : c->id == COMMAND_SERVE ? LOG_INFO : LOG_WARNING);
    if (c->run(mem, &f, &err) != ERROR_NONE) {
        log_write(LOG_ERROR, "%s", err.message);
        return EXIT_FAILED;
    }
    if (fflush(stdout) != 0 || ferror(stdout)) {
        log_write(LOG_ERROR, "cannot write to standard output");
        return EXIT_FAILED;
    }
    return 0;
}

int main(int argc, char **argv) {
    if (argc < 2) {
        print_commands(stderr);
        return EXIT_USAGE;
    }
    const str name = str_from(argv[1]);
    if (str_is(name, "-h") || str_is(name, "--help") || str_is(name, "help")) {
        print_commands(stdout);
        return 0;
    }
    if (str_is(name, "--version")) {
        print_version();
        return 0;
    }
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        if (str_is(name, commands[i].name)) {
            arena *mem = arena_create();
            const int status = mem != NULL
                                   ? run_command(mem, &commands[i], argv + 2, (size_t)argc - 2)
                                   : EXIT_FAILED;
            arena_destroy(mem);
            return status;
        }
    }
    log_write(LOG_ERROR, "unknown command '%s' (see 'lockstep --help')", argv[1]);
    return EXIT_USAGE;
}
