/* lock.c: polls for the lock, since a wait in the system could not be given up. */
#include "cache/tiers/lock.h"

enum { POLL_MS = 2, PATIENCE_NS = 500000000 };

bool tier_lock_is_broken(const os_file *lock) {
    return os_file_stamp_of(lock).n_links == 0;
}

static error_code try_once(const char *path, os_file **lock, error_info *err) {
    os_file *file = NULL;
    TRY(os_file_open(path, OS_FILE_PRIVATE, &file, err));
    error_code code = os_file_try_lock(file, err);
    if (code == ERROR_NONE && tier_lock_is_broken(file)) {
        code = error_set(err, ERROR_LIMIT, "%s was replaced", path);
    }
    if (code != ERROR_NONE) {
        os_file_close(file);
        return code;
    }
    *lock = file;
    return ERROR_NONE;
}

static error_code try_for_a_while(const char *path, os_file **lock, error_info *err) {
    const uint64_t deadline_ns = os_now_ns() + PATIENCE_NS;
    error_code code = try_once(path, lock, err);
    while (code == ERROR_LIMIT && os_now_ns() < deadline_ns) {
        os_sleep_ms(POLL_MS);
        code = try_once(path, lock, err);
    }
    return code;
}

error_code tier_lock_take(const char *path, bool waits, os_file **lock, error_info *err) {
    if (!waits) {
        return try_once(path, lock, err);
    }
    error_code code = try_for_a_while(path, lock, err);
    if (code == ERROR_LIMIT) {
        os_remove(path);
        code = try_for_a_while(path, lock, err);
    }
    return code == ERROR_LIMIT ? ERROR_IO : code;
}
