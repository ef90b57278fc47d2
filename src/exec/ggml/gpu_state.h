/* gpu_state.h: the ggml executor's own struct, and its verbs that move state.
 *
 * Who holds which page is kept by a state_store, so sequences, spans and checkpoints share and
 * count exactly as they do on the CPU. Only the contents lie elsewhere:
 *
 *   global      on the devices alone, in device pages
 *   window      in the sequence's ring on the devices
 *   recurrent   in one of the sequence's copies on the devices
 *
 * The store's window and recurrent pages are host memory. A snapshot pins them and starts to bring
 * them up to date, which goes on beside the next step. A restore sends them back. */
#pragma once
#include "exec/ggml/device_pages.h"

/* A live sequence's share of the devices. */
typedef struct device_sequence {
    exec_sequence *sequence; /* NULL while it is free */
    size_t n_ended;          /* sequences that have had this place */
    /* For a drafter: the target's sequence that it last drafted for, and that one's `n_ended`. */
    const struct device_sequence *source;
    size_t n_source_ended;
    bool is_lost;
    size_t n_saved;              /* its length when the host's pages were last brought up to date */
    const exec_checkpoint *held; /* what its ring and its committed copy still equal, or NULL */
    size_t committed, latest;    /* among its copies */
    recurrence last_step;
    uint32_t *device_pages, *source_pages; /* for a batch */
} device_sequence;

typedef struct gpu_executor gpu_executor;

struct gpu_executor {
    executor base;
    executor_verbs verbs;
    char name[128];
    char state_format[64];
    driver *devices;
    size_t net;
    gpu_executor *target; /* or NULL */
    const op_place *companion_places;
    bool has_companion[DRIVER_MAX_NETWORKS];
    layout *l;
    state_store store;
    device_page_table device_pages;
    size_t n_losses;
    device_sequence *device_sequences;
    uint32_t *device_page_lists;
    const page_list **running; /* [max_sequences], for an arrangement */
    row_run *runs;             /* for a transfer */
    /* The last snapshot and its sequence, while its pages may still be on their way; or NULL. */
    const exec_checkpoint *arriving;
    const exec_sequence *arriving_from;
    batch_item *items; /* of the last step */
    size_t n_items;
    batch_result result;
};

static inline gpu_executor *gpu_of(executor *ex) {
    return (gpu_executor *)ex;
}

device_sequence *gpu_device_sequence_of(gpu_executor *g, const exec_sequence *sequence);
int32_t gpu_copy_row(const gpu_executor *g, const device_sequence *s, size_t copy);
/* Takes note if the devices have lost their state, and fails if that was the sequence's. */
MUST_USE error_code gpu_check_sequence(gpu_executor *g, const device_sequence *s, error_info *err);
/* Before a step with these items: brings the pages of each running sequence together. */
MUST_USE error_code gpu_arrange(gpu_executor *g, const exec_item *items, size_t n_items,
                                error_info *err);

error_code gpu_sequence_create(executor *ex, exec_sequence **out, error_info *err);
void gpu_sequence_destroy(executor *ex, exec_sequence *sequence);
error_code gpu_attach(executor *ex, exec_sequence *sequence, const exec_span *span, size_t n_tokens,
                      error_info *err);
error_code gpu_restore(executor *ex, exec_sequence *sequence, const exec_checkpoint *checkpoint,
                       error_info *err);
error_code gpu_reserve(executor *ex, exec_sequence *sequence, size_t n_tokens, error_info *err);
error_code gpu_span_capture(executor *ex, exec_sequence *sequence, ledger_range range,
                            exec_span **out, error_info *err);
void gpu_span_share(executor *ex, exec_span *span, exec_sequence *sequence);
error_code gpu_snapshot(executor *ex, exec_sequence *sequence, exec_checkpoint **out,
                        error_info *err);
void gpu_checkpoint_release(executor *ex, exec_checkpoint *checkpoint);
void gpu_span_export(executor *ex, const exec_span *span, ledger_range range, void *bytes);
error_code gpu_import(executor *ex, exec_sequence *sequence, const void *bytes, size_t n_entries,
                      error_info *err);
void gpu_checkpoint_export(executor *ex, const exec_checkpoint *checkpoint, void *bytes);
error_code gpu_checkpoint_import(executor *ex, const void *bytes, size_t n_tokens,
                                 exec_checkpoint **out, error_info *err);
