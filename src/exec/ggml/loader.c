/* loader.c: where the plug-in and ggml may lie. No program is run to find them, and the working
 * directory is never searched. */
#include "exec/ggml/loader.h"

#include "exec/ggml/advice.h"
#include "exec/ggml/devices.h"

#define LINKED_PLUGIN "lockstep_ggml.so"
#define PORTABLE_PLUGIN "lockstep_ggml-1.so"
#define WHAT_TO_GET                                                                                \
    "get a release of llama.cpp with ggml 1.x, for CUDA or Vulkan, and name its folder with "      \
    "--ggml"

enum { PATH_BYTES = 4096 };

/* The wanted version comes first. The others are found only to say why they will not do. */
static const char *const ENDINGS[] = {".so.1", ".so", ".so.0", ".so.2"};

typedef struct {
    const char *folder, *ending;
} ggml_place;

bool loader_is_off(void) {
    const char *named = os_env("LOCKSTEP_GPU_PLUGIN");
    return named != NULL && strcmp(named, "none") == 0;
}

static const char *find_plugin(arena *mem, const char *file) {
    /* In a build folder, and installed with the program or with the library. */
    static const char *const places[] = {"", "../lib/lockstep/", "lockstep/"};
    const char *named = os_env("LOCKSTEP_GPU_PLUGIN");
    if (named != NULL) {
        const bool is_portable = str_ends_with(str_from(named), STR(PORTABLE_PLUGIN));
        return !loader_is_off() && is_portable == (strcmp(file, PORTABLE_PLUGIN) == 0) ? named
                                                                                       : NULL;
    }
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        char name[64], path[PATH_BYTES];
        snprintf(name, sizeof name, "%s%s", places[i], file);
        if (os_path_beside_code(name, path, sizeof path) && os_path_is_regular(path)) {
            return arena_printf(mem, "%s", path);
        }
    }
    return NULL;
}

/* `root` is a release's folder, a prefix, its bin, a build folder or a checkout. */
static bool find_under(arena *mem, str root, const char *ending, ggml_place *out) {
    static const char *const places[] = {
        "",     "/lib",      "/lib64", "/lib/x86_64-linux-gnu", "/lib/aarch64-linux-gnu",
        "/bin", "/build/bin"};
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        char path[PATH_BYTES];
        snprintf(path, sizeof path, "%.*s%s/libggml-base%s", STR_ARG(root), places[i], ending);
        if (os_path_is_regular(path)) {
            *out = (ggml_place){arena_printf(mem, "%.*s%s", STR_ARG(root), places[i]), ending};
            return out->folder != NULL;
        }
        if (i == 0) {
            str_strip_suffix(&root, "/bin");
        }
    }
    return false;
}

static bool find_beside(arena *mem, str path_entry, const char *ending, ggml_place *out) {
    const char *link = arena_printf(mem, "%.*s/llama-server", STR_ARG(path_entry)), *real = NULL;
    error_info ignored;
    if (link == NULL || !str_starts_with(path_entry, STR("/")) || !os_path_is_regular(link) ||
        os_real_path(mem, link, &real, &ignored) != ERROR_NONE) {
        return false;
    }
    const char *slash = strrchr(real, '/');
    return strcmp(slash, "/lockstep") != 0 &&
           find_under(mem, (str){real, (size_t)(slash - real)}, ending, out);
}

static error_code find_ggml(arena *mem, const char *named, ggml_place *out, error_info *err) {
    const char *root = NULL;
    if (named != NULL) {
        TRY(os_real_path(mem, named, &root, err));
    }
    /* A file, such as llama-server, stands for its folder. */
    const str folder = root == NULL               ? (str){0}
                       : os_path_is_regular(root) ? (str){root, (size_t)(strrchr(root, '/') - root)}
                                                  : str_from(root);
    for (size_t i = 0; i < COUNT_OF(ENDINGS); i++) {
        if (root != NULL && find_under(mem, folder, ENDINGS[i], out)) {
            return ERROR_NONE;
        }
        const char *search = root == NULL ? os_env("PATH") : NULL;
        for (str entry; devices_next_item(&search, ":", &entry);) {
            if (find_beside(mem, entry, ENDINGS[i], out)) {
                return ERROR_NONE;
            }
        }
    }
    return error_set(err, ERROR_NOT_FOUND, "there is no libggml-base.so %s%s: " WHAT_TO_GET,
                     root != NULL ? "in " : "beside a llama-server on the PATH",
                     root != NULL ? root : "");
}

static error_code open_library(ggml_place place, const char *name, bool is_global, void **out,
                               error_info *err) {
    char path[PATH_BYTES];
    snprintf(path, sizeof path, "%s/%s%s", place.folder, name, place.ending);
    const error_code code = os_library_open(path, is_global, out, err);
    if (code != ERROR_NONE) {
        advice_add_for_library(err);
    }
    return code;
}

static error_code load_ggml(ggml_place place, error_info *err) {
    void *library = NULL;
    TRY(open_library(place, "libggml-base", false, &library, err));
    const char *(*version_of)(void) = os_library_find(library, "ggml_version");
    const char *version = version_of != NULL ? version_of() : "of an old version";
    if (!str_starts_with(str_from(version), STR("1."))) {
        return error_set(err, ERROR_UNSUPPORTED, "%s has ggml %s: " WHAT_TO_GET, place.folder,
                         version);
    }
    return open_library(place, "libggml", true, &library, err);
}

static error_code load_plugin(const char *path, const gpu_plugin **out, error_info *err) {
    void *library = NULL;
    const error_code code = os_library_open(path, false, &library, err);
    if (code != ERROR_NONE) {
        advice_add_for_library(err);
        return code;
    }
    const gpu_plugin *plugin = os_library_find(library, GPU_PLUGIN_SYMBOL);
    if (plugin == NULL || plugin->stamp != GPU_PLUGIN_STAMP ||
        strcmp(plugin->version, LOCKSTEP_VERSION) != 0) {
        return error_set(err, ERROR_UNSUPPORTED, "%s is of another build: run `make gpu`", path);
    }
    plugin->set_log(log_write);
    *out = plugin;
    return ERROR_NONE;
}

static error_code load_portable(arena *mem, const char *folder, const gpu_plugin **out,
                                error_info *err) {
    const char *path = find_plugin(mem, PORTABLE_PLUGIN);
    if (path == NULL && folder != NULL) {
        return error_set(err, ERROR_NOT_FOUND,
                         "there is no GPU plug-in for it (`make gpu GGML=%s` builds one)", folder);
    }
    if (path == NULL) {
        return error_set(err, ERROR_NOT_FOUND, "there is no GPU plug-in (`make gpu` builds it)");
    }
    ggml_place place;
    TRY(find_ggml(mem, folder, &place, err));
    TRY(load_ggml(place, err));
    return load_plugin(path, out, err);
}

static error_code open_best(arena *mem, const char *folder, const char *workers,
                            const gpu_plugin **plugin, driver **out, error_info *err) {
    const char *linked = folder == NULL ? find_plugin(mem, LINKED_PLUGIN) : NULL;
    const error_code linked_code = linked != NULL ? load_plugin(linked, plugin, err) : ERROR_IO;
    if (linked_code == ERROR_NONE) {
        return (*plugin)->open(workers, out, err);
    }
    /* The linked one's ggml may be gone, or on the machine that built the package. */
    error_info cause;
    error_code code = load_portable(mem, folder, plugin, &cause);
    if (code == ERROR_NOT_FOUND && linked != NULL) {
        return linked_code;
    }
    code = code == ERROR_NONE ? (*plugin)->open(workers, out, &cause) : code;
    if (code == ERROR_NONE) {
        return code;
    }
    *err = cause;
    return folder != NULL   ? error_wrap(err, ERROR_INPUT, "--ggml %s", folder)
           : linked != NULL ? code
                            : ERROR_NOT_FOUND;
}

error_code loader_open(const char *folder, const char *workers, const gpu_plugin **plugin,
                       driver **out, error_info *err) {
    arena *mem = arena_create();
    if (mem == NULL) {
        return error_memory(err);
    }
    folder = folder == NULL && !loader_is_off() ? os_env("LOCKSTEP_GGML") : folder;
    const error_code code = open_best(mem, folder, workers, plugin, out, err);
    arena_destroy(mem);
    return code;
}
