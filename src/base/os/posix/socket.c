/* socket.c: the socket calls that the HTTP library does not make for us. */
#include "base/os.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

/* Returns the socket, or -1 with errno set. */
static int listen_on(const struct addrinfo *address, uint16_t *port) {
    const int id = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (id < 0) {
        return -1;
    }
    /* Accepted connections inherit these. */
    const int on = 1;
    setsockopt(id, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    setsockopt(id, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on);
    setsockopt(id, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);

    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    } bound = {.v6 = {0}};
    socklen_t n_bytes = sizeof bound;
    if (bind(id, address->ai_addr, address->ai_addrlen) != 0 || listen(id, SOMAXCONN) != 0 ||
        getsockname(id, &bound.any, &n_bytes) != 0) {
        const int cause = errno;
        close(id);
        errno = cause;
        return -1;
    }
    *port = ntohs(address->ai_family == AF_INET6 ? bound.v6.sin6_port : bound.v4.sin_port);
    return id;
}

error_code os_socket_listen(const char *host, uint16_t port, int *socket_out, uint16_t *port_out,
                            error_info *err) {
    char service[8];
    snprintf(service, sizeof service, "%u", port);
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    struct addrinfo *addresses = NULL;
    const int status = getaddrinfo(host, service, &hints, &addresses);
    if (status != 0) {
        return error_set(err, ERROR_INPUT, "cannot listen on %s: %s", host, gai_strerror(status));
    }
    /* Of a name's addresses, more clients can reach the IPv4 one. */
    const struct addrinfo *address = addresses;
    while (address != NULL && address->ai_family != AF_INET) {
        address = address->ai_next;
    }
    const int id = listen_on(address != NULL ? address : addresses, port_out);
    const int cause = errno;
    freeaddrinfo(addresses);
    if (id < 0) {
        return error_set(err, ERROR_IO, "cannot listen on %s port %u: %s", host, port,
                         strerror(cause));
    }
    *socket_out = id;
    return ERROR_NONE;
}

void os_socket_close(int socket_id) {
    close(socket_id);
}

void os_socket_end_output(int socket_id) {
    shutdown(socket_id, SHUT_WR);
}

void os_socket_send(int socket_id, str bytes) {
    send(socket_id, bytes.ptr, bytes.len, MSG_DONTWAIT | MSG_NOSIGNAL);
}

void os_socket_discard_input(int socket_id) {
    enum { MAX_READS = 64 }; /* a client may send as fast as this reads */
    char bytes[16 << 10];
    for (size_t i = 0; i < MAX_READS && recv(socket_id, bytes, sizeof bytes, MSG_DONTWAIT) > 0;) {
        i++;
    }
}

int os_socket_open_unused(void) {
    return socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
}

void os_raise_descriptor_limit(void) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}
