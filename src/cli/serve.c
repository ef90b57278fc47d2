/* serve.c: `lockstep serve`. The port is bound before the model loads, so that a taken port fails
 * at once and clients can tell a loading server from a dead one. */
#include "base/log.h"
#include "base/os.h"
#include "cli/commands.h"
#include "cli/load.h"
#include "server/server.h"

static error_code on_stop_signals(os_signal_action action, error_info *err) {
    TRY(os_signal_set(OS_SIGNAL_INTERRUPT, action, err));
    return os_signal_set(OS_SIGNAL_TERMINATE, action, err);
}

static const char *model_name(arena *mem, const flags *f) {
    if (f->alias != NULL || f->hf_repo != NULL) {
        return f->alias != NULL ? f->alias : f->hf_repo;
    }
    size_t end = strlen(f->model);
    while (end > 1 && f->model[end - 1] == '/') {
        end--;
    }
    size_t begin = end;
    while (begin > 0 && f->model[begin - 1] != '/') {
        begin--;
    }
    return arena_copy(mem, f->model + begin, end - begin);
}

static void announce(const served_model *served, const char *url) {
    const ls_engine_info *info = ls_engine_describe(served->engine);
    log_write(LOG_INFO, "%s: %s, %s, %.0f M parameters", served->name, info->architecture,
              info->weight_type, (double)info->n_parameters / 1e6);
    log_write(LOG_INFO, "%s, threads %zu, context %zu tokens, parallel requests %zu, drafter %s",
              info->executor, info->n_threads, info->context_tokens, info->max_parallel,
              info->drafter);
    printf("\nReady at %s (OpenAI clients: %s/v1). Try:\n\n"
           "  curl %s%s/v1/chat/completions -H 'Content-Type: application/json' \\\n"
           "    -d '{\"messages\": [{\"role\": \"user\", \"content\": \"Hello!\"}]}'\n\n",
           url, url, strchr(url, '[') != NULL ? "-g " : "", url);
    fflush(stdout);
}

static error_code serve(arena *mem, const flags *f, server *srv, served_model *served,
                        chat_template **tmpl, error_info *err) {
    const bool is_ipv6 = strchr(f->host, ':') != NULL;
    const char *url = arena_printf(mem, "http://%s%s%s:%u", is_ipv6 ? "[" : "", f->host,
                                   is_ipv6 ? "]" : "", server_port(srv));
    if (url == NULL) {
        return error_memory(err);
    }
    served->slot_folder = f->slot_folder;
    if (f->slot_folder != NULL) {
        TRY(os_make_private_folder(f->slot_folder, err));
    }
    log_write(LOG_INFO, "listening on %s; loading the model", url);
    TRY(load_engine(mem, f, &served->engine, err));
    TRY(load_template(mem, f, served->engine, tmpl, err));
    TRY(load_defaults(mem, f, served->engine, &served->defaults, err));
    served->tmpl = *tmpl;
    served->name = model_name(mem, f);
    served->template_variables = f->template_variables;
    served->heartbeat_ns = f->heartbeat_seconds > 0 ? (uint64_t)(f->heartbeat_seconds * 1e9) : 0;
    if (served->name == NULL) {
        return error_memory(err);
    }
    TRY(on_stop_signals(OS_SIGNAL_RECORD, err));
    server_set_model(srv, served);
    announce(served, url);
    os_signal_take(true);
    log_write(LOG_INFO, "stopping");
    return ERROR_NONE;
}

error_code serve_main(arena *mem, const flags *f, error_info *err) {
    /* Until the model is loaded there is nothing to finish, and a download resumes. */
    TRY(on_stop_signals(OS_SIGNAL_EXIT, err));
    TRY(os_signal_set(OS_SIGNAL_FILE_TOO_LARGE, OS_SIGNAL_IGNORE, err));
    server *srv = NULL;
    server_options options;
    server_options_init(&options);
    options.host = f->host;
    options.port = (uint16_t)f->port;
    TRY(server_create(&options, &srv, err));
    served_model served = {0};
    chat_template *tmpl = NULL;
    const error_code code = serve(mem, f, srv, &served, &tmpl, err);
    server_destroy(srv);
    chat_template_destroy(tmpl);
    ls_engine_close(served.engine);
    return code;
}
