/* json_tool.c: reads a file of JSON documents, a line each in hex, and prints each one again as
 * compact JSON, or "error: " and the message. */
#include <stdio.h>
#include <stdlib.h>

#include "base/json.h"
#include "base/os.h"

static void rewrite(str hex) {
    arena *mem = arena_create();
    ASSERT(mem != NULL);
    char *bytes = arena_alloc(mem, hex.len / 2, 1);
    ASSERT(bytes != NULL);
    for (size_t i = 0; i < hex.len / 2; i++) {
        bytes[i] = (char)strtol((char[]){hex.ptr[2 * i], hex.ptr[2 * i + 1], 0}, NULL, 16);
    }
    strbuf out = {0};
    value v = {0};
    error_info err;
    if (json_parse(mem, (str){bytes, hex.len / 2}, &v, &err) == ERROR_NONE) {
        json_write(&out, v);
    } else {
        strbuf_printf(&out, "error: %s", err.message);
    }
    puts(strbuf_str(&out).ptr);
    strbuf_free(&out);
    arena_destroy(mem);
}

int main(int argc, char **argv) {
    arena *mem = arena_create();
    str text = {0};
    error_info err;
    ASSERT(argc == 2 && mem != NULL && os_read_whole(mem, argv[1], &text, &err) == ERROR_NONE);
    for (size_t begin = 0; begin < text.len;) {
        const size_t end = size_min(str_find(text, STR("\n"), begin), text.len);
        rewrite(str_slice(text, begin, end));
        begin = end + 1;
    }
    arena_destroy(mem);
    return 0;
}
