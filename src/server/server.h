/* server.h: the HTTP API over one engine. */
#pragma once
#include "chat/chat.h"
#include "lockstep.h"

typedef struct server server;

/* What the server serves. All of it is borrowed, and read from many threads. */
typedef struct {
    ls_engine *engine;
    const chat_template *tmpl;
    const char *name;
    ls_request_options defaults;
    value template_variables; /* a dict or undefined; a request's own keys win */
    uint64_t heartbeat_ns;    /* the longest silence in a stream; 0: no heartbeats */
    const char *slot_folder;  /* or NULL */
} served_model;

/* Binds, and answers 503 until it has a model. Port 0 picks a free one. */
MUST_USE error_code server_create(const char *host, uint16_t port, server **out, error_info *err);
/* Ends the requests in progress. After this the engine may be closed. */
void server_destroy(server *srv);
uint16_t server_port(const server *srv);
/* `served` must outlive the server. */
void server_set_model(server *srv, const served_model *served);
