/* library.c: checks ggml's version, and loads its modules. ggml does that in silence, and from the
 * working directory too, so for that time the working directory is its own folder. */
#include "exec/ggml/plugin/library.h"

#include <ggml-backend.h>
#include <stdlib.h>

#include "exec/ggml/advice.h"

enum { GGML_OBJECT_BYTES = 32 };

/* Before 1.0, any minor version could break the ABI. */
static bool version_fits(const char *version) {
    char *rest = NULL;
    const long major = strtol(version, &rest, 10);
    const long minor = *rest == '.' ? strtol(rest + 1, NULL, 10) : -1;
    return BUILT_FOR_MAJOR < 0 || (major == BUILT_FOR_MAJOR && minor >= BUILT_FOR_MINOR &&
                                   (major > 0 || minor == BUILT_FOR_MINOR));
}

/* Builds between two releases, and forks, keep the version while they change these. */
static bool layout_fits(void) {
    if (ggml_tensor_overhead() != GGML_OBJECT_BYTES + sizeof(struct ggml_tensor)) {
        return false;
    }
    struct ggml_context *ctx = ggml_init(
        (struct ggml_init_params){.mem_size = 2 * ggml_tensor_overhead(), .no_alloc = true});
    struct ggml_tensor *row = ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 2);
    const bool has_same_ops = ggml_swiglu(ctx, row)->op == GGML_OP_GLU; /* the last one */
    ggml_free(ctx);
    return has_same_ops;
}

error_code library_check(ggml_facts *facts, error_info *err) {
    const char *path = os_library_path_of(ggml_backend_load);
    const char *slash = path != NULL ? strrchr(path, '/') : NULL;
    if (slash == NULL) {
        return error_set(err, ERROR_IO, "cannot tell where ggml lies");
    }
    snprintf(facts->folder, sizeof facts->folder, "%.*s", (int)(slash - path), path);
    snprintf(facts->version, sizeof facts->version, "%s", ggml_version());
    const bool has_version = version_fits(facts->version);
    if (!has_version || !layout_fits()) {
        return error_set(
            err, ERROR_UNSUPPORTED,
            "%s has ggml %s%s, and the plug-in is for %d.%d: get a release of "
            "llama.cpp with that, or run `make gpu GGML=` with this one's build folder",
            facts->folder, facts->version, has_version ? " with other ops or tensors" : "",
            BUILT_FOR_MAJOR, BUILT_FOR_MINOR);
    }
    return ERROR_NONE;
}

static void try_module(const char *folder, const char *name, ggml_facts *facts) {
    char path[2 * sizeof facts->folder];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    void *module = NULL;
    error_info err;
    if (os_library_open(path, false, &module, &err) != ERROR_NONE) {
        advice_add_for_library(&err);
        log_write(LOG_DEBUG, "%s", err.message);
        facts->module_error = facts->module_error.message[0] == '\0' ? err : facts->module_error;
    }
}

/* They are opened here first, for the cause of a failure. */
static void load_modules(const char *folder, ggml_facts *facts) {
    arena *mem = arena_create();
    const char **names = NULL;
    size_t n_names = 0, n_modules = 0;
    error_info ignored;
    if (mem == NULL || os_list_folder(mem, folder, &names, &n_names, &ignored) != ERROR_NONE) {
        n_names = 0;
    }
    for (size_t i = 0; i < n_names; i++) {
        const str name = str_from(names[i]);
        if (str_starts_with(name, STR("libggml-")) && str_ends_with(name, STR(".so")) &&
            !str_is(name, "libggml-base.so")) {
            try_module(folder, names[i], facts);
            n_modules++;
        }
    }
    arena_destroy(mem);
    if (n_modules > 0) {
        ggml_backend_load_all_from_path(folder);
    }
}

static void load_all(void *context) {
    ggml_facts *facts = context;
    if (ggml_backend_reg_count() > 0) { /* they are linked in */
        if (os_env("GGML_BACKEND_PATH") != NULL) {
            ggml_backend_load(os_env("GGML_BACKEND_PATH"));
        }
        return;
    }
    load_modules(facts->folder, facts);
    /* `cmake --install` puts them beside the programs. */
    str prefix = str_from(facts->folder);
    if (ggml_backend_reg_count() == 0 &&
        (str_strip_suffix(&prefix, "/lib") || str_strip_suffix(&prefix, "/lib64"))) {
        char programs[sizeof facts->folder];
        snprintf(programs, sizeof programs, "%.*s/bin", STR_ARG(prefix));
        load_modules(programs, facts);
    }
    if (ggml_backend_reg_count() == 0) {
        ggml_backend_load_all(); /* from the folder that it was configured with */
    }
}

static bool is_for_gpus(const char *backend) {
    return strcmp(backend, "CPU") != 0 && strcmp(backend, "RPC") != 0 &&
           strcmp(backend, "BLAS") != 0;
}

error_code library_load_backends(ggml_facts *facts, error_info *err) {
    static bool is_loaded;
    static error_info module_error;
    if (!is_loaded) {
        TRY(os_run_in_folder(facts->folder, load_all, facts, err));
        module_error = facts->module_error;
        is_loaded = true;
    }
    facts->module_error = module_error;
    for (size_t i = 0; i < ggml_backend_reg_count() && facts->gpu_backend[0] == '\0'; i++) {
        const char *name = ggml_backend_reg_name(ggml_backend_reg_get(i));
        snprintf(facts->gpu_backend, sizeof facts->gpu_backend, "%s",
                 is_for_gpus(name) ? name : "");
    }
    return ERROR_NONE;
}
