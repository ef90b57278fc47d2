/* model.c: opens a file and hands it to its family. */
#include "model/model.h"

#include "model/families.h"

static const family *const FAMILIES[] = {
    &FAMILY_LLAMA,     &FAMILY_QWEN2,   &FAMILY_QWEN3,     &FAMILY_QWEN3MOE,
    &FAMILY_QWEN3NEXT, &FAMILY_QWEN35,  &FAMILY_QWEN35MOE, &FAMILY_GEMMA3,
    &FAMILY_GEMMA4,    &FAMILY_GPT_OSS, &FAMILY_GPT2,
};

struct model {
    arena *mem; /* holds the model itself */
    model_file *file;
    model_facts facts;
    program prog;
};

static error_code find_family(value metadata, const family **out, error_info *err) {
    const value name = value_get(metadata, "general.architecture");
    if (name.kind != VALUE_STRING) {
        return error_set(err, ERROR_INPUT, "general.architecture is missing");
    }
    for (size_t i = 0; i < COUNT_OF(FAMILIES); i++) {
        if (value_is_text(name, FAMILIES[i]->architecture)) {
            *out = FAMILIES[i];
            return ERROR_NONE;
        }
    }
    error_format(err, "architecture \"%.64s\" is not supported, only %s", name.string.ptr,
                 FAMILIES[0]->architecture);
    for (size_t i = 1; i < COUNT_OF(FAMILIES); i++) {
        error_format(err, "%s, %s", err->message, FAMILIES[i]->architecture);
    }
    return ERROR_UNSUPPORTED;
}

static error_code build(model *m, error_info *err) {
    const value metadata = model_file_metadata(m->file);
    const family *f = NULL;
    TRY(find_family(metadata, &f, err));
    m->facts.architecture = f->architecture;
    TRY(builder_run(m->mem, m->file, f, &m->facts, &m->prog, err));

    const size_t n_tokens = value_count(value_get(metadata, "tokenizer.ggml.tokens"));
    if (n_tokens > m->facts.n_vocab) {
        return error_set(err, ERROR_INPUT,
                         "the tokenizer has %zu tokens, but the embedding has %zu", n_tokens,
                         m->facts.n_vocab);
    }
    return ERROR_NONE;
}

error_code model_open(const char *path, const char *quant, model **out, error_info *err) {
    arena *mem = arena_create();
    model *m = mem != NULL ? arena_alloc(mem, 1, sizeof *m) : NULL;
    if (m == NULL) {
        arena_destroy(mem);
        return error_memory(err);
    }
    m->mem = mem;
    error_code code = model_file_open(path, quant, &m->file, err);
    if (code == ERROR_NONE) {
        code = build(m, err);
        if (code != ERROR_NONE) {
            error_prefix(err, "%s", path);
        }
    }
    if (code != ERROR_NONE) {
        model_close(m);
        return code;
    }
    *out = m;
    return ERROR_NONE;
}

void model_close(model *m) {
    if (m != NULL) {
        model_file_close(m->file);
        arena_destroy(m->mem);
    }
}

const model_file *model_source(const model *m) {
    return m->file;
}

const model_facts *model_facts_of(const model *m) {
    return &m->facts;
}

const program *model_program(const model *m) {
    return &m->prog;
}
