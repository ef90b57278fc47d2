/* thread.c: clocks, threads and monitors on POSIX. */
#include "base/os.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <time.h>

#include "base/mem.h"

enum { NS_PER_SECOND = 1000000000, STACK_BYTES = 8 << 20 };

struct os_thread {
    pthread_t handle;
    void (*run)(void *);
    void *context;
};

struct os_monitor {
    pthread_mutex_t mutex;
    pthread_cond_t condition;
};

static struct timespec to_timespec(uint64_t time_ns) {
    return (struct timespec){(time_t)(time_ns / NS_PER_SECOND), (long)(time_ns % NS_PER_SECOND)};
}

uint64_t os_now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * NS_PER_SECOND + (uint64_t)now.tv_nsec;
}

int64_t os_unix_seconds(void) {
    return (int64_t)time(NULL);
}

void os_sleep_ms(unsigned duration_ms) {
    struct timespec left = to_timespec((uint64_t)duration_ms * 1000000);
    while (nanosleep(&left, &left) != 0 && errno == EINTR) {
    }
}

static void *thread_main(void *argument) {
    const os_thread *thread = argument;
    thread->run(thread->context);
    return NULL;
}

error_code os_thread_start(void (*run)(void *), void *context, os_thread **out, error_info *err) {
    /* The default differs a hundredfold between C libraries, and our parsers recurse. */
    return os_thread_start_sized(STACK_BYTES, run, context, out, err);
}

error_code os_thread_start_sized(size_t stack_bytes, void (*run)(void *), void *context,
                                 os_thread **out, error_info *err) {
    os_thread *thread = mem_alloc(1, sizeof *thread);
    if (thread == NULL) {
        return error_memory(err);
    }
    thread->run = run;
    thread->context = context;

    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, stack_bytes);
    const int cause = pthread_create(&thread->handle, &attributes, thread_main, thread);
    pthread_attr_destroy(&attributes);
    if (cause != 0) {
        mem_free(thread);
        return error_set(err, ERROR_MEMORY, "cannot start a thread: %s", strerror(cause));
    }
    *out = thread;
    return ERROR_NONE;
}

void os_thread_join(os_thread *thread) {
    if (thread != NULL) {
        pthread_join(thread->handle, NULL);
        mem_free(thread);
    }
}

void os_thread_yield(void) {
    sched_yield();
}

os_monitor *os_monitor_create(void) {
    os_monitor *monitor = mem_alloc(1, sizeof *monitor);
    if (monitor != NULL) {
        pthread_condattr_t attributes;
        pthread_condattr_init(&attributes);
        pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
        pthread_cond_init(&monitor->condition, &attributes);
        pthread_condattr_destroy(&attributes);
        pthread_mutex_init(&monitor->mutex, NULL);
    }
    return monitor;
}

void os_monitor_destroy(os_monitor *monitor) {
    if (monitor != NULL) {
        pthread_cond_destroy(&monitor->condition);
        pthread_mutex_destroy(&monitor->mutex);
        mem_free(monitor);
    }
}

void os_monitor_lock(os_monitor *monitor) {
    pthread_mutex_lock(&monitor->mutex);
}

void os_monitor_unlock(os_monitor *monitor) {
    pthread_mutex_unlock(&monitor->mutex);
}

void os_monitor_wait(os_monitor *monitor) {
    pthread_cond_wait(&monitor->condition, &monitor->mutex);
}

void os_monitor_wait_until(os_monitor *monitor, uint64_t deadline_ns) {
    const struct timespec deadline = to_timespec(deadline_ns);
    pthread_cond_timedwait(&monitor->condition, &monitor->mutex, &deadline);
}

void os_monitor_wake_all(os_monitor *monitor) {
    pthread_cond_broadcast(&monitor->condition);
}
