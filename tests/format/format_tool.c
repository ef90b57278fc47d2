/* format_tool.c: the format and model modules, for Python tests to drive.
 *
 *   format_tool decode|encode TYPE_ID      from standard input to standard output
 *   format_tool open MODEL [QUANT]         prints the model's facts as JSON
 *   format_tool convert MODEL OUT [QUANT]
 *   format_tool starve MODEL OUT [QUANT]   converts, with each allocation failing in turn
 *   format_tool starve-drafter MODEL [DRAFTER]   the same for opening a drafter
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/mem.h"
#include "base/os.h"
#include "format/gguf/write.h"
#include "model/drafters/draft_model.h"

static error_code transcode(arena *mem, bool encode, const char *type_id, error_info *err) {
    const weight_format *format = weight_format_of((weight_type)strtoul(type_id, NULL, 10));
    ASSERT(format != NULL);
    str in;
    TRY(os_read_whole(mem, "/dev/stdin", &in, err));
    const size_t float_bytes = format->block_values * sizeof(float);
    const size_t n_blocks = in.len / (encode ? float_bytes : format->block_bytes);
    const size_t out_block_bytes = encode ? format->block_bytes : float_bytes;
    void *out = arena_alloc(mem, n_blocks, out_block_bytes);
    ASSERT(out != NULL);
    if (encode) {
        format->encode((const float *)in.ptr, out, n_blocks * format->block_values);
    } else {
        format->decode(in.ptr, out, n_blocks * format->block_values);
    }
    fwrite(out, out_block_bytes, n_blocks, stdout);
    return ERROR_NONE;
}

static error_code describe(const char *path, const char *quant, error_info *err) {
    model *m = NULL;
    TRY(model_open(path, quant, &m, err));
    const model_facts *f = model_facts_of(m);
    printf("{\"architecture\":\"%s\",\"type\":\"%s\",\"n_vocab\":%zu,\"max_tokens\":%zu,"
           "\"n_parameters\":%" PRIu64 ",\"weights_bytes\":%" PRIu64 "}\n",
           f->architecture, model_file_type_name(model_source(m)), f->n_vocab, f->max_tokens,
           f->n_parameters, f->weights_bytes);
    model_close(m);
    return ERROR_NONE;
}

static error_code convert(const char *path, const char *out, const char *quant, error_info *err) {
    model *m = NULL;
    TRY(model_open(path, quant, &m, err));
    const error_code code = gguf_write(model_source(m), out, 2, NULL, err);
    model_close(m);
    return code;
}

static error_code join(const char *path, const char *drafter, const char *quant, error_info *err) {
    model *m = NULL;
    TRY(model_open(path, quant, &m, err));
    const draft_model *net = NULL;
    const error_code code = draft_model_open(m, drafter, quant, &net, err);
    model_close(m);
    return code;
}

typedef error_code action(const char *path, const char *other, const char *quant, error_info *err);

static error_code starve(action *act, const char *path, const char *other, const char *quant,
                         error_info *err) {
    /* Sanitizer builds allocate once for each value, so the steps grow. */
    long n_failures = 0;
    error_code code = ERROR_MEMORY;
    for (long n_successes = 0; code == ERROR_MEMORY; n_successes += 1 + n_successes / 200) {
        mem_fail_after(n_successes);
        code = act(path, other, quant, err);
        n_failures += code == ERROR_MEMORY;
    }
    printf("%ld\n", n_failures);
    return code;
}

static error_code run(arena *mem, int n_args, char **args, error_info *err) {
    const str command = str_from(n_args >= 2 ? args[0] : "");
    if (str_is(command, "decode") || str_is(command, "encode")) {
        return transcode(mem, str_is(command, "encode"), args[1], err);
    }
    if (str_is(command, "open")) {
        return describe(args[1], args[2], err);
    }
    if (n_args >= 3 && (str_is(command, "convert") || str_is(command, "starve"))) {
        return str_is(command, "convert") ? convert(args[1], args[2], args[3], err)
                                          : starve(convert, args[1], args[2], args[3], err);
    }
    if (str_is(command, "starve-drafter")) {
        return starve(join, args[1], args[2], NULL, err);
    }
    return error_set(err, ERROR_INPUT, "see the usage at the top of format_tool.c");
}

int main(int argc, char **argv) {
    arena *mem = arena_create();
    ASSERT(mem != NULL);
    error_info err;
    const error_code code = run(mem, argc - 1, argv + 1, &err);
    arena_destroy(mem);
    if (code != ERROR_NONE) {
        fprintf(stderr, "%s\n", err.message);
        return 2; /* sanitizers exit with 1 */
    }
    return 0;
}
