/* learned.c: which network drafts, in what precision, and what it takes. */
#include "engine/learned.h"

#include "base/log.h"
#include "cache/tiers/key.h"
#include "cache/tiers/record.h"

/* Drafters are published as floats. Beside a quantised target they would cost twice the time that
 * they need to, and their precision changes no reply. */
static const char *drafter_quant(const model *m) {
    const char *type = model_file_type_name(model_source(m));
    const bool is_float =
        strcmp(type, "F32") == 0 || strcmp(type, "F16") == 0 || strcmp(type, "BF16") == 0;
    return is_float ? NULL : "Q8_0";
}

static error_code open_network(const ls_engine_options *options, const drafter_choice *choice,
                               model *m, const draft_model **out, error_info *err) {
    if (options->draft_path != NULL) {
        return draft_model_open(m, options->draft_path, drafter_quant(m), out, err);
    }
    if (choice->learned_name == NULL) {
        if (draft_model_is_built_in(m) && draft_model_open(m, NULL, NULL, out, err) != ERROR_NONE) {
            log_write(LOG_WARNING, "the model's own head will not draft: %s", err->message);
        }
        return ERROR_NONE;
    }
    if (choice->kind != DRAFT_MODEL_MTP || !draft_model_is_built_in(m)) {
        return error_set(
            err, ERROR_INPUT, "%s needs a drafter's file (-md or -hfd)%s", choice->learned_name,
            choice->kind == DRAFT_MODEL_MTP ? ", since the model's own has no MTP head" : "");
    }
    return draft_model_open(m, NULL, NULL, out, err);
}

static size_t tighter(size_t a, size_t b) {
    return a > 0 && b > 0 ? size_min(a, b) : a + b;
}

error_code learned_open(const ls_engine_options *options, const drafter_choice *choice, model *m,
                        learned_drafter *out, error_info *err) {
    *out = (learned_drafter){
        .n_vocab = model_facts_of(m)->n_vocab,
        .context_tokens = tighter(options->draft_context_tokens, choice->learned.context_tokens),
    };
    if (!choice->wants_learned && options->draft_path != NULL) {
        log_write(LOG_WARNING, "%s is not used, since --spec-type names no drafter of its kind",
                  options->draft_path);
    }
    if (!choice->wants_learned || options->max_draft_tokens == 0) {
        return ERROR_NONE;
    }
    TRY(open_network(options, choice, m, &out->net, err));
    if (out->net != NULL && choice->learned_name != NULL &&
        strcmp(model_drafter_name(choice->kind), model_drafter_name(out->net->kind)) != 0) {
        log_write(LOG_INFO, "the drafter's file is of the kind %s, not %s",
                  model_drafter_name(out->net->kind), choice->learned_name);
    }
    return ERROR_NONE;
}

static model_drafter_options options_for(const learned_drafter *d, const exec_limits *target) {
    return (model_drafter_options){d->net, *target, d->n_vocab, d->context_tokens};
}

static exec_limits limits_beside(const void *d, const exec_limits *target) {
    const model_drafter_options options = options_for(d, target);
    return model_drafter_limits(&options, 0);
}

void learned_place(const learned_drafter *d, placement_request *request) {
    if (d->net != NULL) {
        request->companion = d->net->prog;
        request->companion_limits = limits_beside;
        request->context = d;
    }
}

static error_code plan(const model_drafter_options *options, const exec_select *where,
                       exec_limits *limits, exec_memory *memory, error_info *err) {
    *limits = model_drafter_limits(options, 0);
    TRY(exec_select_plan(where, options->dm->prog, limits, memory, err));
    *limits = model_drafter_limits(options, memory->one_checkpoint_bytes);
    return ERROR_NONE;
}

error_code learned_measure(const learned_drafter *d, const exec_select *where,
                           const exec_limits *limits, exec_memory *memory, error_info *err) {
    if (d->net != NULL) {
        const model_drafter_options options = options_for(d, limits);
        exec_limits own_limits;
        exec_memory own;
        TRY(plan(&options, where, &own_limits, &own, err));
        memory->companion_bytes = own.weights_bytes + own.scratch_bytes + own.state_bytes +
                                  own_limits.checkpoint_bytes + model_drafter_bytes(&options);
    }
    return ERROR_NONE;
}

error_code learned_load(learned_drafter *d, const exec_select *where, executor *target,
                        drafter **out, error_info *err) {
    if (d->net == NULL) {
        return ERROR_NONE;
    }
    const model_drafter_options options = options_for(d, &target->limits);
    exec_limits limits;
    exec_memory memory;
    TRY(plan(&options, where, &limits, &memory, err));
    TRY(target->verbs->companion_create(target, d->net->prog, &limits, &d->ex, err));
    return model_drafter_create(&options, d->ex, out, err);
}

const model_file *learned_own_file(const learned_drafter *d, const model *target) {
    return d->net != NULL && d->net->file != model_source(target) ? d->net->file : NULL;
}

error_code learned_name_features(const learned_drafter *d, const model_digest *own,
                                 executor *target, error_info *err) {
    if (d->net == NULL || d->net->kind == DRAFT_MODEL_STANDALONE) {
        return ERROR_NONE;
    }
    /* The model's key covers a head that is in the model's file. */
    const str built_in = STR("built-in");
    tier_key key = tier_hash(built_in.ptr, built_in.len);
    if (own != NULL) {
        TRY(tier_key_of_model(own, &key, err));
    }
    memcpy(target->feature_key, key.bytes, sizeof target->feature_key);
    return ERROR_NONE;
}

void learned_unload(learned_drafter *d) {
    if (d->ex != NULL) {
        d->ex->verbs->destroy(d->ex);
    }
}
