/* kernels.c: the calls that nvcc generates, launches, and CUDA graphs. */
#include <ctype.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "mock.h"

typedef struct {
    const void *function;
    const char *name;
} kernel;

typedef struct {
    dim3 grid, block;
    size_t shared_bytes;
    cudaStream_t stream;
} configuration;

struct CUgraphExec_st {
    card_recording *recording;
};

static void *kernels, *names; /* search trees */
static _Thread_local configuration pushed;

static int compare_kernels(const void *a, const void *b) {
    const uintptr_t first = (uintptr_t)((const kernel *)a)->function;
    const uintptr_t second = (uintptr_t)((const kernel *)b)->function;
    return (first > second) - (first < second);
}

static int compare_names(const void *a, const void *b) {
    return strcmp(a, b);
}

/* A mangled name without its namespaces and template arguments. Equal ones share their address. */
static const char *short_name(const char *mangled) {
    const char *next = mangled + strspn(mangled, "_ZNL");
    const char *begin = mangled;
    size_t length = strlen(mangled);
    for (bool is_nested = true; is_nested && isdigit(*next); is_nested = mangled[2] == 'N') {
        length = strtoul(next, (char **)&begin, 10);
        next = begin + length;
    }
    char *name = strndup(begin, length);
    const char *shared = *(const char **)tsearch(name, &names, compare_names);
    if (shared != name) {
        free(name);
    }
    return shared;
}

void __cudaRegisterFunction(void **module, const char *function, char *symbol, const char *name) {
    kernel *k = malloc(sizeof *k);
    *k = (kernel){function, short_name(name)};
    tsearch(k, &kernels, compare_kernels);
}

void **__cudaRegisterFatBinary(void *binary) {
    static void *module;
    return &module;
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, void *stream) {
    pushed = (configuration){grid, block, shared_bytes, stream};
    return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared_bytes,
                                       cudaStream_t *stream) {
    *grid = pushed.grid;
    *block = pushed.block;
    *shared_bytes = pushed.shared_bytes;
    *stream = pushed.stream;
    return cudaSuccess;
}

cudaError_t __cudaGetKernel(cudaKernel_t *handle, const void *function) {
    *handle = (cudaKernel_t)function;
    return cudaSuccess;
}

/* ggml moves many small tensors with a kernel that reads or writes the host's memory. */
static void copy_batch(card_queue *queue, void **arguments) {
    struct {
        const void *from;
        void *to;
        size_t n_bytes;
    } *copies = *(void **)arguments[0];
    const size_t n_copies = *(size_t *)arguments[1];
    card_will_read(copies, n_copies * sizeof *copies);
    const bool is_down = card_is_pinned(copies->to);
    size_t n_bytes = 0;
    for (size_t i = 0; i < n_copies; i++) {
        if (!is_down) {
            card_store(copies[i].to, copies[i].from, copies[i].n_bytes);
        } else if (card_has_values(copies[i].from, copies[i].n_bytes)) {
            memcpy(copies[i].to, copies[i].from, copies[i].n_bytes);
        }
        n_bytes += copies[i].n_bytes;
    }
    card_count_copy(queue, is_down ? CARD_DOWN : CARD_UP, n_bytes, true);
}

/* A real card refuses these, and ggml then aborts. */
static bool is_valid(configuration c) {
    const size_t n_threads = (size_t)c.block.x * c.block.y * c.block.z;
    struct cudaDeviceProp properties;
    cudaGetDeviceProperties(&properties, 0);
    return n_threads > 0 && n_threads <= 1024 && c.block.z <= 64 && c.grid.x > 0 &&
           c.grid.x <= INT32_MAX && c.grid.y > 0 && c.grid.y <= UINT16_MAX && c.grid.z > 0 &&
           c.grid.z <= UINT16_MAX && c.shared_bytes <= properties.sharedMemPerBlockOptin;
}

static cudaError_t launch(const void *function, configuration c, void **arguments) {
    const kernel **found = tfind(&(kernel){.function = function}, &kernels, compare_kernels);
    const char *name = found != NULL ? (*found)->name : "unknown";
    if (!is_valid(c)) {
        card_trace("invalid %s %u,%u,%u %u,%u,%u %zu", name, c.grid.x, c.grid.y, c.grid.z,
                   c.block.x, c.block.y, c.block.z, c.shared_bytes);
    }
    if (strcmp(name, "ggml_cuda_batch_copy_kernel") == 0) {
        copy_batch(mock_queue(c.stream), arguments);
    }
    card_launch(mock_queue(c.stream), name);
    return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(cudaKernel_t handle, dim3 grid, dim3 block, void **arguments,
                               size_t shared_bytes, cudaStream_t stream) {
    return launch(handle, (configuration){grid, block, shared_bytes, stream}, arguments);
}

cudaError_t cudaLaunchKernel(const void *function, dim3 grid, dim3 block, void **arguments,
                             size_t shared_bytes, cudaStream_t stream) {
    return launch(function, (configuration){grid, block, shared_bytes, stream}, arguments);
}

cudaError_t cudaLaunchCooperativeKernel(const void *function, dim3 grid, dim3 block,
                                        void **arguments, size_t shared_bytes,
                                        cudaStream_t stream) {
    return cudaLaunchKernel(function, grid, block, arguments, shared_bytes, stream);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *c, const void *function,
                                void **arguments) {
    return cudaLaunchKernel(function, c->gridDim, c->blockDim, arguments, c->dynamicSmemBytes,
                            c->stream);
}

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *out, const void *function) {
    const int version = (int)card_capability();
    *out = (struct cudaFuncAttributes){
        .maxThreadsPerBlock = 1024, .ptxVersion = version, .binaryVersion = version};
    return cudaSuccess;
}

/* The real answer depends on a kernel's registers, which only the device compiler knows. */
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
    int *n_blocks, const void *function, int n_threads, size_t shared_bytes, unsigned flags) {
    *n_blocks = 2;
    return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode) {
    card_begin_capture();
    return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus *status) {
    *status = card_is_capturing() ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
    return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) {
    *graph = (cudaGraph_t)card_end_capture();
    return cudaSuccess;
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t *nodes, size_t *n_nodes) {
    *n_nodes = 0;
    return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
    free(graph);
    return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *out, cudaGraph_t graph,
                                 unsigned long long flags) {
    card_trace("instantiate");
    *out = malloc(sizeof **out);
    (*out)->recording = card_copy_recording((card_recording *)graph);
    return cudaSuccess;
}

cudaError_t cudaGraphExecUpdate(cudaGraphExec_t instance, cudaGraph_t graph,
                                cudaGraphExecUpdateResultInfo *result) {
    card_trace("update");
    free(instance->recording);
    instance->recording = card_copy_recording((card_recording *)graph);
    *result = (cudaGraphExecUpdateResultInfo){0};
    return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t instance, cudaStream_t stream) {
    card_replay(mock_queue(stream), instance->recording);
    return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t instance) {
    free(instance->recording);
    free(instance);
    return cudaSuccess;
}
