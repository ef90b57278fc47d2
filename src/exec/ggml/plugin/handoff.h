/* handoff.h: what passes between a step's segments, and between a device and the host's experts.
 *
 * A device's handoff buffer has two halves. A segment reads one and writes the other, but for the
 * segment that runs beside the host's experts, which adds to the half of the one before it:
 *
 *   device   up to the scores | the shared expert, and those in its cache | adds the host's sum
 *   host                      | routes, and computes the other experts    |
 *
 * That takes one read, one wait and one upload; and one more upload if the device has experts to
 * compute. Values that outlast a segment are moved to the end of the first half, and stay there.
 *
 * Experts that are sent take a segment for each matrix, so the scratch buffer holds only one. */
#pragma once
#include "exec/ggml/plugin/network.h"
#include "exec/ggml/plugin/uploader.h"

typedef struct {
    size_t offset_bytes, n_bytes; /* in a half */
} handoff_place;

typedef enum {
    EXPERTS_ABSENT,
    EXPERTS_ON_HOST,
    EXPERTS_CACHED, /* the device computes those that it has, and the host the others */
    EXPERTS_SENT,   /* the host sends those that a large step uses */
} experts_mode;

typedef struct {
    experts_mode mode;
    size_t op_index, n_rows;
    handoff_place src, scores;              /* neighbours, to the host */
    handoff_place hits, slots, ids, shares; /* neighbours, to the device: [n_rows][n_used] */
    handoff_place result;                   /* to the device */
    /* For experts that are sent: the segment's matrix, and its place in the scratch buffer. */
    const tensor_info *source;
    tensor *matrix;
    bool is_routed; /* by an earlier segment, which may still be using that place */
} experts_call;

typedef struct {
    struct ggml_cgraph *graph;
    size_t device;
    size_t half, handoff_bytes; /* that it writes */
    experts_call experts;       /* that run beside it */
} segment;

/* Takes what the host's experts need, and loads them. */
MUST_USE error_code handoff_start(network *net, error_info *err);
void handoff_stop(network *net);

/* Around a segment's launch. Its graph has its addresses by then. `next` may be NULL. */
void handoff_before(const network *net, const segment *s);
void handoff_after(const network *net, const segment *s, const segment *next);

/* expert_upload.c: queues copies of the experts in `ids` to the call's matrix. */
void experts_upload(const network *net, const segment *s, const int32_t *ids, uploader *u,
                    int32_t *scratch);
