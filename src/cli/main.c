/* main.c: picks the subcommand, and turns its error into a message and an exit status. */
#include <errno.h>

#include "base/log.h"
#include "base/topology.h"
#include "cli/commands/help.h"
#include "cli/flags/words.h"
#include "lockstep.h"

enum { EXIT_FAILED = 1, EXIT_USAGE = 2 };

static void print_version(void) {
    printf("lockstep %s\n", ls_version());
}

static bool is_server(const command *c) {
    return (c->id & (COMMAND_SERVE | COMMAND_WORKER)) != 0;
}

static log_level level_of(const command *c, const flags *f) {
    const bool has_verbosity =
        (c->id & (COMMAND_SERVE | COMMAND_LAUNCH | COMMAND_CHECK | COMMAND_RUN)) != 0 &&
        f->verbosity >= 0;
    if (f->quiet || f->verbose) {
        return f->quiet ? LOG_ERROR : LOG_DEBUG;
    }
    if (has_verbosity) {
        return (log_level)(size_min(size_max((size_t)f->verbosity, 1), LOG_DEBUG + 1) - 1);
    }
    return is_server(c) || c->id == COMMAND_LAUNCH ? LOG_INFO : LOG_WARNING;
}

static error_code start_log(const command *c, const flags *f, error_info *err) {
    log_set_level(level_of(c, f));
    if (is_server(c)) {
        log_show_times();
    }
    if (f->log_file != NULL) {
        FILE *copy = fopen(f->log_file, "a");
        if (copy == NULL) {
            return error_set(err, ERROR_IO, "cannot open %s: %s", f->log_file, strerror(errno));
        }
        log_set_copy(copy);
    }
    for (size_t i = 0; i < value_count(f->notices); i++) {
        log_write(LOG_WARNING, "%s", value_at(f->notices, i).string.ptr);
    }
    return ERROR_NONE;
}

/* Programs that launch llama-server look for flags in its --help, so under that name it has all. */
static int run_command(arena *mem, const command *c, bool is_llama_server, char **args,
                       size_t n_args) {
    flags f;
    error_info err;
    if (flags_parse(mem, c->id, args, n_args, &f, &err) != ERROR_NONE) {
        log_write(LOG_ERROR, "%s (see 'lockstep %s --help')", err.message, c->name);
        return EXIT_USAGE;
    }
    if (f.help || f.help_all) {
        help_print_flags(c, f.help_all || is_llama_server, stdout);
        return 0;
    }
    if (f.version) {
        print_version();
        return 0;
    }
    if (f.numa != NULL && strcmp(f.numa, "isolate") == 0) {
        os_thread_keep_to_node(); /* before any other thread starts */
    }
    command_main *run = f.completion_bash ? completions_main
                        : f.list_devices  ? devices_main
                                          : c->run;
    if (start_log(c, &f, &err) != ERROR_NONE || run(mem, &f, &err) != ERROR_NONE) {
        log_write(LOG_ERROR, "%s", err.message);
        return EXIT_FAILED;
    }
    if (fflush(stdout) != 0 || ferror(stdout)) {
        log_write(LOG_ERROR, "cannot write to standard output");
        return EXIT_FAILED;
    }
    return 0;
}

static int start(const command *c, bool is_llama_server, char **args, int n_args) {
    arena *mem = arena_create();
    const int status =
        mem != NULL ? run_command(mem, c, is_llama_server, args, (size_t)n_args) : EXIT_FAILED;
    arena_destroy(mem);
    return status;
}

static bool names_llama_server(const char *path) {
    const char *slash = strrchr(path, '/');
    return str_starts_with(str_from(slash != NULL ? slash + 1 : path), STR("llama-server"));
}

int main(int argc, char **argv) {
    if (argc > 0 && names_llama_server(argv[0])) {
        return start(&commands[0], true, argv + 1, argc - 1);
    }
    if (argc < 2) {
        help_print_commands(stderr);
        return EXIT_USAGE;
    }
    const bool is_help = words_include("help, -h, --help, --help-all", ", ", str_from(argv[1]));
    const char *name = is_help && argc > 2 ? argv[2] : argv[1];
    words_guess guess = {.typed = str_from(name)};
    if (is_help && (name[0] == '-' || str_is(guess.typed, "help"))) {
        help_print_commands(stdout);
        return 0;
    }
    if (str_is(guess.typed, "--version")) {
        print_version();
        return 0;
    }
    for (const command *c = commands; c < commands + commands_count; c++) {
        if (str_is(guess.typed, c->name) && is_help) {
            help_print_flags(c,
                             str_is(str_from(argv[1]), "--help-all") ||
                                 str_is(str_from(argv[argc - 1]), "--help-all"),
                             stdout);
            return 0;
        }
        if (str_is(guess.typed, c->name)) {
            return start(c, false, argv + 2, argc - 2);
        }
        words_consider(&guess, c->name);
    }
    if (guess.nearest.ptr != NULL) {
        log_write(LOG_ERROR, "unknown command '%s'; did you mean '%.*s'?", name,
                  STR_ARG(guess.nearest));
    } else if (argv[1][0] == '-') {
        log_write(LOG_ERROR, "a command comes before the flags, as in 'lockstep serve %s'",
                  argv[1]);
    } else {
        log_write(LOG_ERROR, "unknown command '%s' (see 'lockstep --help')", name);
    }
    return EXIT_USAGE;
}
