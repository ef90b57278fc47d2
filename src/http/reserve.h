/* reserve.h: what lets the event loop answer when the process has run out of descriptors or
 * memory. It starts as {0}, and never allocates. The loop's thread only. */
#pragma once
#include "base/common.h"

enum { HTTP_SPARE_DESCRIPTORS = 8, HTTP_MAX_REFUSED = 64 };

typedef struct {
    int spares[HTTP_SPARE_DESCRIPTORS];
    size_t n_spares;
    int refused[HTTP_MAX_REFUSED]; /* a ring, by their number */
    size_t n_refused, n_closed;
} http_reserve;

/* Holds all the spare descriptors, or else none, and says which. */
bool http_reserve_hold_spares(http_reserve *r);
/* So that connections can be accepted, and refused. False if none were held. */
bool http_reserve_release_spares(http_reserve *r);

/* Takes the socket, and sends it a fixed 503. To close it with a request on its way would reset
 * it before the client has read that, so it stays open until http_reserve_close_refused. */
void http_reserve_refuse(http_reserve *r, int socket_id);
void http_reserve_close_refused(http_reserve *r);
