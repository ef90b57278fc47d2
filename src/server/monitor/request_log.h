/* request_log.h: a call's lines in the log: its progress, and how it ended. They are printable
 * ASCII, since a path or a cause may hold the client's text, and they need no memory. */
#pragma once
#include "base/log.h"
#include "server/api_request.h"

/* For a job that has not ended yet. */
void call_log_progress(const call *c, const ls_usage *usage);
/* Fills the texts of `entry`. `cause` is NULL after a success. */
void call_log_describe(const call *c, const char *cause, journal_entry *entry);
void call_log_end(const call *c, log_level level, const char *cause, const journal_entry *entry);
