/* idle_unload.c: a gate that requests pass, and a thread that watches the clock. The first request
 * that needs a sleeping model wakes it, and the others wait for that. */
#include "server/idle_unload.h"

#include "base/mem.h"
#include "base/os.h"

struct idle_unload {
    idle_unload_options options;
    os_thread *thread;

    os_monitor *monitor; /* guards the rest */
    size_t n_inside;
    size_t n_working; /* of those, the ones that need the model */
    uint64_t idle_since_ns;
    bool is_asleep, is_waking, is_shut, is_closing;
};

/* With the lock, which it lets go of meanwhile. */
static void change_alone(idle_unload *idle, void (*change)(void *context), bool is_asleep) {
    idle->is_shut = true;
    while (idle->n_inside > 0) {
        os_monitor_wait(idle->monitor);
    }
    os_monitor_unlock(idle->monitor);
    change(idle->options.context);
    os_monitor_lock(idle->monitor);
    idle->is_asleep = is_asleep;
    idle->is_shut = false;
    os_monitor_wake_all(idle->monitor);
}

static void watch(void *context) {
    idle_unload *idle = context;
    os_monitor_lock(idle->monitor);
    while (!idle->is_closing) {
        const uint64_t deadline_ns = idle->idle_since_ns + idle->options.idle_ns;
        if (idle->is_asleep || idle->n_working > 0) {
            os_monitor_wait(idle->monitor);
        } else if (os_now_ns() < deadline_ns) {
            os_monitor_wait_until(idle->monitor, deadline_ns);
        } else {
            change_alone(idle, idle->options.sleep, true);
        }
    }
    os_monitor_unlock(idle->monitor);
}

error_code idle_unload_create(const idle_unload_options *options, idle_unload **out,
                              error_info *err) {
    idle_unload *idle = mem_alloc(1, sizeof *idle);
    if (idle == NULL) {
        return error_memory(err);
    }
    *idle = (idle_unload){
        .options = *options, .monitor = os_monitor_create(), .idle_since_ns = os_now_ns()};
    const error_code code = idle->monitor != NULL ? os_thread_start(watch, idle, &idle->thread, err)
                                                  : error_memory(err);
    if (code != ERROR_NONE) {
        idle_unload_destroy(idle);
        return code;
    }
    *out = idle;
    return ERROR_NONE;
}

void idle_unload_destroy(idle_unload *idle) {
    if (idle == NULL) {
        return;
    }
    if (idle->thread != NULL) {
        os_monitor_lock(idle->monitor);
        idle->is_closing = true;
        os_monitor_wake_all(idle->monitor);
        os_monitor_unlock(idle->monitor);
        os_thread_join(idle->thread);
    }
    os_monitor_destroy(idle->monitor);
    mem_free(idle);
}

static error_code wake(idle_unload *idle, error_info *err) {
    idle->is_waking = true;
    os_monitor_unlock(idle->monitor);
    const error_code code = idle->options.prepare(idle->options.context, err);
    os_monitor_lock(idle->monitor);
    if (code == ERROR_NONE) {
        change_alone(idle, idle->options.resume, false);
    }
    idle->is_waking = false;
    os_monitor_wake_all(idle->monitor);
    return code;
}

error_code idle_unload_enter(idle_unload *idle, bool needs_model, error_info *err) {
    os_monitor_lock(idle->monitor);
    while (idle->is_shut || (needs_model && idle->is_waking)) {
        os_monitor_wait(idle->monitor);
    }
    const error_code code = needs_model && idle->is_asleep ? wake(idle, err) : ERROR_NONE;
    if (code == ERROR_NONE) {
        idle->n_inside++;
        idle->n_working += needs_model;
    }
    os_monitor_unlock(idle->monitor);
    return code;
}

void idle_unload_leave(idle_unload *idle, bool needs_model) {
    os_monitor_lock(idle->monitor);
    idle->n_inside--;
    idle->n_working -= needs_model;
    idle->idle_since_ns = needs_model ? os_now_ns() : idle->idle_since_ns;
    os_monitor_wake_all(idle->monitor);
    os_monitor_unlock(idle->monitor);
}
