/* str.c: building and indexing strings.
 *
 * A built string lies in a buffer with room on both sides. The origins beside its own say whether
 * that room is still free:
 *
 *   bytes          . . h e l l o . . .
 *   origins   WALL F F 0 0 2 2 2 F F F WALL
 *
 * So `out + x` and `x + out` claim free room in place, and no existing string ever changes. */
#include "jinja/python/str.h"

#include "base/utf8.h"

enum { FREE = 0xFF, WALL = 0xFE, MIN_ROOM_BYTES = 16 };

static bool has_room(value s, pystr_side side, size_t n_bytes) {
    if (s.origins == NULL) {
        return false;
    }
    const uint8_t *mark = side == SIDE_RIGHT ? s.origins + s.string.len : s.origins - 1;
    const ptrdiff_t step = side == SIDE_RIGHT ? 1 : -1;
    for (; n_bytes > 0 && *mark == FREE; n_bytes--) {
        mark += step;
    }
    return n_bytes == 0;
}

static void write_at(value s, size_t offset, value piece) {
    const size_t n_bytes = piece.string.len;
    uint8_t *origins = (uint8_t *)s.origins + offset;
    if (n_bytes == 0) {
        return;
    }
    memcpy((char *)s.string.ptr + offset, piece.string.ptr, n_bytes);
    if (piece.origins != NULL) {
        memcpy(origins, piece.origins, n_bytes);
    } else {
        memset(origins, piece.origin, n_bytes);
    }
}

/* A copy of `s` with room for at least `n_bytes` on `side`. */
static value move_to_room(jinja_vm *vm, value s, pystr_side side, size_t n_bytes) {
    const size_t len = s.string.len;
    const size_t wide_bytes = n_bytes + (len + n_bytes) / 2 + MIN_ROOM_BYTES;
    const size_t narrow_bytes = len / 8 + MIN_ROOM_BYTES;
    const size_t capacity_bytes = wide_bytes + len + narrow_bytes;
    vm_spend_bytes(vm, capacity_bytes);
    char *bytes = vm_alloc(vm, capacity_bytes + 1, 2);
    uint8_t *origins = (uint8_t *)bytes + capacity_bytes + 1;
    memset(origins, FREE, capacity_bytes);
    origins[-1] = WALL;
    origins[capacity_bytes] = WALL;

    const size_t begin = side == SIDE_RIGHT ? narrow_bytes : wide_bytes;
    value moved = s;
    moved.string.ptr = bytes + begin;
    moved.origins = origins + begin;
    write_at(moved, 0, s);
    return moved;
}

static void extend(jinja_vm *vm, value *s, pystr_side side, value piece) {
    const size_t n_bytes = piece.string.len;
    vm_spend_bytes(vm, n_bytes);
    if (n_bytes == 0) {
        return;
    }
    if (s->string.len + n_bytes > vm->limits.string_bytes) {
        vm_fail_as(vm, ERROR_LIMIT, "text is longer than %zu bytes", vm->limits.string_bytes);
    }
    if (!has_room(*s, side, n_bytes)) {
        *s = move_to_room(vm, *s, side, n_bytes);
    }
    if (side == SIDE_LEFT) {
        s->string.ptr -= n_bytes;
        s->origins -= n_bytes;
    }
    write_at(*s, side == SIDE_LEFT ? 0 : s->string.len, piece);
    s->string.len += n_bytes;
}

void pystr_append(jinja_vm *vm, value *s, value piece) {
    extend(vm, s, SIDE_RIGHT, piece);
}

void pystr_add(jinja_vm *vm, value *s, str bytes, uint8_t origin) {
    pystr_append(vm, s, with_origin(value_str(bytes), origin));
}

void pystr_add_char(jinja_vm *vm, value *s, uint32_t code_point, uint8_t origin) {
    char bytes[UTF8_MAX_BYTES];
    pystr_add(vm, s, (str){bytes, utf8_encode(code_point, bytes)}, origin);
}

void pystr_add_repeated(jinja_vm *vm, value *s, value piece, int64_t n_times) {
    for (int64_t i = 0; i < n_times && piece.string.len > 0; i++) {
        pystr_append(vm, s, piece);
    }
}

value pystr_concat(jinja_vm *vm, value left, value right) {
    if (left.string.len >= right.string.len) {
        extend(vm, &left, SIDE_RIGHT, right);
        return with_flavor(left, FLAVOR_PLAIN);
    }
    extend(vm, &right, SIDE_LEFT, left);
    return with_flavor(right, FLAVOR_PLAIN);
}

value pystr_copy(jinja_vm *vm, str bytes, uint8_t origin) {
    char *copy = vm_alloc(vm, bytes.len + 1, 1);
    if (bytes.len > 0) {
        memcpy(copy, bytes.ptr, bytes.len);
    }
    return with_origin(value_str((str){copy, bytes.len}), origin);
}

value pystr_slice(value s, size_t begin, size_t end) {
    s.string = str_slice(s.string, begin, end);
    if (s.origins != NULL) {
        s.origins += begin;
    }
    return s;
}

uint8_t pystr_origin_at(value s, size_t offset) {
    return s.origins != NULL && offset < s.string.len ? s.origins[offset] : s.origin;
}

uint8_t pystr_least_trusted(value s) {
    uint8_t origin = pystr_origin_at(s, 0);
    for (size_t i = 0; s.origins != NULL && i < s.string.len; i++) {
        origin = s.origins[i] > origin ? s.origins[i] : origin;
    }
    return origin;
}

uint32_t pystr_next(value s, size_t *offset) {
    uint32_t code_point = (uint8_t)s.string.ptr[*offset];
    *offset += code_point < 0x80 ? 1 : utf8_decode(s.string, *offset, &code_point);
    return code_point;
}

uint32_t pystr_previous(value s, size_t *offset) {
    const size_t end = *offset;
    size_t begin = end - 1;
    while (begin > 0 && end - begin < UTF8_MAX_BYTES && (s.string.ptr[begin] & 0xC0) == 0x80) {
        begin--;
    }
    uint32_t code_point = 0;
    const bool whole = begin + utf8_decode(s.string, begin, &code_point) == end;
    *offset = whole ? begin : end - 1;
    return whole ? code_point : UTF8_REPLACEMENT;
}

size_t pystr_length(jinja_vm *vm, value s) {
    vm_spend(vm, s.string.len / 4);
    size_t length = 0;
    for (size_t offset = 0; offset < s.string.len; length++) {
        pystr_next(s, &offset);
    }
    return length;
}

size_t pystr_offset(jinja_vm *vm, value s, int64_t index) {
    const size_t start = index < 0 ? s.string.len : 0;
    size_t offset = start;
    for (; index > 0 && offset < s.string.len; index--) {
        pystr_next(s, &offset);
    }
    for (; index < 0 && offset > 0; index++) {
        pystr_previous(s, &offset);
    }
    vm_spend(vm, (size_max(start, offset) - size_min(start, offset)) / 4);
    return offset;
}

size_t pystr_find(jinja_vm *vm, value s, value needle, size_t from) {
    const size_t found = str_find(s.string, needle.string, from);
    vm_spend_bytes(vm, found == SIZE_MAX ? s.string.len : found - from + needle.string.len);
    return found;
}

size_t pystr_find_last(jinja_vm *vm, value s, value needle) {
    for (size_t end = s.string.len + 1; end-- > needle.string.len;) {
        vm_spend_bytes(vm, needle.string.len);
        if (str_ends_with(str_slice(s.string, 0, end), needle.string)) {
            return end - needle.string.len;
        }
    }
    return SIZE_MAX;
}
