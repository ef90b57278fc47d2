/* os_path.c: what a path leads to, on POSIX. */
#include "base/os.h"

#include <sys/stat.h>

bool os_path_is_regular(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode);
}
