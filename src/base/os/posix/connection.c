/* connection.c: TCP connections whose calls wait. */
#include "base/os.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

enum { RELAY_BYTES = 256 << 10 };

bool os_address_is_loopback(const char *host) {
    struct in_addr address;
    return inet_aton(host, &address) != 0 && ntohl(address.s_addr) >> 24 == IN_LOOPBACKNET;
}

error_code os_socket_connect(const char *host, const char *port, int *out, error_info *err) {
    const struct addrinfo hints = {
        .ai_family = AF_INET, .ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    struct addrinfo *address = NULL;
    const int status = getaddrinfo(host, port, &hints, &address);
    if (status != 0) {
        return error_set(err, ERROR_IO, "%s", gai_strerror(status));
    }
    const int id = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), on = 1;
    const bool is_connected = id >= 0 && connect(id, address->ai_addr, address->ai_addrlen) == 0;
    const int cause = errno;
    freeaddrinfo(address);
    if (!is_connected) {
        close(id);
        return error_set(err, ERROR_IO, "%s", strerror(cause));
    }
    setsockopt(id, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    *out = id;
    return ERROR_NONE;
}

int os_socket_accept(int listener, char *peer, size_t n_bytes) {
    struct sockaddr_storage address;
    socklen_t n_address_bytes = sizeof address;
    const int id = accept4(listener, (struct sockaddr *)&address, &n_address_bytes, SOCK_CLOEXEC);
    if (id >= 0 && getnameinfo((struct sockaddr *)&address, n_address_bytes, peer,
                               (socklen_t)n_bytes, NULL, 0, NI_NUMERICHOST) != 0) {
        snprintf(peer, n_bytes, "?");
    }
    return id;
}

void os_sockets_wait(const int *socket_ids, size_t count, bool *is_ready) {
    ASSERT(count <= OS_MAX_WAITED_SOCKETS);
    struct pollfd watched[OS_MAX_WAITED_SOCKETS];
    for (size_t i = 0; i < count; i++) {
        watched[i] = (struct pollfd){.fd = socket_ids[i], .events = POLLIN};
    }
    while (poll(watched, count, -1) < 0 && errno == EINTR) {
    }
    for (size_t i = 0; i < count; i++) {
        is_ready[i] = watched[i].revents != 0;
    }
}

size_t os_socket_receive(int socket_id, void *bytes, size_t max_bytes) {
    ssize_t n_read = 0;
    do {
        n_read = recv(socket_id, bytes, max_bytes, 0);
    } while (n_read < 0 && errno == EINTR);
    return n_read > 0 ? (size_t)n_read : 0;
}

static bool send_all(int socket_id, const char *bytes, size_t n_bytes) {
    for (size_t n_sent = 0; n_sent < n_bytes;) {
        const ssize_t n_more = send(socket_id, bytes + n_sent, n_bytes - n_sent, MSG_NOSIGNAL);
        if (n_more < 0 && errno != EINTR) {
            return false;
        }
        n_sent += n_more > 0 ? (size_t)n_more : 0;
    }
    return true;
}

void os_sockets_relay(int first, int second) {
    const int ends[] = {first, second};
    char bytes[RELAY_BYTES];
    for (bool is_ready[2];;) {
        os_sockets_wait(ends, 2, is_ready);
        for (size_t i = 0; i < 2; i++) {
            const size_t n_bytes = is_ready[i] ? os_socket_receive(ends[i], bytes, RELAY_BYTES) : 0;
            if (is_ready[i] && (n_bytes == 0 || !send_all(ends[1 - i], bytes, n_bytes))) {
                return;
            }
        }
    }
}
