/* hosting.h: the model that `serve` has loaded, through sleeping and waking. */
#pragma once
#include "cli/load/load.h"
#include "server/server.h"

/* Starts as {0}. */
typedef struct {
    served_model served; /* the caller fills what is not of the model */
    ls_engine_options options;
    chat_setup chat;
    chat_template *tmpl;
    /* Loaded while the server still shows the one that sleeps. */
    ls_engine *next_engine;
    chat_template *next_tmpl;
} hosting;

/* Needs `chat`. */
MUST_USE error_code hosting_load(hosting *h, arena *mem, const flags *f, error_info *err);
idle_unload_options hosting_idle_options(hosting *h, double idle_seconds);
/* Once the server is gone; also after a failed load. */
void hosting_unload(hosting *h);
