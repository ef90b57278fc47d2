/* own_server.h: the server that `launch` starts for one agent, in a child process. It takes a free
 * port, where no other `launch` finds it only to lose it when the first agent ends. */
#pragma once
#include "cli/flags/flags.h"
#include "server/api/agents.h"

typedef struct {
    int process, channel; /* `process` is 0 if none runs */
} own_server;

/* Returns once it is ready. Its log, and by default its disk cache, go into `folder`. */
MUST_USE error_code own_server_start(arena *mem, const flags *f, const char *folder,
                                     own_server *own, agent_server *out, error_info *err);
/* Waits while it saves its cache. */
void own_server_stop(own_server *own);
