/* arena.c: a bump allocator over a list of chunks. */
#include "base/arena.h"

#include <stdalign.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/mem.h"

/* Under AddressSanitizer every allocation gets a chunk of its own, so that overruns are seen. */
#if defined(__SANITIZE_ADDRESS__)
enum { FIRST_CHUNK_BYTES = 0, MAX_CHUNK_BYTES = 0, ALIGN_BYTES = 1 };
#else
enum { FIRST_CHUNK_BYTES = 4 << 10, MAX_CHUNK_BYTES = 1 << 20, ALIGN_BYTES = alignof(max_align_t) };
#endif

typedef struct chunk {
    struct chunk *next;
    alignas(max_align_t) char bytes[];
} chunk;

struct arena {
    chunk *chunks;
    char *room;
    size_t room_bytes;
    size_t next_chunk_bytes;
    size_t used_bytes;
    size_t limit_bytes;
    bool failed, reached_limit;
};

arena *arena_create(void) {
    arena *mem = mem_alloc(1, sizeof *mem);
    if (mem != NULL) {
        mem->next_chunk_bytes = FIRST_CHUNK_BYTES;
        mem->limit_bytes = SIZE_MAX / 4;
    }
    return mem;
}

void arena_destroy(arena *mem) {
    if (mem == NULL) {
        return;
    }
    while (mem->chunks != NULL) {
        chunk *next = mem->chunks->next;
        mem_free(mem->chunks);
        mem->chunks = next;
    }
    mem_free(mem);
}

static char *add_chunk(arena *mem, size_t n_bytes) {
    chunk *fresh = mem_alloc(1, sizeof *fresh + n_bytes);
    if (fresh == NULL) {
        return NULL;
    }
    fresh->next = mem->chunks;
    mem->chunks = fresh;
    return fresh->bytes;
}

static char *take(arena *mem, size_t n_bytes) {
    if (n_bytes > mem->room_bytes) {
        if (n_bytes > mem->next_chunk_bytes / 4) {
            return add_chunk(mem, n_bytes); /* and the current chunk keeps its room */
        }
        char *room = add_chunk(mem, mem->next_chunk_bytes);
        if (room == NULL) {
            return NULL;
        }
        mem->room = room;
        mem->room_bytes = mem->next_chunk_bytes;
        mem->next_chunk_bytes = size_min(2 * mem->next_chunk_bytes, MAX_CHUNK_BYTES);
    }
    char *bytes = mem->room;
    mem->room += n_bytes;
    mem->room_bytes -= n_bytes;
    return bytes;
}

void *arena_alloc(arena *mem, size_t n_items, size_t item_bytes) {
    size_t n_bytes = 0;
    char *bytes = NULL;
    if (!__builtin_mul_overflow(n_items, item_bytes, &n_bytes) && n_bytes <= mem->limit_bytes &&
        mem->used_bytes <= mem->limit_bytes - n_bytes) {
        n_bytes = size_round_up(size_max(n_bytes, 1), ALIGN_BYTES);
        bytes = take(mem, n_bytes);
    } else {
        mem->reached_limit = true;
    }
    if (bytes == NULL) {
        mem->failed = true;
        return NULL;
    }
    mem->used_bytes += n_bytes;
    return bytes;
}

void *arena_copy(arena *mem, const void *bytes, size_t n_bytes) {
    char *copy = arena_alloc(mem, n_bytes + 1, 1);
    if (copy != NULL && n_bytes > 0) {
        memcpy(copy, bytes, n_bytes);
    }
    return copy;
}

char *arena_printf(arena *mem, const char *format, ...) {
    va_list args;
    va_start(args, format);
    const int length = vsnprintf(NULL, 0, format, args);
    va_end(args);
    char *text = length >= 0 ? arena_alloc(mem, (size_t)length + 1, 1) : NULL;
    if (text != NULL) {
        va_start(args, format);
        vsnprintf(text, (size_t)length + 1, format, args);
        va_end(args);
    }
    return text;
}

void arena_set_limit(arena *mem, size_t limit_bytes) {
    mem->limit_bytes = size_min(limit_bytes, SIZE_MAX / 4);
}

size_t arena_used_bytes(const arena *mem) {
    return mem->used_bytes;
}

bool arena_failed(const arena *mem) {
    return mem->failed;
}

bool arena_reached_limit(const arena *mem) {
    return mem->reached_limit;
}
