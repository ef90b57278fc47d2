/* library.c: shared libraries. CMake leaves an empty entry in the search path of most that it
 * builds, which the loader takes for the working directory. So they are loaded from elsewhere. */
#include "base/os.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

typedef struct {
    const char *folder;
    void (*run)(void *context);
    void *context;
    bool has_run;
} errand;

static void run_errand(void *context) {
    errand *e = context;
#ifdef __linux__
    unshare(CLONE_FS); /* where that is refused, the other threads move too, for this moment */
    const int here = open(".", O_PATH | O_CLOEXEC);
#else
    const int here = open(".", O_RDONLY | O_CLOEXEC);
#endif
    if (chdir(e->folder) == 0) {
        e->run(e->context);
        e->has_run = here < 0 || fchdir(here) == 0;
    }
    close(here);
}

error_code os_run_in_folder(const char *folder, void (*run)(void *context), void *context,
                            error_info *err) {
    errand e = {folder, run, context, false};
    os_thread *thread = NULL;
    TRY(os_thread_start(run_errand, &e, &thread, err));
    os_thread_join(thread);
    return e.has_run ? ERROR_NONE : error_set(err, ERROR_IO, "cannot enter %s", folder);
}

typedef struct {
    char path[PATH_MAX];
    int scope;
    void *library;
    error_info cause;
} loading;

static void load(void *context) {
    loading *l = context;
    l->library = dlopen(l->path, RTLD_NOW | l->scope);
    if (l->library == NULL) {
        error_format(&l->cause, "%s", dlerror());
    }
}

error_code os_library_open(const char *path, bool is_global, void **out, error_info *err) {
    loading l = {.scope = is_global ? RTLD_GLOBAL : RTLD_LOCAL};
    char folder[PATH_MAX];
    const char *slash = strrchr(path, '/'), *name = slash != NULL ? slash + 1 : path;
    snprintf(l.path, sizeof l.path, "%.*s.", (int)(name - path), path);
    if (realpath(l.path, folder) == NULL ||
        (size_t)snprintf(l.path, sizeof l.path, "%s/%s", folder, name) >= sizeof l.path) {
        return error_set(err, ERROR_IO, "%s does not load: there is no such folder", path);
    }
    TRY(os_run_in_folder(folder, load, &l, err));
    if (l.library == NULL) {
        str cause = str_from(l.cause.message);
        if (str_strip_prefix(&cause, l.path)) {
            str_strip_prefix(&cause, ": ");
        }
        return error_set(err, ERROR_IO, "%s does not load: %s", path, cause.ptr);
    }
    *out = l.library;
    return ERROR_NONE;
}

const void *os_library_find(void *library, const char *name) {
    return dlsym(library, name);
}

const char *os_library_path_of(const void *address) {
    Dl_info found;
    return dladdr(address, &found) != 0 ? found.dli_fname : NULL;
}
