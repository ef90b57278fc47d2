/* isolate_child.h: what the two sides of an isolated driver share. A call lies in shared memory,
 * at the same address in both, and one byte over the channel says that it is ready or answered. */
#pragma once
#include "exec/ggml/devices.h"

enum { SIGNAL_START = 's', SIGNAL_CALL = 'c', SIGNAL_ANSWERED = 'a', SIGNAL_DIED = 'd' };

typedef enum {
    CALL_OPEN,
    CALL_MEASURE,
    CALL_LOAD,
    CALL_UNLOAD,
    CALL_RUN,
    CALL_FETCH,
    CALL_WAIT,
    CALL_REPLAY,
    CALL_MOVE,
    CALL_READ,
    CALL_WRITE,
    CALL_PING,
    CALL_EXIT,
} call_kind;

/* Pointers lead into shared memory, or to what existed before the first child. */
typedef struct {
    call_kind kind;
    size_t net;
    const program *prog;
    exec_limits limits;
    size_t n_items;
    recurrence kept;
    ledger_range rows;
    size_t to;
    void *data;     /* the layouts, the places, the items, or the runs of rows */
    float *outputs; /* room for the logits, then the rest of a result */
} call;

typedef struct {
    call asked;
    error_code code;
    error_info err;
    driver opened;                        /* its devices and fallbacks */
    batch_result result;                  /* in the call's `outputs` */
    size_t buffer_bytes[GPU_MAX_DEVICES]; /* as measured */
} mailbox;

/* ggml waits for ever for a worker that is busy or frozen, so a child ends if a call takes longer:
 * one for which the worker has nothing to compute, or any other but a load. */
enum { ISOLATE_IDLE_SECONDS = 30, ISOLATE_WORK_SECONDS = 600 };

/* Starts a child for each SIGNAL_START, and sends SIGNAL_DIED when it has ended. */
void isolate_supervise(mailbox *box, const device_source *source, int channel);
