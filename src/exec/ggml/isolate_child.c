/* isolate_child.c: the far side of an isolated driver.
 *
 * The supervisor has one thread and never loads ggml, so each child that it starts is a clean one.
 */
#include "exec/ggml/isolate_child.h"

#include "base/log.h"
#include "exec/ggml/workers.h"

typedef struct {
    mailbox *box;
    const device_source *source;
    int channel;
    driver *d;
    layout *layouts[DRIVER_MAX_NETWORKS];
    const float *logits[DRIVER_MAX_NETWORKS]; /* of the last run, if it left rows to fetch */
} child;

static error_code open_devices(child *c, error_info *err) {
    TRY(workers_connect(c->source, &c->d, err));
    c->box->opened = *c->d;
    return ERROR_NONE;
}

/* Of the layouts that are sent, only the programs, limits and places can be read here. */
static error_code measure(child *c, const call *a, error_info *err) {
    const layout *sent = a->data;
    layout *layouts[] = {NULL, NULL};
    error_code code = ERROR_NONE;
    for (size_t i = 0; code == ERROR_NONE && i < size_min(a->n_items, COUNT_OF(layouts)); i++) {
        code = layout_create(sent[i].prog, &sent[i].limits, sent[i].places, layouts[0], &layouts[i],
                             err);
    }
    if (code == ERROR_NONE) {
        code = c->d->verbs->measure(c->d, layouts[0], layouts[1], c->box->buffer_bytes, err);
    }
    layout_destroy(layouts[1]);
    layout_destroy(layouts[0]);
    return code;
}

static error_code load(child *c, const call *a, error_info *err) {
    const layout *target = a->net > 0 ? c->layouts[0] : NULL;
    layout_destroy(c->layouts[a->net]);
    c->layouts[a->net] = NULL;
    TRY(layout_create(a->prog, &a->limits, a->data, target, &c->layouts[a->net], err));
    TRY(c->d->verbs->load(c->d, a->net, c->layouts[a->net], err));
    os_sockets_keep_alive();
    return ERROR_NONE;
}

static const void *append(float **next, const void *values, size_t n_values) {
    *next += n_values;
    return n_values > 0 ? memcpy(*next - n_values, values, n_values * sizeof(float)) : NULL;
}

static error_code run(child *c, const call *a, error_info *err) {
    const program *prog = c->layouts[a->net]->prog;
    const batch_item *items = a->data;
    batch_result result;
    TRY(c->d->verbs->run(c->d, a->net, items, a->n_items, &result, err));
    size_t n_rows = 0;
    for (size_t i = 0; i < a->n_items; i++) {
        n_rows += items[i].item.n_logits;
    }
    const size_t n_values = n_rows * prog->logits.width;
    const bool are_held = items->item.holds_logits && items->item.pass == PASS_FULL;
    memcpy(a->outputs, result.logits,
           result.n_best == 0 && !are_held ? n_values * sizeof(float) : 0);
    c->logits[a->net] = result.n_best > 0 ? result.logits : NULL;
    float *next = a->outputs + n_values;
    result.logits = a->outputs;
    result.extra = append(&next, result.extra, n_rows * prog->passes[items->item.pass].extra.width);
    result.best_tokens = append(&next, result.best_tokens, n_rows * result.n_best);
    result.best_values = append(&next, result.best_values, n_rows * result.n_best);
    result.sums = append(&next, result.sums, result.n_best > 0 ? n_rows : 0);
    c->box->result = result;
    return ERROR_NONE;
}

static error_code fetch(child *c, const call *a, error_info *err) {
    if (c->logits[a->net] == NULL) {
        return error_set(err, ERROR_IO, "the logits were lost with a worker");
    }
    const size_t width = c->layouts[a->net]->prog->logits.width;
    TRY(c->d->verbs->fetch(c->d, a->net, a->to, err));
    memcpy(a->outputs + a->to * width, c->logits[a->net] + a->to * width, width * sizeof(float));
    return ERROR_NONE;
}

static error_code answer(child *c, const call *a, error_info *err) {
    if (a->kind == CALL_OPEN) {
        return open_devices(c, err);
    }
    const driver_verbs *verbs = c->d->verbs;
    switch (a->kind) {
    case CALL_MEASURE:
        return measure(c, a, err);
    case CALL_LOAD:
        return load(c, a, err);
    case CALL_RUN:
        return run(c, a, err);
    case CALL_FETCH:
        return fetch(c, a, err);
    case CALL_WAIT:
        verbs->wait(c->d);
        return ERROR_NONE;
    case CALL_REPLAY:
        return verbs->replay(c->d, a->net, a->kept, err);
    case CALL_MOVE:
        return verbs->move(c->d, a->net, a->rows, a->to, err);
    case CALL_READ:
        TRY(verbs->read(c->d, a->net, a->data, a->n_items, err));
        verbs->finish_read(c->d, a->net);
        return ERROR_NONE;
    case CALL_WRITE:
        return verbs->write(c->d, a->net, a->data, a->n_items, err);
    case CALL_UNLOAD:
        verbs->unload(c->d, a->net);
        return ERROR_NONE;
    default:
        verbs->ping(c->d);
        return ERROR_NONE;
    }
}

/* A ping may have to wait for the step before it. */
static unsigned time_limit(call_kind kind, call_kind before) {
    const bool is_idle = kind == CALL_OPEN || (kind == CALL_PING && before == CALL_PING);
    return is_idle ? ISOLATE_IDLE_SECONDS : kind == CALL_LOAD ? 0 : ISOLATE_WORK_SECONDS;
}

static void serve_calls(void *context) {
    child *c = context;
    mailbox *box = c->box;
    call_kind before = CALL_OPEN;
    while (os_channel_receive(c->channel) == SIGNAL_CALL && box->asked.kind != CALL_EXIT) {
        os_process_end_after(time_limit(box->asked.kind, before));
        before = box->asked.kind;
        box->code = answer(c, &box->asked, &box->err);
        os_process_end_after(0);
        if (c->d != NULL && c->d->fallbacks.count > box->opened.fallbacks.count) {
            box->opened.fallbacks = c->d->fallbacks;
        }
        os_channel_send(c->channel, SIGNAL_ANSWERED);
    }
}

void isolate_supervise(mailbox *box, const device_source *source, int channel) {
    child c = {.box = box, .source = source, .channel = channel};
    for (int signal = 0; (signal = os_channel_receive(channel)) >= 0;) {
        if (signal == SIGNAL_START) {
            os_process_run(serve_calls, &c);
            os_channel_send(channel, SIGNAL_DIED);
            log_set_level(LOG_ERROR); /* the first child has said what there is to say */
        }
    }
}
