/* others.c: cuBLAS, and the calls whose arguments make no difference here. They are defined without
 * CUDA's headers, since a caller's further arguments do no harm. */
#include <stdio.h>
#include <stdlib.h>

#include "card.h"

#define SUCCEEDS(name)                                                                             \
    int name(void) {                                                                               \
        return 0;                                                                                  \
    }

/* No case reaches these: they need several cards, managed memory or FP8 weights. */
#define IS_MISSING(name)                                                                           \
    int name(void) {                                                                               \
        fputs("the simulated card lacks " #name "\n", stderr);                                     \
        abort();                                                                                   \
    }

/* cuBLAS may take more than one kernel for a call. */
#define LAUNCHES(name)                                                                             \
    int name(card_queue **handle) {                                                                \
        card_launch(*handle, #name);                                                               \
        return 0;                                                                                  \
    }

int cublasCreate_v2(card_queue ***handle) {
    *handle = calloc(1, sizeof **handle);
    return 0;
}

int cublasSetStream_v2(card_queue **handle, card_queue *stream) {
    *handle = stream;
    return 0;
}

int cublasDestroy_v2(card_queue **handle) {
    free(handle);
    return 0;
}

LAUNCHES(cublasGemmEx)
LAUNCHES(cublasGemmBatchedEx)
LAUNCHES(cublasGemmStridedBatchedEx)
LAUNCHES(cublasSgemm_v2)
LAUNCHES(cublasSgemmBatched)
LAUNCHES(cublasSgemmStridedBatched)
LAUNCHES(cublasStrsmBatched)

SUCCEEDS(__cudaInitModule)
SUCCEEDS(__cudaRegisterFatBinaryEnd)
SUCCEEDS(__cudaRegisterVar)
SUCCEEDS(__cudaUnregisterFatBinary)
SUCCEEDS(cublasSetMathMode)
SUCCEEDS(cublasSetWorkspace_v2)
SUCCEEDS(cudaFuncSetAttribute)
SUCCEEDS(cudaSetDevice)
SUCCEEDS(cudaSetDeviceFlags)
SUCCEEDS(cuDeviceGet)
SUCCEEDS(cuMemMap)
SUCCEEDS(cuMemRelease)
SUCCEEDS(cuMemSetAccess)

IS_MISSING(cublasGetStatusString)
IS_MISSING(cublasLtCreate)
IS_MISSING(cublasLtDestroy)
IS_MISSING(cublasLtMatmul)
IS_MISSING(cublasLtMatmulAlgoGetHeuristic)
IS_MISSING(cublasLtMatmulDescCreate)
IS_MISSING(cublasLtMatmulDescDestroy)
IS_MISSING(cublasLtMatmulDescSetAttribute)
IS_MISSING(cublasLtMatmulPreferenceCreate)
IS_MISSING(cublasLtMatmulPreferenceDestroy)
IS_MISSING(cublasLtMatrixLayoutCreate)
IS_MISSING(cublasLtMatrixLayoutDestroy)
IS_MISSING(cublasLtMatrixLayoutSetAttribute)
IS_MISSING(cudaDeviceCanAccessPeer)
IS_MISSING(cudaDeviceEnablePeerAccess)
IS_MISSING(cudaGraphKernelNodeGetAttribute)
IS_MISSING(cudaGraphNodeGetType)
IS_MISSING(cudaMallocManaged)
IS_MISSING(cudaMemcpyPeerAsync)
