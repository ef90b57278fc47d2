/* sites.c: placement from the environment. */
#include "support/sites.h"

#include <stdlib.h>

bool sites_use_devices(void) {
    return os_env("TEST_DEVICES") != NULL;
}

static size_t count_in(const char *name, size_t usual) {
    const char *text = os_env(name);
    return text != NULL ? strtoul(text, NULL, 10) : usual;
}

ls_engine_options sites_options(bool is_native) {
    ls_engine_options options;
    ls_engine_options_init(&options);
    options.gpu_layers = 0;
    if (!is_native && sites_use_devices()) {
        options.devices = os_env("TEST_DEVICES");
        options.gpu_layers = count_in("TEST_LAYERS", LS_LAYERS_ALL);
        options.cpu_expert_layers = count_in("TEST_EXPERT_LAYERS", 0);
        options.tensor_overrides = os_env("TEST_OVERRIDES");
        options.rpc_servers = os_env("TEST_WORKERS");
    }
    return options;
}

error_code sites_create(placement_request *request, site **where, executor **out, error_info *err) {
    const ls_engine_options options = sites_options(false);
    TRY(site_open(&options, request, where, err));
    TRY(site_create(*where, &request->limits, out, err));
    /* A test must not pass because the native executor stood in. */
    ASSERT(sites_use_devices() == str_starts_with(str_from((*out)->name), STR("ggml")));
    return ERROR_NONE;
}
