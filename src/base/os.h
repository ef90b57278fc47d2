/* os.h: every call into the operating system. Errors name the path and the system's reason. */
#pragma once
#include <stdatomic.h>

#include "base/arena.h"
#include "base/error.h"
#include "base/str.h"

/* Time */

uint64_t os_now_ns(void); /* monotonic */
int64_t os_unix_seconds(void);
uint64_t os_unix_ns(void);
/* As strftime, in the local time zone. Returns the length, or 0 if the text does not fit. */
size_t os_format_local_time(int64_t unix_seconds, const char *format, char *out, size_t n_bytes);
void os_sleep_ms(unsigned duration_ms);
uint64_t os_random_seed(void);
MUST_USE bool os_random_bytes(void *out, size_t n_bytes); /* for secrets; at most 256 */

/* Memory */

/* Zeroed, page-aligned address space that takes memory as it is touched; NULL on failure.
 * With `huge`, it is taken in huge pages where the system has them. */
void *os_pages_reserve(size_t n_bytes, bool huge);
void os_pages_release(void *pages, size_t n_bytes);
/* Gives the system what the allocator holds of freed memory. */
void os_heap_trim(void);
/* Has all threads share one heap, where each would reserve address space for its own. */
void os_heap_share(void);
/* Keeps pages out of swap. */
MUST_USE error_code os_pages_lock(const void *pages, size_t n_bytes, error_info *err);
/* What this process can still take without swapping, within the limits of its control groups and
 * of its address space. */
size_t os_available_memory_bytes(void);
/* The same but for the address space, with /proc and the mounts that it names in the folder `root`.
 */
size_t os_available_memory_under(const char *root);

/* Threads */

typedef struct os_thread os_thread;
/* A mutex with one condition variable. */
typedef struct os_monitor os_monitor;

MUST_USE error_code os_thread_start(void (*run)(void *), void *context, os_thread **out,
                                    error_info *err);
/* For threads that come by the hundred. The others have 8 MiB of stack. */
MUST_USE error_code os_thread_start_sized(size_t stack_bytes, void (*run)(void *), void *context,
                                          os_thread **out, error_info *err);
void os_thread_join(os_thread *thread); /* and frees it; accepts NULL */
void os_thread_yield(void);
/* Physical cores that affinity and the control group let this process use; at least 1. */
size_t os_usable_cores(void);
bool os_has_arm_dot_product(void);
bool os_has_arm_i8mm(void);
/* Asks that this process may use Intel's tile registers, and tells whether it may. */
bool os_request_amx(void);

os_monitor *os_monitor_create(void) MUST_USE; /* NULL on failure */
void os_monitor_destroy(os_monitor *monitor);
void os_monitor_lock(os_monitor *monitor);
void os_monitor_unlock(os_monitor *monitor);
/* Waiting needs the lock, and may end early: test the condition in a loop. */
void os_monitor_wait(os_monitor *monitor);
void os_monitor_wait_until(os_monitor *monitor, uint64_t deadline_ns);
void os_monitor_wake_all(os_monitor *monitor);

/* Files */

typedef struct os_file os_file;
typedef enum { OS_PATH_MISSING, OS_PATH_FILE, OS_PATH_FOLDER } os_path_kind;
typedef enum {
    OS_FILE_READ,
    OS_FILE_CREATE,  /* empties a file that exists */
    OS_FILE_APPEND,  /* creates a file that does not exist; may be read too */
    OS_FILE_PRIVATE, /* as APPEND, but for this user alone, and never through a link */
} os_file_mode;

MUST_USE error_code os_file_open(const char *path, os_file_mode mode, os_file **out,
                                 error_info *err);
void os_file_close(os_file *file);
uint64_t os_file_size_bytes(const os_file *file);
/* Reads exactly `n_bytes`. Several threads may read at once. */
MUST_USE error_code os_file_read(const os_file *file, uint64_t offset_bytes, void *out,
                                 size_t n_bytes, error_info *err);
/* Has the system begin to read these bytes, and no others. It does not wait. */
void os_file_prefetch(const os_file *file, uint64_t offset_bytes, size_t n_bytes);
MUST_USE error_code os_file_write(os_file *file, const void *bytes, size_t n_bytes,
                                  error_info *err);
MUST_USE error_code os_file_truncate(os_file *file, uint64_t n_bytes, error_info *err);
MUST_USE error_code os_file_sync(os_file *file, error_info *err);
/* Waits for an advisory lock, which closing releases. */
MUST_USE error_code os_file_lock(os_file *file, error_info *err);
/* As that, but it does not wait: ERROR_LIMIT if another has the lock. */
MUST_USE error_code os_file_try_lock(os_file *file, error_info *err);

/* Any write changes a file's stamp, as do touch, chmod, a link and a rename. But through a mapping,
 * only the first write to a page does, until os_file_sync; and none need if the file is in memory.
 */
typedef struct {
    uint64_t device, inode, n_links, size_bytes;
    uint64_t modified_ns;
    uint64_t changed_ns; /* which, unlike the other time, no program can set */
} os_file_stamp;

/* For so long after a change, bytes may change again under the same stamp: some file systems count
 * whole seconds, and a write is stamped as it begins. */
static const uint64_t OS_STAMP_SETTLES_NS = 2000000000;

os_file_stamp os_file_stamp_of(const os_file *file); /* zeroed if the file is out of reach */
bool os_file_stamp_equal(os_file_stamp a, os_file_stamp b);
/* False where `changed_ns` may be made up, as on FAT or in a disk image. */
bool os_file_keeps_change_time(const os_file *file);
bool os_file_is_in_memory(const os_file *file); /* as on tmpfs */

/* A read-only view of part of a file, which the system pages in and out. */
typedef struct {
    const uint8_t *bytes;
    size_t n_bytes;
} os_mapping;

/* Touching a page that the file no longer has sets `has_failed`, and makes the whole view zeros.
 * If that is NULL, it ends the process. */
MUST_USE error_code os_file_map(const os_file *file, uint64_t offset_bytes, size_t n_bytes,
                                atomic_bool *has_failed, os_mapping *out, error_info *err);
void os_unmap(os_mapping mapping); /* accepts {0} */

/* The whole file, or all that a pipe gives, with a NUL byte after it. */
MUST_USE error_code os_read_whole(arena *mem, const char *path, str *out, error_info *err);
os_path_kind os_path_kind_of(const char *path); /* follows links */
bool os_path_is_regular(const char *path);      /* a file, and not a device or a pipe */
/* The names in a folder, sorted, without "." and "..". */
MUST_USE error_code os_list_folder(arena *mem, const char *path, const char ***names,
                                   size_t *n_names, error_info *err);
MUST_USE error_code os_make_folders(const char *path, error_info *err); /* with its parents */
MUST_USE error_code os_rename(const char *from, const char *to, error_info *err);
MUST_USE error_code os_symlink(const char *target, const char *path, error_info *err);
void os_remove(const char *path);

/* Process */

const char *os_env(const char *name);   /* NULL if unset or empty */
bool os_env_is_empty(const char *name); /* and set */
typedef enum { OS_STDIN, OS_STDOUT, OS_STDERR } os_stream;
bool os_is_terminal(os_stream stream);
/* Standard input, past stdio's buffer. Waiting gives false if it is still open and silent. */
bool os_input_wait(unsigned timeout_ms);
/* Appends what has come, or waits for some. At the end it appends nothing. */
MUST_USE error_code os_input_read(strbuf *out, error_info *err);

/* The path of `name` in the folder of the program or library that holds this code. */
bool os_path_beside_code(const char *name, char *out, size_t n_bytes);
/* Loads a shared library for good. What it needs is never looked for in the working directory.
 * Libraries that are loaded later may use the symbols of a global one. */
MUST_USE error_code os_library_open(const char *path, bool is_global, void **out, error_info *err);
const void *os_library_find(void *library, const char *name); /* or NULL */
const char *os_library_path_of(const void *address);          /* or NULL */
/* Waits for `run`, on a thread whose working directory is `folder`. */
MUST_USE error_code os_run_in_folder(const char *folder, void (*run)(void *context), void *context,
                                     error_info *err);

/* Graphics cards */

typedef struct {
    const char *name;     /* "an NVIDIA GPU"; NULL if there is none */
    char closed_path[64]; /* its device, if this user may not open it */
} os_card;

/* One that has a driver, and is not part of the processor. `root` is "", or a copy of the system.
 */
os_card os_find_card(const char *root);

/* Child processes. A child has a copy of its parent's memory, and none of its other threads. */

/* As os_pages_reserve, but children see the same pages. */
void *os_pages_share(size_t n_bytes);
/* The child has no socket but its end of `channel`, and should return when that closes. */
MUST_USE error_code os_process_start(void (*run)(void *context, int channel), void *context,
                                     int *process, int *channel, error_info *err);
void os_process_end(int process, int channel); /* closes the channel, and waits */
/* Runs a child until it ends, for whatever cause. If it aborts, it leaves no core file. */
void os_process_run(void (*run)(void *context), void *context);
/* Ends this process then, whatever it is waiting for. 0 takes that back. */
void os_process_end_after(unsigned n_seconds);
/* As os_process_start, but the child is out of the terminal's reach, appends its output to the
 * private file `log_path`, and gets SIGTERM when its parent ends. */
MUST_USE error_code os_background_start(void (*run)(void *context, int channel), void *context,
                                        const char *log_path, int *process, int *channel,
                                        error_info *err);
void os_background_stop(int process, int channel); /* sends SIGTERM, and waits */
bool os_program_exists(const char *name);          /* on the PATH */
/* Runs a program from the PATH to its end, and gives its status as a shell does. `changes` to its
 * environment are "NAME=TEXT", or "NAME" to unset one. Both lists end in NULL. The terminal's
 * signals reach only the program, SIGTERM and SIGHUP are passed on, and all stay blocked. */
MUST_USE error_code os_program_run(char *const *words, char *const *changes, int *status,
                                   error_info *err);
void os_channel_send(int channel, uint8_t signal_byte);
int os_channel_receive(int channel); /* waits; -1 once it has closed */
/* Makes every connection of this process fail once its peer has been unreachable for a minute. */
void os_sockets_keep_alive(void);

/* Signals */

typedef enum {
    OS_SIGNAL_INTERRUPT,
    OS_SIGNAL_TERMINATE,
    OS_SIGNAL_BROKEN_PIPE,
    OS_SIGNAL_FILE_TOO_LARGE,
} os_signal;
typedef enum {
    OS_SIGNAL_DEFAULT,
    OS_SIGNAL_IGNORE,
    OS_SIGNAL_EXIT,   /* ends the process at once, with status 0 */
    OS_SIGNAL_RECORD, /* for os_signal_take */
} os_signal_action;

/* Only one thread may call these two. */
MUST_USE error_code os_signal_set(os_signal which, os_signal_action action, error_info *err);
/* Whether a signal was recorded since the last call. With `wait`, it waits for one. */
bool os_signal_take(bool wait);

/* Sockets */

/* A non-blocking TCP socket whose connections send without delay. Port 0 picks a free one. */
MUST_USE error_code os_socket_listen(const char *host, uint16_t port, int *socket_out,
                                     uint16_t *port_out, error_info *err);
void os_socket_close(int socket_id);
/* Tells the other side that nothing more will come. Reading goes on. */
void os_socket_end_output(int socket_id);
/* These two never wait: what cannot be sent at once is lost. */
void os_socket_send(int socket_id, str bytes);
void os_socket_discard_input(int socket_id);
/* Only to hold a descriptor; -1 if there is none. */
int os_socket_open_unused(void);
/* Lets this process open as many descriptors as the system allows it. */
void os_raise_descriptor_limit(void);

/* Connections whose calls wait */

enum { OS_MAX_WAITED_SOCKETS = 257 };

bool os_address_is_loopback(const char *host); /* only a numeric IPv4 address can be */
MUST_USE error_code os_socket_connect(const char *host, const char *port, int *out,
                                      error_info *err); /* by IPv4 */
/* -1 if no connection is waiting. `peer` gets its address. */
int os_socket_accept(int listener, char *peer, size_t n_bytes);
/* Until one has input or a connection, or has closed. */
void os_sockets_wait(const int *socket_ids, size_t count, bool *is_ready);
size_t os_socket_receive(int socket_id, void *bytes, size_t max_bytes); /* 0 once it has closed */
/* Passes bytes both ways until one side closes. The sides must take turns to send. */
void os_sockets_relay(int first, int second);
void os_socket_keep_alive(int socket_id);   /* as os_sockets_keep_alive */
bool os_socket_is_from_here(int socket_id); /* whether this process holds its other end */

/* Paths */

/* Absolute and free of links. */
MUST_USE error_code os_real_path(arena *mem, const char *path, const char **out, error_info *err);
/* Both follow links, and give 0 for a path that is missing. */
uint64_t os_path_size_bytes(const char *path);
uint64_t os_path_modified_ns(const char *path);
/* False if the path is missing. */
bool os_path_set_modified_ns(const char *path, uint64_t unix_ns);
/* As os_make_folders. If the last one is new, it is for this user alone. */
MUST_USE error_code os_make_private_folder(const char *path, error_info *err);
