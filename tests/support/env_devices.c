/* env_devices.c: placement from the environment. */
#include "support/env_devices.h"

#include <stdlib.h>

bool env_devices_are_set(void) {
    return os_env("TEST_DEVICES") != NULL;
}

static size_t count_in(const char *name, size_t usual) {
    const char *text = os_env(name);
    return text != NULL ? strtoul(text, NULL, 10) : usual;
}

ls_engine_options env_devices_options(bool is_native) {
    ls_engine_options options;
    ls_engine_options_init(&options);
    options.gpu_layers = 0;
    if (!is_native && env_devices_are_set()) {
        options.devices = os_env("TEST_DEVICES");
        options.gpu_layers = count_in("TEST_LAYERS", LS_LAYERS_ALL);
        options.cpu_expert_layers = count_in("TEST_EXPERT_LAYERS", 0);
        options.expert_cache_bytes = count_in("TEST_EXPERT_CACHE_BYTES", 0);
        options.fit_margin_bytes = count_in("TEST_MARGIN_BYTES", options.fit_margin_bytes);
        options.tensor_overrides = os_env("TEST_OVERRIDES");
        options.rpc_servers = os_env("TEST_WORKERS");
    }
    return options;
}

error_code env_devices_create(placement_request *request, exec_select **where, executor **out,
                              error_info *err) {
    const ls_engine_options options = env_devices_options(false);
    TRY(exec_select_open(&options, request, where, err));
    TRY(exec_select_create(*where, &request->limits, out, err));
    /* A test must not pass because the native executor stood in. */
    ASSERT(env_devices_are_set() == str_starts_with(str_from((*out)->name), STR("ggml")));
    return ERROR_NONE;
}
