/* fault.h: for file.c, which maps files. Any thread. */
#pragma once
#include "base/os.h"

/* From now on, touching a page that the file cannot give sets `has_failed` and turns all these
 * pages into zeros. False if too many ranges are guarded. */
bool os_fault_guard(const void *pages, size_t n_bytes, atomic_bool *has_failed) MUST_USE;
void os_fault_unguard(const void *pages); /* accepts pages that are not guarded */
