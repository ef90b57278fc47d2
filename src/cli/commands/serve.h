/* serve.h: the server of `lockstep serve`, which `launch` runs too. */
#pragma once
#include "cli/flags/flags.h"
#include "server/api/agents.h"

typedef void serve_observer(void *context, const agent_server *ready);

/* Serves until SIGINT or SIGTERM. `on_ready` may be NULL. */
MUST_USE error_code serve_run(arena *mem, const flags *f, serve_observer *on_ready, void *context,
                              error_info *err);
/* As a client on this machine reaches it; NULL without memory. */
const char *serve_base_url(arena *mem, const flags *f, uint16_t port);
