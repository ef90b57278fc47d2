/* isolate.c: the near side of an isolated driver: sends calls, and watches over the child. */
#include "exec/ggml/isolate.h"

#include <stdatomic.h>

#include "base/log.h"
#include "base/mem.h"
#include "exec/ggml/isolate_child.h"

enum { WATCH_MS = 250, MAX_RETRY_MS = 4000, TRANSFER_BYTES = 64 << 20, NS_PER_MS = 1000000 };

/* Address space only: the first part takes a call's data, and each other a network's outputs. */
static const size_t PART_BYTES = (size_t)4 << 30;

typedef struct {
    driver base;
    char *workers;
    const device_source *source; /* only until the supervisor has its copy */
    uint8_t *shared;
    mailbox *box;
    int channel, supervisor;
    os_thread *watcher;

    os_monitor *calling; /* guards the mailbox and all that follows it here */
    const layout *layouts[DRIVER_MAX_NETWORKS];
    bool has_child;

    os_monitor *status; /* guards these; it is never held across a call */
    bool is_closing;
    bool is_lost;
    error_info cause;
    atomic_size_t n_losses;
} isolated;

static isolated *self(driver *d) {
    return (isolated *)d;
}

static size_t shared_bytes(void) {
    return (2 + DRIVER_MAX_NETWORKS) * PART_BYTES;
}

static uint8_t *part(const isolated *s, size_t index) {
    return s->shared + (1 + index) * PART_BYTES;
}

static error_code health(driver *d, error_info *err) {
    isolated *s = self(d);
    os_monitor_lock(s->status);
    const bool is_lost = s->is_lost;
    if (is_lost) {
        *err = s->cause;
    }
    os_monitor_unlock(s->status);
    return is_lost ? ERROR_IO : ERROR_NONE;
}

/* NULL once all is well again. */
static void set_cause(isolated *s, const error_info *cause) {
    os_monitor_lock(s->status);
    if (cause != NULL && !s->is_lost) {
        atomic_fetch_add(&s->n_losses, 1);
        log_write(LOG_WARNING, "%s", cause->message);
    }
    s->is_lost = cause != NULL;
    s->cause = cause != NULL ? *cause : s->cause;
    os_monitor_unlock(s->status);
}

static error_code send_call(isolated *s, call asked, error_info *err) {
    s->box->asked = asked;
    if (s->has_child) {
        os_channel_send(s->channel, SIGNAL_CALL);
        s->has_child = os_channel_receive(s->channel) == SIGNAL_ANSWERED;
    }
    if (!s->has_child) {
        return error_set(err, ERROR_IO, "the connection to a worker is lost (%s)", s->workers);
    }
    if (s->box->opened.fallbacks.count > s->base.fallbacks.count) {
        s->base.fallbacks = s->box->opened.fallbacks;
    }
    if (s->box->code != ERROR_NONE) {
        *err = s->box->err;
    }
    return s->box->code;
}

/* While the watcher is loading, which takes long, the engine's calls fail at once. */
static error_code begin_call(isolated *s, error_info *err) {
    TRY(health(&s->base, err));
    os_monitor_lock(s->calling);
    return ERROR_NONE;
}

static error_code end_call(isolated *s, call asked, error_info *err) {
    const error_code code = send_call(s, asked, err);
    if (!s->has_child) {
        set_cause(s, err);
    }
    os_monitor_unlock(s->calling);
    return code;
}

static error_code make_call(driver *d, call asked, error_info *err) {
    TRY(begin_call(self(d), err));
    return end_call(self(d), asked, err);
}

static error_code send_load(isolated *s, size_t net, const layout *l, error_info *err) {
    void *places = memcpy(part(s, 0), l->places, l->prog->n_ops * sizeof *l->places);
    return send_call(s, (call){CALL_LOAD, net, l->prog, l->limits, .data = places}, err);
}

static error_code load(driver *d, size_t net, const layout *l, error_info *err) {
    isolated *s = self(d);
    TRY(begin_call(s, err));
    const error_code code = send_load(s, net, l, err);
    s->layouts[net] = code == ERROR_NONE ? l : NULL;
    os_monitor_unlock(s->calling);
    return code;
}

static void unload(driver *d, size_t net) {
    isolated *s = self(d);
    error_info ignored;
    os_monitor_lock(s->calling);
    s->layouts[net] = NULL;
    send_call(s, (call){.kind = CALL_UNLOAD, .net = net}, &ignored);
    os_monitor_unlock(s->calling);
}

static const void *share(uint8_t **next, const void *bytes, size_t n_bytes) {
    if (bytes == NULL) {
        return NULL;
    }
    const void *copy = memcpy(*next, bytes, n_bytes);
    *next += size_round_up(n_bytes, sizeof(max_align_t));
    return copy;
}

static error_code measure(driver *d, const layout *l, const layout *companion,
                          size_t buffer_bytes[GPU_MAX_DEVICES], error_info *err) {
    isolated *s = self(d);
    TRY(begin_call(s, err));
    const layout *layouts[] = {l, companion};
    const size_t n_layouts = companion != NULL ? 2 : 1;
    layout *copies = (layout *)part(s, 0);
    uint8_t *next = (uint8_t *)(copies + n_layouts);
    for (size_t i = 0; i < n_layouts; i++) {
        copies[i] = *layouts[i];
        copies[i].places = (op_place *)share(&next, layouts[i]->places,
                                             layouts[i]->prog->n_ops * sizeof(op_place));
    }
    TRY(end_call(s, (call){CALL_MEASURE, .n_items = n_layouts, .data = copies}, err));
    memcpy(buffer_bytes, s->box->buffer_bytes, sizeof s->box->buffer_bytes);
    return ERROR_NONE;
}

static size_t input_width(const program *prog, pass_kind kind) {
    for (size_t i = prog->passes[kind].op_begin; i < prog->passes[kind].op_end; i++) {
        if (prog->ops[i].kind == OP_INPUT) {
            return prog->ops[i].dst.width;
        }
    }
    return 0;
}

static void share_map(uint8_t **next, cell_map *map) {
    map->device_pages = share(next, map->device_pages,
                              size_div_up(map->n_entries, PAGE_CELLS) * sizeof *map->device_pages);
}

/* Of the images, only the runs that the item's rows meet. */
static void share_images(uint8_t **next, exec_item *item, size_t width) {
    const ledger_map map = item->map;
    item->map.runs = share(next, map.runs, map.n_runs * sizeof *map.runs);
    const float **images = (const float **)share(next, item->images, map.n_runs * sizeof *images);
    for (size_t i = ledger_runs_before(map, item->rows.begin);
         images != NULL && i < map.n_runs && map.runs[i].range.begin < item->rows.end; i++) {
        images[i] =
            share(next, images[i], ledger_range_count(map.runs[i].range) * width * sizeof(float));
    }
    item->images = images;
}

static error_code run(driver *d, size_t net, const batch_item *items, size_t n_items,
                      batch_result *out, error_info *err) {
    isolated *s = self(d);
    TRY(begin_call(s, err));
    const size_t width = input_width(s->layouts[net]->prog, items->item.pass);
    uint8_t *next = part(s, 0);
    batch_item *copies = (batch_item *)share(&next, items, n_items * sizeof *items);
    for (batch_item *b = copies; b < copies + n_items; b++) {
        const size_t n_rows = ledger_range_count(b->item.rows);
        b->item.entries = share(&next, b->item.entries, n_rows * sizeof *b->item.entries);
        b->item.inputs = share(&next, b->item.inputs, n_rows * width * sizeof(float));
        share_images(&next, &b->item, s->layouts[net]->limits.image_width);
        share_map(&next, &b->own);
        share_map(&next, &b->source);
    }
    float *outputs = (float *)part(s, 1 + net);
    TRY(end_call(s, (call){CALL_RUN, net, .n_items = n_items, .data = copies, .outputs = outputs},
                 err));
    *out = s->box->result;
    return ERROR_NONE;
}

static error_code fetch(driver *d, size_t net, size_t row, error_info *err) {
    float *outputs = (float *)part(self(d), 1 + net);
    return make_call(d, (call){CALL_FETCH, net, .to = row, .outputs = outputs}, err);
}

static void wait_for_runs(driver *d) {
    error_info ignored;
    make_call(d, (call){.kind = CALL_WAIT}, &ignored);
}

static error_code replay(driver *d, size_t net, recurrence kept, error_info *err) {
    return make_call(d, (call){CALL_REPLAY, net, .kept = kept}, err);
}

static error_code move(driver *d, size_t net, ledger_range from, size_t to, error_info *err) {
    return make_call(d, (call){CALL_MOVE, net, .rows = from, .to = to}, err);
}

static size_t run_bytes(const layout *l, const row_run *r) {
    return ledger_range_count(r->rows) * l->row_bytes[r->pool];
}

/* In parts, which keeps the shared memory that is ever touched small. */
static error_code transfer(isolated *s, call asked, const row_run *runs, size_t n_runs,
                           error_info *err) {
    const layout *l = s->layouts[asked.net];
    for (; n_runs > 0; runs += asked.n_items, n_runs -= asked.n_items) {
        TRY(begin_call(s, err));
        uint8_t *next = part(s, 0);
        row_run *copies = asked.data = (row_run *)share(&next, runs, n_runs * sizeof *runs);
        const uint8_t *limit = next + TRANSFER_BYTES;
        for (asked.n_items = 0; asked.n_items < n_runs && next < limit; asked.n_items++) {
            row_run *r = &copies[asked.n_items];
            r->bytes = asked.kind == CALL_WRITE ? memcpy(next, r->bytes, run_bytes(l, r)) : next;
            next += run_bytes(l, r);
        }
        /* Not `copies`, which a new child's load would overwrite. */
        const uint8_t *arrived = copies->bytes;
        TRY(end_call(s, asked, err));
        for (const row_run *r = runs; asked.kind == CALL_READ && r < runs + asked.n_items; r++) {
            memcpy(r->bytes, arrived, run_bytes(l, r));
            arrived += run_bytes(l, r);
        }
        TRY(health(&s->base, err));
    }
    return ERROR_NONE;
}

static error_code read_rows(driver *d, size_t net, const row_run *runs, size_t n_runs,
                            error_info *err) {
    return transfer(self(d), (call){CALL_READ, .net = net}, runs, n_runs, err);
}

/* A read that may fail has ended when it returns. */
static void finish_read(driver *d, size_t net) {
    (void)d;
    (void)net;
}

static error_code write_rows(driver *d, size_t net, const row_run *runs, size_t n_runs,
                             error_info *err) {
    return transfer(self(d), (call){CALL_WRITE, .net = net}, runs, n_runs, err);
}

static void ping(driver *d) {
    error_info ignored;
    make_call(d, (call){.kind = CALL_PING}, &ignored);
}

static size_t count_losses(driver *d) {
    return atomic_load(&self(d)->n_losses);
}

static void end_child(isolated *s) {
    error_info ignored;
    send_call(s, (call){.kind = CALL_EXIT}, &ignored);
}

static error_code start_child(isolated *s, error_info *err) {
    os_channel_send(s->channel, SIGNAL_START);
    s->has_child = true;
    const uint64_t deadline_ns = os_now_ns() + (uint64_t)ISOLATE_IDLE_SECONDS * 1000 * NS_PER_MS;
    const error_code code = send_call(s, (call){.kind = CALL_OPEN}, err);
    if (!s->has_child && os_now_ns() >= deadline_ns) {
        return error_set(err, ERROR_IO,
                         "a worker has not answered in %d s (%s): it may be busy with another "
                         "server, or be named twice",
                         ISOLATE_IDLE_SECONDS, s->workers);
    }
    return code;
}

static error_code reload(isolated *s, error_info *err) {
    TRY(start_child(s, err));
    if (s->box->opened.n_devices != s->base.n_devices) {
        return error_set(err, ERROR_IO, "the workers now offer other devices (%s)", s->workers);
    }
    for (size_t net = 0; net < DRIVER_MAX_NETWORKS; net++) {
        if (s->layouts[net] != NULL) {
            TRY(send_load(s, net, s->layouts[net], err));
        }
    }
    return ERROR_NONE;
}

static bool recover(isolated *s) {
    error_info err;
    os_monitor_lock(s->calling);
    const bool is_well = reload(s, &err) == ERROR_NONE;
    if (is_well) {
        log_write(LOG_WARNING, "all workers are back");
    } else {
        end_child(s);
    }
    set_cause(s, is_well ? NULL : &err);
    os_monitor_unlock(s->calling);
    return is_well;
}

/* False once the driver is closing. */
static bool rest(isolated *s, uint64_t duration_ms) {
    const uint64_t deadline_ns = os_now_ns() + duration_ms * NS_PER_MS;
    os_monitor_lock(s->status);
    while (!s->is_closing && os_now_ns() < deadline_ns) {
        os_monitor_wait_until(s->status, deadline_ns);
    }
    const bool goes_on = !s->is_closing;
    os_monitor_unlock(s->status);
    return goes_on;
}

static void watch(void *context) {
    isolated *s = context;
    error_info ignored;
    for (size_t pause_ms = WATCH_MS; rest(s, pause_ms);) {
        if (health(&s->base, &ignored) == ERROR_NONE) {
            ping(&s->base);
        } else {
            pause_ms = recover(s) ? WATCH_MS : size_min(2 * pause_ms, MAX_RETRY_MS);
        }
    }
}

static void close_driver(driver *d) {
    isolated *s = self(d);
    if (s->watcher != NULL) {
        os_monitor_lock(s->status);
        s->is_closing = true;
        os_monitor_wake_all(s->status);
        os_monitor_unlock(s->status);
        os_thread_join(s->watcher);
    }
    if (s->supervisor != 0) {
        os_process_end(s->supervisor, s->channel);
    }
    os_pages_release(s->shared, shared_bytes());
    os_monitor_destroy(s->calling);
    os_monitor_destroy(s->status);
    mem_free(s->workers);
    mem_free(s);
}

static const driver_verbs verbs = {
    .close = close_driver,
    .measure = measure,
    .load = load,
    .unload = unload,
    .run = run,
    .fetch = fetch,
    .wait = wait_for_runs,
    .replay = replay,
    .move = move,
    .read = read_rows,
    .finish_read = finish_read,
    .write = write_rows,
    .ping = ping,
    .count_losses = count_losses,
    .health = health,
};

static void supervise(void *context, int channel) {
    const isolated *s = context;
    isolate_supervise(s->box, s->source, channel);
}

static error_code fill(isolated *s, const device_source *source, error_info *err) {
    s->source = source;
    s->workers = mem_strdup(source->workers);
    s->calling = os_monitor_create();
    s->status = os_monitor_create();
    s->shared = os_pages_share(shared_bytes());
    if (s->workers == NULL || s->calling == NULL || s->status == NULL || s->shared == NULL) {
        return error_memory(err);
    }
    s->box = (mailbox *)s->shared;
    TRY(os_process_start(supervise, s, &s->supervisor, &s->channel, err));
    TRY(start_child(s, err));
    s->base = s->box->opened;
    s->base.verbs = &verbs;
    return os_thread_start(watch, s, &s->watcher, err);
}

error_code isolate_open(const device_source *source, driver **out, error_info *err) {
    isolated *s = mem_alloc(1, sizeof *s);
    if (s == NULL) {
        return error_memory(err);
    }
    const error_code code = fill(s, source, err);
    if (code != ERROR_NONE) {
        close_driver(&s->base);
        return code;
    }
    *out = &s->base;
    return ERROR_NONE;
}
