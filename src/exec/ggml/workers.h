/* workers.h: the addresses of workers, and who may use one. */
#pragma once
#include "exec/ggml/devices.h"

MUST_USE error_code workers_check_addresses(const char *workers, error_info *err);
/* Opens the driver in this process, with the workers' devices. Once in a process's life. */
MUST_USE error_code workers_connect(const device_source *source, driver **out, error_info *err);

/* Offers devices to other machines, the CPU if there is no other. Beyond loopback, that needs
 * `source->key`. It returns only if it fails. */
MUST_USE error_code workers_serve(const device_source *source, const char *names, const char *host,
                                  uint16_t port, size_t n_threads, error_info *err);
