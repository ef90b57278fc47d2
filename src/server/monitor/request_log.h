/* request_log.h: a request's lines in the log: its progress, and how it ended. They are printable
 * ASCII, since a path or a cause may hold the client's text, and they need no memory. */
#pragma once
#include "base/log.h"
#include "server/api_request.h"

/* For a generation that has not ended yet. */
void request_log_progress(const api_request *req, const ls_usage *usage);
/* Fills the texts of `entry`. `cause` is NULL after a success. */
void request_log_describe(const api_request *req, const char *cause, request_stats_entry *entry);
void request_log_end(const api_request *req, log_level level, const char *cause,
                     const request_stats_entry *entry);
