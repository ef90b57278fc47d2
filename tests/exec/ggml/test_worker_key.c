/* test_worker_key.c: the gate and the tunnel, on loopback. The test plays both of ggml's ends. */
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/log.h"
#include "base/os.h"
#include "exec/ggml/worker_key.h"
#include "support/unit.h"

#define KEY "a key of enough length"
#define HOST "127.0.0.1"
#define GREETING "lockstep key 1\r\n"

static int inner_listener;
static uint16_t inner_port, gate_port;

static int connect_to(uint16_t port) {
    char text[8];
    snprintf(text, sizeof text, "%u", port);
    int socket_id = -1;
    error_info err;
    assert_ok(os_socket_connect(HOST, text, &socket_id, &err));
    return socket_id;
}

static int accept_from(int listener) {
    char peer[64];
    os_sockets_wait(&listener, 1, &(bool){false});
    return os_socket_accept(listener, peer, sizeof peer);
}

static void receive(int socket_id, char *bytes, size_t n_bytes) {
    for (size_t n_received = 0, n_new = 0; n_received < n_bytes; n_received += n_new) {
        n_new = os_socket_receive(socket_id, bytes + n_received, n_bytes - n_received);
        assert_int_not_equal(n_new, 0);
    }
}

static void assert_closed(int socket_id) {
    assert_int_equal(os_socket_receive(socket_id, &(char){0}, 1), 0);
    os_socket_close(socket_id);
}

static error_code start_tunnel(const char *key, uint16_t port, uint16_t *local, error_info *err) {
    char text[8];
    snprintf(text, sizeof text, "%u", port);
    return worker_tunnel_start(key, HOST, text, local, err);
}

static uint16_t rightful_tunnel(void) {
    uint16_t local_port = 0;
    error_info err;
    assert_ok(start_tunnel(KEY, gate_port, &local_port, &err));
    assert_closed(accept_from(inner_listener)); /* its trial */
    return local_port;
}

/* Sessions come in order, so nobody who tried earlier has reached ggml. */
static void assert_is_next_to_pass(uint16_t local_port) {
    char bytes[4];
    const int client = connect_to(local_port);
    os_socket_send(client, STR("ping"));
    const int server = accept_from(inner_listener);
    receive(server, bytes, 4);
    assert_memory_equal(bytes, "ping", 4);
    os_socket_send(server, STR("pong"));
    receive(client, bytes, 4);
    assert_memory_equal(bytes, "pong", 4);
    os_socket_close(server);
    assert_closed(client);
}

TEST(test_only_the_key_passes) {
    const uint16_t local_port = rightful_tunnel();
    uint16_t unused = 0;
    error_info err;
    assert_fails(start_tunnel(KEY "!", gate_port, &unused, &err), ERROR_INPUT, "has another key");
    const int plain = connect_to(gate_port);
    os_socket_send(plain, STR("\x0e"));
    assert_closed(plain);
    assert_is_next_to_pass(local_port);
    assert_is_next_to_pass(local_port);
}

TEST(test_each_connection_gets_its_own_challenge) {
    char challenges[2][32];
    for (size_t i = 0; i < 2; i++) {
        const int client = connect_to(gate_port);
        os_socket_send(client, STR(GREETING));
        receive(client, challenges[i], 32);
        os_socket_send(client, (str){challenges[i], 32});
        assert_closed(client);
    }
    assert_memory_not_equal(challenges[0], challenges[1], 32);
}

TEST(test_silent_clients_hold_nobody_up) {
    int silent[OS_MAX_WAITED_SOCKETS + 20];
    for (size_t i = 0; i < COUNT_OF(silent); i++) {
        silent[i] = connect_to(gate_port);
        os_socket_send(silent[i], (str){GREETING, i % sizeof GREETING});
    }
    assert_is_next_to_pass(rightful_tunnel());
    assert_closed(silent[0]);
    for (size_t i = 1; i < COUNT_OF(silent); i++) {
        os_socket_close(silent[i]);
    }
}

TEST(test_a_tunnel_serves_no_other_process) {
    const uint16_t local_port = rightful_tunnel();
    char port[8], script[128];
    snprintf(port, sizeof port, "%u", local_port);
    snprintf(script, sizeof script, "exec 3<>/dev/tcp/" HOST "/%s && { read -r <&3 || true; }",
             port);
    const pid_t child = fork();
    if (child == 0) {
        execlp("bash", "bash", "-c", script, NULL);
        _exit(1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    assert_int_equal(status, 0);
    assert_is_next_to_pass(local_port);
}

TEST(test_only_numeric_addresses_count_as_loopback) {
    assert_true(os_address_is_loopback("127.0.0.1") && os_address_is_loopback("127.8.0.2"));
    static const char *const others[] = {"0.0.0.0", "192.0.2.1", "127.example.org", "::", "0", ""};
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        assert_false(os_address_is_loopback(others[i]));
    }
}

static int start_gate(__attribute__((unused)) void **state) {
    error_info err;
    log_set_level(LOG_ERROR);
    os_raise_descriptor_limit();
    return os_socket_listen(HOST, 0, &inner_listener, &inner_port, &err) != ERROR_NONE ||
           worker_gate_start(KEY, HOST, &gate_port, inner_port, &err) != ERROR_NONE;
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_only_the_key_passes),
        cmocka_unit_test(test_each_connection_gets_its_own_challenge),
        cmocka_unit_test(test_silent_clients_hold_nobody_up),
        cmocka_unit_test(test_a_tunnel_serves_no_other_process),
        cmocka_unit_test(test_only_numeric_addresses_count_as_loopback),
    };
    return cmocka_run_group_tests(tests, start_gate, NULL);
}
