/* step.h: one turn of the engine: admit, batch, reserve, run, sample, commit, retire.
 * Engine thread only. */
#pragma once
#include "engine/engine.h"
#include "engine/scheduler.h"

typedef struct stepper stepper;

/* `parts` must outlive it. */
MUST_USE error_code stepper_create(const engine_parts *parts, stepper **out, error_info *err);
void stepper_destroy(stepper *s); /* its requests must all have been cancelled, or have ended */

/* Takes over the engine's share of each request in `arrivals`, and empties the list. */
void stepper_take(stepper *s, request_list *arrivals);
bool stepper_step(stepper *s); /* false if there was nothing to do */
/* After a step with nothing to do: how long until the next is due though nothing has happened, as
 * for the disk, a check of the model's files or a forecast. UINT64_MAX if never. */
uint64_t stepper_idle_ns(const stepper *s);
/* Any thread. Until it is cleared, a forecast's step is abandoned as soon as it can be. */
void stepper_interrupt(stepper *s);
void stepper_clear_interrupt(stepper *s);
scheduler *stepper_scheduler(stepper *s);
