/* worker_key.h: a shared key in front of ggml's RPC protocol, which has no authentication.
 *
 *   ggml's client -> tunnel (in the server) ~~ network ~~> gate (in the worker) -> ggml's server
 *
 * Both of ggml's ends use loopback. On each connection the tunnel sends a greeting, the gate a
 * random challenge, the tunnel its HMAC-SHA256 under the key, and the gate one byte if that is
 * right. From then on both pass ggml's bytes as they are. Their threads last as long as the
 * process. */
#pragma once
#include "base/error.h"

enum { WORKER_KEY_MIN_BYTES = 16 };

/* Listens at host:`*port`, and passes those that know the key on to `inner_port` of loopback, one
 * after another. A `*port` of 0 is replaced by a free one. */
MUST_USE error_code worker_gate_start(const char *key, const char *host, uint16_t *port,
                                      uint16_t inner_port, error_info *err);

/* `*local_port` of loopback then leads to the worker, for this process alone. It is 0 if what
 * listens there takes no key, as llama.cpp's rpc-server. */
MUST_USE error_code worker_tunnel_start(const char *key, const char *host, const char *port,
                                        uint16_t *local_port, error_info *err);
