/* transfers.h: rows of the pools, on their way between the devices and the host.
 *
 * They pass through one pinned buffer, in which each plane's rows lie together, so that adjacent
 * rows take one copy for each plane. A GPU is read on a queue of its own, beside the next step. */
#pragma once
#include "exec/ggml/plugin/network.h"

MUST_USE error_code transfers_create(network *net, error_info *err);
void transfers_destroy(transfers *t);

/* The driver's verbs of the same names. */
void transfers_read(const network *net, const row_run *runs, size_t n_runs);
void transfers_write(const network *net, const row_run *runs, size_t n_runs);
void transfers_finish_read(const network *net);
