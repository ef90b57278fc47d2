/* serve.c: `lockstep serve`. The port is bound before the model loads, so that a taken port fails
 * at once and clients can tell a loading server from a dead one. */
#include "cli/commands/serve.h"

#include "base/log.h"
#include "base/os.h"
#include "cli/commands/commands.h"
#include "cli/commands/hosting.h"
#include "server/api/info.h"

static error_code on_stop_signals(os_signal_action action, error_info *err) {
    TRY(os_signal_set(OS_SIGNAL_INTERRUPT, action, err));
    return os_signal_set(OS_SIGNAL_TERMINATE, action, err);
}

static const char *model_name(arena *mem, const flags *f) {
    if (f->alias != NULL) { /* of a list, the first: a request may name any model */
        return arena_copy(mem, f->alias, strcspn(f->alias, ","));
    }
    if (f->hf_repo != NULL) {
        return f->hf_repo;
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

static const char *url_of(arena *mem, const char *host, uint16_t port) {
    const bool is_ipv6 = strchr(host, ':') != NULL;
    return arena_printf(mem, "http://%s%s%s:%u", is_ipv6 ? "[" : "", host, is_ipv6 ? "]" : "",
                        port);
}

const char *serve_base_url(arena *mem, const flags *f, uint16_t port) {
    const char *host = strcmp(f->host, "0.0.0.0") == 0 ? "127.0.0.1"
                       : strcmp(f->host, "::") == 0    ? "::1"
                                                       : f->host;
    const char *url = url_of(mem, host, port);
    str prefix = str_from(f->api_prefix != NULL ? f->api_prefix : "");
    str_strip_prefix(&prefix, "/");
    str_strip_suffix(&prefix, "/");
    return url != NULL && prefix.len > 0 ? arena_printf(mem, "%s/%.*s", url, STR_ARG(prefix)) : url;
}

static void log_model(const served_model *served) {
    const ls_engine_info *info = ls_engine_describe(served->engine);
    log_write(LOG_INFO, "%s: %s, %s, %.0f M parameters", served->name, info->architecture,
              info->weight_type, (double)info->n_parameters / 1e6);
    log_write(LOG_INFO, "%s, threads %zu, context %zu tokens, parallel requests %zu, drafter %s",
              info->executor, info->n_threads, info->context_tokens, info->max_parallel,
              info->drafter);
}

static void announce(const flags *f, const char *url, size_t context_tokens) {
    const bool has_keys = f->api_keys != NULL || f->api_key_files != NULL;
    printf("\nReady at %s%s\n\n"
           "  OpenAI clients, Codex:     %s/v1\n"
           "  Claude Code:               ANTHROPIC_BASE_URL=%s\n"
           "  Context to tell agents:    %zu tokens (docs/guides/agents.md has their settings)\n\n"
           "  curl %s%s/v1/chat/completions -H 'Content-Type: application/json' \\\n"
           "    %s-d '{\"messages\": [{\"role\": \"user\", \"content\": \"Hello!\"}]}'\n\n",
           url, f->has_page ? " (open it in a browser to chat)" : "", url, url, context_tokens,
           strchr(url, '[') != NULL ? "-g " : "", url,
           has_keys ? "-H \"Authorization: Bearer $KEY\" " : "");
    fflush(stdout);
}

static server_options server_options_of(const flags *f) {
    server_options options;
    server_options_init(&options);
    options.host = f->host;
    options.port = (uint16_t)f->port;
    options.api_keys = f->api_keys;
    options.api_key_files = f->api_key_files;
    options.shares_cache = f->shares_cache;
    options.shares_metrics = f->shares_metrics;
    options.cors_origins = f->cors_origins;
    options.cors_methods = f->cors_methods;
    options.cors_headers = f->cors_headers;
    options.cors_credentials = f->cors_credentials;
    options.allowed_hosts = f->allowed_hosts;
    options.api_prefix = f->api_prefix;
    options.has_page = f->has_page;
    options.has_slots = f->has_slots;
    options.timeout_seconds = f->timeout_seconds;
    options.max_queue = (size_t)f->max_queue;
    return options;
}

static error_code serve(arena *mem, const flags *f, server *srv, hosting *h,
                        serve_observer *on_ready, void *context, error_info *err) {
    served_model *served = &h->served;
    const char *address = url_of(mem, f->host, server_port(srv));
    const char *url = serve_base_url(mem, f, server_port(srv));
    if (arena_failed(mem)) {
        return error_memory(err);
    }
    log_write(LOG_INFO, "listening on %s; loading the model", address);
    TRY(load_chat(mem, f, &h->chat, err));
    served->slot_folder = f->slot_folder;
    if (f->slot_folder != NULL) {
        TRY(os_make_private_folder(f->slot_folder, err));
    }
    TRY(hosting_load(h, mem, f, err));
    served->name = model_name(mem, f);
    served->aliases = f->alias;
    served->template_variables = h->chat.variables;
    served->chat_defaults = h->chat.options;
    served->precomputes = f->precomputes;
    served->heartbeat_ns = f->heartbeat_seconds > 0 ? (uint64_t)(f->heartbeat_seconds * 1e9) : 0;
    served->progress_ns = (uint64_t)(f->progress_seconds * 1e9);
    if (served->name == NULL) {
        return error_memory(err);
    }
    TRY(on_stop_signals(OS_SIGNAL_RECORD, err));
    const size_t usable_tokens = info_usable_context(served->engine);
    log_model(served); /* while no other thread can put it to sleep */
    if (f->sleep_idle_seconds > 0) {
        const idle_unload_options idle = hosting_idle_options(h, f->sleep_idle_seconds);
        TRY(server_allow_sleep(srv, &idle, err));
    }
    server_set_model(srv, served);
    announce(f, url, usable_tokens);
    if (on_ready != NULL) {
        on_ready(context, &(agent_server){url, served->name, usable_tokens,
                                          ls_engine_describe(served->engine)->sees_images});
    }
    os_signal_take(true);
    log_write(LOG_INFO, "stopping");
    return ERROR_NONE;
}

error_code serve_run(arena *mem, const flags *f, serve_observer *on_ready, void *context,
                     error_info *err) {
    /* Until the model is loaded there is nothing to finish, and a download resumes. */
    TRY(on_stop_signals(OS_SIGNAL_EXIT, err));
    TRY(os_signal_set(OS_SIGNAL_FILE_TOO_LARGE, OS_SIGNAL_IGNORE, err));
    os_heap_share();
    os_raise_descriptor_limit();
    server *srv = NULL;
    const server_options options = server_options_of(f);
    TRY(server_create(&options, &srv, err));
    flags_wipe_keys(f);
    hosting h = {0};
    const error_code code = serve(mem, f, srv, &h, on_ready, context, err);
    server_destroy(srv);
    hosting_unload(&h);
    return code;
}

error_code serve_main(arena *mem, const flags *f, error_info *err) {
    return serve_run(mem, f, NULL, NULL, err);
}
