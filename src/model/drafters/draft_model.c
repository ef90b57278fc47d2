/* draft_model.c: recognises a drafter's kind from its file, and joins it to its target. */
#include "base/log.h"
#include "model/drafters/draft_build.h"
#include "model/drafters/vocabulary_match.h"
#include "model/model_internal.h"

typedef void draft_build_function(draft_build *n);

static const struct {
    const char *architecture;
    draft_build_function *build;
} KINDS[] = {
    {"dflash", dflash_build},
    {"eagle3", eagle3_build},
    {"gemma4-assistant", assistant_build},
};

static const char *architecture_of(const model_file *file) {
    const value name = value_get(model_file_metadata(file), "general.architecture");
    return name.kind == VALUE_STRING ? name.string.ptr : "";
}

bool draft_model_has_mtp_head(const model_file *file) {
    for (size_t i = 0; i < model_file_tensor_count(file); i++) {
        const str name = str_from(model_file_tensor_at(file, i)->name);
        if (str_ends_with(name, STR(".nextn.eh_proj.weight"))) {
            return true;
        }
    }
    return false;
}

/* NULL for a model of its own. */
static draft_build_function *builder_of(const model_file *file) {
    for (size_t i = 0; i < COUNT_OF(KINDS); i++) {
        if (strcmp(architecture_of(file), KINDS[i].architecture) == 0) {
            return KINDS[i].build;
        }
    }
    const bool has_layers = model_file_find(file, "blk.0.attn_norm.weight") != NULL ||
                            model_file_find(file, "blk.0.hc_attn_norm.weight") != NULL;
    return !has_layers && draft_model_has_mtp_head(file) ? mtp_build : NULL;
}

bool draft_model_has_architecture(value name) {
    for (size_t i = 0; i < COUNT_OF(KINDS); i++) {
        if (value_is_text(name, KINDS[i].architecture)) {
            return true;
        }
    }
    return false;
}

bool draft_model_needs_target(const model_file *file) {
    return builder_of(file) != NULL;
}

static error_code check_mtp_family(const model *m, const model_file *file, error_info *err) {
    if (strcmp(architecture_of(file), m->facts.architecture) != 0) {
        return error_set(err, ERROR_INPUT, "this is the MTP head of a %.64s model, not of a %s one",
                         architecture_of(file), m->facts.architecture);
    }
    if (!m->facts.outline->style.recurrent && !m->facts.outline->style.has_mtp) {
        return error_set(err, ERROR_UNSUPPORTED, "the MTP head of a %s model is not supported",
                         m->facts.architecture);
    }
    return ERROR_NONE;
}

/* Changes nothing of the target. */
static error_code build(arena *mem, const model *m, const model_file *file,
                        draft_build_function *kind, draft_build **out, error_info *err) {
    if (kind == mtp_build) {
        TRY(check_mtp_family(m, file, err));
    }
    draft_build *n = arena_alloc(mem, 1, sizeof *n);
    program *prog = arena_alloc(mem, 1, sizeof *prog);
    builder *b = builder_create(mem, file, architecture_of(file), err);
    if (n == NULL || prog == NULL || b == NULL) {
        return error_memory(err);
    }
    *n = (draft_build){b, m, &m->facts, m->facts.outline,
                       .draft = {.prog = prog, .file = file, .max_tokens = SIZE_MAX}};
    kind(n);
    TRY(builder_finish(b, prog));
    prog->target = &m->prog;
    *out = n;
    return ERROR_NONE;
}

bool draft_model_is_built_in(const model *m) {
    if (!draft_model_has_mtp_head(m->file)) {
        return false;
    }
    arena *scratch = arena_create();
    error_info err;
    draft_build *n = NULL;
    const error_code code =
        scratch != NULL ? build(scratch, m, m->file, mtp_build, &n, &err) : error_memory(&err);
    arena_destroy(scratch);
    if (code != ERROR_NONE) {
        log_write(LOG_WARNING, "the model's MTP head is not used: %s", err.message);
    }
    return code == ERROR_NONE;
}

static error_code join(model *m, const model_file *file, draft_build_function *kind,
                       const draft_model **out, error_info *err) {
    draft_build *n = NULL;
    error_code code = build(m->mem, m, file, kind, &n, err);
    if (code == ERROR_NONE) {
        code = taps_insert(m->mem, &m->facts, &n->taps, &m->prog, err);
    }
    if (code != ERROR_NONE) {
        return error_wrap(err, code, "%s", model_file_path(file));
    }
    *out = &n->draft;
    return ERROR_NONE;
}

static error_code join_model(model *m, const draft_model **out, error_info *err) {
    model_file *file = m->draft_file;
    m->draft_file = NULL;
    TRY(model_from_file(file, &m->standalone_draft, err));
    draft_model *draft = arena_alloc(m->mem, 1, sizeof *draft);
    if (draft == NULL) {
        return error_memory(err);
    }
    model *drafter = m->standalone_draft;
    drafter->prog.target = &m->prog;
    *draft = (draft_model){DRAFT_MODEL_STANDALONE, &drafter->prog, file,
                           .max_tokens =
                               size_min(drafter->facts.max_tokens, drafter->facts.trained_tokens)};
    *out = draft;
    return ERROR_NONE;
}

error_code draft_model_open(model *m, const char *path, const char *quant, const draft_model **out,
                            error_info *err) {
    ASSERT(m->draft_file == NULL && m->standalone_draft == NULL && m->prog.feature_width == 0);
    if (path == NULL) {
        return draft_model_has_mtp_head(m->file)
                   ? join(m, m->file, mtp_build, out, err)
                   : error_set(err, ERROR_INPUT, "%s: the model has no MTP head",
                               model_file_path(m->file));
    }
    TRY(model_open_file(path, NULL, &m->draft_file, err));
    TRY(model_file_quantise_floats(m->draft_file, quant, err));
    const error_code code = vocabulary_match(m->file, m->draft_file, err);
    if (code != ERROR_NONE) {
        return error_wrap(err, code, "%s", path);
    }
    draft_build_function *kind = builder_of(m->draft_file);
    return kind != NULL ? join(m, m->draft_file, kind, out, err) : join_model(m, out, err);
}
