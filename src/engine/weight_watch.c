/* weight_watch.c: compares stamps, and has a thread that hashes. */
#include "engine/weight_watch.h"

#include <inttypes.h>

#include "base/log.h"
#include "base/mem.h"

enum {
    TARGET,
    DRAFTER,
    MAX_FILES,
    /* The start hashes this much of what it did not load, or else half of what it did; but never
     * more of a table that stays on disk. */
    MAX_AWAITED_BYTES = 1 << 30,
    /* Whoever raises a doubt waits so long for the verdict, which a small change gets at once. */
    VERDICT_WAIT_NS = 50000000,
};

typedef struct {
    const model_source_file *source;
    const model_digest *digest;
    os_file_stamp stamp; /* the latest that was seen */
    bool is_in_use;      /* once the digests are finished */
} watched_file;

struct weight_watch {
    model_digest *digests[MAX_FILES]; /* the drafter's may be NULL */
    digest_work work;
    bool rereads;
    os_thread *thread; /* or NULL */
    atomic_bool is_closing;

    os_monitor *monitor; /* guards the rest */
    watched_file *files;
    size_t n_files;
    bool is_hashing; /* the target's digest is not finished */
    bool has_digest;
    size_t n_doubts;
    bool was_written;    /* as it seems, since the last hash began */
    uint64_t settled_ns; /* only a hash that begins later can end the doubt */
    bool has_failed;
    error_info failure;
};

static error_code create_parts(weight_watch *w, const model_file *const files[MAX_FILES],
                               error_info *err) {
    w->monitor = os_monitor_create();
    if (w->monitor == NULL) {
        return error_memory(err);
    }
    for (size_t i = 0; i < MAX_FILES && files[i] != NULL; i++) {
        TRY(model_digest_create(files[i], &w->digests[i], err));
        for (const model_source_file *s = model_file_sources(files[i]); s != NULL; s = s->next) {
            watched_file *grown = mem_resize(w->files, w->n_files + 1, sizeof *grown);
            if (grown == NULL) {
                return error_memory(err);
            }
            w->files = grown;
            w->files[w->n_files++] = (watched_file){s, w->digests[i], .stamp = s->stamp};
        }
    }
    return ERROR_NONE;
}

error_code weight_watch_create(const model_file *target, const model_file *drafter_file,
                               weight_watch **out, error_info *err) {
    const model_file *const files[] = {target, drafter_file};
    weight_watch *w = mem_alloc(1, sizeof *w);
    const error_code code = w != NULL ? create_parts(w, files, err) : error_memory(err);
    if (code != ERROR_NONE) {
        weight_watch_destroy(w);
        return code;
    }
    *out = w;
    return ERROR_NONE;
}

void weight_watch_destroy(weight_watch *w) {
    if (w == NULL) {
        return;
    }
    if (w->thread != NULL) {
        os_monitor_lock(w->monitor);
        w->is_closing = true;
        os_monitor_wake_all(w->monitor);
        os_monitor_unlock(w->monitor);
        os_thread_join(w->thread);
    }
    for (size_t i = 0; i < MAX_FILES; i++) {
        model_digest_destroy(w->digests[i]);
    }
    os_monitor_destroy(w->monitor);
    mem_free(w->files);
    mem_free(w);
}

static bool is_in_doubt(const weight_watch *w) {
    return w->n_doubts % 2 == 1;
}

static void fail(weight_watch *w, const error_info *cause) {
    if (!w->has_failed && !w->is_closing) {
        w->has_failed = true;
        w->failure = *cause;
        log_write(LOG_ERROR, "%s", cause->message);
        os_monitor_wake_all(w->monitor);
    }
}

static void fail_as_changed(weight_watch *w, const char *path, const char *sign) {
    error_info err;
    error_format(&err, "%s changed while it was in use, so the model must be loaded again: %s",
                 path, sign);
    fail(w, &err);
}

static void raise_doubt(weight_watch *w, os_file_stamp before, os_file_stamp now) {
    const uint64_t clock_ns = os_unix_ns();
    const uint64_t age_ns = clock_ns - size_min(now.changed_ns, clock_ns);
    const uint64_t left_ns = OS_STAMP_SETTLES_NS - size_min(age_ns, OS_STAMP_SETTLES_NS);
    w->settled_ns = size_max(w->settled_ns, os_now_ns() + left_ns);
    w->was_written |= now.modified_ns != before.modified_ns;
    w->n_doubts += is_in_doubt(w) ? 2 : 1;
    os_monitor_wake_all(w->monitor);
}

static void compare_stamp(weight_watch *w, watched_file *f) {
    const os_file_stamp before = f->stamp;
    const os_file_stamp now = f->stamp = os_file_stamp_of(f->source->file);
    if (os_file_stamp_equal(before, now)) {
        return;
    }
    if (now.size_bytes != before.size_bytes) {
        error_info sign;
        error_format(&sign, "it has %" PRIu64 " bytes, and had %" PRIu64, now.size_bytes,
                     before.size_bytes);
        fail_as_changed(w, f->source->path, sign.message);
    } else if (!w->is_hashing) {
        raise_doubt(w, before, now);
    } else if (now.modified_ns != before.modified_ns || now.n_links == before.n_links) {
        /* There is no digest to compare with, so only a rename over it or a link passes. */
        fail_as_changed(w, f->source->path, "it had not yet been read whole");
    }
}

static void look(weight_watch *w) {
    for (watched_file *f = w->files; f < w->files + w->n_files && !w->has_failed; f++) {
        if (f->is_in_use || (w->is_hashing && f->digest == w->digests[TARGET])) {
            compare_stamp(w, f);
        }
        if (model_digest_has_lost_pages(f->digest)) {
            fail_as_changed(w, model_file_path(model_digest_file(f->digest)),
                            "it was cut short, or its disk has failed");
        }
    }
}

error_code weight_watch_check(weight_watch *w, size_t *n_doubts, error_info *err) {
    os_monitor_lock(w->monitor);
    const bool was_in_doubt = is_in_doubt(w);
    look(w);
    if (is_in_doubt(w) && !was_in_doubt) {
        const uint64_t deadline_ns = os_now_ns() + VERDICT_WAIT_NS;
        while (is_in_doubt(w) && !w->has_failed && os_now_ns() < deadline_ns) {
            os_monitor_wait_until(w->monitor, deadline_ns);
        }
    }
    const bool has_failed = w->has_failed;
    if (has_failed) {
        *err = w->failure;
    }
    *n_doubts = w->n_doubts;
    os_monitor_unlock(w->monitor);
    return has_failed ? ERROR_IO : ERROR_NONE;
}

/* These two let go of the lock meanwhile. */

static void finish_digest(weight_watch *w) {
    error_info err;
    os_monitor_unlock(w->monitor);
    /* One thread, so that requests keep the others. */
    const error_code code =
        model_digest_finish(w->digests[TARGET], (digest_work){1, &w->is_closing}, &err);
    os_monitor_lock(w->monitor);
    look(w);
    if (code != ERROR_NONE) {
        fail(w, &err);
    }
    w->has_digest = code == ERROR_NONE && !w->has_failed;
    if (w->has_digest) {
        log_write(LOG_INFO, "all weights are checked");
    }
    w->is_hashing = false;
    os_monitor_wake_all(w->monitor);
}

static void verify(weight_watch *w) {
    const size_t n_doubts = w->n_doubts;
    const bool is_settled = os_now_ns() >= w->settled_ns;
    w->was_written = false;
    for (size_t i = 0; i < MAX_FILES && w->digests[i] != NULL && !w->has_failed; i++) {
        error_info err;
        os_monitor_unlock(w->monitor);
        const error_code code = model_digest_verify(w->digests[i], w->rereads, w->work, &err);
        os_monitor_lock(w->monitor);
        look(w);
        if (code != ERROR_NONE) {
            fail_as_changed(w, model_file_path(model_digest_file(w->digests[i])), err.message);
        }
    }
    if (is_settled && w->n_doubts == n_doubts && !w->has_failed && !w->is_closing) {
        log_write(LOG_INFO, "a model file was touched, but the weights in use are the same");
        w->n_doubts++;
        os_monitor_wake_all(w->monitor);
    }
}

static void watch(void *context) {
    weight_watch *w = context;
    os_monitor_lock(w->monitor);
    if (w->is_hashing) {
        finish_digest(w);
    }
    while (!w->is_closing && !w->has_failed) {
        if (!is_in_doubt(w)) {
            os_monitor_wait(w->monitor);
        } else if (!w->was_written && os_now_ns() < w->settled_ns) {
            os_monitor_wait_until(w->monitor, w->settled_ns);
        } else {
            verify(w);
        }
    }
    os_monitor_unlock(w->monitor);
}

static error_code start_digest(weight_watch *w, size_t index, const weight_watch_options *options,
                               error_info *err) {
    model_digest *d = w->digests[index];
    const uint64_t loaded_bytes = model_digest_progress(d).hashed_bytes;
    TRY(model_digest_recall(d, options->digest_folder, err));
    const digest_progress left = model_digest_progress(d);
    if (index == TARGET && options->may_defer && !options->rereads &&
        (left.unhashed_bytes > size_max(MAX_AWAITED_BYTES, loaded_bytes / 2) ||
         left.unhashed_table_bytes > MAX_AWAITED_BYTES)) {
        log_write(LOG_INFO, "checking %" PRIu64 " MiB of mapped weights in the background",
                  left.unhashed_bytes >> 20);
        w->is_hashing = true;
        return ERROR_NONE;
    }
    return model_digest_finish(d, w->work, err);
}

error_code weight_watch_start(weight_watch *w, const weight_watch_options *options,
                              error_info *err) {
    w->work = (digest_work){options->n_threads, &w->is_closing};
    w->rereads = options->rereads;
    for (size_t i = 0; i < MAX_FILES && w->digests[i] != NULL; i++) {
        TRY(start_digest(w, i, options, err));
    }
    w->has_digest = !w->is_hashing;
    bool needs_thread = w->is_hashing;
    for (watched_file *f = w->files; f < w->files + w->n_files; f++) {
        f->is_in_use = w->rereads || model_digest_maps_from(f->digest, f->source);
        needs_thread |= f->is_in_use;
    }
    return needs_thread ? os_thread_start(watch, w, &w->thread, err) : ERROR_NONE;
}

bool weight_watch_is_hashing(weight_watch *w) {
    os_monitor_lock(w->monitor);
    const bool is_hashing = w->is_hashing;
    os_monitor_unlock(w->monitor);
    return is_hashing;
}

error_code weight_watch_target(weight_watch *w, const model_digest **out, error_info *err) {
    os_monitor_lock(w->monitor);
    while (w->is_hashing) {
        os_monitor_wait(w->monitor);
    }
    const bool has_digest = w->has_digest;
    if (has_digest) {
        *out = w->digests[TARGET];
    } else {
        *err = w->failure;
    }
    os_monitor_unlock(w->monitor);
    return has_digest ? ERROR_NONE : ERROR_IO;
}

const model_digest *weight_watch_drafter(const weight_watch *w) {
    return w->digests[DRAFTER];
}
