/* model.c: opens a file and hands it to its family. */
#include "model/model.h"

#include "model/families/family.h"
#include "model/model_internal.h"

static error_code refuse_drafter(error_info *err) {
    return error_set(err, ERROR_INPUT,
                     "this is a drafter, which cannot run alone; give it with -md or -hfd, beside "
                     "the model that it was trained for");
}

error_code model_check_architecture(value metadata, bool may_be_drafter, error_info *err) {
    if (draft_model_has_architecture(value_get(metadata, "general.architecture"))) {
        return may_be_drafter ? ERROR_NONE : refuse_drafter(err);
    }
    const family *f = NULL;
    return family_find(metadata, &f, err);
}

static error_code build(model *m, error_info *err) {
    const value metadata = model_file_metadata(m->file);
    if (draft_model_needs_target(m->file)) {
        return refuse_drafter(err);
    }
    const family *f = NULL;
    TRY(family_find(metadata, &f, err));
    m->facts.architecture = f->architecture;
    builder *b = builder_create(m->mem, m->file, f->architecture, err);
    if (b == NULL) {
        return error_memory(err);
    }
    f->build(b, &m->facts);
    TRY(builder_finish(b, &m->prog));
    m->facts.n_parameters = builder_used_weights(b).n_parameters;
    m->facts.weights_bytes = builder_used_weights(b).n_bytes;

    const size_t n_tokens = value_count(value_get(metadata, "tokenizer.ggml.tokens"));
    if (n_tokens > m->facts.n_vocab) {
        return error_set(err, ERROR_INPUT,
                         "the tokenizer has %zu tokens, but the embedding has %zu", n_tokens,
                         m->facts.n_vocab);
    }
    return ERROR_NONE;
}

error_code model_from_file(model_file *file, model **out, error_info *err) {
    arena *mem = arena_create();
    model *m = mem != NULL ? arena_alloc(mem, 1, sizeof *m) : NULL;
    if (m == NULL) {
        arena_destroy(mem);
        model_file_close(file);
        return error_memory(err);
    }
    m->mem = mem;
    m->file = file;
    const error_code code = build(m, err);
    if (code != ERROR_NONE) {
        error_prefix(err, "%s", model_file_path(file));
        model_close(m);
        return code;
    }
    *out = m;
    return ERROR_NONE;
}

error_code model_open_file(const char *path, const char *quant, model_file **out, error_info *err) {
    return model_file_open(path, quant, family_hf_type_at, out, err);
}

error_code model_open_overridden(const char *path, const char *quant, const char *overrides,
                                 model **out, error_info *err) {
    model_file *file = NULL;
    TRY(model_open_file(path, quant, &file, err));
    const error_code code = model_file_override(file, overrides, err);
    if (code != ERROR_NONE) {
        model_file_close(file);
        return code;
    }
    return model_from_file(file, out, err);
}

error_code model_open(const char *path, const char *quant, model **out, error_info *err) {
    return model_open_overridden(path, quant, NULL, out, err);
}

void model_close(model *m) {
    while (m != NULL) {
        model *next = m->standalone_draft;
        model_file_close(m->draft_file);
        model_file_close(m->file);
        arena_destroy(m->mem);
        m = next;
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
