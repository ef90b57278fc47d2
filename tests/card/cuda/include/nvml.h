/* nvml.h: the few names of NVML that ggml's CUDA backend needs to compile. Not every toolkit has
 * the header, and the simulated card has no such library, so none of this is ever called. */
#pragma once

typedef struct nvmlDevice_st *nvmlDevice_t;
typedef enum { NVML_SUCCESS } nvmlReturn_t;
typedef enum {
    NVML_BRAND_UNKNOWN,
    NVML_BRAND_QUADRO,
    NVML_BRAND_QUADRO_RTX,
    NVML_BRAND_NVIDIA_RTX
} nvmlBrandType_t;

nvmlReturn_t nvmlInit_v2(void);
nvmlReturn_t nvmlShutdown(void);
nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char *id, nvmlDevice_t *device);
nvmlReturn_t nvmlDeviceGetBrand(nvmlDevice_t device, nvmlBrandType_t *brand);
