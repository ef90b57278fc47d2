/* fake_drafter.c: a state is a copy of the computed entries. */
#include "draft/fake_drafter.h"

#include <math.h>
#include <stdlib.h>

#include "base/random.h"
#include "engine/fake_executor.h"

enum { MISBEHAVIOUR_RARITY = 40, END_TOKEN = 2 };

typedef struct {
    draft_state base;
    size_t n_copied;
    ledger_entry copy[];
} fake_state;

static void spend(const fake_drafter *f, uint64_t duration_ns) {
    if (f->clock_ns != NULL) {
        *f->clock_ns += duration_ns;
    }
}

static bool misbehaves(fake_drafter *f) {
    return f->is_erratic && random_next(&f->luck) % MISBEHAVIOUR_RARITY == 0;
}

static error_code state_create(drafter *d, const ledger *l, draft_state **out, error_info *err) {
    if (misbehaves((fake_drafter *)d)) {
        return error_memory(err);
    }
    fake_state *s = malloc(sizeof *s + (ledger_count(l) + ledger_room(l)) * sizeof *s->copy);
    ASSERT(s != NULL);
    s->n_copied = size_min(((fake_drafter *)d)->n_kept, ledger_pending(l).begin);
    memcpy(s->copy, ledger_entries(l), s->n_copied * sizeof *s->copy);
    *out = &s->base;
    return ERROR_NONE;
}

static void state_destroy(drafter *d, draft_state *state, const ledger *l) {
    fake_drafter *f = (fake_drafter *)d;
    const fake_state *s = (const fake_state *)state;
    f->n_kept = f->keeps_states ? s->n_copied : 0;
    ASSERT(ledger_common_count(s->copy, ledger_entries(l), s->n_copied) == s->n_copied);
    free(state);
}

static void reset(drafter *d, draft_state *state) {
    fake_drafter *f = (fake_drafter *)d;
    ((fake_state *)state)->n_copied = 0;
    f->fault = f->is_cured_by_reset ? FAKE_NO_FAULT : f->fault;
    f->n_resets++;
}

static size_t backlog(const drafter *d, const draft_job *job) {
    (void)d;
    return ledger_pending(job->ledger).begin - ((const fake_state *)job->state)->n_copied;
}

static error_code absorb(fake_drafter *f, const draft_job *job, size_t max_entries,
                         error_info *err) {
    fake_state *s = (fake_state *)job->state;
    size_t n_entries = size_min(backlog(&f->base, job), max_entries);
    if (f->fault == FAKE_FAILING_TO_FOLLOW) {
        return error_set(err, ERROR_IO, "it lost its place");
    }
    if (s->n_copied <= f->stumble_at && f->stumble_at < s->n_copied + n_entries) {
        n_entries = f->stumble_at - s->n_copied;
        f->stumble_at = SIZE_MAX;
    }
    memcpy(s->copy + s->n_copied, ledger_entries(job->ledger) + s->n_copied,
           n_entries * sizeof *s->copy);
    s->n_copied += n_entries;
    f->n_absorbed += n_entries;
    spend(f, n_entries * f->entry_ns);
    return ERROR_NONE;
}

static error_code catch_up(drafter *d, const draft_job *job, size_t max_entries, error_info *err) {
    fake_drafter *f = (fake_drafter *)d;
    spend(f, f->call_ns);
    return misbehaves(f) ? error_memory(err) : absorb(f, job, max_entries, err);
}

static error_code guess_one(fake_drafter *f, const draft_job *job, fake_fault fault,
                            error_info *err) {
    draft *out = job->out;
    const size_t n_before = ledger_count(job->ledger);
    const size_t i = out->n_tokens;
    const ledger_entry last =
        i > 0 ? out->tokens[i - 1] : ledger_entries(job->ledger)[n_before - 1];
    if (f->uses_logits || fault == FAKE_NAN_LOGITS) {
        float logits[FAKE_VOCAB] = {0};
        logits[fake_habit(last)] = fault == FAKE_NAN_LOGITS ? NAN : 5;
        logits[FAKE_NAN_TOKEN] = logits[FAKE_BREAKING_TOKEN] = -INFINITY;
        return job->pick(job, logits, err);
    }
    out->tokens[i] = misbehaves(f) ? END_TOKEN : fake_habit(last);
    if (f->truth != NULL) {
        const float skill = i > 0 ? f->skill * (1 - f->decay) : f->skill;
        const bool is_right = (float)(random_next(&f->luck) >> 40) * 0x1p-24f < skill;
        out->tokens[i] = f->truth[n_before + i] ^ (is_right ? 0 : 2);
    }
    out->confidences[out->n_tokens++] =
        f->confidences != NULL ? f->confidences[n_before + i] : f->confidence;
    return ERROR_NONE;
}

static error_code guess(fake_drafter *f, const draft_job *job, error_info *err) {
    const fake_fault fault =
        misbehaves(f) ? (fake_fault)(random_next(&f->luck) % FAKE_NAN_LOGITS) : f->fault;
    draft *out = job->out;
    ASSERT(out->n_tokens == 0 && job->max_tokens > 0 && job->max_tokens <= f->base.max_tokens);
    float chance = 1;
    do {
        TRY(guess_one(f, job, fault, err));
        chance *= out->confidences[out->n_tokens - 1];
    } while (out->n_tokens < job->max_tokens && chance >= job->min_chance);

    ledger_entry *last = &out->tokens[out->n_tokens - 1];
    *last = fault == FAKE_MINUS_ONE ? UINT32_MAX : fault == FAKE_PAST_VOCABULARY ? 1 << 24 : *last;
    out->confidences[0] = fault == FAKE_NAN_CONFIDENCE ? NAN : out->confidences[0];
    out->n_tokens += fault == FAKE_TOO_LONG ? 1000 : 0;
    return fault == FAKE_FAILING ? error_set(err, ERROR_IO, "it gave up") : ERROR_NONE;
}

static error_code propose(drafter *d, const draft_job *jobs, size_t n_jobs, error_info *err) {
    fake_drafter *f = (fake_drafter *)d;
    size_t n_longest = 0;
    f->n_proposals++;
    spend(f, f->call_ns);
    for (const draft_job *job = jobs; job < jobs + n_jobs; job++) {
        ASSERT(ledger_range_count(ledger_pending(job->ledger)) == 1);
        TRY(absorb(f, job, SIZE_MAX, err));
        if (backlog(d, job) == 0) {
            TRY(guess(f, job, err));
            n_longest = size_max(n_longest, size_min(job->out->n_tokens, job->max_tokens));
        }
    }
    spend(f, n_longest * (f->token_ns + (n_jobs - 1) * f->job_ns));
    return ERROR_NONE;
}

static void destroy(drafter *d) {
    free(d);
}

fake_drafter *fake_drafter_create(void) {
    static const drafter_verbs VERBS = {destroy, state_create, state_destroy,     reset,
                                        backlog, catch_up,     .propose = propose};
    fake_drafter *f = malloc(sizeof *f);
    ASSERT(f != NULL);
    *f =
        (fake_drafter){{&VERBS, "fake", .max_tokens = 16}, .confidence = 1, .stumble_at = SIZE_MAX};
    return f;
}
