/* launch.c: `lockstep launch`: finds or starts a server, and runs an agent on it. */
#include <inttypes.h>
#include <stdlib.h>
#include <strings.h>

#include "base/json.h"
#include "base/log.h"
#include "base/os.h"
#include "cli/commands/commands.h"
#include "cli/commands/launch/own_server.h"
#include "cli/commands/launch/probe.h"
#include "cli/commands/serve.h"
#include "cli/load/load.h"
#include "http/message.h"
#include "server/fields.h"

typedef struct {
    arena *mem;
    const flags *f;
    const char *key; /* or NULL */
    value changes;   /* a list, as os_program_run takes them */
    agent_server server;
    own_server own;
    const char *file_path; /* of the agent's settings; or NULL */
    int status;
} launch;

static bool has_keys(const flags *f) {
    return f->api_keys != NULL || f->api_key_files != NULL;
}

/* The first that a server with these flags would accept. */
static error_code read_key(launch *l, error_info *err) {
    const flags *f = l->f;
    str key = {0};
    str list = str_from(f->api_keys != NULL ? f->api_keys : "");
    str paths = str_from(f->api_key_files != NULL ? f->api_key_files : "");
    str path;
    if (!http_next_item(&list, ',', &key) && http_next_item(&paths, ',', &path)) {
        const char *name = arena_copy(l->mem, path.ptr, path.len);
        TRY(name != NULL ? load_text(l->mem, name, &list, err) : error_memory(err));
        while (http_next_item(&list, '\n', &key) && key.ptr[0] == '#') {
            key = (str){0};
        }
    }
    l->key = key.len > 0 ? arena_copy(l->mem, key.ptr, key.len) : os_env(AGENT_KEY_VARIABLE);
    return ERROR_NONE;
}

static void add_change(launch *l, const char *change) {
    if (change != NULL) {
        value_push(l->mem, l->changes, value_text(change));
    }
}

static error_code make_cache_folder(arena *mem, const char **out, error_info *err) {
    const char *base = os_env("XDG_CACHE_HOME"), *home = os_env("HOME");
    if (base == NULL && home == NULL) {
        return error_set(err, ERROR_INPUT, "set HOME or XDG_CACHE_HOME, for the cache and the log");
    }
    *out = base != NULL ? arena_printf(mem, "%s/lockstep", base)
                        : arena_printf(mem, "%s/.cache/lockstep", home);
    return *out != NULL ? os_make_private_folder(*out, err) : error_memory(err);
}

static error_code serves_the_model(const launch *l, const probe_result *found, bool *out,
                                   error_info *err) {
    hub_model wanted;
    TRY(load_locate(l->mem, l->f, &wanted, err));
    const char *path = NULL;
    TRY(os_real_path(l->mem, wanted.path, &path, err));
    *out = found->state == PROBE_READY && strcmp(path, found->model_path) == 0 &&
           (wanted.quant == NULL || strcasecmp(wanted.quant, found->weight_type) == 0);
    return ERROR_NONE;
}

static error_code choose_server(launch *l, error_info *err) {
    static const char *const CAUSES[] = {
        [PROBE_NOTHING] = "no server runs",
        [PROBE_OTHER] = "another program, or an older lockstep, is",
        [PROBE_LOCKED] = "the right --api-key is needed for the server",
        [PROBE_READY] = "another model is served"};
    const flags *f = l->f;
    const char *url = serve_base_url(l->mem, f, (uint16_t)f->port);
    if (url == NULL) {
        return error_memory(err);
    }
    probe_result found = {0};
    if (f->port != 0) {
        TRY(probe_server(l->mem, url, l->key, &found, err));
    }
    const bool names_model = f->model != NULL || f->hf_repo != NULL;
    bool fits = found.state == PROBE_READY;
    if (names_model) {
        TRY(serves_the_model(l, &found, &fits, err));
    }
    if (fits) {
        l->server = found.server;
        l->key = found.needs_key ? l->key : NULL;
        log_write(LOG_INFO, "using the running server, with the flags that it was started with");
        return ERROR_NONE;
    }
    if (!names_model) {
        return error_set(err, ERROR_NOT_FOUND,
                         "%s at %s; to start a server, name a model: a file, or -hf OWNER/REPO",
                         CAUSES[found.state], url);
    }
    if (f->print && (found.state != PROBE_NOTHING || f->port == 0)) {
        return error_set(err, ERROR_INPUT, "%s at %s; give the --port of this model's server",
                         CAUSES[found.state], url);
    }
    if (found.state != PROBE_NOTHING) {
        log_write(LOG_INFO, "%s at %s", CAUSES[found.state], url);
    }
    const char *folder = NULL;
    TRY(make_cache_folder(l->mem, &folder, err));
    TRY(own_server_start(l->mem, f, folder, &l->own, &l->server, err));
    l->key = has_keys(f) ? l->key : NULL;
    if (f->print) { /* it was started only to learn the context size */
        l->server.url = url;
        log_write(LOG_WARNING, "no server runs at %s yet: start 'lockstep serve' with -c %zu", url,
                  l->server.context_tokens);
    }
    return ERROR_NONE;
}

static error_code write_settings_file(launch *l, const agent_settings *settings, error_info *err) {
    const char *folder = NULL;
    TRY(make_cache_folder(l->mem, &folder, err));
    l->file_path =
        arena_printf(l->mem, "%s/%s-%016" PRIx64 ".json", folder, l->f->agent, os_random_seed());
    if (l->file_path == NULL) {
        return error_memory(err);
    }
    value_push(l->mem, settings->words, value_text(settings->file_flag));
    value_push(l->mem, settings->words, value_text(l->file_path));
    os_file *file = NULL;
    TRY(os_file_open(l->file_path, OS_FILE_PRIVATE, &file, err));
    const error_code code =
        os_file_write(file, settings->file_text, strlen(settings->file_text), err);
    os_file_close(file);
    return code;
}

/* A proxy would get the prompts, and could not reach this machine's server. */
static void bypass_proxies(launch *l) {
    const char *host = l->server.url + strlen("http://");
    const bool is_ipv6 = host[0] == '[';
    const int n_bytes = (int)strcspn(host + is_ipv6, is_ipv6 ? "]" : ":");
    const char *names[] = {"no_proxy", "NO_PROXY"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const char *others = os_env(names[i]) != NULL ? os_env(names[i]) : os_env(names[1 - i]);
        if (others == NULL || strcmp(others, "*") != 0) {
            add_change(l, arena_printf(l->mem, "%s=%.*s%s%s", names[i], n_bytes, host + is_ipv6,
                                       others != NULL ? "," : "", others != NULL ? others : ""));
        }
    }
}

static char **array_of(arena *mem, value texts) {
    char **array = (char **)arena_alloc(mem, value_count(texts) + 1, sizeof *array);
    for (size_t i = 0; array != NULL && i < value_count(texts); i++) {
        array[i] = (char *)value_at(texts, i).string.ptr;
    }
    return array;
}

static error_code run_agent(launch *l, const agent_settings *settings, error_info *err) {
    arena *mem = l->mem;
    for (size_t i = 0; i < value_count(settings->variables); i++) {
        const char *name = value_key_at(settings->variables, i).string.ptr;
        const value text = value_at(settings->variables, i);
        add_change(l,
                   value_is_set(text) ? arena_printf(mem, "%s=%s", name, text.string.ptr) : name);
    }
    add_change(l, arena_printf(mem, "%s=%s", settings->key_variable,
                               l->key != NULL ? l->key : AGENT_NO_KEY));
    add_change(l, "LLAMA_API_KEY"); /* unset, since wiping leaves it empty */
    bypass_proxies(l);
    if (settings->file_flag != NULL) {
        TRY(write_settings_file(l, settings, err));
    }
    for (size_t i = 0; i < value_count(l->f->agent_arguments); i++) {
        value_push(mem, settings->words, value_at(l->f->agent_arguments, i));
    }
    char **words = array_of(mem, settings->words), **changes = array_of(mem, l->changes);
    log_write(LOG_INFO, "%s at %s, with a context of %zu tokens", l->server.model, l->server.url,
              l->server.context_tokens);
    return arena_failed(mem) ? error_memory(err) : os_program_run(words, changes, &l->status, err);
}

static value merged(arena *mem, value users, value ours) {
    if (users.kind != VALUE_DICT || ours.kind != VALUE_DICT) {
        return ours;
    }
    for (size_t i = 0; i < value_count(ours); i++) {
        const value key = value_key_at(ours, i);
        value_set_key(mem, users, key,
                      merged(mem, value_get_str(users, key.string), value_at(ours, i)));
    }
    return users;
}

/* They may forbid the agent something. */
static error_code keep_users_settings(arena *mem, const agent_settings *settings, error_info *err) {
    const char *name = settings->json_variable;
    if (name == NULL || os_env(name) == NULL) {
        return ERROR_NONE;
    }
    value users = {0}, ours = {0};
    if (json_parse(mem, str_from(os_env(name)), &users, err) != ERROR_NONE ||
        users.kind != VALUE_DICT) {
        return error_set(
            err, ERROR_INPUT,
            "%s must be a JSON object without comments, for the server's settings to join it",
            name);
    }
    TRY(json_parse(mem, value_get(settings->variables, name).string, &ours, err));
    value_set(mem, settings->variables, name, fields_json(mem, merged(mem, users, ours)));
    return ERROR_NONE;
}

static error_code find_and_run(launch *l, error_info *err) {
    const flags *f = l->f;
    TRY(read_key(l, err));
    TRY(choose_server(l, err));
    flags_wipe_keys(f);
    agent_settings settings;
    TRY(agent_settings_for(l->mem, f->agent, &l->server, &settings, err));
    TRY(keep_users_settings(l->mem, &settings, err));
    if (!f->print) {
        return run_agent(l, &settings, err);
    }
    const value text = agent_command(l->mem, &settings, f->agent_arguments);
    if (arena_failed(l->mem)) {
        return error_memory(err);
    }
    printf("%.*s\n", STR_ARG(text.string));
    if (l->key != NULL) {
        log_write(LOG_WARNING, "the command takes the API key from " AGENT_KEY_VARIABLE);
    }
    return ERROR_NONE;
}

error_code launch_main(arena *mem, const flags *f, error_info *err) {
    if (f->agent == NULL) {
        return error_set(err, ERROR_INPUT, "name the agent: " AGENT_NAMES);
    }
    if (!f->print && !os_program_exists(f->agent)) {
        return error_set(err, ERROR_NOT_FOUND, "%s is not installed, or is not on the PATH",
                         f->agent);
    }
    launch l = {.mem = mem, .f = f, .changes = value_list_create(mem)};
    const error_code code = find_and_run(&l, err);
    own_server_stop(&l.own);
    if (l.file_path != NULL) {
        os_remove(l.file_path);
    }
    if (l.status != 0) {
        exit(l.status);
    }
    return code;
}
