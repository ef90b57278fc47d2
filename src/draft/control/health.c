/* health.c: pauses that double with each fault, and a convalescence that doubles with each fault,
 * so that a drafter which fails now and then cannot fill the log. */
#include "draft/control/health.h"

#include "base/log.h"

enum { FIRST_PAUSE_STEPS = 8, N_PROOFS = 8, MAX_DOUBLINGS = 7, N_FORGIVING_PROPOSALS = 1 << 16 };

void health_note_fault(drafter_health *h, state_health *s, const char *name,
                       const error_info *cause) {
    if (h->health == LS_HEALTH_WELL) {
        log_write(LOG_WARNING,
                  "the drafter %s failed: %s; it is rebuilt, and rested if it fails again. Replies "
                  "are not affected",
                  name, cause->message);
        h->n_illnesses = h->n_good < N_FORGIVING_PROPOSALS ? h->n_illnesses + 1 : 1;
    }
    const bool is_relapse = s->n_faults > 0 || h->health == LS_HEALTH_RESTING;
    s->n_resting_steps =
        is_relapse ? (size_t)FIRST_PAUSE_STEPS << size_min(s->n_faults, MAX_DOUBLINGS) : 0;
    s->n_faults++;
    s->n_good = 0;
    h->health = is_relapse ? LS_HEALTH_RESTING : LS_HEALTH_REBUILT;
    h->n_faults++;
    h->n_good = 0;
    h->cause = *cause;
    if (is_relapse) {
        log_write(LOG_DEBUG, "the drafter %s rests for %zu steps: %s", name, s->n_resting_steps,
                  cause->message);
    }
}

void health_note_proposal(drafter_health *h, state_health *s, const char *name) {
    if (s->n_faults > 0 && ++s->n_good == N_PROOFS) {
        *s = (state_health){0};
    }
    h->n_good++;
    if (h->health == LS_HEALTH_WELL) {
        return;
    }
    h->health = LS_HEALTH_REBUILT;
    if (h->n_good >= (size_t)N_PROOFS << size_min(h->n_illnesses - 1, MAX_DOUBLINGS)) {
        h->health = LS_HEALTH_WELL;
        log_write(LOG_INFO, "the drafter %s works again", name);
    }
}

bool health_is_suspect(const drafter_health *h, const state_health *s) {
    return h->health == LS_HEALTH_RESTING || (s->n_faults > 1 && s->n_good == 0);
}
