/* config.c: gathers a model's settings, and translates those that need no arithmetic. */
#include "format/hf/config.h"

#include <math.h>

#include "base/json.h"
#include "format/hf/drafter.h"

/* One dict of the family's defaults, the file's settings and those of its language model. */
static error_code gather_settings(hf_import *in, value config, hf_fp8 *fp8) {
    static const char *const outer_wins[] = {"tie_word_embeddings", "eos_token_id"};
    arena *mem = in->file->mem;
    const char *defaults = in->family->defaults != NULL ? in->family->defaults : "{}";
    TRY(json_parse(mem, str_from(defaults), &in->config, in->err));
    hf_copy_settings(mem, config, in->config);
    hf_copy_settings(mem, hf_get_dict(in, config, "text_config"), in->config);
    for (size_t i = 0; i < COUNT_OF(outer_wins); i++) {
        if (value_is_set(value_get(config, outer_wins[i]))) {
            value_set(mem, in->config, outer_wins[i], value_get(config, outer_wins[i]));
        }
    }
    /* MXFP4 and FP8 are no settings of the model: they matter only to reading its tensors. */
    const value quantization = value_get(in->config, "quantization_config");
    *fp8 = hf_fp8_create(mem, quantization);
    fp8->has_plain_scales = hf_family_has(in->family, HF_PLAIN_SCALES);
    fp8->has_fp4_experts = fp8->has_plain_scales && fp8->is_on &&
                           (value_is_text(value_get(in->config, "expert_dtype"), "fp4") ||
                            value_is_text(value_get(quantization, "expert_dtype"), "fp4"));
    if (fp8->is_on || value_is_text(value_get(quantization, "quant_method"), "mxfp4")) {
        value_set(mem, in->config, "quantization_config", value_null());
    }
    return arena_failed(mem) ? error_memory(in->err) : ERROR_NONE;
}

static void import_list(hf_import *in, const hf_setting *list) {
    for (const hf_setting *s = list; s->setting != NULL; s++) {
        if (s->is_real) {
            hf_put_real(in, s->key, hf_get_real(in, in->config, s->setting, s->fallback));
        } else {
            hf_put_count(in, s->key, hf_get_count(in, in->config, s->setting, (size_t)s->fallback));
        }
    }
}

/* Mistral's and SmolVLM's models with images have one type, whatever their language model is. */
static value language_model_type(value config) {
    const value outer = value_get(config, "model_type");
    const value inner = value_get(value_get(config, "text_config"), "model_type");
    const bool wraps = value_is_text(outer, "mistral3") || value_is_text(outer, "idefics3") ||
                       value_is_text(outer, "smolvlm");
    return wraps && value_is_set(inner) ? inner : outer;
}

error_code hf_config_import(model_file *file, hf_family_table *families, value config,
                            hf_model *out, error_info *err) {
    hf_family *family = arena_alloc(file->mem, 1, sizeof *family);
    if (family == NULL) {
        return error_memory(err);
    }
    TRY(hf_drafter_matches(config)
            ? hf_drafter_describe(families, config, family, err)
            : hf_family_find(families, language_model_type(config), family, err));
    hf_import in = {.file = file, .family = family, .err = err};
    hf_fp8 fp8;
    TRY(gather_settings(&in, config, &fp8));
    if (hf_family_has(in.family, HF_DRAFTER)) {
        hf_drafter_import(&in, config);
    }
    if (hf_family_has(family, HF_MAMBA)) {
        family->architecture = hf_mamba_architecture(&in);
    }
    const hf_layout *layout = in.family->layout;
    hf_check_constraints(&in, in.config);
    value_set(file->mem, file->metadata, "general.architecture",
              value_text(in.family->architecture));
    import_list(&in, layout->settings);
    hf_model model = {in.family, in.config,
                      .is_tied = hf_get_flag(&in, in.config, "tie_word_embeddings", false),
                      .fp8 = fp8};
    if (hf_family_has(family, HF_MAMBA)) {
        hf_import_mamba(&in, &model);
    } else if (layout->has_rope) {
        hf_import_layers(&in, &model);
    } else {
        const size_t usual = 4 * hf_get_count(&in, in.config, "n_embd", 0);
        hf_put_count(&in, "feed_forward_length", hf_get_count(&in, in.config, "n_inner", usual));
    }
    if (in.family->import != NULL) {
        in.family->import(&in);
    }
    TRY(in.code);
    *out = model;
    return ERROR_NONE;
}

/* Where two settings name one key, the later wins. */
static const hf_setting SAMPLING[] = {
    {"temperature", "general.sampling.temp", true, 0},
    {"top_k", "general.sampling.top_k", false, 0},
    {"top_p", "general.sampling.top_p", true, 0},
    {"min_p", "general.sampling.min_p", true, 0},
    {"xtc_probability", "general.sampling.xtc_probability", true, 0},
    {"xtc_threshold", "general.sampling.xtc_threshold", true, 0},
    {"penalty_last_n", "general.sampling.penalty_last_n", false, 0},
    {"repetition_penalty", "general.sampling.penalty_repeat", true, 0},
    {"penalty_repeat", "general.sampling.penalty_repeat", true, 0},
    {"mirostat", "general.sampling.mirostat", false, 0},
    {"mirostat_tau", "general.sampling.mirostat_tau", true, 0},
    {"mirostat_eta", "general.sampling.mirostat_eta", true, 0},
};

error_code hf_config_import_sampling(model_file *file, value generation_config, error_info *err) {
    hf_import in = {.file = file, .err = err};
    for (const hf_setting *s = SAMPLING; s < SAMPLING + COUNT_OF(SAMPLING); s++) {
        const value v = value_get(generation_config, s->setting);
        double real = 0;
        if (value_to_double(v, &real) && fabs(real) <= INT32_MAX &&
            (s->is_real || real == floor(real))) {
            value_set(file->mem, file->metadata, s->key,
                      s->is_real ? value_float((float)real) : value_int((int64_t)real));
        } else if (value_is_set(v)) {
            hf_refuse(&in, ERROR_INPUT, s->setting, v,
                      s->is_real ? "not a number within 32 bits" : "not a 32-bit integer");
        }
    }
    return in.code;
}
