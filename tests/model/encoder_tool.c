/* encoder_tool.c: runs an image encoder for test_encoders.py.
 *
 *   encoder_tool PROJECTOR [NAME=VALUE | WIDTHxHEIGHT | IMAGE]...
 *
 * Settings come first: text, min, max, threads, slice, device and out. For a size or an image it
 * prints a line of JSON with the layout, and it appends an image's rows to `out`. */
#include <stdio.h>
#include <stdlib.h>

#include "base/json.h"
#include "base/mem.h"
#include "exec/encoding.h"
#include "exec/ggml/devices.h"
#include "image/image.h"

static error_info err;

static void check(error_code code) {
    if (code != ERROR_NONE) {
        fprintf(stderr, "%s\n", err.message);
        exit(1);
    }
}

static const char *setting(char **args, const char *name) {
    for (; *args != NULL; args++) {
        if (strncmp(*args, name, strlen(name)) == 0) {
            return *args + strlen(name);
        }
    }
    return NULL;
}

static size_t number(char **args, const char *name) {
    return setting(args, name) != NULL ? strtoull(setting(args, name), NULL, 10) : 0;
}

static void print_text(const char *text) {
    strbuf out = {0};
    json_write(&out, value_text(text));
    fputs(out.ptr, stdout);
    strbuf_free(&out);
}

static void print_layout(const image_layout *l) {
    printf("{\"width\": %zu, \"height\": %zu, \"after\": ", l->width, l->height);
    print_text(l->after);
    printf(", \"runs\": [");
    for (size_t i = 0; i < l->n_runs; i++) {
        printf("%s[", i > 0 ? ", " : "");
        print_text(l->runs[i].before);
        printf(", %zu, %zu]", l->runs[i].grid_height, l->runs[i].grid_width);
    }
    printf("]");
}

static void encode(const encoder *e, encoding *job, str file, FILE *out) {
    image picture;
    encoder_input *input = NULL;
    check(image_decode(file, &picture, &err));
    const uint64_t start_ns = os_now_ns();
    check(encoder_input_create(e, picture.rgb, picture.width, picture.height, &input, &err));
    const image_layout *l = encoder_input_layout(input);
    const size_t n_values = l->n_rows * encoder_facts_of(e)->row_width;
    float *rows = mem_alloc(n_values, sizeof *rows);
    size_t n_slices = 0;
    uint64_t longest_ns = 0;
    encoding_begin(job, input, rows);
    for (encoding_progress now = {0}; !now.is_done; n_slices++) {
        const double share = now.share;
        const uint64_t slice_ns = os_now_ns();
        check(encoding_advance(job, &now, &err));
        longest_ns = size_max(longest_ns, os_now_ns() - slice_ns);
        ASSERT(now.share >= share && (now.share == 1) == now.is_done);
    }
    print_layout(l);
    printf(", \"slices\": %zu, \"seconds\": %.3f, \"longest_slice\": %.3f}\n", n_slices,
           (double)(os_now_ns() - start_ns) / 1e9, (double)longest_ns / 1e9);
    if (out != NULL) {
        fwrite(rows, sizeof *rows, n_values, out);
    }
    mem_free(rows);
    encoder_input_destroy(input);
    image_free(&picture);
}

static void print_facts(const encoder *e, const encoding_options *options) {
    uint8_t key[ENCODER_KEY_BYTES] = {0};
    check(encoder_key(e, key, &err));
    printf("{\"row_width\": %zu, \"max_rows\": %zu, \"bytes\": %zu, \"key\": \"",
           encoder_facts_of(e)->row_width, encoder_facts_of(e)->max_rows,
           encoding_plan_bytes(e, options));
    for (size_t i = 0; i < sizeof key; i++) {
        printf("%02x", key[i]);
    }
    printf("\"}\n");
}

static void take_inputs(char **args, const encoder *e, encoding *job, FILE *out) {
    arena *mem = arena_create();
    for (; *args != NULL; args++) {
        char *end = NULL;
        const size_t width = strtoul(*args, &end, 10);
        if (width > 0 && *end == 'x') {
            image_layout l;
            encoder_layout(e, width, strtoul(end + 1, NULL, 10), &l);
            print_layout(&l);
            printf("}\n");
        } else if (strchr(*args, '=') == NULL) {
            str file;
            check(os_read_whole(mem, *args, &file, &err));
            encode(e, job, file, out);
        }
    }
    arena_destroy(mem);
}

int main(int argc, char **argv) {
    ASSERT(argc >= 2);
    char **args = argv + 2;
    model *text = NULL;
    encoder *e = NULL;
    encoding *job = NULL;
    executor ex = {0};
    if (setting(args, "text=") != NULL) {
        check(model_open(setting(args, "text="), NULL, &text, &err));
    }
    const encoder_limits limits = {number(args, "min="), number(args, "max=")};
    check(encoder_open(argv[1], text, limits, &e, &err));
    if (setting(args, "device=") != NULL) {
        check(devices_open(&(device_source){0}, &ex.encoder_driver, &err));
        ex.encoder_device = devices_find(ex.encoder_driver, str_from(setting(args, "device=")));
    }
    const encoding_options options = {.n_threads = size_max(number(args, "threads="), 1),
                                      .slice_flops = (double)number(args, "slice=")};
    check(encoding_create(&ex, e, &options, &job, &err));
    print_facts(e, &options);
    FILE *out = setting(args, "out=") != NULL ? fopen(setting(args, "out="), "wb") : NULL;
    take_inputs(args, e, job, out);
    encoding_destroy(job);
    if (ex.encoder_driver != NULL) {
        ex.encoder_driver->verbs->close(ex.encoder_driver);
    }
    encoder_close(e);
    model_close(text);
    return out != NULL && fclose(out) != 0;
}
