/* thrift.h: when a drafter that takes time is worth running, and worth catching up.
 *
 * It runs when its record says that it will beat what the seat has for free. Otherwise it rests,
 * and is only probed, out of a small share of the time. Engine thread only. */
#pragma once
#include "draft/lane.h"

/* One step's facts. */
typedef struct {
    const step_prices *prices;
    double reply_tokens; /* the usual length of a reply */
    double slice_ns;     /* that catching up may still take */
} thrift_step;

/* Catches the seats up as far as that pays, and returns how many orders it wrote. Each seat's
 * `chosen` is the best free draft. */
size_t thrift_order(lane *l, thrift_step *step, draft_seat *const *seats, size_t n_seats,
                    lane_order *orders);

/* Any step took this long. */
void thrift_note_step(lane *l, double duration_ns);
/* A decoding seat got `n_tokens` in its share of a step, which without drafts takes `plain_ns`.
 * This drafter's tokens saved it `saved_ns`, which may be less than 0. */
void thrift_note_seat(const lane *l, draft_seat *seat, size_t n_tokens, double plain_ns,
                      double saved_ns);
