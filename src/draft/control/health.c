/* health.c: the pause doubles with each fault of a state. The good drafts that end an episode of
 * faults double with each episode, so that a drafter which fails now and then cannot fill the log.
 */
#include "draft/control/health.h"

#include "base/log.h"

enum { FIRST_PAUSE_STEPS = 8, N_GOOD_DRAFTS = 8, MAX_DOUBLINGS = 7, N_DRAFTS_TO_FORGET = 1 << 16 };

void health_note_fault(drafter_health *h, state_health *s, const char *name,
                       const error_info *cause) {
    if (h->health == LS_HEALTH_WELL) {
        log_write(LOG_WARNING,
                  "the drafter %s failed: %s; it is rebuilt, and paused if it fails again. Replies "
                  "are not affected",
                  name, cause->message);
        h->n_episodes = h->n_good < N_DRAFTS_TO_FORGET ? h->n_episodes + 1 : 1;
    }
    const bool is_repeated = s->n_faults > 0 || h->health == LS_HEALTH_RESTING;
    s->n_paused_steps =
        is_repeated ? (size_t)FIRST_PAUSE_STEPS << size_min(s->n_faults, MAX_DOUBLINGS) : 0;
    s->n_faults++;
    s->n_good = 0;
    h->health = is_repeated ? LS_HEALTH_RESTING : LS_HEALTH_REBUILT;
    h->n_faults++;
    h->n_good = 0;
    h->cause = *cause;
    if (is_repeated) {
        log_write(LOG_DEBUG, "the drafter %s is paused for %zu steps: %s", name, s->n_paused_steps,
                  cause->message);
    }
}

void health_note_proposal(drafter_health *h, state_health *s, const char *name) {
    if (s->n_faults > 0 && ++s->n_good == N_GOOD_DRAFTS) {
        *s = (state_health){0};
    }
    h->n_good++;
    if (h->health == LS_HEALTH_WELL) {
        return;
    }
    h->health = LS_HEALTH_REBUILT;
    if (h->n_good >= (size_t)N_GOOD_DRAFTS << size_min(h->n_episodes - 1, MAX_DOUBLINGS)) {
        h->health = LS_HEALTH_WELL;
        log_write(LOG_INFO, "the drafter %s works again", name);
    }
}

bool health_is_failing(const drafter_health *h, const state_health *s) {
    return h->health == LS_HEALTH_RESTING || (s->n_faults > 1 && s->n_good == 0);
}
