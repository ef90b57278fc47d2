/* device.c: the simulated card as a ggml backend of its own, for machines without CUDA's toolkit.
 * It copies and waits where ggml's CUDA backend does, and goes by the same names. */
#include <ggml-backend-impl.h>
#include <stdlib.h>

#include "light/rules.h"
#include "watch.h"

typedef struct ggml_tensor tensor;

enum { ALIGNMENT_BYTES = 128, MIN_OFFLOADED_ROWS = 32 };

static struct ggml_backend_reg registry;
static struct ggml_backend_device device;
static struct ggml_backend_buffer_type card_memory, pinned_memory;
static _Thread_local card_queue blocking; /* for the calls that name no backend */

static uint8_t *at(const tensor *t, size_t offset_bytes) {
    return (uint8_t *)t->data + offset_bytes;
}

static void copy(card_queue *queue, card_direction way, void *to, const void *from,
                 size_t n_bytes) {
    card_copy(queue, way, (card_rows){to, from, n_bytes, .n_rows = 1});
    if (queue == &blocking) {
        card_wait(queue);
    }
}

static void *base_of(ggml_backend_buffer_t buffer) {
    return buffer->context;
}

static void release(ggml_backend_buffer_t buffer) {
    card_wait_for_all();
    (buffer->buft == &card_memory ? card_release : card_release_pinned)(buffer->context);
}

static void fill(ggml_backend_buffer_t buffer, tensor *t, uint8_t value, size_t offset_bytes,
                 size_t n_bytes) {
    card_fill(&blocking, t != NULL ? at(t, offset_bytes) : buffer->context, value, n_bytes);
    card_wait(&blocking);
}

static void clear(ggml_backend_buffer_t buffer, uint8_t value) {
    fill(buffer, NULL, value, 0, buffer->size);
}

static void upload(ggml_backend_buffer_t buffer, tensor *t, const void *from, size_t offset_bytes,
                   size_t n_bytes) {
    (void)buffer;
    copy(&blocking, CARD_UP, at(t, offset_bytes), from, n_bytes);
}

static void download(ggml_backend_buffer_t buffer, const tensor *t, void *to, size_t offset_bytes,
                     size_t n_bytes) {
    (void)buffer;
    copy(&blocking, CARD_DOWN, to, at(t, offset_bytes), n_bytes);
}

static bool move_in(card_queue *queue, const tensor *from, tensor *to) {
    const bool is_within = from->buffer->buft == &card_memory && to->buffer->buft == &card_memory;
    if (is_within) {
        copy(queue, CARD_WITHIN, to->data, from->data, ggml_nbytes(to));
    }
    return is_within;
}

static bool move(ggml_backend_buffer_t buffer, const tensor *from, tensor *to) {
    (void)buffer;
    return move_in(&blocking, from, to);
}

static ggml_backend_buffer_t allocate(ggml_backend_buffer_type_t type, size_t n_bytes) {
    if (type == &pinned_memory) {
        ggml_backend_buffer_t buffer =
            ggml_backend_cpu_buffer_from_ptr(card_allocate_pinned(n_bytes), n_bytes);
        buffer->buft = type;
        buffer->iface.free_buffer = release;
        return buffer;
    }
    const struct ggml_backend_buffer_i calls = {.free_buffer = release,
                                                .get_base = base_of,
                                                .memset_tensor = fill,
                                                .set_tensor = upload,
                                                .get_tensor = download,
                                                .cpy_tensor = move,
                                                .clear = clear};
    void *base = card_allocate(n_bytes);
    return base != NULL ? ggml_backend_buffer_init(type, calls, base, n_bytes) : NULL;
}

static const char *memory_name(ggml_backend_buffer_type_t type) {
    return type == &card_memory ? "CUDA0" : "CUDA_Host";
}

static bool is_pinned(ggml_backend_buffer_type_t type) {
    return type == &pinned_memory;
}

static size_t alignment_bytes(ggml_backend_buffer_type_t type) {
    (void)type;
    return ALIGNMENT_BYTES;
}

static size_t allocation_bytes(ggml_backend_buffer_type_t type, const tensor *t) {
    return is_pinned(type) ? ggml_nbytes(t) : rules_allocation_bytes(t);
}

static const char *backend_name(ggml_backend_t backend) {
    return backend->device->iface.get_name(backend->device);
}

static void stop(ggml_backend_t backend) {
    free(backend->context);
    free(backend);
}

static void upload_rows(ggml_backend_t backend, tensor *t, const void *from, size_t offset_bytes,
                        size_t row_bytes, size_t n_rows, size_t stride, size_t from_stride) {
    card_copy(backend->context, CARD_UP,
              (card_rows){at(t, offset_bytes), from, row_bytes, n_rows, stride, from_stride});
}

static void download_rows(ggml_backend_t backend, const tensor *t, void *to, size_t offset_bytes,
                          size_t row_bytes, size_t n_rows, size_t stride, size_t to_stride) {
    card_copy(backend->context, CARD_DOWN,
              (card_rows){to, at(t, offset_bytes), row_bytes, n_rows, to_stride, stride});
}

static void queue_upload(ggml_backend_t backend, tensor *t, const void *from, size_t offset_bytes,
                         size_t n_bytes) {
    upload_rows(backend, t, from, offset_bytes, n_bytes, 1, 0, 0);
}

static void queue_download(ggml_backend_t backend, const tensor *t, void *to, size_t offset_bytes,
                           size_t n_bytes) {
    download_rows(backend, t, to, offset_bytes, n_bytes, 1, 0, 0);
}

static bool queue_move(ggml_backend_t source, ggml_backend_t target, const tensor *from,
                       tensor *to) {
    if (source->device != &device || !move_in(source->context, from, to)) {
        return false;
    }
    card_follow(target->context, source->context);
    return true;
}

static void finish(ggml_backend_t backend) {
    card_wait(backend->context);
}

static enum ggml_status launch(ggml_backend_t backend, struct ggml_cgraph *graph) {
    rules_launch(backend->context, graph);
    return GGML_STATUS_SUCCESS;
}

static void record_event(ggml_backend_t backend, ggml_backend_event_t event) {
    *(card_queue *)event->context = *(card_queue *)backend->context;
}

static void follow_event(ggml_backend_t backend, ggml_backend_event_t event) {
    card_follow(backend->context, event->context);
}

static ggml_backend_t start(ggml_backend_dev_t card, const char *params) {
    static ggml_guid guid = "simulated card";
    (void)params;
    ggml_backend_t backend = malloc(sizeof *backend);
    GGML_ASSERT(backend != NULL);
    *backend = (struct ggml_backend){.guid = &guid,
                                     .iface = {.get_name = backend_name,
                                               .free = stop,
                                               .set_tensor_async = queue_upload,
                                               .get_tensor_async = queue_download,
                                               .set_tensor_2d_async = upload_rows,
                                               .get_tensor_2d_async = download_rows,
                                               .cpy_tensor_async = queue_move,
                                               .synchronize = finish,
                                               .graph_compute = launch,
                                               .event_record = record_event,
                                               .event_wait = follow_event},
                                     .device = card,
                                     .context = calloc(1, sizeof(card_queue))};
    return backend;
}

static const char *device_name(ggml_backend_dev_t card) {
    return memory_name(card->iface.get_buffer_type(card));
}

static const char *describe(ggml_backend_dev_t card) {
    (void)card;
    return "Simulated card";
}

static void measure(ggml_backend_dev_t card, size_t *free_bytes, size_t *total_bytes) {
    (void)card;
    *free_bytes = card_free_bytes();
    *total_bytes = card_total_bytes();
}

static enum ggml_backend_dev_type kind_of(ggml_backend_dev_t card) {
    (void)card;
    return GGML_BACKEND_DEVICE_TYPE_GPU;
}

static void properties_of(ggml_backend_dev_t card, struct ggml_backend_dev_props *out) {
    *out = (struct ggml_backend_dev_props){
        .name = device_name(card),
        .description = describe(card),
        .type = kind_of(card),
        .caps = {.async = true, .host_buffer = true, .events = true, .mmap_support = true}};
    measure(card, &out->memory_free, &out->memory_total);
}

static ggml_backend_buffer_type_t own_memory(ggml_backend_dev_t card) {
    (void)card;
    return &card_memory;
}

static ggml_backend_buffer_type_t host_memory(ggml_backend_dev_t card) {
    (void)card;
    return &pinned_memory;
}

static bool supports_node(ggml_backend_dev_t card, const tensor *node) {
    (void)card;
    return rules_support(node);
}

static bool supports_memory(ggml_backend_dev_t card, ggml_backend_buffer_type_t type) {
    return type == own_memory(card);
}

static bool takes_over(ggml_backend_dev_t card, const tensor *node) {
    (void)card;
    const bool has_heads = node->op == GGML_OP_MUL_MAT_ID || node->op == GGML_OP_ROPE;
    return node->op != GGML_OP_GET_ROWS &&
           (has_heads ? node->ne[2] : ggml_nrows(node)) >= MIN_OFFLOADED_ROWS;
}

static ggml_backend_event_t create_event(ggml_backend_dev_t card) {
    ggml_backend_event_t event = malloc(sizeof *event);
    GGML_ASSERT(event != NULL);
    *event = (struct ggml_backend_event){card, calloc(1, sizeof(card_queue))};
    return event;
}

static void destroy_event(ggml_backend_dev_t card, ggml_backend_event_t event) {
    (void)card;
    free(event->context);
    free(event);
}

static void await_event(ggml_backend_dev_t card, ggml_backend_event_t event) {
    (void)card;
    card_wait(event->context);
}

static const char *registry_name(ggml_backend_reg_t reg) {
    (void)reg;
    return "CUDA";
}

static size_t count_devices(ggml_backend_reg_t reg) {
    (void)reg;
    return 1;
}

static ggml_backend_dev_t device_at(ggml_backend_reg_t reg, size_t index) {
    return index < count_devices(reg) ? &device : NULL;
}

ggml_backend_reg_t ggml_backend_init(void);

ggml_backend_reg_t ggml_backend_init(void) {
    if (device.reg != NULL) {
        return &registry;
    }
    card_memory = pinned_memory =
        (struct ggml_backend_buffer_type){.iface = {.get_name = memory_name,
                                                    .alloc_buffer = allocate,
                                                    .get_alignment = alignment_bytes,
                                                    .get_alloc_size = allocation_bytes,
                                                    .is_host = is_pinned},
                                          .device = &device};
    device = (struct ggml_backend_device){.iface = {.get_name = device_name,
                                                    .get_description = describe,
                                                    .get_memory = measure,
                                                    .get_type = kind_of,
                                                    .get_props = properties_of,
                                                    .init_backend = start,
                                                    .get_buffer_type = own_memory,
                                                    .get_host_buffer_type = host_memory,
                                                    .supports_op = supports_node,
                                                    .supports_buft = supports_memory,
                                                    .offload_op = takes_over,
                                                    .event_new = create_event,
                                                    .event_free = destroy_event,
                                                    .event_synchronize = await_event},
                                          .reg = &registry};
    registry = (struct ggml_backend_reg){.api_version = GGML_BACKEND_API_VERSION,
                                         .iface = {registry_name, count_devices, device_at}};
    watch_device(&device);
    return &registry;
}
