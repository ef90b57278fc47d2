/* runtime.c: the device, its memory, streams and events, as cudart and the driver show them. */
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "mock.h"

typedef struct {
    int n_multiprocessors, max_threads, shared_kib, block_shared_kib;
} card_model;

/* A GTX 1080 Ti, an RTX 4090 and an H100. */
static const card_model MODELS[] = {
    {28, 2048, 96, 48}, {128, 1536, 100, 99}, {132, 2048, 228, 227}};

static _Thread_local cudaError_t last_error;

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *out, int device) {
    const size_t capability = card_capability();
    const card_model *m = &MODELS[(capability >= 70) + (capability >= 90)];
    *out = (struct cudaDeviceProp){
        .name = "Simulated card",
        .major = (int)capability / 10,
        .minor = (int)capability % 10,
        .totalGlobalMem = card_total_bytes(),
        .warpSize = 32,
        .multiProcessorCount = m->n_multiprocessors,
        .maxThreadsPerBlock = 1024,
        .maxThreadsPerMultiProcessor = m->max_threads,
        .maxGridSize = {INT32_MAX, UINT16_MAX, UINT16_MAX},
        .sharedMemPerBlock = (size_t)48 * CARD_KIB,
        .sharedMemPerBlockOptin = (size_t)m->block_shared_kib * CARD_KIB,
        .sharedMemPerMultiprocessor = (size_t)m->shared_kib * CARD_KIB,
    };
    return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int *out, enum cudaDeviceAttr attribute, int device) {
    struct cudaDeviceProp p;
    cudaGetDeviceProperties(&p, device);
    const struct {
        enum cudaDeviceAttr attribute;
        int value;
    } known[] = {{cudaDevAttrCooperativeLaunch, 1},
                 {cudaDevAttrComputeCapabilityMajor, p.major},
                 {cudaDevAttrComputeCapabilityMinor, p.minor},
                 {cudaDevAttrMultiProcessorCount, p.multiProcessorCount},
                 {cudaDevAttrMaxGridDimX, p.maxGridSize[0]},
                 {cudaDevAttrMaxSharedMemoryPerBlock, (int)p.sharedMemPerBlock},
                 {cudaDevAttrMaxSharedMemoryPerBlockOptin, (int)p.sharedMemPerBlockOptin},
                 {cudaDevAttrMaxSharedMemoryPerMultiprocessor, (int)p.sharedMemPerMultiprocessor}};
    for (size_t i = 0; i < sizeof known / sizeof *known; i++) {
        if (known[i].attribute == attribute) {
            *out = known[i].value;
            return cudaSuccess;
        }
    }
    fprintf(stderr, "the simulated card lacks attribute %d\n", attribute);
    abort();
}

cudaError_t cudaGetDeviceCount(int *count) {
    *count = 1;
    return cudaSuccess;
}

cudaError_t cudaGetDevice(int *device) {
    *device = 0;
    return cudaSuccess;
}

cudaError_t cudaDeviceGetPCIBusId(char *id, int n_bytes, int device) {
    snprintf(id, (size_t)n_bytes, "0000:01:00.0");
    return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int *version) {
    *version = CUDART_VERSION;
    return cudaSuccess;
}

cudaError_t cudaPeekAtLastError(void) {
    return last_error;
}

cudaError_t cudaGetLastError(void) {
    const cudaError_t error = last_error;
    last_error = cudaSuccess;
    return error;
}

const char *cudaGetErrorString(cudaError_t error) {
    return error == cudaErrorMemoryAllocation ? "out of memory" : "no error";
}

cudaError_t cudaMemGetInfo(size_t *free_bytes, size_t *total_bytes) {
    *free_bytes = card_free_bytes();
    *total_bytes = card_total_bytes();
    return cudaSuccess;
}

cudaError_t cudaMalloc(void **out, size_t n_bytes) {
    *out = card_allocate(n_bytes);
    return *out != NULL ? cudaSuccess : (last_error = cudaErrorMemoryAllocation);
}

cudaError_t cudaFree(void *address) {
    card_wait_for_all();
    card_release(address);
    return cudaSuccess;
}

cudaError_t cudaMallocHost(void **out, size_t n_bytes) {
    *out = card_allocate_pinned(n_bytes);
    return cudaSuccess;
}

cudaError_t cudaHostAlloc(void **out, size_t n_bytes, unsigned flags) {
    return cudaMallocHost(out, n_bytes);
}

cudaError_t cudaFreeHost(void *address) {
    card_release_pinned(address);
    return cudaSuccess;
}

cudaError_t cudaHostRegister(void *address, size_t n_bytes, unsigned flags) {
    if (card_is_pinned(address)) {
        return last_error = cudaErrorHostMemoryAlreadyRegistered;
    }
    card_pin(address, n_bytes);
    return cudaSuccess;
}

cudaError_t cudaHostUnregister(void *address) {
    card_unpin(address);
    return cudaSuccess;
}

cudaError_t cudaHostGetDevicePointer(void **out, void *address, unsigned flags) {
    *out = address;
    return cudaSuccess;
}

card_queue *mock_queue(cudaStream_t stream) {
    static _Thread_local card_queue own;
    const bool is_default = stream == NULL || stream == cudaStreamPerThread;
    return is_default ? &own : (card_queue *)stream;
}

cudaError_t cudaMemcpy2DAsync(void *to, size_t to_stride, const void *from, size_t from_stride,
                              size_t row_bytes, size_t n_rows, enum cudaMemcpyKind kind,
                              cudaStream_t stream) {
    const card_direction direction = kind == cudaMemcpyHostToDevice   ? CARD_UP
                                     : kind == cudaMemcpyDeviceToHost ? CARD_DOWN
                                                                      : CARD_WITHIN;
    card_copy(mock_queue(stream), direction,
              (card_rows){to, from, row_bytes, n_rows, to_stride, from_stride});
    return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t n_bytes, enum cudaMemcpyKind kind,
                            cudaStream_t stream) {
    return cudaMemcpy2DAsync(to, 0, from, 0, n_bytes, 1, kind, stream);
}

cudaError_t cudaMemsetAsync(void *to, int value, size_t n_bytes, cudaStream_t stream) {
    card_fill(mock_queue(stream), to, value, n_bytes);
    return cudaSuccess;
}

cudaError_t cudaMemset(void *to, int value, size_t n_bytes) {
    return cudaMemsetAsync(to, value, n_bytes, NULL);
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *out, unsigned flags) {
    *out = calloc(1, sizeof(card_queue));
    return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    free(stream);
    return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    card_wait(mock_queue(stream));
    return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize(void) {
    card_wait_for_all();
    return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *out, unsigned flags) {
    *out = calloc(1, sizeof(card_queue));
    return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    free(event);
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    *(card_queue *)event = *mock_queue(stream);
    return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
    card_wait((card_queue *)event);
    return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
    card_follow(mock_queue(stream), (card_queue *)event);
    return cudaSuccess;
}

/* ggml's pool grows through the driver. Only kernels would touch it. */

CUresult cuDeviceGetAttribute(int *out, CUdevice_attribute attribute, CUdevice device) {
    *out = attribute == CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED;
    return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char **out) {
    *out = "out of memory";
    return CUDA_SUCCESS;
}

CUresult cuMemGetAllocationGranularity(size_t *out, const CUmemAllocationProp *properties,
                                       CUmemAllocationGranularity_flags flags) {
    *out = (size_t)2 * CARD_MIB;
    return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr *out, size_t n_bytes, size_t alignment, CUdeviceptr hint,
                             unsigned long long flags) {
    *out = (CUdeviceptr)mmap(NULL, n_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t n_bytes) {
    munmap((void *)address, n_bytes);
    return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *out, size_t n_bytes,
                     const CUmemAllocationProp *properties, unsigned long long flags) {
    *out = 0;
    return card_take(n_bytes) ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t n_bytes) {
    card_give_back(n_bytes);
    return CUDA_SUCCESS;
}
