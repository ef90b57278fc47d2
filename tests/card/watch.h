/* watch.h: stands between ggml and a device's graphs, and those of the CPU beside it. */
#pragma once
#include <ggml-backend.h>

/* Call it once, before either device has a backend. */
void watch_device(ggml_backend_dev_t card);
