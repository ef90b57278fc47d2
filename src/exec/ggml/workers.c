/* workers.c: puts the key between ggml's two ends. */
#include "exec/ggml/workers.h"

#include "exec/ggml/advice.h"
#include "exec/ggml/loader.h"
#include "exec/ggml/worker_key.h"

#define LOOPBACK "127.0.0.1"

static bool is_endpoint(str item) {
    size_t colon = item.len;
    unsigned long port = 0;
    for (unsigned long unit = 1; colon > 0 && unit <= 10000; unit *= 10, colon--) {
        const unsigned digit = (unsigned)(item.ptr[colon - 1] - '0');
        if (digit > 9) {
            break;
        }
        port += digit * unit;
    }
    return colon >= 2 && item.ptr[colon - 1] == ':' && port > 0 && port <= UINT16_MAX &&
           memchr(item.ptr, ':', colon - 1) == NULL && memchr(item.ptr, '=', colon) == NULL;
}

error_code workers_check_addresses(const char *workers, error_info *err) {
    for (str item; devices_next_item(&workers, ",", &item);) {
        if (!is_endpoint(item)) {
            return error_set(err, ERROR_INPUT, "--rpc: '%.*s' is not HOST:PORT", STR_ARG(item));
        }
        const char *later = workers;
        for (str other; devices_next_item(&later, ",", &other);) {
            if (str_equal(item, other)) {
                return error_set(err, ERROR_INPUT, "--rpc names %.*s twice", STR_ARG(item));
            }
        }
    }
    return ERROR_NONE;
}

static error_code add_route(const char *key, str endpoint, strbuf *routes, error_info *err) {
    const size_t colon = str_find(endpoint, STR(":"), 0);
    char host[256], port[8];
    snprintf(host, sizeof host, "%.*s", (int)colon, endpoint.ptr);
    snprintf(port, sizeof port, "%.*s", STR_ARG(str_slice(endpoint, colon + 1, endpoint.len)));
    uint16_t local_port = 0;
    if (key != NULL) {
        TRY(worker_tunnel_start(key, host, port, &local_port, err));
    }
    strbuf_printf(routes, "%s%s:%s", routes->len > 0 ? "," : "", host, port);
    if (local_port != 0) {
        strbuf_printf(routes, "=" LOOPBACK ":%u", local_port);
    } else if (key != NULL) {
        log_write(LOG_WARNING, "%s:%s takes no key, so whoever reaches it controls it", host, port);
    }
    return routes->failed ? error_memory(err) : ERROR_NONE;
}

error_code workers_connect(const device_source *source, driver **out, error_info *err) {
    strbuf routes = {0};
    error_code code = ERROR_NONE;
    const char *list = source->workers;
    for (str item; code == ERROR_NONE && devices_next_item(&list, ",", &item);) {
        code = add_route(source->key, item, &routes, err);
    }
    const gpu_plugin *plugin = NULL;
    if (code == ERROR_NONE) {
        code = loader_open(source->ggml_folder, strbuf_str(&routes).ptr, &plugin, out, err);
    }
    strbuf_free(&routes);
    return code;
}

/* ggml then listens at the `endpoint` of loopback, which nothing outside can reach. */
static error_code open_gate(const char *key, const char *host, uint16_t port, char *endpoint,
                            size_t n_bytes, error_info *err) {
    int probe = -1;
    uint16_t inner_port = 0;
    TRY(os_socket_listen(LOOPBACK, 0, &probe, &inner_port, err));
    os_socket_close(probe);
    snprintf(endpoint, n_bytes, LOOPBACK ":%u", inner_port);
    return worker_gate_start(key, host, &port, inner_port, err);
}

static error_code offer(const gpu_plugin *plugin, driver *d, const char *key, const char *names,
                        const char *host, uint16_t port, size_t n_threads, error_info *err) {
    device_choice choice;
    TRY(devices_choose(d, names, &choice, err));
    if (choice.count == 0) {
        error_info cause;
        advice_for_no_gpu(d, &cause);
        advice_log_cpu("this worker offers its CPU", &cause, false);
        choice.items[choice.count++] = d->n_devices - 1;
    }
    char endpoint[300];
    snprintf(endpoint, sizeof endpoint, "%s:%u", host, port);
    if (key != NULL) {
        TRY(open_gate(key, host, port, endpoint, sizeof endpoint, err));
    }
    for (size_t i = 0; i < choice.count; i++) {
        log_write(LOG_INFO, "offering %s at %s:%u%s", d->devices[choice.items[i]].name, host, port,
                  key != NULL ? ", to servers that have the key" : "");
    }
    return plugin->serve(d, choice.items, choice.count, endpoint, n_threads, err);
}

error_code workers_serve(const device_source *source, const char *names, const char *host,
                         uint16_t port, size_t n_threads, error_info *err) {
    host = strcmp(host, "localhost") == 0 ? LOOPBACK : host;
    if (source->key == NULL && !os_address_is_loopback(host)) {
        return error_set(err, ERROR_INPUT,
                         "a worker at %s needs a key, or whoever reaches it would control it: make "
                         "one with `head -c 24 /dev/urandom | base64 > rpc.key`, and give "
                         "--rpc-key-file rpc.key here and to the server",
                         host);
    }
    const gpu_plugin *plugin = NULL;
    driver *d = NULL;
    TRY(loader_open(source->ggml_folder, NULL, &plugin, &d, err));
    const error_code code = offer(plugin, d, source->key, names, host, port, n_threads, err);
    d->verbs->close(d);
    return code;
}
