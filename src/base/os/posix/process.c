/* process.c: this process's own path and sockets, and child processes. */
#include "base/os.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/prctl.h>
#endif

enum { QUIET_SECONDS = 5, N_PROBES = 3 };

bool os_path_beside_code(const char *name, char *out, size_t n_bytes) {
    static const char here = 0;
    Dl_info found;
    if (dladdr(&here, &found) != 0 && strstr(found.dli_fname, ".so") != NULL) {
        snprintf(out, n_bytes, "%s", found.dli_fname);
    } else {
        const ssize_t length = readlink("/proc/self/exe", out, n_bytes - 1);
        out[length > 0 ? length : 0] = '\0';
    }
    char *slash = strrchr(out, '/');
    const size_t room_bytes = slash != NULL ? n_bytes - (size_t)(slash + 1 - out) : 0;
    return slash != NULL && (size_t)snprintf(slash + 1, room_bytes, "%s", name) < room_bytes;
}

static void visit_sockets(void (*visit)(int socket_id, void *context), void *context) {
    DIR *folder = opendir("/dev/fd");
    for (const struct dirent *entry; folder != NULL && (entry = readdir(folder)) != NULL;) {
        const int id = (int)strtol(entry->d_name, NULL, 10);
        struct stat facts;
        if (id > STDERR_FILENO && fstat(id, &facts) == 0 && S_ISSOCK(facts.st_mode)) {
            visit(id, context);
        }
    }
    if (folder != NULL) {
        closedir(folder);
    }
}

void os_socket_keep_alive(int socket_id) {
    const int settings[][3] = {
        {SOL_SOCKET, SO_KEEPALIVE, 1},
#ifdef __linux__
        {IPPROTO_TCP, TCP_KEEPIDLE, QUIET_SECONDS},
        {IPPROTO_TCP, TCP_KEEPINTVL, QUIET_SECONDS},
        {IPPROTO_TCP, TCP_KEEPCNT, N_PROBES},
        {IPPROTO_TCP, TCP_USER_TIMEOUT, 60 * 1000},
#endif
    };
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        setsockopt(socket_id, settings[i][0], settings[i][1], &settings[i][2], sizeof(int));
    }
}

static void keep_alive(int socket_id, __attribute__((unused)) void *context) {
    os_socket_keep_alive(socket_id);
}

void os_sockets_keep_alive(void) {
    visit_sockets(keep_alive, NULL);
}

typedef struct {
    struct sockaddr_in near, far;
    bool is_found;
} connection;

static connection connection_of(int socket_id) {
    connection c = {0};
    getsockname(socket_id, (struct sockaddr *)&c.near, &(socklen_t){sizeof c.near});
    getpeername(socket_id, (struct sockaddr *)&c.far, &(socklen_t){sizeof c.far});
    return c;
}

static bool is_same_address(struct sockaddr_in a, struct sockaddr_in b) {
    return a.sin_family == AF_INET && b.sin_family == AF_INET && a.sin_port == b.sin_port &&
           a.sin_addr.s_addr == b.sin_addr.s_addr;
}

static void match_other_end(int socket_id, void *context) {
    connection *wanted = context;
    const connection c = connection_of(socket_id);
    wanted->is_found |=
        is_same_address(c.near, wanted->far) && is_same_address(c.far, wanted->near);
}

bool os_socket_is_from_here(int socket_id) {
    connection wanted = connection_of(socket_id);
    visit_sockets(match_other_end, &wanted);
    return wanted.is_found;
}

static void close_unless_spared(int socket_id, void *spared) {
    if (socket_id != *(const int *)spared) {
        close(socket_id);
    }
}

error_code os_process_start(void (*run)(void *context, int channel), void *context, int *process,
                            int *channel, error_info *err) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) != 0) {
        return error_set(err, ERROR_IO, "cannot make a channel: %s", strerror(errno));
    }
    fflush(NULL);
    const pid_t id = fork();
    if (id == 0) {
        /* The parent decides when it ends, also after a signal to the whole group. */
        signal(SIGINT, SIG_IGN);
        signal(SIGTERM, SIG_IGN);
        signal(SIGPIPE, SIG_IGN);
        close(ends[0]);
        visit_sockets(close_unless_spared, &ends[1]);
        run(context, ends[1]);
        _exit(0);
    }
    const int cause = errno;
    close(ends[1]);
    if (id < 0) {
        close(ends[0]);
        return error_set(err, ERROR_IO, "cannot start a process: %s", strerror(cause));
    }
    *process = id;
    *channel = ends[0];
    return ERROR_NONE;
}

static void await_process(pid_t id) {
    while (id > 0 && waitpid(id, NULL, 0) < 0 && errno == EINTR) {
    }
}

void os_process_end(int process, int channel) {
    close(channel);
    await_process(process);
}

static void exit_quietly(__attribute__((unused)) int number) {
    _exit(1);
}

static void end_with_parent(pid_t parent, int signal_number) {
#ifdef __linux__
    prctl(PR_SET_PDEATHSIG, signal_number);
#endif
    if (getppid() != parent) {
        raise(signal_number);
    }
}

void os_process_end_after(unsigned n_seconds) {
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, SIGALRM);
    signal(SIGALRM, SIG_DFL);
    pthread_sigmask(SIG_UNBLOCK, &only, NULL);
    alarm(n_seconds);
}

void os_process_run(void (*run)(void *context), void *context) {
    const pid_t parent = getpid(), id = fork();
    if (id == 0) {
        signal(SIGABRT, exit_quietly);
        end_with_parent(parent, SIGKILL);
        run(context);
        _exit(0);
    }
    await_process(id);
}

typedef struct {
    void (*run)(void *context, int channel);
    void *context;
    pid_t parent;
    int log;
} background;

static void run_in_background(void *context, int channel) {
    const background *b = context;
    setsid();
    signal(SIGTERM, SIG_DFL);
    end_with_parent(b->parent, SIGTERM);
    dup2(b->log, STDOUT_FILENO);
    dup2(b->log, STDERR_FILENO);
    b->run(b->context, channel);
}

error_code os_background_start(void (*run)(void *context, int channel), void *context,
                               const char *log_path, int *process, int *channel, error_info *err) {
    const int log = open(log_path, O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (log < 0) {
        return error_set(err, ERROR_IO, "cannot open %s: %s", log_path, strerror(errno));
    }
    background b = {run, context, getpid(), log};
    const error_code code = os_process_start(run_in_background, &b, process, channel, err);
    close(log);
    if (code == ERROR_NONE) {
        fcntl(*channel, F_SETFD, FD_CLOEXEC);
    }
    return code;
}

void os_background_stop(int process, int channel) {
    kill(process, SIGTERM);
    os_process_end(process, channel);
}

bool os_program_exists(const char *name) {
    for (const char *at = getenv("PATH"); at != NULL; at = strchr(at, ':'), at += at != NULL) {
        const int n_bytes = (int)strcspn(at, ":");
        char path[FILENAME_MAX];
        snprintf(path, sizeof path, "%.*s%s%s", n_bytes, at, n_bytes > 0 ? "/" : "", name);
        if (os_path_is_regular(path) && access(path, X_OK) == 0) {
            return true;
        }
    }
    return false;
}

_Noreturn static void become_program(char *const *words, char *const *changes) {
    for (; *changes != NULL; changes++) {
        if (strchr(*changes, '=') != NULL) {
            putenv(*changes);
        } else {
            unsetenv(*changes);
        }
    }
    execvp(words[0], words);
    fprintf(stderr, "cannot run %s: %s\n", words[0], strerror(errno));
    _exit(127);
}

error_code os_program_run(char *const *words, char *const *changes, int *status, error_info *err) {
    static const int WATCHED[] = {SIGCHLD, SIGINT, SIGQUIT, SIGTERM, SIGHUP};
    sigset_t watched, before;
    sigemptyset(&watched);
    for (size_t i = 0; i < COUNT_OF(WATCHED); i++) {
        sigaddset(&watched, WATCHED[i]);
    }
    signal(SIGCHLD, SIG_DFL); /* if it was inherited as ignored, the status would be lost */
    pthread_sigmask(SIG_BLOCK, &watched, &before);
    fflush(NULL);
    const pid_t parent = getpid(), id = fork();
    if (id == 0) {
        pthread_sigmask(SIG_SETMASK, &before, NULL);
        end_with_parent(parent, SIGTERM);
        become_program(words, changes);
    }
    if (id < 0) {
        return error_set(err, ERROR_IO, "cannot start %s: %s", words[0], strerror(errno));
    }
    int ending = 0;
    while (waitpid(id, &ending, WNOHANG) == 0) {
        int number = 0;
        sigwait(&watched, &number);
        if (number == SIGTERM || number == SIGHUP) {
            kill(id, number);
        }
    }
    *status = WIFSIGNALED(ending) ? 128 + WTERMSIG(ending) : WEXITSTATUS(ending);
    return ERROR_NONE;
}

void os_channel_send(int channel, uint8_t signal_byte) {
    while (send(channel, &signal_byte, 1, MSG_NOSIGNAL) < 0 && errno == EINTR) {
    }
}

int os_channel_receive(int channel) {
    uint8_t signal_byte = 0;
    ssize_t n_read = 0;
    do {
        n_read = recv(channel, &signal_byte, 1, 0);
    } while (n_read < 0 && errno == EINTR);
    return n_read == 1 ? signal_byte : -1;
}
