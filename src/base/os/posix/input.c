/* input.c: standard input, for a reader that must know when it is silent. */
#include "base/os.h"

#include <errno.h>
#include <poll.h>
#include <unistd.h>

static bool await_input(int timeout_ms) {
    return poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, timeout_ms) != 0;
}

bool os_input_wait(unsigned timeout_ms) {
    return await_input((int)timeout_ms);
}

error_code os_input_read(strbuf *out, error_info *err) {
    char block[1 << 14];
    ssize_t n_read = 0;
    while ((n_read = read(STDIN_FILENO, block, sizeof block)) < 0) {
        if (errno == EBADF) { /* nohup leaves an input that cannot be read */
            return ERROR_NONE;
        }
        if (errno != EINTR && errno != EAGAIN) {
            return error_set(err, ERROR_IO, "cannot read standard input: %s", strerror(errno));
        }
        await_input(-1);
    }
    strbuf_add(out, (str){block, (size_t)n_read});
    return out->failed ? error_memory(err) : ERROR_NONE;
}
