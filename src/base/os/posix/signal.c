/* signal.c: signals on POSIX. A recorded signal is a byte in a pipe, so any thread may get it.
 */
#include "base/os.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

static int read_end = -1;
static atomic_int write_end = -1;

static void exit_at_once(__attribute__((unused)) int number) {
    _exit(0);
}

static void record(__attribute__((unused)) int number) {
    const int saved_errno = errno;
    /* If the pipe is full, a signal is on record already. */
    __attribute__((unused)) const ssize_t n_written = write(atomic_load(&write_end), "", 1);
    errno = saved_errno;
}

error_code os_signal_set(os_signal which, os_signal_action action, error_info *err) {
    static const int numbers[] = {SIGINT, SIGTERM, SIGPIPE, SIGXFSZ};
    void (*const handlers[])(int) = {SIG_DFL, SIG_IGN, exit_at_once, record};
    if (action == OS_SIGNAL_RECORD && read_end < 0) {
        int ends[2];
        if (pipe2(ends, O_NONBLOCK | O_CLOEXEC) != 0) {
            return error_set(err, ERROR_IO, "cannot watch for signals: %s", strerror(errno));
        }
        read_end = ends[0];
        atomic_store(&write_end, ends[1]);
    }
    /* ThreadSanitizer runs a handler only once a blocked call returns, so an exit must end it. */
    const struct sigaction handling = {.sa_handler = handlers[action],
                                       .sa_flags = action == OS_SIGNAL_EXIT ? 0 : SA_RESTART};
    sigaction(numbers[which], &handling, NULL);
    return ERROR_NONE;
}

bool os_signal_take(bool wait) {
    char bytes[256];
    while (read(read_end, bytes, sizeof bytes) <= 0) {
        if (!wait) {
            return false;
        }
        poll(&(struct pollfd){.fd = read_end, .events = POLLIN}, 1, -1);
    }
    return true;
}
