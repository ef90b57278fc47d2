/* settings.c: one table of the numeric fields of ls_sampling. */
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
};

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
    return settings;
}

error_code sampling_check(const ls_sampling *settings, error_info *err) {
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
