/* sampler.c: the chain, up to the draw.
 *
 * A *plain* chain, which edits logits and then has top-k, top-p, min-p and the temperature in that
 * order, is fused and looks at few tokens. Any other runs step by step on a shortlist. */
#include "sample/sampler.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

#include "base/fp.h"
#include "base/mem.h"
#include "sample/dry.h"
#include "sample/noise.h"
#include "sample/settings.h"
#include "sample/shortlist.h"
#include "sample/token_counts.h"

/* Noise lies in (-3.7, 36.8), so a token this many temperatures below the top never wins. */
static const double NOISE_SPAN = 41;

enum { N_RIVALS = 32 }; /* the likeliest tokens, against which a guess is weighed */

enum { MAX_TRIED_TOP_K = 128 }; /* above it, a grammar's whole mask is quicker */

enum { MAX_PICKS = 2 }; /* in one call; the chain runs again for each pick that a trigger undoes */

static const uint32_t XTC_NOISE_ID = UINT32_MAX; /* no token has it */

struct sampler {
    ls_sampling settings; /* reduced */
    bool is_plain;
    bool takes_best;
    uint32_t choice;
    size_t n_prompt;
    size_t n_dropped;      /* entries that earlier ledgers had, and this one lacks */
    ls_logit_bias *biases; /* bans too; the suppressed tokens come first */
    size_t n_biases;
    size_t n_suppressed;
    bool has_penalties;
    token_counts recent;
    dry *repeats;           /* or NULL */
    constraint *constraint; /* or NULL */
    size_t n_followed;      /* tokens of the reply, by the constraint */
    /* Of the latest draw. */
    bool has_looked;
    size_t n_pauses;
    shortlist finalists; /* of the latest pick; those below the floor had no chance */
    double floor;
};

/* The tokens before a row. */
typedef struct {
    const ledger *ledger;
    const ledger_entry *drafts;
    size_t n_drafts;
} past;

static error_code check_biases(const sampler_options *options, error_info *err) {
    for (size_t i = 0; i < options->n_biases; i++) {
        const ls_logit_bias bias = options->biases[i];
        if (bias.token >= options->n_vocab) {
            return error_set(err, ERROR_INPUT,
                             "logit_bias names token %" PRIu32 ", but the vocabulary has %zu",
                             bias.token, options->n_vocab);
        }
        if (!(bias.bias < INFINITY)) {
            return error_set(err, ERROR_INPUT,
                             "logit_bias of token %" PRIu32 " is %g, but must be finite or a ban",
                             bias.token, (double)bias.bias);
        }
    }
    return ERROR_NONE;
}

static error_code check_a_token_is_left(const sampler *s, size_t n_vocab, error_info *err) {
    if (s->n_biases < n_vocab) {
        return ERROR_NONE;
    }
    bool *is_banned = mem_alloc(n_vocab, sizeof *is_banned);
    if (is_banned == NULL) {
        return error_memory(err);
    }
    size_t n_banned = 0;
    for (const ls_logit_bias *b = s->biases; b < s->biases + s->n_biases; b++) {
        if (b->bias == -INFINITY && !is_banned[b->token]) {
            is_banned[b->token] = true;
            n_banned++;
        }
    }
    mem_free(is_banned);
    return n_banned < n_vocab
               ? ERROR_NONE
               : error_set(err, ERROR_INPUT, "logit_bias bans all %zu tokens", n_vocab);
}

static bool edits_logits(char step) {
    return step == SAMPLING_PENALTIES || step == SAMPLING_DRY;
}

static bool is_plain(const ls_sampling *settings) {
    const char *step = settings->order;
    while (edits_logits(*step)) {
        step++;
    }
    step += *step == SAMPLING_TOP_K;
    step += *step == SAMPLING_TOP_P;
    step += *step == SAMPLING_MIN_P;
    step += *step == SAMPLING_TEMPERATURE;
    return *step == '\0' && settings->min_keep <= 1 && settings->dynatemp_range <= 0;
}

static bool may_raise_logits(const sampler *s) {
    const ls_sampling *settings = &s->settings;
    bool may_raise = settings->repeat_penalty < 1 || settings->frequency_penalty < 0 ||
                     settings->presence_penalty < 0 || settings->dry_multiplier < 0;
    for (size_t i = 0; i < s->n_biases; i++) {
        may_raise |= s->biases[i].bias > 0;
    }
    return may_raise;
}

static bool takes_best(const sampler *s) {
    const char *step = s->settings.order;
    while (edits_logits(*step)) {
        step++;
    }
    const bool starts_short = *step == SAMPLING_TOP_K && s->settings.top_k <= SHORTLIST_MAX_SORTED;
    return (s->is_plain || starts_short) && !may_raise_logits(s);
}

static size_t window_of(int32_t last_n) {
    return last_n < 0 ? SIZE_MAX : (size_t)last_n;
}

static error_code fill(sampler *s, const sampler_options *options, error_info *err) {
    s->settings = sampling_reduce(&options->settings);
    const ls_sampling *settings = &s->settings;
    s->choice = options->choice;
    s->n_prompt = options->n_prompt;
    s->constraint = options->constraint;
    s->biases =
        mem_alloc(options->n_suppressed + options->n_biases + options->n_bans, sizeof *s->biases);
    if (s->biases == NULL) {
        return error_memory(err);
    }
    s->n_suppressed = options->n_suppressed;
    for (size_t i = 0; i < options->n_suppressed; i++) {
        s->biases[s->n_biases++] = (ls_logit_bias){options->suppressed[i], -INFINITY};
    }
    for (size_t i = 0; i < options->n_biases; i++) {
        s->biases[s->n_biases++] = options->biases[i];
    }
    for (size_t i = 0; i < options->n_bans; i++) {
        s->biases[s->n_biases++] = (ls_logit_bias){options->bans[i], -INFINITY};
    }
    TRY(check_a_token_is_left(s, options->n_vocab, err));

    s->is_plain = is_plain(settings);
    s->takes_best = takes_best(s);
    s->has_penalties = strchr(settings->order, SAMPLING_PENALTIES) != NULL;
    if (s->has_penalties) {
        TRY(token_counts_init(&s->recent, options->n_vocab, window_of(settings->repeat_last_n),
                              err));
    }
    const dry_options repeats = {
        .n_vocab = options->n_vocab,
        .window = window_of(settings->dry_penalty_last_n),
        .min_length = (size_t)settings->dry_allowed_length,
        .breakers = options->dry_breakers,
        .n_breakers = options->n_dry_breakers,
        .tok = options->tok,
    };
    return strchr(settings->order, SAMPLING_DRY) != NULL ? dry_create(&repeats, &s->repeats, err)
                                                         : ERROR_NONE;
}

error_code sampler_create(const sampler_options *options, sampler **out, error_info *err) {
    TRY(sampling_check(&options->settings, err));
    TRY(check_biases(options, err));
    sampler *s = mem_alloc(1, sizeof *s);
    const error_code code = s != NULL ? fill(s, options, err) : error_memory(err);
    if (code != ERROR_NONE) {
        sampler_destroy(s);
        return code;
    }
    *out = s;
    return ERROR_NONE;
}

void sampler_destroy(sampler *s) {
    if (s != NULL) {
        token_counts_free(&s->recent);
        dry_destroy(s->repeats);
        mem_free(s->biases);
        mem_free(s);
    }
}

/* Overflow neither bans a token nor lifts a ban. */
static void set_logit(float *logit, double wanted) {
    if (*logit > -INFINITY) {
        *logit = wanted > FLT_MAX ? FLT_MAX : wanted < -FLT_MAX ? -FLT_MAX : (float)wanted;
    }
}

static void apply_biases(const sampler *s, size_t n_biases, logit_row *row) {
    for (const ls_logit_bias *b = s->biases; b < s->biases + n_biases; b++) {
        float *logit = logit_row_edit(row, b->token);
        if (b->bias == -INFINITY) {
            *logit = -INFINITY;
        } else {
            set_logit(logit, (double)*logit + b->bias);
        }
    }
}

static void apply_penalties(sampler *s, const past *p, logit_row *row) {
    const ls_sampling *settings = &s->settings;
    ledger_follow(p->ledger, ledger_count(p->ledger), &s->recent.follower);
    token_counts_slide(&s->recent, p->ledger, p->drafts, p->n_drafts);
    for (size_t i = 0; i < s->recent.n_items; i++) {
        const token_count seen = s->recent.items[i];
        float *logit = logit_row_edit(row, seen.token);
        const double scaled = *logit > 0 ? (double)*logit / settings->repeat_penalty
                                         : (double)*logit * settings->repeat_penalty;
        set_logit(logit, scaled - (double)seen.count * settings->frequency_penalty -
                             settings->presence_penalty);
    }
    token_counts_slide_back(&s->recent, p->ledger, p->drafts, p->n_drafts);
}

static void apply_dry(sampler *s, const past *p, logit_row *row) {
    const ls_sampling *settings = &s->settings;
    const dry_repeat *repeats = NULL;
    const size_t n_repeats = dry_search(s->repeats, p->ledger, p->drafts, p->n_drafts, &repeats);
    const double log_base = fp_log(settings->dry_base);
    for (const dry_repeat *r = repeats; r < repeats + n_repeats; r++) {
        const double excess = (double)r->length - settings->dry_allowed_length;
        const double growth = fp_exp(fmin(excess * log_base, FLT_MAX_EXP));
        float *logit = logit_row_edit(row, r->token);
        set_logit(logit, *logit - settings->dry_multiplier * growth);
    }
}

static void apply_edit(sampler *s, char step, const past *p, logit_row *row) {
    if (step == SAMPLING_PENALTIES) {
        apply_penalties(s, p, row);
    } else {
        apply_dry(s, p, row);
    }
}

/* Top-k, then top-p. Tokens below `floor` count towards top-p, but need not be listed. */
static size_t truncate_row(const ls_sampling *settings, logit_row *row, double floor,
                           candidate **out) {
    const size_t n_vocab = logit_row_count(row);
    const bool has_top_k = settings->top_k > 0 && (size_t)settings->top_k < n_vocab;
    if (settings->top_p >= 1) {
        return has_top_k ? logit_row_best(row, (size_t)settings->top_k, out)
                         : logit_row_at_least(row, floor, out);
    }
    size_t n_items = 0;
    double total = 0;
    if (has_top_k) {
        n_items = logit_row_best(row, (size_t)settings->top_k, out);
        logit_row_weigh(row, *out, n_items);
        total = candidates_weight(*out, n_items);
    } else {
        /* Tokens lighter than this cannot, all together, outweigh what top-p leaves out. */
        total = logit_row_total_weight(row);
        const double lightest = (1.0 - settings->top_p) * total / (double)n_vocab;
        n_items = logit_row_at_least(row, fmax(floor, logit_row_top(row) + fp_log(lightest)), out);
        logit_row_weigh(row, *out, n_items);
    }
    return candidates_keep(*out, n_items, SIZE_MAX, settings->top_p * total);
}

double sampler_noise(uint64_t seed, uint32_t choice, size_t index, uint32_t token) {
    return noise_gumbel(noise_key(seed, choice, index), token);
}

/* The first `n_biases`, and the edits with which the chain begins. Returns the steps left. */
static const char *adjust(sampler *s, const past *p, size_t n_biases, logit_row *row) {
    apply_biases(s, n_biases, row);
    const char *step = s->settings.order;
    for (; edits_logits(*step); step++) {
        apply_edit(s, *step, p, row);
    }
    if (step > s->settings.order || n_biases > 0) {
        logit_row_settle(row);
    }
    return step;
}

static bool is_partial(const logit_row *row) {
    return logit_row_ceiling(row) > -INFINITY;
}

static uint32_t pick_plain(sampler *s, uint64_t key, logit_row *row) {
    const ls_sampling *settings = &s->settings;
    const double top = logit_row_top(row);
    shortlist *list = &s->finalists;
    if (settings->temperature <= 0) {
        logit_row_at_least(row, top, &list->items);
        list->n_items = 1;
        return list->items[0].token;
    }
    list->temperature = settings->temperature;
    /* Min-p is a floor relative to the top, so it does not matter that it comes after top-p. */
    s->floor = top + fmax(fp_log(settings->min_p), -NOISE_SPAN * settings->temperature);
    if (is_partial(row)) {
        return partial_draw(settings, key, list, s->floor);
    }
    list->n_items = truncate_row(settings, row, s->floor, &list->items);
    return noise_draw(key, list, top, s->floor);
}

static double temperature_for(const ls_sampling *settings, shortlist *list) {
    if (settings->dynatemp_range <= 0) {
        return settings->temperature;
    }
    const double lowest = fmax((double)settings->temperature - settings->dynatemp_range, 0);
    const double highest = (double)settings->temperature + settings->dynatemp_range;
    const double entropy = fmax(fmin(shortlist_entropy(list), 1), DBL_MIN);
    return lowest + (highest - lowest) * fp_exp(settings->dynatemp_exponent * fp_log(entropy));
}

static void run_step(sampler *s, char step, const past *p, uint64_t key, shortlist *list) {
    const ls_sampling *settings = &s->settings;
    switch (step) {
    case SAMPLING_TOP_N_SIGMA:
        shortlist_top_n_sigma(list, settings->top_n_sigma);
        break;
    case SAMPLING_TOP_K:
        shortlist_top_k(list, (size_t)settings->top_k);
        break;
    case SAMPLING_TYPICAL:
        shortlist_typical(list, settings->typical_p);
        break;
    case SAMPLING_TOP_P:
        shortlist_top_p(list, settings->top_p);
        break;
    case SAMPLING_MIN_P:
        shortlist_min_p(list, settings->min_p);
        break;
    case SAMPLING_XTC:
        if (noise_uniform(key, XTC_NOISE_ID) < settings->xtc_probability) {
            shortlist_exclude_top(list, settings->xtc_threshold);
        }
        break;
    case SAMPLING_TEMPERATURE:
        shortlist_heat(list, temperature_for(settings, list));
        break;
    default:
        shortlist_store(list);
        apply_edit(s, step, p, list->row);
        logit_row_settle(list->row);
        shortlist_reload(list);
    }
}

static uint64_t key_of(const sampler *s, const past *p) {
    const size_t index = ledger_count(p->ledger) + p->n_drafts + s->n_dropped - s->n_prompt;
    return noise_key(s->settings.seed, s->choice, index);
}

static uint32_t pick(sampler *s, const char *steps, const past *p, logit_row *row) {
    const uint64_t key = key_of(s, p);
    s->finalists = (shortlist){row, (size_t)s->settings.min_keep, .temperature = 1};
    s->floor = -INFINITY;
    if (s->is_plain) {
        return pick_plain(s, key, row);
    }
    for (const char *step = steps; *step != '\0'; step++) {
        run_step(s, *step, p, key, &s->finalists);
        if (step == steps && is_partial(row) &&
            !partial_is_known(&s->finalists, (size_t)s->settings.top_k)) {
            return TOKEN_UNPROVEN;
        }
    }
    const double top = shortlist_top(&s->finalists);
    return noise_draw(key, &s->finalists, top, s->floor);
}

static bool is_paused(const sampler *s) {
    return s->constraint != NULL && constraint_is_paused(s->constraint);
}

/* Begins an allowance. False if that ends before the constraint has followed the whole reply. */
static bool follow_reply(sampler *s, const ledger *l) {
    const size_t n_new = ledger_count(l) + s->n_dropped - s->n_prompt - s->n_followed;
    constraint_allow(s->constraint, SAMPLER_ALLOWANCE_STEPS);
    s->n_followed +=
        constraint_follow(s->constraint, ledger_entries(l) + ledger_count(l) - n_new, n_new);
    return !is_paused(s);
}

size_t sampler_count_allowed(sampler *s, const ledger *l, const ledger_entry *drafts,
                             size_t n_drafts) {
    if (s->constraint == NULL) {
        return n_drafts;
    }
    return follow_reply(s, l) ? constraint_look(s->constraint, drafts, n_drafts) : 0;
}

size_t sampler_forced(sampler *s, const ledger *l, size_t max_tokens, ledger_entry *tokens) {
    sampler_count_allowed(s, l, NULL, 0);
    return s->constraint != NULL && !is_paused(s)
               ? constraint_forced(s->constraint, max_tokens, tokens)
               : 0;
}

/* Where the chain sees only the best tokens, it is enough that those are allowed. So this bans the
 * others among a few more of the best, and says whether enough are left. */
static bool constrain_the_best(sampler *s, logit_row *row) {
    const int32_t n_seen = s->settings.temperature <= 0 ? 1 : s->settings.top_k;
    if (!s->is_plain || n_seen <= 0 || n_seen > MAX_TRIED_TOP_K ||
        !constraint_is_in_grammar(s->constraint)) {
        return false;
    }
    candidate *best = NULL;
    const size_t n_best = logit_row_best(row, 3 * (size_t)n_seen + 16, &best);
    size_t n_allowed = 0;
    for (const candidate *c = best; c < best + n_best && !is_paused(s); c++) {
        if (constraint_try(s->constraint, c->token)) {
            n_allowed++;
        } else {
            *logit_row_edit(row, c->token) = -INFINITY;
        }
    }
    logit_row_settle(row);
    return n_allowed >= (size_t)n_seen;
}

static void constrain(sampler *s, logit_row *row) {
    if (s->constraint != NULL && !constrain_the_best(s, row) && !is_paused(s)) {
        const uint64_t *mask = constraint_mask(s->constraint);
        if (mask != NULL && !is_paused(s)) {
            logit_row_restrict(row, mask);
        }
    }
}

/* At the constraint's look. TOKEN_NONE if every token is banned. */
static uint32_t choose(sampler *s, const past *p, size_t n_biases, logit_row *row) {
    for (size_t n_picks = 0; n_picks < MAX_PICKS && !is_paused(s); n_picks++) {
        const char *steps = adjust(s, p, n_biases, row);
        constrain(s, row);
        if (is_paused(s)) {
            break;
        }
        if (logit_row_top(row) <= logit_row_ceiling(row)) {
            return is_partial(row) ? TOKEN_UNPROVEN : TOKEN_NONE;
        }
        const uint32_t token = pick(s, steps, p, row);
        if (token == TOKEN_UNPROVEN || s->constraint == NULL ||
            constraint_confirm(s->constraint, token)) {
            return token;
        }
        logit_row_undo_edits(row);
    }
    return TOKEN_UNFINISHED;
}

uint32_t sampler_resume(sampler *s, const ledger *l, logit_row *row) {
    if (!s->has_looked) {
        sampler_count_allowed(s, l, NULL, 0);
        s->has_looked = !is_paused(s);
    } else {
        constraint_allow(s->constraint, SAMPLER_ALLOWANCE_STEPS);
    }
    const past p = {l, NULL, 0};
    uint32_t token = choose(s, &p, s->n_biases, row);
    if (token == TOKEN_NONE && s->n_biases > s->n_suppressed) {
        logit_row_undo_edits(row);
        token = choose(s, &p, s->n_suppressed, row);
    }
    if (token == TOKEN_NONE && s->n_suppressed > 0) {
        logit_row_undo_edits(row);
        token = choose(s, &p, 0, row);
    }
    s->n_pauses += is_paused(s);
    return s->n_pauses < CONSTRAINT_MAX_TOKEN_STEPS / SAMPLER_ALLOWANCE_STEPS ? token : TOKEN_NONE;
}

uint32_t sampler_draw(sampler *s, const ledger *l, logit_row *row) {
    s->has_looked = false;
    s->n_pauses = 0;
    ASSERT(s->takes_best || !is_partial(row));
    const uint32_t token = sampler_resume(s, l, row);
    return token == TOKEN_UNFINISHED && is_partial(row) ? TOKEN_UNPROVEN : token;
}

bool sampler_takes_best(const sampler *s) {
    return s->takes_best;
}

float sampler_drawn_logprob(sampler *s, uint32_t token, ls_logprob *top, size_t *n_top) {
    return shortlist_softmax(&s->finalists, s->floor, token, top, n_top);
}

/* The winner's share in a softmax of logit + temperature * noise. Another model's logits differ by
 * as much at any temperature, so leads are measured in logits. */
static float winner_share(const sampler *s, uint64_t key, logit_row *row, uint32_t winner) {
    const double heat = fmax(s->settings.temperature, 0);
    const double own_noise = noise_gumbel(key, winner);
    candidate *rivals = NULL;
    const size_t n_rivals = logit_row_best(row, N_RIVALS, &rivals);
    double total = 1;
    for (const candidate *c = rivals; c < rivals + n_rivals; c++) {
        const double plain = (double)c->logit - logit_row_at(row, winner);
        const double noisy =
            heat > 0 ? plain + heat * (noise_gumbel(key, c->token) - own_noise) : plain;
        /* A rival that leads was truncated, so its noise is of no use to it. */
        const double lead = noisy <= 0 ? noisy : fmin(plain, 0);
        total += c->token != winner && lead > -NOISE_SPAN ? fp_exp(lead) : 0;
    }
    return (float)(1 / total);
}

uint32_t sampler_guess(sampler *s, const ledger *l, const ledger_entry *drafts, size_t n_drafts,
                       logit_row *row, float *confidence) {
    const past p = {l, drafts, n_drafts};
    sampler_count_allowed(s, l, drafts, n_drafts);
    const uint32_t token = choose(s, &p, s->n_biases, row);
    if (token == TOKEN_NONE || token == TOKEN_UNFINISHED) {
        *confidence = 0;
        return 0;
    }
    *confidence = winner_share(s, key_of(s, &p), row, token);
    return token;
}

void sampler_leave_ledger(sampler *s, const ledger *l, size_t n_dropped) {
    if (s->has_penalties) {
        ledger_follow(l, 0, &s->recent.follower);
    }
    s->n_dropped += n_dropped;
}
