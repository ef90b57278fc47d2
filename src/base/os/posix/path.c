/* path.c: facts about paths on POSIX. */
#include "base/os.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>

error_code os_real_path(arena *mem, const char *path, const char **out, error_info *err) {
    char resolved[PATH_MAX];
    if (realpath(path, resolved) == NULL) {
        return error_set(err, ERROR_IO, "cannot resolve %s: %s", path, strerror(errno));
    }
    *out = arena_printf(mem, "%s", resolved);
    return *out != NULL ? ERROR_NONE : error_memory(err);
}

uint64_t os_path_size_bytes(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 ? (uint64_t)status.st_size : 0;
}

uint64_t os_path_modified_ns(const char *path) {
    struct stat status;
    if (stat(path, &status) != 0) {
        return 0;
    }
    return (uint64_t)status.st_mtim.tv_sec * 1000000000u + (uint64_t)status.st_mtim.tv_nsec;
}

bool os_path_is_regular(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode);
}

bool os_path_set_modified_ns(const char *path, uint64_t unix_ns) {
    const struct timespec when = {(time_t)(unix_ns / 1000000000u), (long)(unix_ns % 1000000000u)};
    return utimensat(AT_FDCWD, path, (struct timespec[]){when, when}, 0) == 0 || errno != ENOENT;
}

error_code os_make_private_folder(const char *path, error_info *err) {
    if (os_path_kind_of(path) == OS_PATH_FOLDER) {
        return ERROR_NONE;
    }
    TRY(os_make_folders(path, err));
    if (chmod(path, 0700) != 0) {
        return error_set(err, ERROR_IO, "cannot protect %s: %s", path, strerror(errno));
    }
    return ERROR_NONE;
}
