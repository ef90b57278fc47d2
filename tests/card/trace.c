/* trace.c: the card's settings, and the file to which it appends a line for each event. */
#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "card.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int descriptor = -1;
static off_t written_bytes;
static unsigned phase;

size_t card_setting(const char *variable, size_t usual) {
    const char *text = getenv(variable);
    return text != NULL ? strtoull(text, NULL, 10) : usual;
}

__attribute__((constructor)) static void open_trace(void) {
    const char *path = getenv("CARD_TRACE");
    if (path != NULL) {
        descriptor = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    }
}

void card_trace(const char *format, ...) {
    char line[256];
    va_list arguments;
    va_start(arguments, format);
    const int length = vsnprintf(line, sizeof line - 1, format, arguments);
    va_end(arguments);
    if (length < 0 || (size_t)length >= sizeof line - 1) {
        abort();
    }
    line[length] = '\n';
    pthread_mutex_lock(&lock);
    if (descriptor >= 0 && write(descriptor, line, (size_t)length + 1) > 0) {
        written_bytes += length + 1;
    }
    pthread_mutex_unlock(&lock);
}

unsigned card_phase(void) {
    struct stat status;
    pthread_mutex_lock(&lock);
    if (fstat(descriptor, &status) == 0) {
        phase += status.st_size < written_bytes;
        written_bytes = status.st_size;
    }
    const unsigned now = phase;
    pthread_mutex_unlock(&lock);
    return now;
}
