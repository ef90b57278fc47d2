/* advice.c: the wording of those notices. The plug-in has a copy, for its modules' errors. */
#include "exec/ggml/advice.h"

static const struct {
    const char *symptom, *remedy;
} REMEDIES[] = {
    {"libcudart.", "put the files of llama.cpp's cudart archive in that folder, or install CUDA"},
    {"libcublas", "put the files of llama.cpp's cudart archive in that folder, or install CUDA"},
    {"libcuda.", "install NVIDIA's driver"},
    {"libvulkan.", "install Vulkan's loader and a driver (libvulkan1, mesa-vulkan-drivers)"},
    {"libgomp.", "install libgomp1"},
    {"GLIBC", "it is for a newer system: take llama.cpp's Vulkan archive, or run `make gpu`"},
    {"CXXABI", "it is for a newer system: take llama.cpp's Vulkan archive, or run `make gpu`"},
    {"undefined symbol", "these builds do not match: use another llama.cpp, or run `make gpu`"},
};

void advice_add_for_library(error_info *err) {
    for (size_t i = 0; i < COUNT_OF(REMEDIES); i++) {
        if (strstr(err->message, REMEDIES[i].symptom) != NULL) {
            const error_info cause = *err;
            error_format(err, "%.400s; %s", cause.message, REMEDIES[i].remedy);
            return;
        }
    }
}

void advice_for_no_gpu(const driver *d, error_info *out) {
    if (d->ggml.module_error.message[0] != '\0') {
        *out = d->ggml.module_error;
    } else if (d->ggml.gpu_backend[0] != '\0') {
        error_format(out,
                     "ggml finds no GPU through %s: check the card's driver, or run `make gpu`",
                     d->ggml.gpu_backend);
    } else {
        error_format(out,
                     "ggml finds no GPU: the one in %s has no backend for any; name a llama.cpp "
                     "for CUDA or Vulkan with --ggml, or run `make gpu`",
                     d->ggml.folder);
    }
}

void advice_log_cpu(const char *what, const error_info *cause, bool is_expected) {
    const os_card card = os_find_card("");
    if (card.name != NULL) {
        log_write(LOG_WARNING, "%s although there is %s, since %s", what, card.name,
                  cause->message);
    } else {
        log_write(is_expected ? LOG_WARNING : LOG_DEBUG, "%s, since %s", what, cause->message);
    }
    if (card.closed_path[0] != '\0') {
        log_write(LOG_WARNING, "this user may not open %s: join its group, and log in again",
                  card.closed_path);
    }
}

void advice_log_lost_backend(const driver *d) {
    if (d->ggml.module_error.message[0] != '\0') {
        log_write(LOG_WARNING, "%s", d->ggml.module_error.message);
    }
}
