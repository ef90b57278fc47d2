/* probe.h: asks whether a lockstep server is at an address, and what it serves. */
#pragma once
#include "server/api/agents.h"

typedef enum {
    PROBE_NOTHING, /* no program takes the connection */
    PROBE_OTHER,   /* one does, but is no server of ours */
    PROBE_LOCKED,  /* ours, and it refuses the key */
    PROBE_READY,
} probe_state;

typedef struct {
    probe_state state;
    /* With PROBE_READY: */
    agent_server server;
    const char *model_path; /* absolute, and free of links */
    const char *weight_type;
    bool needs_key;
} probe_result;

/* Waits while a server loads its model. `key` may be NULL, and is sent only once the answer to a
 * request without it has shown a lockstep server that wants one. */
MUST_USE error_code probe_server(arena *mem, const char *url, const char *key, probe_result *out,
                                 error_info *err);
