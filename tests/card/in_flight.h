/* in_flight.h: the host's side of queued copies, which a real card reads or writes at any time
 * until the host has waited. So a read arrives only then, and an upload whose source has changed
 * by then is traced as a hazard. */
#pragma once
#include <stddef.h>
#include <stdint.h>

void in_flight_upload(const void *from, size_t n_bytes, uint64_t done_ns);
void in_flight_download(void *to, const void *from, size_t n_bytes, uint64_t done_ns);
void in_flight_finish(uint64_t now_ns);
