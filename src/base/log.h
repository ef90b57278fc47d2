/* log.h: one line per event, on standard error. Any thread; never allocates. */
#pragma once
#include <stdio.h>

#include "base/common.h"

typedef enum { LOG_ERROR, LOG_WARNING, LOG_INFO, LOG_DEBUG } log_level;

void log_set_level(log_level level); /* LOG_WARNING at first, so that the library is quiet */
/* Lines go to this file too. Before any other thread starts; it stays open. */
void log_set_copy(FILE *file);
/* Each line then begins with the local time. Before any other thread starts. */
void log_show_times(void);
bool log_enabled(log_level level);
void log_write(log_level level, const char *format, ...) PRINTF_LIKE(2);
