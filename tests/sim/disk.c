/* disk.c: copies, damages and removes folders. */
#include "sim/disk.h"

#include <stdio.h>
#include <string.h>
#include <utime.h>

#include "base/os.h"
#include "support/unit.h"

typedef struct walk walk;

struct walk {
    void (*visit)(walk *w, const char *path, bool is_folder); /* a folder after what is in it */
    const char *from, *to;
    uint64_t *seed;
    size_t rarity;
    size_t total; /* the result */
    str previous;
    arena *mem;
};

static void walk_folder(walk *w, const char *folder) {
    const char **names = NULL;
    size_t n_names = 0;
    error_info err;
    ASSERT(os_list_folder(w->mem, folder, &names, &n_names, &err) == ERROR_NONE);
    for (size_t i = 0; i < n_names; i++) {
        const char *path = arena_printf(w->mem, "%s/%s", folder, names[i]);
        if (os_path_kind_of(path) == OS_PATH_FOLDER) {
            walk_folder(w, path);
        } else {
            w->visit(w, path, false);
        }
    }
    w->visit(w, folder, true);
}

static size_t run(walk w) {
    if (os_path_kind_of(w.from) == OS_PATH_FOLDER) {
        w.mem = arena_create();
        walk_folder(&w, w.from);
        arena_destroy(w.mem);
    }
    return w.total;
}

static str read_file(walk *w, const char *path) {
    str bytes;
    error_info err;
    ASSERT(os_read_whole(w->mem, path, &bytes, &err) == ERROR_NONE);
    return bytes;
}

static void write_file(const char *path, str bytes) {
    os_file *file = NULL;
    error_info err;
    ASSERT(os_file_open(path, OS_FILE_CREATE, &file, &err) == ERROR_NONE);
    ASSERT(os_file_write(file, bytes.ptr, bytes.len, &err) == ERROR_NONE);
    os_file_close(file);
}

static void remove_one(walk *w, const char *path, bool is_folder) {
    (void)w, (void)is_folder;
    ASSERT(remove(path) == 0);
}

void disk_remove(const char *folder) {
    run((walk){.visit = remove_one, .from = folder});
}

static void measure_one(walk *w, const char *path, bool is_folder) {
    w->total += is_folder ? 0 : os_path_size_bytes(path);
}

size_t disk_measure(const char *folder) {
    return run((walk){.visit = measure_one, .from = folder});
}

static void copy_one(walk *w, const char *path, bool is_folder) {
    const char *copy = arena_printf(w->mem, "%s%s", w->to, path + strlen(w->from));
    const int n_parent = (int)(strrchr(copy, '/') - copy);
    error_info err;
    ASSERT(os_make_folders(is_folder ? copy : arena_printf(w->mem, "%.*s", n_parent, copy), &err) ==
           ERROR_NONE);
    if (!is_folder) {
        write_file(copy, read_file(w, path));
    }
}

void disk_copy(const char *from, const char *to) {
    run((walk){.visit = copy_one, .from = from, .to = to});
}

static void damage_one(walk *w, const char *path, bool is_folder) {
    if (is_folder) {
        return;
    }
    const str bytes = read_file(w, path);
    if (bytes.len > 0 && unit_random_below(w->seed, w->rarity) == 0) {
        const size_t index = unit_random_below(w->seed, bytes.len);
        const str cut = {bytes.ptr, index};
        const str padded = {bytes.ptr, bytes.len + 1};
        const str versions[] = {cut, padded, w->previous, bytes, bytes, bytes};
        const size_t choice = unit_random_below(w->seed, COUNT_OF(versions) + 1);
        ((uint8_t *)bytes.ptr)[index] ^= 1u << unit_random_below(w->seed, 8);
        if (choice < COUNT_OF(versions)) {
            write_file(path, versions[choice]);
        } else {
            os_remove(path);
        }
        w->total++;
    }
    w->previous = bytes;
}

size_t disk_damage(const char *folder, size_t rarity, uint64_t *seed) {
    return run((walk){
        .visit = damage_one, .from = folder, .seed = seed, .rarity = rarity, .previous = STR("")});
}

static void set_time(walk *w, const char *path, bool is_folder) {
    (void)is_folder;
    const time_t seconds = (time_t)unit_random_below(w->seed, 1000000000);
    ASSERT(utime(path, &(struct utimbuf){seconds, seconds}) == 0);
}

void disk_set_times(const char *folder, uint64_t *seed) {
    run((walk){.visit = set_time, .from = folder, .seed = seed});
}
