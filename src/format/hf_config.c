/* hf_config.c: translates transformers' settings. Reals are rounded to the floats that a GGUF
 * holds, so a folder and the file converted from it give the same bits. */
#include "format/hf_config.h"

#include <float.h>
#include <math.h>

#include "base/fp.h"
#include "base/json.h"

enum { MAX_ROPE_WIDTH = 1 << 16, DEFAULT_WINDOW_TOKENS = 4096 };

/* The first failure sticks, and reads after it give 1. */
typedef struct {
    model_file *file;
    const hf_family *family;
    value config;
    error_code code;
    error_info *err;
} import;

static void refuse(import *in, error_code code, const char *setting, value found,
                   const char *verdict) {
    if (in->code != ERROR_NONE) {
        return;
    }
    strbuf text = {0};
    json_write(&text, found);
    if (value_is_set(found)) {
        in->code = error_set(in->err, code, "%s is %.120s, which is %s", setting,
                             strbuf_str(&text).ptr, verdict);
    } else {
        in->code = error_set(in->err, ERROR_INPUT, "%s is missing", setting);
    }
    strbuf_free(&text);
}

/* A fallback of 0 makes a setting required. */
static size_t get_count(import *in, value dict, const char *setting, size_t fallback) {
    const value v = value_get(dict, setting);
    if (!value_is_set(v) && fallback > 0) {
        return fallback;
    }
    if (v.kind != VALUE_INT || v.integer < 1 || v.integer > INT32_MAX) {
        refuse(in, ERROR_INPUT, setting, v, "not a positive 32-bit integer");
        return 1;
    }
    return (size_t)v.integer;
}

static double get_real(import *in, value dict, const char *setting, double fallback) {
    const value v = value_get(dict, setting);
    double real = value_is_set(v) ? 0 : fallback;
    (void)value_to_double(v, &real);
    if (!(real >= FLT_MIN && real <= FLT_MAX)) {
        refuse(in, ERROR_INPUT, setting, v, "not a positive number");
        return 1;
    }
    return real;
}

static bool get_flag(value dict, const char *setting, bool fallback) {
    const value v = value_get(dict, setting);
    return v.kind == VALUE_BOOL ? v.boolean : fallback;
}

static void put(const import *in, const char *key, value v) {
    const char *full_key = arena_printf(in->file->mem, "%s.%s", in->family->architecture, key);
    if (full_key != NULL) {
        value_set(in->file->mem, in->file->metadata, full_key, v);
    }
}

static void put_count(const import *in, const char *key, size_t count) {
    put(in, key, value_int((int64_t)count));
}

static void put_real(const import *in, const char *key, double real) {
    put(in, key, value_float((float)real));
}

static void check_constraints(import *in, value dict) {
    for (const hf_constraint *c = in->family->layout->constraints; c->setting != NULL; c++) {
        const value v = value_get(dict, c->setting);
        strbuf text = {0};
        strbuf_add_char(&text, '|');
        json_write(&text, v);
        strbuf_add_char(&text, '|');
        if (text.failed && in->code == ERROR_NONE) {
            in->code = error_memory(in->err);
        }
        if (value_is_set(v) && strstr(c->accepted, strbuf_str(&text).ptr) == NULL) {
            refuse(in, ERROR_UNSUPPORTED, c->setting, v, "not supported");
        }
        strbuf_free(&text);
    }
}

/* `rope` holds the scaling's settings, in either generation's place. */
typedef struct {
    value rope;
    double base;
    size_t head_width;
} rope_settings;

static size_t original_tokens(import *in, value rope) {
    const char *setting = "original_max_position_embeddings";
    const size_t n_trained = get_count(in, in->config, "max_position_embeddings", 0);
    return get_count(in, in->config, setting, get_count(in, rope, setting, n_trained));
}

static void import_linear(import *in, const rope_settings *r) {
    put(in, "rope.scaling.type", value_text("linear"));
    put_real(in, "rope.scaling.factor", get_real(in, r->rope, "factor", 0));
}

static double yarn_magnitude(double factor, double strength) {
    return factor > 1 ? 1 + 0.1 * strength * fp_log(factor) : 1;
}

static void import_yarn(import *in, const rope_settings *r) {
    const double factor = get_real(in, r->rope, "factor", 0);
    put(in, "rope.scaling.type", value_text("yarn"));
    put_real(in, "rope.scaling.factor", factor);
    put_count(in, "rope.scaling.original_context_length", original_tokens(in, r->rope));
    put_real(in, "rope.scaling.yarn_beta_fast", get_real(in, r->rope, "beta_fast", 32));
    put_real(in, "rope.scaling.yarn_beta_slow", get_real(in, r->rope, "beta_slow", 1));
    if (!get_flag(r->rope, "truncate", true)) {
        put(in, "rope.scaling.yarn_truncate", value_bool(false));
    }
    /* transformers' settings replace the usual magnitude, while GGUF's key multiplies it. */
    const double usual = yarn_magnitude(factor, 1);
    double strength = 0;
    double all_strength = 0;
    (void)value_to_double(value_get(r->rope, "mscale"), &strength);
    (void)value_to_double(value_get(r->rope, "mscale_all_dim"), &all_strength);
    const double implied =
        strength > 0 && all_strength > 0
            ? yarn_magnitude(factor, strength) / yarn_magnitude(factor, all_strength)
            : usual;
    put_real(in, "rope.scaling.attn_factor",
             get_real(in, r->rope, "attention_factor", implied) / usual);
}

/* Slow pairs are slowed by the factor, fast ones are kept, and those between are blended. */
static void import_llama3(import *in, const rope_settings *r) {
    const double factor = get_real(in, r->rope, "factor", 0);
    const double low = get_real(in, r->rope, "low_freq_factor", 0);
    const double high = get_real(in, r->rope, "high_freq_factor", 0);
    const double n_tokens = (double)original_tokens(in, r->rope);
    if (in->code != ERROR_NONE) {
        return;
    }
    const size_t n_pairs = r->head_width / 2;
    float *divisors = arena_alloc(in->file->mem, n_pairs, sizeof *divisors);
    if (divisors == NULL) {
        in->code = error_memory(in->err);
        return;
    }
    for (size_t i = 0; i < n_pairs; i++) {
        const double frequency = fp_exp(-fp_log(r->base) * (double)i / (double)n_pairs);
        const double n_turns = n_tokens * frequency / (2 * M_PI);
        const double kept = n_turns <= low    ? 0
                            : n_turns >= high ? 1
                                              : (n_turns - low) / (high - low);
        divisors[i] = (float)(1 / ((1 - kept) / factor + kept));
    }
    const stored_tensor tensor = {
        {"rope_freqs.weight", WEIGHT_F32, 1, {n_pairs, 1, 1, 1}}, WEIGHT_F32, .computed = divisors};
    in->code = model_store_add(in->file, &tensor, in->err);
}

static const struct {
    const char *name;
    void (*run)(import *in, const rope_settings *r);
} ROPE_TYPES[] = {{"linear", import_linear}, {"yarn", import_yarn}, {"llama3", import_llama3}};

static void import_rope(import *in, size_t head_width) {
    rope_settings r = {value_get(in->config, "rope_scaling"), 0, head_width};
    if (!value_is_set(r.rope)) {
        r.rope = value_get(in->config, "rope_parameters");
    }
    if (value_is_set(value_get(r.rope, "full_attention"))) {
        refuse(in, ERROR_UNSUPPORTED, "rope_parameters", r.rope, "not supported");
    }
    check_constraints(in, r.rope);
    const double old_base = get_real(in, in->config, "rope_theta", 10000);
    const double new_base =
        get_real(in, value_get(in->config, "rope_parameters"), "rope_theta", old_base);
    r.base = get_real(in, r.rope, "rope_theta", new_base);
    put_real(in, "rope.freq_base", r.base);
    put_count(in, "rope.dimension_count", head_width);

    value type = value_get(r.rope, "rope_type");
    type = value_is_set(type) ? type : value_get(r.rope, "type");
    for (size_t i = 0; i < COUNT_OF(ROPE_TYPES); i++) {
        if (value_is_text(type, ROPE_TYPES[i].name)) {
            ROPE_TYPES[i].run(in, &r);
            return;
        }
    }
    if (value_is_set(type) && !value_is_text(type, "default")) {
        refuse(in, ERROR_UNSUPPORTED, "rope_type", type, "not supported");
    }
}

static bool has_window(const import *in) {
    if (in->family->window == HF_WINDOW_NEVER ||
        value_get(in->config, "sliding_window").kind == VALUE_NULL) {
        return false;
    }
    return in->family->window == HF_WINDOW_UNLESS_NULL ||
           get_flag(in->config, "use_sliding_window", false);
}

/* Returns the width of a head. */
static size_t import_rotary_attention(import *in) {
    const size_t n_heads = get_count(in, in->config, "num_attention_heads", 0);
    const size_t even_share = get_count(in, in->config, "hidden_size", 0) / n_heads;
    const size_t usual_width = in->family->default_head_width;
    const size_t width =
        get_count(in, in->config, "head_dim", usual_width > 0 ? usual_width : even_share);
    if (width % 2 != 0 || width > MAX_ROPE_WIDTH) {
        refuse(in, ERROR_INPUT, "head_dim", value_int((int64_t)width), "odd or too large");
    }
    put_count(in, "attention.head_count_kv",
              get_count(in, in->config, "num_key_value_heads", n_heads));
    put_count(in, "attention.key_length", width);
    put_count(in, "attention.value_length", width);
    if (has_window(in)) {
        put_count(in, "attention.sliding_window",
                  get_count(in, in->config, "sliding_window", DEFAULT_WINDOW_TOKENS));
    }
    import_rope(in, width);
    return width;
}

error_code hf_config_import(model_file *file, value config, hf_model *out, error_info *err) {
import in = {.file = file, .config = config, .err = err };
    TRY(hf_family_find(config, &in.family, err));
    const hf_layout *layout = in.family->layout;
    check_constraints(&in, config);
    value_set(file->mem, file->metadata, "general.architecture",
              value_text(in.family->architecture));
    for (const hf_setting *s = layout->settings; s->setting != NULL; s++) {
        if (s->is_real) {
            put_real(&in, s->key, get_real(&in, config, s->setting, s->fallback));
        } else {
            put_count(&in, s->key, get_count(&in, config, s->setting, (size_t)s->fallback));
        }
    }
    size_t head_width = 0;
    if (layout->has_rope) {
        head_width = import_rotary_attention(&in);
    } else {
        const size_t usual = 4 * get_count(&in, config, "n_embd", 0);
        put_count(&in, "feed_forward_length", get_count(&in, config, "n_inner", usual));
    }
    TRY(in.code);
    *out = (hf_model){in.family, head_width,
                      get_flag(config, "tie_word_embeddings", layout->tied_by_default)};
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

void hf_config_import_sampling(model_file *file, value generation_config) {
    for (const hf_setting *s = SAMPLING; s < SAMPLING + COUNT_OF(SAMPLING); s++) {
        const value v = value_get(generation_config, s->setting);
        double real = 0;
        if (value_to_double(v, &real) && fabs(real) <= INT32_MAX &&
            (s->is_real || v.kind == VALUE_INT)) {
            value_set(file->mem, file->metadata, s->key, s->is_real ? value_float((float)real) : v);
        }
    }
}
