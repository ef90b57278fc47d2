/* own_server.c: the child reports through shared memory, so no other program can answer for it. */
#include "cli/commands/launch/own_server.h"

#include "base/log.h"
#include "base/os.h"
#include "cli/commands/serve.h"
#include "cli/load/load.h"

enum { MAX_LOG_BYTES = 8 << 20 };

typedef struct {
    char url[1024], model[256];
    size_t context_tokens;
    bool sees_images;
    error_info failure;
} report;

typedef struct {
    arena *mem;
    flags f;
    report *shared;
    int channel;
} child;

static void report_ready(void *context, const agent_server *ready) {
    const child *c = context;
    snprintf(c->shared->url, sizeof c->shared->url, "%s", ready->url);
    snprintf(c->shared->model, sizeof c->shared->model, "%s", ready->model);
    c->shared->context_tokens = ready->context_tokens;
    c->shared->sees_images = ready->sees_images;
    os_channel_send(c->channel, 1);
}

static void run_child(void *context, int channel) {
    child *c = context;
    c->channel = channel;
    log_show_times();
    error_info err;
    if (serve_run(c->mem, &c->f, report_ready, c, &err) != ERROR_NONE) {
        log_write(LOG_ERROR, "%s", err.message);
        c->shared->failure = err;
    }
}

/* Such as that the GPU goes unused. Few would find them in the log. */
static void repeat_warnings(arena *mem, const char *log_path, size_t begin) {
    static const char mark[] = " warning: ";
    str log;
    error_info ignored;
    if (os_read_whole(mem, log_path, &log, &ignored) != ERROR_NONE || begin > log.len) {
        return;
    }
    for (const char *at = log.ptr + begin; (at = strstr(at, mark)) != NULL;) {
        at += strlen(mark);
        const size_t length = strcspn(at, "\n");
        log_write(LOG_WARNING, "%.*s", (int)length, at);
        at += length;
    }
}

static error_code start(child *c, const char *log_path, own_server *own, agent_server *out,
                        error_info *err) {
    log_write(LOG_INFO, "starting a server, whose log is %s", log_path);
    if (os_path_size_bytes(log_path) > MAX_LOG_BYTES) {
        os_remove(log_path);
    }
    const size_t n_old_bytes = os_path_size_bytes(log_path);
    *c->shared = (report){.failure = {"it ended without a message; see its log"}};
    TRY(os_background_start(run_child, c, log_path, &own->process, &own->channel, err));
    if (os_channel_receive(own->channel) < 0) {
        own_server_stop(own);
        return error_set(err, ERROR_IO, "the server did not start: %s", c->shared->failure.message);
    }
    repeat_warnings(c->mem, log_path, n_old_bytes);
    *out = (agent_server){arena_printf(c->mem, "%s", c->shared->url),
                          arena_printf(c->mem, "%s", c->shared->model), c->shared->context_tokens,
                          c->shared->sees_images};
    return arena_failed(c->mem) ? error_memory(err) : ERROR_NONE;
}

error_code own_server_start(arena *mem, const flags *f, const char *folder, own_server *own,
                            agent_server *out, error_info *err) {
    ls_engine_options options;
    TRY(load_options(mem, f, &options, err)); /* here, a drafter's download shows its progress */
    child c = {.mem = mem, .f = *f};
    c.f.port = 0;
    c.f.hf_update = false;
    c.f.cache_dir = f->cache_dir != NULL ? f->cache_dir : arena_printf(mem, "%s/state", folder);
    const char *log_path = arena_printf(mem, "%s/launch.log", folder);
    c.shared = arena_failed(mem) ? NULL : os_pages_share(sizeof *c.shared);
    if (c.shared == NULL) {
        return error_memory(err);
    }
    const error_code code = start(&c, log_path, own, out, err);
    os_pages_release(c.shared, sizeof *c.shared);
    return code;
}

void own_server_stop(own_server *own) {
    if (own->process != 0) {
        os_background_stop(own->process, own->channel);
        own->process = 0;
    }
}
