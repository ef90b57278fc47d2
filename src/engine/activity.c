/* activity.c: a step's work is the difference in its requests' usage. */
#include "engine/activity.h"

#include "base/mem.h"
#include "base/os.h"
#include "engine/request.h"

enum { MAX_FAILURES_IN_A_ROW = 1, SECOND_NS = 1000000000, FAILURE_SECONDS = 60 };

typedef struct {
    uint64_t n_prompt, n_reply;
} token_sums;

struct activity {
    token_sums before; /* the engine thread's own */

    os_monitor *monitor; /* guards the rest */
    activity_record record;
    size_t n_failures_in_a_row;
    error_info failure;
    uint64_t failed_ns;
};

activity *activity_create(void) {
    activity *a = mem_alloc(1, sizeof *a);
    os_monitor *monitor = a != NULL ? os_monitor_create() : NULL;
    if (monitor == NULL) {
        mem_free(a);
        return NULL;
    }
    a->monitor = monitor;
    return a;
}

void activity_destroy(activity *a) {
    if (a != NULL) {
        os_monitor_destroy(a->monitor);
        mem_free(a);
    }
}

static token_sums sum_tokens(ls_request *const *requests, size_t n_requests) {
    token_sums sums = {0};
    for (size_t i = 0; i < n_requests; i++) {
        const ls_usage *usage = &requests[i]->usage;
        sums.n_prompt += usage->n_computed;
        sums.n_reply += usage->n_generated - (usage->n_generated > 0);
    }
    return sums;
}

void activity_begin_step(activity *a, ls_request *const *requests, size_t n_requests) {
    a->before = sum_tokens(requests, n_requests);
}

void activity_fail_step(activity *a, const error_info *cause) {
    os_monitor_lock(a->monitor);
    a->record.n_failed_steps++;
    a->n_failures_in_a_row++;
    a->failure = *cause;
    a->failed_ns = os_now_ns();
    os_monitor_unlock(a->monitor);
}

static void add_work(activity_work *work, uint64_t n_before, uint64_t n_after, uint64_t time_ns) {
    if (n_after > n_before) {
        work->n_tokens += n_after - n_before;
        work->time_ns += time_ns;
    }
}

void activity_end_step(activity *a, ls_request *const *requests, size_t n_requests,
                       uint64_t begin_ns, uint64_t end_ns) {
    const token_sums after = sum_tokens(requests, n_requests);
    const uint64_t now_seconds = end_ns / SECOND_NS;
    activity_record *record = &a->record;
    os_monitor_lock(a->monitor);
    a->n_failures_in_a_row = 0;
    record->n_steps++;
    record->n_items += n_requests;
    for (size_t i = 0; i < n_requests; i++) {
        record->longest_tokens =
            size_max(record->longest_tokens, ledger_count(requests[i]->ledger));
    }
    activity_second *second = &record->seconds[now_seconds % ACTIVITY_SECONDS];
    if (second->second != now_seconds) {
        *second = (activity_second){.second = now_seconds};
    }
    add_work(&second->prompt, a->before.n_prompt, after.n_prompt, end_ns - begin_ns);
    add_work(&second->reply, a->before.n_reply, after.n_reply, end_ns - begin_ns);
    os_monitor_unlock(a->monitor);
}

void activity_read(activity *a, activity_record *out) {
    os_monitor_lock(a->monitor);
    *out = a->record;
    os_monitor_unlock(a->monitor);
}

void activity_inherit(activity *a, activity *earlier) {
    os_monitor_lock(a->monitor);
    activity_read(earlier, &a->record);
    os_monitor_unlock(a->monitor);
}

error_code activity_check(activity *a, error_info *err) {
    os_monitor_lock(a->monitor);
    const bool is_failing = a->n_failures_in_a_row > MAX_FAILURES_IN_A_ROW &&
                            (os_now_ns() - a->failed_ns) / SECOND_NS < FAILURE_SECONDS;
    if (is_failing) {
        error_format(err, "the model's steps fail: %s", a->failure.message);
    }
    os_monitor_unlock(a->monitor);
    return is_failing ? ERROR_INTERNAL : ERROR_NONE;
}
