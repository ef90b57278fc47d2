/* log.h: one line per event, on standard error. Any thread; never allocates. */
#pragma once
#include "base/common.h"

typedef enum { LOG_ERROR, LOG_WARNING, LOG_INFO, LOG_DEBUG } log_level;

void log_set_level(log_level level); /* LOG_WARNING at first, so that the library is quiet */
bool log_enabled(log_level level);
void log_write(log_level level, const char *format, ...) PRINTF_LIKE(2);
