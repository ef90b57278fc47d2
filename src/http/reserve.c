/* reserve.c: spare descriptors, and the sockets that got the answer of last resort. */
#include "http/reserve.h"

#include "base/os.h"

/* The route is not known, so it has the fields of every protocol's error. It ends with the
 * connection's output. */
#define REFUSAL                                                                                    \
    "HTTP/1.1 503 Service Unavailable\r\nContent-Type: application/json\r\nRetry-After: 1\r\n"     \
    "Connection: close\r\n\r\n"                                                                    \
    "{\"type\":\"error\",\"error\":{\"code\":503,\"type\":\"unavailable_error\","                  \
    "\"message\":\"the server has no memory or connection left for this request\"}}"

bool http_reserve_hold_spares(http_reserve *r) {
    while (r->n_spares < HTTP_SPARE_DESCRIPTORS) {
        const int socket_id = os_socket_open_unused();
        if (socket_id < 0) {
            http_reserve_release_spares(r);
            return false;
        }
        r->spares[r->n_spares++] = socket_id;
    }
    return true;
}

bool http_reserve_release_spares(http_reserve *r) {
    const bool were_held = r->n_spares > 0;
    while (r->n_spares > 0) {
        os_socket_close(r->spares[--r->n_spares]);
    }
    return were_held;
}

static void close_oldest(http_reserve *r) {
    const int socket_id = r->refused[r->n_closed++ % HTTP_MAX_REFUSED];
    os_socket_discard_input(socket_id);
    os_socket_close(socket_id);
}

void http_reserve_refuse(http_reserve *r, int socket_id) {
    if (r->n_refused - r->n_closed == HTTP_MAX_REFUSED) {
        close_oldest(r);
    }
    os_socket_send(socket_id, STR(REFUSAL));
    os_socket_end_output(socket_id);
    r->refused[r->n_refused++ % HTTP_MAX_REFUSED] = socket_id;
}

void http_reserve_close_refused(http_reserve *r) {
    while (r->n_closed < r->n_refused) {
        close_oldest(r);
    }
}
