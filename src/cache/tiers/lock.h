/* lock.h: the lock under which the writers of a folder take turns.
 *
 * Its holder may be suspended for any time, so a writer that has waited half a second *breaks* the
 * lock: it removes the file, and locks a new one. Any thread. */
#pragma once
#include "base/os.h"

/* Closing `*lock` releases it. Unless it `waits`, a lock that is held is ERROR_LIMIT. */
MUST_USE error_code tier_lock_take(const char *path, bool waits, os_file **lock, error_info *err);
/* If so, other writers have gone on without knowing what its holder does. */
bool tier_lock_is_broken(const os_file *lock);
