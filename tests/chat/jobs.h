/* jobs.h: what this folder's tools share: a file of jobs in, a line of JSON for each out. */
#pragma once
#include "chat/turn.h"

/* Fills the dict `answer`. On failure it gets "error" and "code". */
typedef error_code job_runner(arena *mem, value job, value answer, error_info *err);
typedef error_code template_job_runner(arena *mem, const chat_template *tmpl, value job,
                                       value answer, error_info *err);

int jobs_main(int argc, char **argv, job_runner *run);
/* With the job's "template", and the tokenizer in its "metadata". */
error_code run_with_template(template_job_runner *run, arena *mem, value job, value answer,
                             error_info *err);

str text_of(value dict, const char *key); /* `ptr` is NULL unless it is a string */
bool flag_of(value dict, const char *key);
chat_conversation conversation_of(arena *mem, value job);
chat_options options_of(value job);

/* "text", and "origins" with a digit for each byte. */
void report_text(arena *mem, value answer, str text, const uint8_t *origins);
void report_tokens(arena *mem, value answer, const uint32_t *ids, size_t n_ids);
