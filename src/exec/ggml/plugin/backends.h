/* backends.h: ggml's devices, and what differs between the versions of ggml that we support. */
#pragma once
#include <ggml-backend.h>

#include "base/pool.h"
#include "exec/ggml/driver.h"

typedef struct ggml_tensor tensor;
typedef struct ggml_context ggml_context;
typedef struct network network;

typedef struct {
    driver base;
    ggml_backend_dev_t handles[GPU_MAX_DEVICES];
    ggml_backend_t backends[GPU_MAX_DEVICES]; /* started as they are needed */
    pool *workers;
    network *networks[DRIVER_MAX_NETWORKS];
} backend_set;

MUST_USE error_code backends_find(backend_set *set, const char *workers, error_info *err);
MUST_USE error_code backends_start(backend_set *set, size_t device, size_t n_threads,
                                   error_info *err);
void backends_stop(backend_set *set);
void backends_wait(const backend_set *set);
void backends_ping(const backend_set *set);
MUST_USE error_code backends_serve(const backend_set *set, const size_t *devices, size_t n_devices,
                                   const char *endpoint, size_t n_threads, error_info *err);

static inline size_t backends_host(const backend_set *set) {
    return set->base.n_devices - 1;
}

/* Whether weights in host memory can reach it fast enough to be worth sending for one step. */
static inline bool backends_is_local_gpu(const backend_set *set, size_t device) {
    return set->base.devices[device].kind == DEVICE_GPU;
}

/* Host memory from which the device copies fastest. */
ggml_backend_buffer_type_t backends_host_memory(const backend_set *set, size_t device);
/* `what` completes "cannot allocate 512 MiB on CUDA0 for ...". */
MUST_USE error_code backends_out_of_memory(const char *memory, size_t n_bytes, const char *what,
                                           error_info *err);

/* Some bytes of a buffer, as a tensor that can be copied. */
tensor backends_bytes(ggml_backend_buffer_t buffer, void *address, size_t n_bytes);

static inline tensor *delta_rule(ggml_context *ctx, tensor *q, tensor *k, tensor *v, tensor *decay,
                                 tensor *strength, tensor *state) {
#ifdef GGML_DELTA_NET_COUNTS_SNAPSHOTS
    state = ggml_reshape_3d(ctx, state, v->ne[0], v->ne[0], v->ne[1]);
    return ggml_gated_delta_net(ctx, q, k, v, decay, strength, state, 1);
#else
    return ggml_gated_delta_net(ctx, q, k, v, decay, strength, state);
#endif
}

/* Mamba-2 for one sequence, whose state is number `index` of `states`. */
static inline tensor *scan_rule(ggml_context *ctx, tensor *states, tensor *index, tensor *x,
                                tensor *steps, tensor *decay_rate, tensor *keys, tensor *queries) {
#ifdef GGML_SCAN_COUNTS_SNAPSHOTS
    return ggml_ssm_scan(ctx, states, x, steps, decay_rate, keys, queries, index, 1);
#else
    return ggml_ssm_scan(ctx, states, x, steps, decay_rate, keys, queries, index);
#endif
}

/* For attention or a product, which a backend may otherwise sum in f16. */
static inline void sum_in_floats(tensor *node) {
#ifdef GGML_HAS_PREC_SET_ACC
    ggml_prec_set_acc(node, GGML_PREC_F32);
#else
    (node->op == GGML_OP_MUL_MAT ? ggml_mul_mat_set_prec
                                 : ggml_flash_attn_ext_set_prec)(node, GGML_PREC_F32);
#endif
}
