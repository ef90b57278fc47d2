/* fuzz_models.c: the files of a model, and perhaps of its drafter. Each part of an input is a line
 * with a file's name, and then its bytes. Weights are left out, and read as zeros unless " cut"
 * follows the name. A refusal names the file, and a program stays inside its buffers. */
#include "base/json.h"
#include "base/mem.h"
#include "fuzz/fuzz.h"
#include "model/drafters/draft_model.h"

enum { WEIGHTS_BYTES = 2 << 20, NONZERO_BYTES = 256, MAX_FILES = 12 };

static bool is_plain_name(str name) {
    for (size_t i = 0; i < name.len; i++) {
        if (name.ptr[i] <= ' ' || name.ptr[i] == '/') {
            return false;
        }
    }
    return name.len > 0 && name.len < 64 && name.ptr[0] != '.' && !str_is(name, "draft");
}

static uint64_t count_bytes(value tensor) {
    const value dtype = value_get(tensor, "dtype");
    uint64_t n_bytes = value_is_text(dtype, "I64")                                   ? 8
                       : value_is_text(dtype, "U8")                                  ? 1
                       : value_is_text(dtype, "F16") || value_is_text(dtype, "BF16") ? 2
                                                                                     : 4;
    const value shape = value_get(tensor, "shape");
    for (size_t i = 0; i < value_count(shape); i++) {
        n_bytes *= value_at(shape, i).kind == VALUE_INT ? (uint64_t)value_at(shape, i).integer : 1;
    }
    return n_bytes;
}

/* Puts the length before a header, and gives tensors without a place one that fits their shape. */
static str complete_safetensors(arena *mem, str text) {
    value header = {0};
    if (json_parse(mem, text, &header, &fuzz_err) != ERROR_NONE) {
        return text;
    }
    for (size_t i = 0; i < value_count(header); i++) {
        const value tensor = value_at(header, i);
        if (!value_is_set(value_get(tensor, "data_offsets"))) {
            const value offsets = value_list_create(mem);
            value_push(mem, offsets, value_int(0));
            value_push(mem, offsets, value_int((int64_t)count_bytes(tensor)));
            value_set(mem, tensor, "data_offsets", offsets);
        }
    }
    strbuf file = {0};
    ASSERT(strbuf_extend(&file, sizeof(uint64_t)) != NULL);
    json_write(&file, header);
    memcpy(file.ptr, &(uint64_t){file.len - sizeof(uint64_t)}, sizeof(uint64_t));
    const value copy = value_str_copy(mem, strbuf_str(&file));
    strbuf_free(&file);
    return copy.string;
}

/* The first weights are not zero, because RoPE's factors may not be. */
static str complete_gguf(arena *mem, str header) {
    char *bytes = arena_alloc(mem, header.len + NONZERO_BYTES, 1);
    ASSERT(bytes != NULL);
    memcpy(bytes, header.ptr, header.len);
    memset(bytes + header.len, 0x3F, NONZERO_BYTES);
    return (str){bytes, header.len + NONZERO_BYTES};
}

/* Returns the path of the first file, or NULL. */
static const char *write_files(arena *mem, str input) {
    const char *first = NULL;
    for (size_t i = 0; i < MAX_FILES && input.len > 0; i++) {
        const str part = fuzz_take_part(mem, &input);
        const size_t name_end = size_min(str_find(part, STR("\n"), 0), part.len);
        str name = str_slice(part, 0, name_end);
        str bytes = str_slice(part, size_min(name_end + 1, part.len), part.len);
        const bool is_cut = str_strip_suffix(&name, " cut");
        const bool is_draft = str_strip_prefix(&name, "draft/");
        if (!is_plain_name(name)) {
            continue;
        }
        if (is_draft) {
            MUST(os_make_folders(arena_printf(mem, "%s/draft", fuzz_folder()), &fuzz_err));
        }
        const bool is_gguf = str_ends_with(name, STR(".gguf"));
        const bool is_safetensors = str_ends_with(name, STR(".safetensors"));
        bytes = is_safetensors       ? complete_safetensors(mem, bytes)
                : is_gguf && !is_cut ? complete_gguf(mem, bytes)
                                     : bytes;
        const char *path =
            fuzz_write(mem, arena_printf(mem, "%s%.*s", is_draft ? "draft/" : "", STR_ARG(name)),
                       bytes, (is_gguf || is_safetensors) && !is_cut ? WEIGHTS_BYTES : 0);
        first = first != NULL ? first : path;
    }
    return first;
}

static bool is_accepted(error_code code) {
    ASSERT(code == ERROR_NONE || strstr(fuzz_err.message, fuzz_folder()) != NULL);
    return code == ERROR_NONE;
}

static void read_last_rows(const model_file *file) {
    for (size_t i = 0; i < model_file_tensor_count(file); i++) {
        const tensor_info *tensor = model_file_tensor_at(file, i);
        const size_t n_rows = tensor_row_count(tensor);
        void *row = mem_alloc(weight_row_bytes(tensor->type, tensor->dims[0]), 1);
        if (!is_accepted(model_file_read_rows(tensor, n_rows - 1, n_rows, row, &fuzz_err))) {
            ASSERT(strstr(fuzz_err.message, "holds NaN") != NULL);
        }
        mem_free(row);
    }
}

static void check_operand(const program *prog, operand o) {
    ASSERT(o.width == 0 ||
           (o.buffer < prog->n_buffers && o.offset + o.width <= prog->buffer_widths[o.buffer]));
}

static void check_attention(const program *prog, const op *o) {
    const kv_shape *cache = program_cache_of(prog, o);
    const size_t kv_width = cache->n_heads * cache->head_width;
    ASSERT(cache->latent_width % 32 == 0 && cache->latent_width <= 512);
    ASSERT(cache->head_width % 8 == 0 &&
           cache->head_width <=
               (cache->latent_width > 0 ? cache->latent_width + MAX_LATENT_TAIL : 512));
    ASSERT(o->attention.n_heads % cache->n_heads == 0);
    ASSERT(o->src.width == 0 || o->src.width == o->attention.n_heads * cache->head_width);
    ASSERT(o->attention.k.width == 0 || o->attention.k.width == kv_width);
    ASSERT(o->attention.v.width == (cache->latent_width > 0 ? 0 : o->attention.k.width));
}

/* What program.h lets an executor trust. */
static void check_program(const program *prog) {
    for (const op *o = prog->ops; o < prog->ops + prog->n_ops; o++) {
        check_operand(prog, o->dst);
        check_operand(prog, o->src);
        if (o->kind == OP_MATMUL) {
            ASSERT(o->matmul.weight->dims[0] == o->src.width);
            ASSERT(o->matmul.weight->dims[1] == o->dst.width);
        } else if (o->kind == OP_HEAD_MATMUL) {
            const size_t *dims = o->head_matmul.weight->dims;
            const size_t n_heads = op_head_count(o);
            ASSERT(o->src.width % n_heads == 0 && o->src.width >= dims[0] * n_heads);
            ASSERT(o->dst.width == dims[1] * dims[2] + o->head_matmul.tails.width);
        } else if (o->kind == OP_NORM) {
            ASSERT(o->dst.width == o->src.width && o->src.width % o->norm.group_width == 0);
        } else if (o->kind == OP_ROPE) {
            ASSERT(o->dst.width % o->rope.head_width == 0);
            ASSERT(2 * prog->ropes[o->rope.table].n_pairs <= o->rope.head_width);
        } else if (o->kind == OP_ATTENTION) {
            check_attention(prog, o);
        } else if (o->kind == OP_EXPERTS) {
            ASSERT(o->experts.n_used > 0 && o->experts.n_used <= op_expert_count(o));
            ASSERT(o->experts.route.width == 2 * o->experts.n_used);
        } else if (o->kind == OP_ROUTE && o->route.n_groups > 0) {
            ASSERT(o->src.width % o->route.n_groups == 0 && o->src.width >= 2 * o->route.n_groups);
            ASSERT(o->route.n_groups_used > 0 && o->route.n_groups_used < o->route.n_groups);
        } else if (o->kind == OP_DELTANET || o->kind == OP_SCAN) {
            const recurrent_shape *state =
                &prog->states[o->kind == OP_SCAN ? o->scan.state : o->deltanet.state];
            ASSERT(state->n_value_heads % state->n_key_heads == 0 && state->value_width % 16 == 0);
            ASSERT(o->src.width == recurrent_channels(state));
        } else if (o->kind == OP_BLOCK_CONVOLVE) {
            const size_t *dims = o->block_convolve.kernels->dims;
            check_operand(prog, o->block_convolve.terms);
            ASSERT(dims[0] == o->src.width && o->block_convolve.kernel < dims[2]);
            ASSERT(dims[0] * dims[1] % o->block_convolve.terms.width == 0);
        } else if (o->kind == OP_CONVOLVE) {
            ASSERT(o->src.width == recurrent_channels(&prog->states[o->convolve.state]));
        } else if (o->kind == OP_CHOOSE) {
            const kv_shape *index = &prog->caches[o->choose.cache];
            ASSERT(o->choose.key.width == (index->ratio > 0 ? 0 : index->head_width));
            ASSERT(o->choose.pooling != POOLING_MEAN ||
                   2 * prog->ropes[o->choose.rope].n_pairs <= index->head_width);
        } else if (o->kind == OP_COMPRESS) {
            ASSERT(o->src.width == recurrent_channels(&prog->states[o->compress.state]));
            ASSERT(2 * prog->ropes[o->compress.rope].n_pairs <=
                   prog->caches[o->compress.cache].head_width);
        } else if (o->kind == OP_NGRAMS) {
            ASSERT(o->dst.width == o->ngrams.hash->n_heads * o->ngrams.table->dims[0]);
        }
    }
}

static bool open_drafter(model *m, const char *path, const char *quant) {
    const bool has_file = os_path_kind_of(path) != OS_PATH_MISSING;
    const draft_model *net = NULL;
    if (!has_file && !draft_model_is_built_in(m)) {
        return true;
    }
    if (!is_accepted(draft_model_open(m, has_file ? path : NULL, quant, &net, &fuzz_err))) {
        return false;
    }
    check_program(net->prog);
    if (has_file) {
        read_last_rows(net->file);
    }
    return true;
}

static bool open_all(const char *path, const char *draft_path, const char *quant) {
    model *m = NULL;
    if (!is_accepted(model_open(path, quant, &m, &fuzz_err))) {
        return false;
    }
    bool is_sound = open_drafter(m, draft_path, quant);
    check_program(model_program(m));
    read_last_rows(model_source(m));
    tokenizer *tok = NULL;
    if (tokenizer_create(model_file_metadata(model_source(m)), &tok, &fuzz_err) == ERROR_NONE) {
        fuzz_use_tokenizer(tok, STR("ab <s>é\n"));
    }
    is_sound &= tok != NULL;
    tokenizer_destroy(tok);
    model_close(m);
    return is_sound;
}

static const char *quant_of(str input) {
    return input.len % 4 == 0 ? "Q8_0" : NULL;
}

bool fuzz_gguf(arena *mem, str input) {
    const char *path = write_files(mem, input);
    return path != NULL &&
           open_all(path, arena_printf(mem, "%s/draft.gguf", fuzz_folder()), quant_of(input));
}

bool fuzz_safetensors(arena *mem, str input) {
    write_files(mem, input);
    return open_all(fuzz_folder(), arena_printf(mem, "%s/draft", fuzz_folder()), quant_of(input));
}
