/* settings.c: one table of the numeric fields of ls_sampling, and one of the chain's steps. */
#include "sample/settings.h"

#include <float.h>

typedef struct {
    const char *name;
    const char *metadata_key; /* or NULL */
    size_t offset_bytes;
    bool is_integer; /* int32_t, or else float */
    double initial, lowest, highest;
    const char *range; /* in words */
} setting;

#define FIELD(field, key)                                                                          \
#field, key, offsetof(ls_sampling, field),                                                     \
        _Generic((ls_sampling){0}.field, int32_t                                                   \
                 : true, float                                                                     \
                 : false)

static const setting SETTINGS[] = {
    {FIELD(repeat_last_n, "general.sampling.penalty_last_n"), 64, -1, INT32_MAX, "-1 or more"},
    {FIELD(repeat_penalty, "general.sampling.penalty_repeat"), 1, FLT_MIN, FLT_MAX,
     "finite and above 0"},
    {FIELD(frequency_penalty, NULL), 0, -FLT_MAX, FLT_MAX, "finite"},
    {FIELD(presence_penalty, NULL), 0, -FLT_MAX, FLT_MAX, "finite"},
    {FIELD(top_k, "general.sampling.top_k"), 40, INT32_MIN, INT32_MAX, "an integer"},
    {FIELD(top_p, "general.sampling.top_p"), 0.95, 0, 1, "from 0 to 1"},
    {FIELD(min_p, "general.sampling.min_p"), 0.05, 0, 1, "from 0 to 1"},
    {FIELD(temperature, "general.sampling.temp"), 0.8, -FLT_MAX, FLT_MAX, "finite"},
    {FIELD(dry_multiplier, NULL), 0, -FLT_MAX, FLT_MAX, "finite"},
    {FIELD(dry_base, NULL), 1.75, -FLT_MAX, FLT_MAX, "finite"},
    {FIELD(dry_allowed_length, NULL), 2, 0, INT32_MAX, "0 or more"},
    {FIELD(dry_penalty_last_n, NULL), -1, -1, INT32_MAX, "-1 or more"},
    {FIELD(top_n_sigma, NULL), -1, -FLT_MAX, FLT_MAX, "finite"},
    {FIELD(typical_p, NULL), 1, 0, 1, "from 0 to 1"},
    {FIELD(xtc_probability, "general.sampling.xtc_probability"), 0, 0, 1, "from 0 to 1"},
    {FIELD(xtc_threshold, "general.sampling.xtc_threshold"), 0.1, 0, 1, "from 0 to 1"},
    {FIELD(dynatemp_range, NULL), 0, -FLT_MAX, FLT_MAX, "finite"},
    {FIELD(dynatemp_exponent, NULL), 1, 0, FLT_MAX, "finite and not negative"},
    {FIELD(min_keep, NULL), 0, 0, INT32_MAX, "0 or more"},
};

#define USUAL_ORDER "edskypmxt"

/* The first name of a letter is its own. Clients list the last three whether they use them or not,
 * so those are skipped. */
static const struct {
    const char *name;
    char letter;
} STEPS[] = {
    {"penalties", SAMPLING_PENALTIES},
    {"dry", SAMPLING_DRY},
    {"top_n_sigma", SAMPLING_TOP_N_SIGMA},
    {"top_k", SAMPLING_TOP_K},
    {"typ_p", SAMPLING_TYPICAL},
    {"typical_p", SAMPLING_TYPICAL},
    {"typical", SAMPLING_TYPICAL},
    {"typ", SAMPLING_TYPICAL},
    {"top_p", SAMPLING_TOP_P},
    {"nucleus", SAMPLING_TOP_P},
    {"min_p", SAMPLING_MIN_P},
    {"xtc", SAMPLING_XTC},
    {"temperature", SAMPLING_TEMPERATURE},
    {"temp", SAMPLING_TEMPERATURE},
    {"infill", 'i'},
    {"tfs_z", 'f'},
    {"adaptive_p", 'a'},
};

/* Case, '-' and '_' do not count. */
static bool is_named(str given, const char *name) {
    for (size_t i = 0; i < given.len; i++) {
        const char letter = given.ptr[i];
        name += *name == '_';
        if (letter != '-' && letter != '_' && (*name == '\0' || (letter | ' ') != *name++)) {
            return false;
        }
    }
    return *name == '\0';
}

static error_code append_step(ls_sampling *settings, str given, bool is_letter, error_info *err) {
    for (size_t i = 0; i < COUNT_OF(STEPS); i++) {
        if (is_letter ? given.ptr[0] != STEPS[i].letter : !is_named(given, STEPS[i].name)) {
            continue;
        }
        const size_t n_steps = strspn(settings->order, USUAL_ORDER);
        if (n_steps + 1 == sizeof settings->order) {
            return error_set(err, ERROR_INPUT, "the most samplers is %zu", n_steps);
        }
        if (strchr(USUAL_ORDER, STEPS[i].letter) != NULL) {
            settings->order[n_steps] = STEPS[i].letter;
        }
        return ERROR_NONE;
    }
    return error_set(err, ERROR_INPUT, "there is no sampler '%.*s'; there are %s",
                     (int)size_min(given.len, 40), given.ptr,
                     is_letter ? USUAL_ORDER
                               : "penalties, dry, top_n_sigma, top_k, typ_p, top_p, min_p, xtc "
                                 "and temperature");
}

static ls_sampling without_steps(const ls_sampling *settings) {
    ls_sampling emptied = *settings;
    memset(emptied.order, 0, sizeof emptied.order);
    emptied.order[0] = SAMPLING_NOTHING;
    return emptied;
}

error_code sampling_set_order(ls_sampling *settings, value steps, error_info *err) {
    ls_sampling changed = without_steps(settings);
    if (steps.kind != VALUE_STRING && steps.kind != VALUE_LIST) {
        return error_set(err, ERROR_INPUT, "expected an array of samplers, not %s",
                         value_kind_name(steps));
    }
    for (size_t i = 0; steps.kind == VALUE_STRING && i < steps.string.len; i++) {
        TRY(append_step(&changed, str_slice(steps.string, i, i + 1), true, err));
    }
    for (size_t i = 0; steps.kind == VALUE_LIST && i < value_count(steps); i++) {
        const value name = value_at(steps, i);
        if (name.kind != VALUE_STRING) {
            return error_set(err, ERROR_INPUT, "expected a sampler's name, not %s",
                             value_kind_name(name));
        }
        TRY(append_step(&changed, name.string, false, err));
    }
    *settings = changed;
    return ERROR_NONE;
}

/* From names that semicolons separate. Metadata that is not valid is passed over. */
static void recommend_order(ls_sampling *settings, value names) {
    ls_sampling changed = without_steps(settings);
    error_info unused;
    for (size_t begin = 0; names.kind == VALUE_STRING && begin < names.string.len;) {
        const size_t end = size_min(str_find(names.string, STR(";"), begin), names.string.len);
        if (append_step(&changed, str_slice(names.string, begin, end), false, &unused) !=
            ERROR_NONE) {
            return;
        }
        begin = end + 1;
    }
    *settings = changed.order[0] != SAMPLING_NOTHING ? changed : *settings;
}

static const char *order_of(const ls_sampling *settings) {
    return settings->order[0] != '\0' ? settings->order : USUAL_ORDER;
}

value sampling_order_names(arena *mem, const ls_sampling *settings) {
    const value names = value_list_create(mem);
    for (const char *letter = order_of(settings); *letter != '\0'; letter++) {
        for (size_t i = 0; i < COUNT_OF(STEPS); i++) {
            if (STEPS[i].letter == *letter) {
                value_push(mem, names, value_text(STEPS[i].name));
                break;
            }
        }
    }
    return names;
}

static bool is_on(const ls_sampling *s, char step) {
    switch (step) {
    case SAMPLING_PENALTIES:
        return s->repeat_last_n != 0 &&
               (s->repeat_penalty != 1 || s->frequency_penalty != 0 || s->presence_penalty != 0);
    case SAMPLING_DRY:
        return s->dry_multiplier != 0 && s->dry_base >= 1 && s->dry_penalty_last_n != 0;
    case SAMPLING_TOP_N_SIGMA:
        return s->top_n_sigma > 0;
    case SAMPLING_TOP_K:
        return s->top_k > 0;
    case SAMPLING_TYPICAL:
        return s->typical_p > 0 && s->typical_p < 1;
    case SAMPLING_TOP_P:
        return s->top_p < 1;
    case SAMPLING_MIN_P:
        return s->min_p > 0;
    case SAMPLING_XTC:
        return s->xtc_probability > 0 && s->xtc_threshold <= 0.5f;
    case SAMPLING_TEMPERATURE:
        return s->temperature != 1 || s->dynatemp_range > 0;
    default:
        return false;
    }
}

ls_sampling sampling_reduce(const ls_sampling *settings) {
    ls_sampling s = *settings;
    memset(s.order, 0, sizeof s.order);
    size_t n_steps = 0;
    for (const char *step = order_of(settings); *step != '\0'; step++) {
        if (is_on(settings, *step)) {
            s.order[n_steps++] = *step;
        }
    }
    s.top_k = strchr(s.order, SAMPLING_TOP_K) != NULL ? s.top_k : 0;
    s.top_p = strchr(s.order, SAMPLING_TOP_P) != NULL ? s.top_p : 1;
    s.min_p = strchr(s.order, SAMPLING_MIN_P) != NULL ? s.min_p : 0;
    s.temperature = strchr(s.order, SAMPLING_TEMPERATURE) != NULL ? s.temperature : 1;
    return s;
}

static bool allows(const setting *s, double number) {
    return number >= s->lowest && number <= s->highest; /* false for NaN */
}

ls_sampling sampling_defaults(value metadata) {
    ls_sampling settings = {.seed = LS_SEED_RANDOM};
    for (const setting *s = SETTINGS; s < SETTINGS + COUNT_OF(SETTINGS); s++) {
        double number = 0;
        if (s->metadata_key == NULL ||
            !value_to_double(value_get(metadata, s->metadata_key), &number) || !allows(s, number)) {
            number = s->initial;
        }
        void *field = (char *)&settings + s->offset_bytes;
        if (s->is_integer) {
            *(int32_t *)field = (int32_t)number;
        } else {
            *(float *)field = (float)number;
        }
    }
    recommend_order(&settings, value_get(metadata, "general.sampling.sequence"));
    return settings;
}

error_code sampling_check(const ls_sampling *settings, error_info *err) {
    const char *order = settings->order;
    if (memchr(order, 0, sizeof settings->order) == NULL ||
        order[strspn(order, "-" USUAL_ORDER)] != 0) {
        return error_set(err, ERROR_INPUT, "order is '%.*s', but must be letters of " USUAL_ORDER,
                         (int)sizeof settings->order, order);
    }
    for (const setting *s = SETTINGS; s < SETTINGS + COUNT_OF(SETTINGS); s++) {
        const void *field = (const char *)settings + s->offset_bytes;
        const double number =
            s->is_integer ? (double)*(const int32_t *)field : (double)*(const float *)field;
        if (!allows(s, number)) {
            return error_set(err, ERROR_INPUT, "%s is %g, but must be %s", s->name, number,
                             s->range);
        }
    }
    return ERROR_NONE;
}
