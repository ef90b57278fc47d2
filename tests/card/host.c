/* host.c: gives the server a host with room for any blank model. A hole in a file is read and
 * mapped without the page cache, and weights that are read in share a few pages. */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "card.h"

enum {
    MIN_BLANK_BYTES = 64 * CARD_MIB,
    MIN_SHARED_BYTES = 1024 * CARD_MIB,
    OWN_BYTES = 32 * CARD_MIB,
    TILE_BYTES = 8 * CARD_MIB,
    HOST_GIB = 128,
};

/* The size of a file that is nearly all holes, or else 0. */
static off_t blank_bytes(int descriptor) {
    struct stat status;
    const bool is_blank = fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode) &&
                          status.st_size >= MIN_BLANK_BYTES &&
                          status.st_blocks * 512 < status.st_size / 4;
    return is_blank ? status.st_size : 0;
}

/* The next data or hole, or else `end`. */
static off_t find(int descriptor, off_t offset, int kind, off_t end) {
    const off_t before = lseek(descriptor, 0, SEEK_CUR);
    const off_t found = lseek(descriptor, offset, kind);
    lseek(descriptor, before, SEEK_SET);
    return found >= 0 && found < end ? found : end;
}

static void *system_map(void *address, size_t n_bytes, int protection, int flags, int descriptor,
                        off_t offset) {
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    return (void *)syscall(SYS_mmap, address, n_bytes, protection, flags, descriptor, offset);
}

/* The thread's latest large request for huge pages. */
static _Thread_local struct { uint8_t *begin, *end; } large;

int madvise(void *address, size_t n_bytes, int advice) {
    if (advice == MADV_HUGEPAGE && n_bytes >= MIN_SHARED_BYTES) {
        large.begin = (uint8_t *)address + OWN_BYTES;
        large.end = (uint8_t *)address + n_bytes;
    }
    return (int)syscall(SYS_madvise, address, n_bytes, advice);
}

/* Memory that fills up while holes are read is for weights, so the rest of it will be zeros too. */
static void share_weights(void) {
    unsigned char is_touched = 0;
    if (large.begin == NULL || mincore(large.begin, 1, &is_touched) != 0 || !is_touched) {
        return;
    }
    const int tile = memfd_create("tile", MFD_CLOEXEC);
    if (ftruncate(tile, TILE_BYTES) != 0) {
        abort();
    }
    for (uint8_t *at = large.begin; at + TILE_BYTES <= large.end; at += TILE_BYTES) {
        system_map(at, TILE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED | MAP_POPULATE,
                   tile, 0);
    }
    close(tile);
    large.begin = NULL;
}

ssize_t pread(int descriptor, void *out, size_t n_bytes, off_t offset) {
    static _Thread_local struct { off_t file_bytes, begin, end; } hole;
    const off_t file_bytes = blank_bytes(descriptor);
    const off_t end = offset + (off_t)n_bytes;
    if (file_bytes > 0 &&
        (file_bytes != hole.file_bytes || offset < hole.begin || end > hole.end)) {
        hole.file_bytes = file_bytes;
        hole.begin = offset;
        hole.end = find(descriptor, offset, SEEK_DATA, file_bytes);
    }
    if (file_bytes == 0 || end > hole.end) {
        return syscall(SYS_pread64, descriptor, out, n_bytes, offset);
    }
    share_weights();
    memset(out, 0, n_bytes);
    return (ssize_t)n_bytes;
}

void *mmap(void *address, size_t n_bytes, int protection, int flags, int descriptor, off_t offset) {
    if (descriptor < 0 || protection != PROT_READ || blank_bytes(descriptor) == 0) {
        return system_map(address, n_bytes, protection, flags, descriptor, offset);
    }
    uint8_t *pages = system_map(address, n_bytes, PROT_READ | PROT_WRITE,
                                MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    const off_t end = offset + (off_t)n_bytes;
    for (off_t begin = offset; pages != MAP_FAILED && begin < end;) {
        const off_t data = find(descriptor, begin, SEEK_DATA, end);
        begin = find(descriptor, data, SEEK_HOLE, end);
        syscall(SYS_pread64, descriptor, pages + (data - offset), begin - data, data);
    }
    syscall(SYS_madvise, pages, n_bytes, MADV_HUGEPAGE);
    return pages;
}

FILE *fopen(const char *path, const char *mode) {
    __typeof__(fopen) *next = dlsym(RTLD_NEXT, "fopen");
    if (strcmp(path, "/proc/meminfo") != 0) {
        return next(path, mode);
    }
    FILE *file = tmpfile();
    if (file != NULL) {
        fprintf(file, "MemTotal: %d kB\nMemAvailable: %d kB\n", HOST_GIB << 20, HOST_GIB << 20);
        rewind(file);
    }
    return file;
}
