/* backend.c: the module that ggml loads: its own CUDA backend, watched. */
#include <ggml-cuda.h>

#include "watch.h"

ggml_backend_reg_t ggml_backend_init(void);

ggml_backend_reg_t ggml_backend_init(void) {
    ggml_backend_reg_t cuda = ggml_backend_cuda_reg();
    watch_device(ggml_backend_reg_dev_get(cuda, 0));
    return cuda;
}
