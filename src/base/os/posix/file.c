/* file.c: files and folders on POSIX. */
#include "base/os.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/vfs.h>
#endif

#include "base/mem.h"
#include "base/os/posix/fault.h"

struct os_file {
    int descriptor;
    char path[];
};

static error_code fail(const char *verb, const char *path, error_info *err) {
    const int cause = errno;
    return error_set(err, cause == ENOENT ? ERROR_NOT_FOUND : ERROR_IO, "cannot %s %s: %s", verb,
                     path, strerror(cause));
}

error_code os_file_open(const char *path, os_file_mode mode, os_file **out, error_info *err) {
    static const int flags[] = {
        [OS_FILE_READ] = O_RDONLY,
        [OS_FILE_CREATE] = O_WRONLY | O_CREAT | O_TRUNC,
        [OS_FILE_APPEND] = O_RDWR | O_CREAT | O_APPEND,
        [OS_FILE_PRIVATE] = O_RDWR | O_CREAT | O_APPEND | O_NOFOLLOW,
    };
    const size_t path_bytes = strlen(path) + 1;
    os_file *file = mem_alloc(1, sizeof *file + path_bytes);
    if (file == NULL) {
        return error_memory(err);
    }
    memcpy(file->path, path, path_bytes);
    file->descriptor = open(path, flags[mode] | O_CLOEXEC, mode == OS_FILE_PRIVATE ? 0600 : 0666);
    if (file->descriptor < 0) {
        const error_code code = fail("open", path, err);
        mem_free(file);
        return code;
    }
    *out = file;
    return ERROR_NONE;
}

void os_file_close(os_file *file) {
    if (file != NULL) {
        close(file->descriptor);
        mem_free(file);
    }
}

uint64_t os_file_size_bytes(const os_file *file) {
    struct stat status;
    return fstat(file->descriptor, &status) == 0 ? (uint64_t)status.st_size : 0;
}

error_code os_file_read(const os_file *file, uint64_t offset_bytes, void *out, size_t n_bytes,
                        error_info *err) {
    for (size_t done = 0; done < n_bytes;) {
        const ssize_t n_read = pread(file->descriptor, (char *)out + done, n_bytes - done,
                                     (off_t)(offset_bytes + done));
        if (n_read == 0) {
            return error_set(err, ERROR_IO, "cannot read %s: it ends early", file->path);
        }
        if (n_read < 0 && errno != EINTR) {
            return fail("read", file->path, err);
        }
        done += n_read > 0 ? (size_t)n_read : 0;
    }
    return ERROR_NONE;
}

void os_file_prefetch(const os_file *file, uint64_t offset_bytes, size_t n_bytes) {
    (void)posix_fadvise(file->descriptor, (off_t)offset_bytes, (off_t)n_bytes, POSIX_FADV_WILLNEED);
}

error_code os_file_write(os_file *file, const void *bytes, size_t n_bytes, error_info *err) {
    for (size_t done = 0; done < n_bytes;) {
        const ssize_t n_written =
            write(file->descriptor, (const char *)bytes + done, n_bytes - done);
        if (n_written < 0 && errno != EINTR) {
            return fail("write", file->path, err);
        }
        done += n_written > 0 ? (size_t)n_written : 0;
    }
    return ERROR_NONE;
}

error_code os_file_truncate(os_file *file, uint64_t n_bytes, error_info *err) {
    return ftruncate(file->descriptor, (off_t)n_bytes) == 0 ? ERROR_NONE
                                                            : fail("truncate", file->path, err);
}

error_code os_file_sync(os_file *file, error_info *err) {
    return fsync(file->descriptor) == 0 ? ERROR_NONE : fail("write", file->path, err);
}

error_code os_file_lock(os_file *file, error_info *err) {
    while (flock(file->descriptor, LOCK_EX) != 0) {
        if (errno != EINTR) {
            return fail("lock", file->path, err);
        }
    }
    return ERROR_NONE;
}

error_code os_file_try_lock(os_file *file, error_info *err) {
    if (flock(file->descriptor, LOCK_EX | LOCK_NB) == 0) {
        return ERROR_NONE;
    }
    return errno == EWOULDBLOCK || errno == EINTR
               ? error_set(err, ERROR_LIMIT, "%s is locked", file->path)
               : fail("lock", file->path, err);
}

static uint64_t to_ns(struct timespec time) {
    return (uint64_t)time.tv_sec * 1000000000u + (uint64_t)time.tv_nsec;
}

os_file_stamp os_file_stamp_of(const os_file *file) {
    struct stat s;
    if (fstat(file->descriptor, &s) != 0) {
        return (os_file_stamp){0};
    }
    return (os_file_stamp){s.st_dev,         s.st_ino,        s.st_nlink, (uint64_t)s.st_size,
                           to_ns(s.st_mtim), to_ns(s.st_ctim)};
}

bool os_file_stamp_equal(os_file_stamp a, os_file_stamp b) {
    return memcmp(&a, &b, sizeof a) == 0;
}

static bool is_on_one_of(const os_file *file, const uint32_t *types, size_t n_types) {
    uint32_t type = 0;
#ifdef __linux__
    struct statfs facts;
    type = fstatfs(file->descriptor, &facts) == 0 ? (uint32_t)facts.f_type : 0;
#else
    (void)file;
#endif
    for (size_t i = 0; i < n_types; i++) {
        if (type == types[i]) {
            return true;
        }
    }
    return false;
}

bool os_file_keeps_change_time(const os_file *file) {
    static const uint32_t TYPES[] = {
        0xEF53,     /* ext4 */
        0x58465342, /* XFS */
        0x9123683E, /* Btrfs */
        0x2FC12FC1, /* ZFS */
        0xF2F52010, /* F2FS */
        0xCA451A4E, /* bcachefs */
        0x794C7630, /* overlay */
        0x6969,     /* NFS */
    };
    return is_on_one_of(file, TYPES, COUNT_OF(TYPES));
}

bool os_file_is_in_memory(const os_file *file) {
    static const uint32_t TYPES[] = {
        0x01021994, /* tmpfs */
        0x858458F6, /* ramfs */
        0x958458F6, /* hugetlbfs */
    };
    return is_on_one_of(file, TYPES, COUNT_OF(TYPES));
}

error_code os_file_map(const os_file *file, uint64_t offset_bytes, size_t n_bytes,
                       atomic_bool *has_failed, os_mapping *out, error_info *err) {
    const size_t lead_bytes = offset_bytes % (size_t)sysconf(_SC_PAGESIZE);
    const uint8_t *pages = mmap(NULL, lead_bytes + n_bytes, PROT_READ, MAP_SHARED, file->descriptor,
                                (off_t)(offset_bytes - lead_bytes));
    if (pages == MAP_FAILED) {
        return fail("map", file->path, err);
    }
    if (has_failed != NULL && !os_fault_guard(pages, lead_bytes + n_bytes, has_failed)) {
        munmap((void *)pages, lead_bytes + n_bytes);
        return error_set(err, ERROR_LIMIT, "cannot map %s: too many tensors are mapped",
                         file->path);
    }
    *out = (os_mapping){pages + lead_bytes, n_bytes};
    return ERROR_NONE;
}

void os_unmap(os_mapping mapping) {
    if (mapping.bytes != NULL) {
        const size_t lead_bytes = (uintptr_t)mapping.bytes % (size_t)sysconf(_SC_PAGESIZE);
        os_fault_unguard(mapping.bytes - lead_bytes);
        munmap((void *)(mapping.bytes - lead_bytes), lead_bytes + mapping.n_bytes);
    }
}

static error_code read_to_end(const os_file *file, strbuf *text, error_info *err) {
    for (;;) {
        char bytes[1 << 16];
        const ssize_t n_read = read(file->descriptor, bytes, sizeof bytes);
        if (n_read == 0) {
            return ERROR_NONE;
        }
        if (n_read < 0 && errno != EINTR) {
            return fail("read", file->path, err);
        }
        strbuf_add(text, (str){bytes, n_read > 0 ? (size_t)n_read : 0});
        if (text->failed) {
            return error_memory(err);
        }
    }
}

error_code os_read_whole(arena *mem, const char *path, str *out, error_info *err) {
    os_file *file = NULL;
    TRY(os_file_open(path, OS_FILE_READ, &file, err));
    strbuf text = {0};
    error_code code = read_to_end(file, &text, err);
    if (code == ERROR_NONE) {
        const char *copy = arena_copy(mem, text.ptr, text.len);
        if (copy != NULL) {
            *out = (str){copy, text.len};
        } else {
            code = error_memory(err);
        }
    }
    strbuf_free(&text);
    os_file_close(file);
    return code;
}

os_path_kind os_path_kind_of(const char *path) {
    struct stat status;
    if (stat(path, &status) != 0) {
        return OS_PATH_MISSING;
    }
    return S_ISDIR(status.st_mode) ? OS_PATH_FOLDER : OS_PATH_FILE;
}

static int is_child(const struct dirent *entry) {
    return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

error_code os_list_folder(arena *mem, const char *path, const char ***names, size_t *n_names,
                          error_info *err) {
    struct dirent **entries = NULL;
    const int n_entries = scandir(path, &entries, is_child, alphasort);
    if (n_entries < 0) {
        return fail("list", path, err);
    }
    const char **list = arena_alloc(mem, (size_t)n_entries, sizeof *list);
    bool complete = list != NULL;
    for (int i = 0; i < n_entries; i++) {
        if (complete) {
            list[i] = arena_printf(mem, "%s", entries[i]->d_name);
            complete = list[i] != NULL;
        }
        free(entries[i]);
    }
    free(entries);
    if (!complete) {
        return error_memory(err);
    }
    *names = list;
    *n_names = (size_t)n_entries;
    return ERROR_NONE;
}

error_code os_make_folders(const char *path, error_info *err) {
    char *parent = mem_strdup(path);
    if (parent == NULL) {
        return error_memory(err);
    }
    error_code code = ERROR_NONE;
    const size_t length = strlen(path);
    for (size_t end = 1; end <= length && code == ERROR_NONE; end++) {
        if (end == length || path[end] == '/') {
            parent[end] = '\0';
            if (mkdir(parent, 0777) != 0 && os_path_kind_of(parent) != OS_PATH_FOLDER) {
                code = fail("create", parent, err);
            }
            parent[end] = path[end];
        }
    }
    mem_free(parent);
    return code;
}

error_code os_rename(const char *from, const char *to, error_info *err) {
    return rename(from, to) == 0 ? ERROR_NONE : fail("create", to, err);
}

error_code os_symlink(const char *target, const char *path, error_info *err) {
    return symlink(target, path) == 0 ? ERROR_NONE : fail("link", path, err);
}

void os_remove(const char *path) {
    unlink(path);
}
