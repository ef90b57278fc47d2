/* idle_unload.c: a gate that calls pass, and a thread that watches the clock. The first call that
 * needs a sleeping model wakes it, and the others wait for that. */
#include "server/idle_unload.h"

#include "base/mem.h"
#include "base/os.h"

struct dormancy {
    dormancy_plan plan;
    os_thread *thread;

    os_monitor *monitor; /* guards the rest */
    size_t n_inside;
    size_t n_working; /* of those, the ones that need the model */
    uint64_t idle_since_ns;
    bool is_asleep, is_waking, is_shut, is_closing;
};

/* With the lock, which it lets go of meanwhile. */
static void change_alone(dormancy *d, void (*change)(void *context), bool is_asleep) {
    d->is_shut = true;
    while (d->n_inside > 0) {
        os_monitor_wait(d->monitor);
    }
    os_monitor_unlock(d->monitor);
    change(d->plan.context);
    os_monitor_lock(d->monitor);
    d->is_asleep = is_asleep;
    d->is_shut = false;
    os_monitor_wake_all(d->monitor);
}

static void watch(void *context) {
    dormancy *d = context;
    os_monitor_lock(d->monitor);
    while (!d->is_closing) {
        const uint64_t deadline_ns = d->idle_since_ns + d->plan.idle_ns;
        if (d->is_asleep || d->n_working > 0) {
            os_monitor_wait(d->monitor);
        } else if (os_now_ns() < deadline_ns) {
            os_monitor_wait_until(d->monitor, deadline_ns);
        } else {
            change_alone(d, d->plan.sleep, true);
        }
    }
    os_monitor_unlock(d->monitor);
}

error_code dormancy_create(const dormancy_plan *plan, dormancy **out, error_info *err) {
    dormancy *d = mem_alloc(1, sizeof *d);
    if (d == NULL) {
        return error_memory(err);
    }
    *d = (dormancy){.plan = *plan, .monitor = os_monitor_create(), .idle_since_ns = os_now_ns()};
    const error_code code =
        d->monitor != NULL ? os_thread_start(watch, d, &d->thread, err) : error_memory(err);
    if (code != ERROR_NONE) {
        dormancy_destroy(d);
        return code;
    }
    *out = d;
    return ERROR_NONE;
}

void dormancy_destroy(dormancy *d) {
    if (d == NULL) {
        return;
    }
    if (d->thread != NULL) {
        os_monitor_lock(d->monitor);
        d->is_closing = true;
        os_monitor_wake_all(d->monitor);
        os_monitor_unlock(d->monitor);
        os_thread_join(d->thread);
    }
    os_monitor_destroy(d->monitor);
    mem_free(d);
}

static error_code wake(dormancy *d, error_info *err) {
    d->is_waking = true;
    os_monitor_unlock(d->monitor);
    const error_code code = d->plan.prepare(d->plan.context, err);
    os_monitor_lock(d->monitor);
    if (code == ERROR_NONE) {
        change_alone(d, d->plan.resume, false);
    }
    d->is_waking = false;
    os_monitor_wake_all(d->monitor);
    return code;
}

error_code dormancy_enter(dormancy *d, bool needs_model, error_info *err) {
    os_monitor_lock(d->monitor);
    while (d->is_shut || (needs_model && d->is_waking)) {
        os_monitor_wait(d->monitor);
    }
    const error_code code = needs_model && d->is_asleep ? wake(d, err) : ERROR_NONE;
    if (code == ERROR_NONE) {
        d->n_inside++;
        d->n_working += needs_model;
    }
    os_monitor_unlock(d->monitor);
    return code;
}

void dormancy_leave(dormancy *d, bool needs_model) {
    os_monitor_lock(d->monitor);
    d->n_inside--;
    d->n_working -= needs_model;
    d->idle_since_ns = needs_model ? os_now_ns() : d->idle_since_ns;
    os_monitor_wake_all(d->monitor);
    os_monitor_unlock(d->monitor);
}
