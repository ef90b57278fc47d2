/* fuzz.c: the list of targets, their inputs' parts, and their folder. */
#include "fuzz/fuzz.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/log.h"
#include "base/mem.h"

const fuzz_target FUZZ_TARGETS[] = {
    {"gguf", fuzz_gguf, NULL},
    {"safetensors", fuzz_safetensors, NULL},
    {"json", fuzz_json, NULL},
    {"jinja", fuzz_jinja, NULL},
    {"gbnf", fuzz_gbnf, fuzz_prepare_vocabulary},
    {"schema", fuzz_schema, fuzz_prepare_vocabulary},
    {"tokenizer", fuzz_tokenizer, fuzz_prepare_tokenizers},
    {"conversation", fuzz_conversation, fuzz_prepare_chats},
    {"tool_calls", fuzz_tool_calls, fuzz_prepare_chats},
    {"saved_state", fuzz_saved_state, NULL},
    {"http", fuzz_http, NULL},
    {"image", fuzz_image, NULL},
};

error_info fuzz_err;

static const char *tests_path;
static strbuf folder;
static bool has_files;

void fuzz_fail(const char *call, const char *file, int line) {
    fprintf(stderr, "%s\n", fuzz_err.message);
    assert_failed(call, file, line);
}

static void remove_folder(void) {
    rmdir(folder.ptr);
}

void fuzz_prepare(const fuzz_target *target, const char *tests_folder) {
    tests_path = tests_folder;
    log_set_level(LOG_ERROR);
    if (folder.len == 0) {
        const char *parent = os_env("TMPDIR");
        strbuf_printf(&folder, "%s/lockstep-XXXXXX", parent != NULL ? parent : "/tmp");
        ASSERT(!folder.failed && mkdtemp(folder.ptr) != NULL && atexit(remove_folder) == 0);
    }
    if (target->prepare != NULL) {
        target->prepare();
    }
}

static void empty_folder(arena *mem, const char *path) {
    const char **names = NULL;
    size_t n_names = 0;
    MUST(os_list_folder(mem, path, &names, &n_names, &fuzz_err));
    for (size_t i = 0; i < n_names; i++) {
        const char *inner = arena_printf(mem, "%s/%s", path, names[i]);
        if (remove(inner) != 0) {
            empty_folder(mem, inner);
            ASSERT(remove(inner) == 0);
        }
    }
}

bool fuzz_run(const fuzz_target *target, str input) {
    const size_t n_blocks = mem_count_blocks();
    arena *mem = arena_create();
    ASSERT(mem != NULL);
    const bool is_accepted = target->run(mem, input);
    if (has_files) {
        empty_folder(mem, folder.ptr);
        has_files = false;
    }
    arena_destroy(mem);
    ASSERT(mem_count_blocks() == n_blocks);
    return is_accepted;
}

str fuzz_take_part(arena *mem, str *input) {
    const str divider = STR("\n===\n");
    const size_t len = size_min(str_find(*input, divider, 0), input->len);
    char *copy = arena_alloc(mem, len, 1);
    ASSERT(copy != NULL);
    memcpy(copy, input->ptr, len);
    *input = str_slice(*input, size_min(len + divider.len, input->len), input->len);
    return (str){copy, len};
}

size_t fuzz_take_choice(str *input, size_t n_choices) {
    if (input->len == 0) {
        return 0;
    }
    const uint8_t digit = (uint8_t)(input->ptr[0] - '0');
    *input = str_slice(*input, 1, input->len);
    return digit % n_choices;
}

str fuzz_read_test_file(arena *mem, const char *name) {
    str text = {0};
    MUST(os_read_whole(mem, arena_printf(mem, "%s/%s", tests_path, name), &text, &fuzz_err));
    return text;
}

const char *fuzz_folder(void) {
    has_files = true;
    return folder.ptr;
}

const char *fuzz_write(arena *mem, const char *name, str bytes, size_t n_zeros) {
    const char *path = arena_printf(mem, "%s/%s", fuzz_folder(), name);
    os_file *file = NULL;
    MUST(os_file_open(path, OS_FILE_CREATE, &file, &fuzz_err));
    MUST(os_file_write(file, bytes.ptr, bytes.len, &fuzz_err));
    MUST(os_file_truncate(file, bytes.len + n_zeros, &fuzz_err));
    os_file_close(file);
    return path;
}
