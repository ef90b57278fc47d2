/* worker_key.c: both ends of the handshake. The gate never waits for one stranger: it watches all
 * of them at once, and when there are too many, the oldest of the busiest address makes way. */
#include "exec/ggml/worker_key.h"

#include <nettle/hmac.h>
#include <nettle/memops.h>
#include <stdio.h>

#include "base/log.h"
#include "base/mem.h"
#include "base/os.h"

/* ggml's own first byte is 14, so its server hangs up on this. */
#define GREETING "lockstep key 1\r\n"
#define LOOPBACK "127.0.0.1"

enum {
    GREETING_BYTES = sizeof GREETING - 1,
    PROOF_BYTES = SHA256_DIGEST_SIZE, /* and of a challenge */
    ADMITTED = 'y',
    MAX_STRANGERS = OS_MAX_WAITED_SOCKETS - 1,
    PEER_BYTES = 64,
    PAUSE_MS = 10,
};
static const uint64_t QUIET_NS = 10000000000; /* between two lines about refusals */

static void prove(struct hmac_sha256_ctx key, const uint8_t *challenge, uint8_t *proof) {
    hmac_sha256_update(&key, GREETING_BYTES, (const uint8_t *)GREETING);
    hmac_sha256_update(&key, PROOF_BYTES, challenge);
    hmac_sha256_digest(&key, PROOF_BYTES, proof);
}

/* The worker's end */

typedef struct {
    char peer[PEER_BYTES];
    uint8_t wanted[GREETING_BYTES + PROOF_BYTES], received[GREETING_BYTES + PROOF_BYTES];
    size_t n_received;
} stranger;

typedef struct {
    struct hmac_sha256_ctx key;
    uint16_t inner_port;
    int sockets[1 + MAX_STRANGERS]; /* the listener, then the strangers', oldest first */
    stranger strangers[MAX_STRANGERS];
    size_t n_strangers;
    os_thread *thread, *last_session;
    uint64_t quiet_until_ns;
} gate;

typedef struct {
    int outer;
    uint16_t inner_port;
    os_thread *before; /* or NULL */
} session;

static void run_session(void *context) {
    session *s = context;
    os_thread_join(s->before);
    char port[8];
    snprintf(port, sizeof port, "%u", s->inner_port);
    int inner = -1;
    error_info ignored;
    /* ggml listens only once its devices have started, and ends the process if it cannot. */
    while (os_socket_connect(LOOPBACK, port, &inner, &ignored) != ERROR_NONE) {
        os_sleep_ms(PAUSE_MS);
    }
    os_sockets_relay(s->outer, inner);
    os_socket_close(inner);
    os_socket_close(s->outer);
    mem_free(s);
}

static int take_out(gate *g, size_t index) {
    const int socket_id = g->sockets[1 + index];
    const size_t n_later = --g->n_strangers - index;
    memmove(g->sockets + 1 + index, g->sockets + 2 + index, n_later * sizeof *g->sockets);
    memmove(g->strangers + index, g->strangers + index + 1, n_later * sizeof *g->strangers);
    return socket_id;
}

static void admit(gate *g, int socket_id) {
    os_socket_keep_alive(socket_id);
    os_socket_send(socket_id, (str){&(char){ADMITTED}, 1});
    session *s = mem_alloc(1, sizeof *s);
    error_info ignored;
    if (s != NULL) {
        *s = (session){socket_id, g->inner_port, g->last_session};
    }
    if (s == NULL || os_thread_start(run_session, s, &g->last_session, &ignored) != ERROR_NONE) {
        os_socket_close(socket_id);
        mem_free(s);
    }
}

static void refuse(gate *g, size_t index, const char *fault) {
    if (fault != NULL && os_now_ns() >= g->quiet_until_ns) {
        log_write(LOG_WARNING, "refused %s, which has %s", g->strangers[index].peer, fault);
        g->quiet_until_ns = os_now_ns() + QUIET_NS;
    }
    os_socket_close(take_out(g, index));
}

static bool challenge(const gate *g, stranger *s, int socket_id) {
    uint8_t bytes[PROOF_BYTES];
    if (!os_random_bytes(bytes, sizeof bytes)) {
        return false;
    }
    prove(g->key, bytes, s->wanted + GREETING_BYTES);
    os_socket_send(socket_id, (str){(const char *)bytes, sizeof bytes});
    return true;
}

static void hear(gate *g, size_t index) {
    stranger *s = &g->strangers[index];
    const int socket_id = g->sockets[1 + index];
    const size_t end = s->n_received < GREETING_BYTES ? GREETING_BYTES : sizeof s->received;
    const size_t n_new =
        os_socket_receive(socket_id, s->received + s->n_received, end - s->n_received);
    s->n_received += n_new;
    if (memcmp(s->received, GREETING, size_min(s->n_received, GREETING_BYTES)) != 0) {
        refuse(g, index, "no key");
    } else if (n_new == 0 || (s->n_received == GREETING_BYTES && !challenge(g, s, socket_id))) {
        refuse(g, index, NULL);
    } else if (s->n_received == sizeof s->received &&
               !memeql_sec(s->received + GREETING_BYTES, s->wanted + GREETING_BYTES, PROOF_BYTES)) {
        refuse(g, index, "another key");
    } else if (s->n_received == sizeof s->received) {
        admit(g, take_out(g, index));
    }
}

static size_t oldest_of_busiest(const gate *g) {
    size_t best = 0, n_most = 0;
    for (size_t i = 0; i + n_most < g->n_strangers; i++) {
        size_t n_same = 0;
        for (size_t j = i; j < g->n_strangers; j++) {
            n_same += strcmp(g->strangers[i].peer, g->strangers[j].peer) == 0;
        }
        best = n_same > n_most ? i : best;
        n_most = size_max(n_most, n_same);
    }
    return best;
}

static void welcome(gate *g) {
    if (g->n_strangers == MAX_STRANGERS) {
        refuse(g, oldest_of_busiest(g), NULL);
    }
    stranger *s = &g->strangers[g->n_strangers];
    *s = (stranger){0};
    const int socket_id = os_socket_accept(g->sockets[0], s->peer, sizeof s->peer);
    if (socket_id >= 0) {
        g->sockets[1 + g->n_strangers++] = socket_id;
    } else {
        os_sleep_ms(PAUSE_MS); /* it may be for want of descriptors */
    }
}

static void run_gate(void *context) {
    gate *g = context;
    for (bool is_ready[COUNT_OF(g->sockets)];;) {
        os_sockets_wait(g->sockets, 1 + g->n_strangers, is_ready);
        for (size_t i = g->n_strangers; i > 0; i--) {
            if (is_ready[i]) {
                hear(g, i - 1);
            }
        }
        if (is_ready[0]) {
            welcome(g);
        }
    }
}

/* Frees `context` if it fails. */
static error_code listen_and_run(const char *host, uint16_t *port, int *listener,
                                 void (*run)(void *), void *context, os_thread **thread,
                                 error_info *err) {
    error_code code = os_socket_listen(host, *port, listener, port, err);
    if (code == ERROR_NONE && (code = os_thread_start(run, context, thread, err)) != ERROR_NONE) {
        os_socket_close(*listener);
    }
    if (code != ERROR_NONE) {
        mem_free(context);
    }
    return code;
}

error_code worker_gate_start(const char *key, const char *host, uint16_t *port, uint16_t inner_port,
                             error_info *err) {
    gate *g = mem_alloc(1, sizeof *g);
    if (g == NULL) {
        return error_memory(err);
    }
    hmac_sha256_set_key(&g->key, strlen(key), (const uint8_t *)key);
    g->inner_port = inner_port;
    return listen_and_run(host, port, g->sockets, run_gate, g, &g->thread, err);
}

/* The server's end */

typedef struct {
    struct hmac_sha256_ctx key;
    char host[256], port[8];
    int listener;
    os_thread *thread;
} tunnel;

static bool receive_all(int socket_id, uint8_t *bytes, size_t n_bytes) {
    size_t n_received = 0, n_new = 1;
    while (n_received < n_bytes && n_new > 0) {
        n_received += n_new =
            os_socket_receive(socket_id, bytes + n_received, n_bytes - n_received);
    }
    return n_received == n_bytes;
}

/* ERROR_UNSUPPORTED if the other side asks for no key. */
static error_code shake_hands(const tunnel *t, int socket_id, error_info *err) {
    uint8_t bytes[PROOF_BYTES], proof[PROOF_BYTES];
    os_socket_send(socket_id, STR(GREETING));
    if (!receive_all(socket_id, bytes, sizeof bytes)) {
        return error_set(err, ERROR_UNSUPPORTED, "%s:%s takes no key", t->host, t->port);
    }
    prove(t->key, bytes, proof);
    os_socket_send(socket_id, (str){(const char *)proof, sizeof proof});
    return receive_all(socket_id, bytes, 1) && bytes[0] == ADMITTED
               ? ERROR_NONE
               : error_set(err, ERROR_INPUT, "the worker at %s:%s has another key", t->host,
                           t->port);
}

/* `local` is -1 for a trial. */
static error_code reach_worker(const tunnel *t, int local, error_info *err) {
    int remote = -1;
    if (os_socket_connect(t->host, t->port, &remote, err) != ERROR_NONE) {
        return error_wrap(err, ERROR_IO, "no worker answers at %s:%s", t->host, t->port);
    }
    os_socket_keep_alive(remote);
    const error_code code = shake_hands(t, remote, err);
    if (code == ERROR_NONE && local >= 0) {
        os_sockets_relay(local, remote);
    }
    os_socket_close(remote);
    return code;
}

/* ggml has one connection to a worker at a time, and connects again whenever it has let it go. */
static void run_tunnel(void *context) {
    const tunnel *t = context;
    for (bool is_ready = false;;) {
        os_sockets_wait(&t->listener, 1, &is_ready);
        char peer[PEER_BYTES];
        const int local = os_socket_accept(t->listener, peer, sizeof peer);
        error_info err;
        if (local < 0) {
            os_sleep_ms(PAUSE_MS);
            continue;
        }
        if (os_socket_is_from_here(local) && reach_worker(t, local, &err) != ERROR_NONE) {
            log_write(LOG_WARNING, "%s", err.message);
        }
        os_socket_close(local);
    }
}

error_code worker_tunnel_start(const char *key, const char *host, const char *port,
                               uint16_t *local_port, error_info *err) {
    tunnel *t = mem_alloc(1, sizeof *t);
    if (t == NULL) {
        return error_memory(err);
    }
    hmac_sha256_set_key(&t->key, strlen(key), (const uint8_t *)key);
    snprintf(t->host, sizeof t->host, "%s", host);
    snprintf(t->port, sizeof t->port, "%s", port);
    *local_port = 0;
    const error_code code = reach_worker(t, -1, err);
    if (code != ERROR_NONE) {
        mem_free(t);
        return code == ERROR_UNSUPPORTED ? ERROR_NONE : code;
    }
    return listen_and_run(LOOPBACK, local_port, &t->listener, run_tunnel, t, &t->thread, err);
}
