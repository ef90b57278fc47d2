/* flags.c: reads the arguments, then the environment for what they left unset, then defaults. */
#include "cli/flags/flags.h"

#include "base/mem.h"
#include "base/os.h"
#include "cli/flags/foreign.h"
#include "cli/flags/table.h"
#include "cli/flags/words.h"
#include "hub/url.h"

enum { SERVES = COMMAND_SERVE | COMMAND_LAUNCH | COMMAND_CHECK };
/* Those that get llama.cpp's command lines. */
enum { TAKES_FOREIGN_FLAGS = SERVES | COMMAND_RUN | COMMAND_BENCH | COMMAND_PERPLEXITY };

typedef struct {
    arena *mem;
    command_id command;
    char **args;
    size_t n_args;
    size_t next;
    bool *given; /* [flag_table_count] */
    flags *out;
    const char *bare_model;
} parser;

static const flag *find_flag(unsigned commands, str name) {
    for (const flag *f = flag_table; f < flag_table + flag_table_count; f++) {
        if ((f->commands & commands) != 0 &&
            (words_include(f->names, ", ", name) || words_include(f->opposites, ", ", name))) {
            return f;
        }
    }
    return NULL;
}

static const foreign_flag *find_foreign(command_id command, str name) {
    for (size_t i = 0; i < foreign_flags_count && (command & TAKES_FOREIGN_FLAGS) != 0; i++) {
        if (words_include(foreign_flags[i].names, ", ", name)) {
            return &foreign_flags[i];
        }
    }
    return NULL;
}

static error_code explain_unknown(const parser *p, str name, error_info *err) {
    words_guess guess = {.typed = name};
    for (const flag *f = flag_table; f < flag_table + flag_table_count; f++) {
        if ((f->commands & p->command) != 0) {
            words_consider(&guess, f->names);
            words_consider(&guess, f->opposites);
        }
    }
    for (size_t i = 0; i < foreign_flags_count && (p->command & TAKES_FOREIGN_FLAGS) != 0; i++) {
        words_consider(&guess, foreign_flags[i].names);
    }
    if (guess.nearest.ptr == NULL) {
        return error_set(err, ERROR_INPUT, "unknown flag '%.*s'", STR_ARG(name));
    }
    return error_set(err, ERROR_INPUT, "unknown flag '%.*s'; did you mean '%.*s'?", STR_ARG(name),
                     STR_ARG(guess.nearest));
}

/* `text` is NULL for a switch. */
static error_code ignore_or_refuse(parser *p, const foreign_flag *f, str name, const char *text,
                                   error_info *err) {
    if (f->is_refused && (text == NULL || !words_include(f->harmless, ", ", str_from(text)))) {
        return error_set(err, ERROR_UNSUPPORTED, "%.*s is not supported: %s", STR_ARG(name),
                         f->reason);
    }
    const char *line = arena_printf(p->mem, "%.*s is ignored: %s", STR_ARG(name), f->reason);
    for (size_t i = 0; line != NULL && i < value_count(p->out->notices); i++) {
        line = value_is_text(value_at(p->out->notices, i), line) ? NULL : line;
    }
    if (line != NULL) {
        value_push(p->mem, p->out->notices, value_text(line));
    }
    return ERROR_NONE;
}

/* `text` is what followed '=', or NULL. */
static error_code parse_foreign(parser *p, const foreign_flag *f, str name, const char *text,
                                error_info *err) {
    int n_wanted = f->n_values;
    if (n_wanted == FOREIGN_OPTIONAL_VALUE) {
        const char *next = p->next < p->n_args ? p->args[p->next] : "-";
        n_wanted = next[0] != '-' || strcmp(next, "-1") == 0;
    }
    for (int n_taken = text != NULL; n_taken < n_wanted; n_taken++) {
        if (p->next == p->n_args) {
            return error_set(err, ERROR_INPUT, "%.*s needs a value", STR_ARG(name));
        }
        text = p->args[p->next++];
    }
    return ignore_or_refuse(p, f, name, text, err);
}

/* Takes it out of the command line or the environment, where others could read it. */
static void take_rpc_key(parser *p, const char *text) {
    p->out->rpc_key = arena_printf(p->mem, "%s", text);
    mem_wipe((char *)text, strlen(text));
}

static error_code set(parser *p, const flag *f, str name, const char *text, error_info *err) {
    p->given[f - flag_table] = true;
    const error_code code = flag_apply(p->mem, f, text, p->out, err);
    if (f->offset == offsetof(flags, rpc_key)) {
        take_rpc_key(p, text);
    }
    if (f->offset == offsetof(flags, api_keys) && p->out->api_keys != NULL) {
        value_push(p->mem, p->out->key_texts, value_text(text));
        value_push(p->mem, p->out->key_texts, value_text(p->out->api_keys));
    }
    return code == ERROR_NONE ? code : error_wrap(err, code, "%.*s", STR_ARG(name));
}

/* Reads the next argument as a flag, with its value if it takes one. */
static error_code parse_flag(parser *p, error_info *err) {
    str rest = str_from(p->args[p->next++]);
    const str name = words_take(&rest, "=");
    const flag *f = find_flag(p->command, name);
    if (f == NULL && find_flag(~0u, name) != NULL) {
        return error_set(err, ERROR_INPUT, "this command has no flag '%.*s'", STR_ARG(name));
    }
    if (f == NULL) {
        const foreign_flag *foreign = find_foreign(p->command, name);
        return foreign != NULL ? parse_foreign(p, foreign, name, rest.ptr, err)
                               : explain_unknown(p, name, err);
    }
    if (f->argument == NULL) {
        return rest.ptr != NULL
                   ? error_set(err, ERROR_INPUT, "%.*s takes no value", STR_ARG(name))
                   : set(p, f, name, words_include(f->names, ", ", name) ? "on" : "off", err);
    }
    if (rest.ptr == NULL && p->next == p->n_args) {
        return error_set(err, ERROR_INPUT, "%.*s needs %s", STR_ARG(name), f->argument);
    }
    return set(p, f, name, rest.ptr != NULL ? rest.ptr : p->args[p->next++], err);
}

static error_code refuse_bare(const parser *p, const char *text, error_info *err) {
    const char *advice = strpbrk(text, "{}") != NULL
                             ? "; put JSON in single quotes, so that the shell keeps it whole"
                         : p->command == COMMAND_RUN
                             ? "; name one model, and give a prompt with -p TEXT"
                             : "";
    return error_set(err, ERROR_INPUT, "unexpected argument '%s'%s", text, advice);
}

static error_code parse_bare(parser *p, error_info *err) {
    const char *text = p->args[p->next++];
    flags *out = p->out;
    if (p->command == COMMAND_COMPLETIONS && out->output == NULL) {
        return set(p, find_flag(p->command, STR("--shell")), STR("the shell"), text, err);
    }
    if (p->command == COMMAND_LAUNCH && out->agent == NULL) {
        return set(p, find_flag(p->command, STR("--agent")), STR("the agent"), text, err);
    }
    if (p->command == COMMAND_CONVERT && out->model == NULL) {
        out->model = text;
    } else if (p->command == COMMAND_CONVERT && out->output == NULL &&
               os_path_kind_of(text) == OS_PATH_MISSING) {
        /* Only a new file, so that a glob of a split model's parts destroys none. */
        out->output = text;
    } else if (p->command != COMMAND_CONVERT && p->bare_model == NULL &&
               find_flag(p->command, STR("-m")) != NULL) {
        p->bare_model = text;
    } else {
        return refuse_bare(p, text, err);
    }
    return ERROR_NONE;
}

static error_code parse_arguments(parser *p, error_info *err) {
    const bool has_agent = p->command == COMMAND_LAUNCH;
    while (p->next < p->n_args && !(has_agent && strcmp(p->args[p->next], "--") == 0)) {
        const error_code code =
            p->args[p->next][0] == '-' ? parse_flag(p, err) : parse_bare(p, err);
        if (code != ERROR_NONE) {
            const error_info cause = *err;
            return error_set(err, code, "%s%s", cause.message,
                             p->out->agent != NULL ? "; the agent's own arguments go after --"
                                                   : "");
        }
    }
    p->out->agent_arguments = value_list_create(p->mem);
    for (size_t i = p->next + 1; i < p->n_args; i++) {
        value_push(p->mem, p->out->agent_arguments, value_text(p->args[i]));
    }
    return ERROR_NONE;
}

/* Settings that are each other's alternatives count as one. */
static size_t setting_of(const flag *f) {
    switch (f->offset) {
    case offsetof(flags, hf_repo):
        return offsetof(flags, model);
    case offsetof(flags, draft_hf_repo):
        return offsetof(flags, draft_model);
    case offsetof(flags, template_file):
        return offsetof(flags, template_text);
    case offsetof(flags, rope.frequency_scale):
        return offsetof(flags, rope.factor);
    default:
        return f->offset;
    }
}

static bool is_given(const parser *p, const flag *f) {
    for (const flag *other = flag_table; other < flag_table + flag_table_count; other++) {
        if (p->given[other - flag_table] && setting_of(other) == setting_of(f) &&
            (other->field == NULL || f->field == NULL ? other->field == f->field
                                                      : strcmp(other->field, f->field) == 0)) {
            return true;
        }
    }
    return false;
}

/* Beside -m or -hf a bare argument is a mistake, such as a value after a switch. */
static error_code take_bare_model(parser *p, error_info *err) {
    const flag *model = find_flag(p->command, STR("-m"));
    return is_given(p, model) || p->out->hf_repo != NULL
               ? refuse_bare(p, p->bare_model, err)
               : set(p, model, STR("the model"), p->bare_model, err);
}

static bool is_off(const char *text) {
    bool is_on = true;
    return text == NULL || (words_read_bool(text, &is_on) && !is_on);
}

static error_code read_variables(parser *p, const flag *f, error_info *err) {
    for (str rest = str_from(f->variables); rest.ptr != NULL;) {
        const str short_name = words_take(&rest, ", ");
        flag_variable name = flag_variable_name(short_name, true);
        if (f->opposites != NULL && !is_off(os_env(name.text))) {
            return set(p, f, str_from(name.text), "off", err);
        }
        name = flag_variable_name(short_name, false);
        if (f->gives_keys && os_env_is_empty(name.text)) {
            return error_set(err, ERROR_INPUT, "%s is empty, which could let anyone in; unset it",
                             name.text);
        }
        if (os_env(name.text) != NULL) {
            return set(p, f, str_from(name.text), os_env(name.text), err);
        }
    }
    return ERROR_NONE;
}

static error_code read_foreign_variables(parser *p, const foreign_flag *f, error_info *err) {
    for (str rest = str_from(f->variables); rest.ptr != NULL;) {
        const flag_variable name = flag_variable_name(words_take(&rest, ", "), false);
        const char *text = os_env(name.text);
        if (text != NULL && !(f->is_refused && f->n_values == 0 && is_off(text))) {
            TRY(ignore_or_refuse(p, f, str_from(name.text), text, err));
        }
    }
    /* The one refused switch that is on by default, and so is refused when it is turned off. */
    const char *prefill = os_env("LLAMA_ARG_PREFILL_ASSISTANT");
    return prefill != NULL && is_off(prefill) && strcmp(f->names, "--no-prefill-assistant") == 0
               ? ignore_or_refuse(p, f, STR("LLAMA_ARG_PREFILL_ASSISTANT=0"), NULL, err)
               : ERROR_NONE;
}

static error_code read_environment(parser *p, error_info *err) {
    for (const flag *f = flag_table; f < flag_table + flag_table_count; f++) {
        if ((f->commands & p->command) != 0 && f->variables != NULL &&
            (f->gives_keys || !is_given(p, f))) {
            TRY(read_variables(p, f, err));
        }
    }
    for (const foreign_flag *f = foreign_flags; f < foreign_flags + foreign_flags_count; f++) {
        if (f->variables != NULL) {
            TRY(read_foreign_variables(p, f, err));
        }
    }
    return ERROR_NONE;
}

static error_code resolve_url(arena *mem, const char **path, const char **repo, error_info *err) {
    /* `wget -x` makes a folder whose path reads as an address. */
    if (*repo == NULL && *path != NULL && hub_is_url(*path) &&
        os_path_kind_of(*path) == OS_PATH_MISSING) {
        *repo = *path;
        *path = NULL;
    }
    return *repo != NULL && hub_is_url(*repo) ? hub_spec_from_url(mem, *repo, repo, err)
                                              : ERROR_NONE;
}

error_code flags_resolve_urls(arena *mem, flags *f, error_info *err) {
    TRY(resolve_url(mem, &f->model, &f->hf_repo, err));
    return resolve_url(mem, &f->draft_model, &f->draft_hf_repo, err);
}

error_code flags_parse(arena *mem, command_id command, char **args, size_t n_args, flags *out,
                       error_info *err) {
    *out = (flags){.request = value_dict_create(mem),
                   .notices = value_list_create(mem),
                   .key_texts = value_list_create(mem)};
    parser p = {mem, command, args, n_args, 0, arena_alloc(mem, flag_table_count, sizeof(bool)),
                out, NULL};
    if (arena_failed(mem)) {
        return error_memory(err);
    }
    TRY(parse_arguments(&p, err));
    if (p.bare_model != NULL) {
        TRY(take_bare_model(&p, err));
    }
    if ((command & SERVES) != 0 && !out->help && !out->help_all && !out->version) {
        TRY(read_environment(&p, err));
    }
    const char *rpc_key = os_env("LOCKSTEP_RPC_KEY");
    if (rpc_key != NULL && out->rpc_key == NULL && out->rpc_key_file == NULL) {
        take_rpc_key(&p, rpc_key);
    }
    for (const flag *f = flag_table; f < flag_table + flag_table_count; f++) {
        if ((f->commands & command) != 0 && f->fallback != NULL && !is_given(&p, f)) {
            TRY(flag_apply(mem, f, f->fallback, out, err));
        }
    }
    return arena_failed(mem) ? error_memory(err) : flags_resolve_urls(mem, out, err);
}

void flags_wipe_keys(const flags *f) {
    for (size_t i = 0; i < value_count(f->key_texts); i++) {
        const str text = value_at(f->key_texts, i).string;
        mem_wipe((char *)text.ptr, text.len);
    }
}
