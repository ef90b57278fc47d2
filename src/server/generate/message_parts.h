/* message_parts.h: a chat reply as a list of parts (text, reasoning, tool calls) that open, grow
 * and close one after another. Streams follow the steps, and whole responses list the parts, so the
 * two cannot differ. One thread at a time. */
#pragma once
#include "chat/parser.h"

typedef struct answer answer;

typedef enum { PART_TEXT, PART_REASONING, PART_CALL } part_kind;

/* Its strings are good until the next answer_read. */
typedef struct {
    part_kind kind;
    size_t index;
    str text; /* of a call: its arguments, as JSON */
    str name, call_id;
    size_t call_index;
    bool is_cut_off; /* a call that the reply ended in */
} answer_part;

typedef enum { STEP_OPEN, STEP_ADD, STEP_CLOSE } step_kind;

typedef struct {
    step_kind kind;
    answer_part part; /* with its text up to this step */
    str added;
} answer_step;

/* A call that the model gave no id gets one that starts with `call_prefix`. All are borrowed.
 * The answer ends at the first of `stops` in its text, as opposed to its reasoning and calls. */
MUST_USE error_code answer_create(const chat_turn *turn, const char *call_prefix,
                                  const ls_text *stops, size_t n_stops, answer **out,
                                  error_info *err);
void answer_destroy(answer *a);

/* Replaces the steps with those that `event` brings. Fails, and then none of them may be sent, if
 * it ends a strict tool's call or an answer that does not satisfy its schema. */
MUST_USE error_code answer_read(answer *a, const ls_event *event, error_info *err);
size_t answer_step_count(const answer *a);
answer_step answer_step_at(const answer *a, size_t index);

size_t answer_part_count(const answer *a);
answer_part answer_part_at(const answer *a, size_t index);
chat_outcome answer_outcome(const answer *a);
bool answer_stopped(const answer *a, size_t *stop_index);
