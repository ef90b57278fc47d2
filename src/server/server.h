/* server.h: the HTTP API over one engine. */
#pragma once
#include "chat/turn.h"
#include "lockstep.h"
#include "server/idle_unload.h"

typedef struct server server;

/* What the server serves. All of it is borrowed, and read from many threads. */
typedef struct {
    ls_engine *engine;
    const chat_template *tmpl;
    const char *name;
    const char *aliases; /* separated by commas; or NULL */
    ls_request_options defaults;
    value template_variables; /* a dict or undefined; a request's own keys win */
    uint64_t heartbeat_ns;    /* the longest silence in a stream; 0: no heartbeats */
    uint64_t progress_ns;     /* between log lines about a request that runs; 0: none */
    bool precomputes;         /* the likely next prompt of a chat, while idle */
    const char *slot_folder;  /* or NULL */
    /* Thinking, effort, budget, reasoning format, and a grammar or schema: a request's own win.
     * Raw completions get the grammar or schema too. */
    chat_options chat_defaults;
} served_model;

/* Lists are separated by commas. Strings may be NULL. All but the keys must outlive the server. */
typedef struct {
    const char *host;
    uint16_t port;             /* 0 picks a free one */
    const char *api_keys;      /* a list */
    const char *api_key_files; /* a list; they have a key on each line */
    bool shares_cache;         /* all keys are one client, where each would have its own scope */
    bool shares_metrics;       /* /metrics is of all keys, and not of the requester's alone */
    const char *cors_origins;  /* a list of the sites whose pages may send requests, or "*" */
    const char *cors_methods;  /* NULL: all that the routes take */
    const char *cors_headers;  /* NULL: all that a page asks for */
    bool cors_credentials;
    const char *allowed_hosts; /* a list of the names under which browsers may send them, or "*" */
    const char *api_prefix;    /* "/llm" puts every route under that path */
    bool has_page;
    bool has_slots;
    double timeout_seconds; /* for a client that neither sends nor reads; 0 or less: none */
    size_t max_queue;       /* requests that wait, besides those that run */
} server_options;

void server_options_init(server_options *options);
/* Binds, and answers 503 until it has a model. */
MUST_USE error_code server_create(const server_options *options, server **out, error_info *err);
/* Ends the requests in progress. After this the engine may be closed. */
void server_destroy(server *srv);
uint16_t server_port(const server *srv);
/* Before server_set_model. Its hooks may change the served model while no request is in progress.
 */
MUST_USE error_code server_allow_sleep(server *srv, const idle_unload_options *options,
                                       error_info *err);
/* `served` must outlive the server. */
void server_set_model(server *srv, const served_model *served);
