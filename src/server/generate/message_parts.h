/* message_parts.h: a chat reply as a list of parts (text, reasoning, tool calls) that open, grow
 * and close one after another. Streams follow the steps, and whole responses list the parts, so the
 * two cannot differ. One thread at a time. */
#pragma once
#include "chat/parser.h"

typedef struct message_parts message_parts;

typedef enum { PART_TEXT, PART_REASONING, PART_CALL } part_kind;

/* Its strings are good until the next message_parts_read. */
typedef struct {
    part_kind kind;
    size_t index;
    str text; /* of a call: its arguments, as JSON */
    str name, call_id;
    size_t call_index;
    bool is_cut_off; /* a call that the reply ended in */
} message_part;

typedef enum { STEP_OPEN, STEP_ADD, STEP_CLOSE } step_kind;

typedef struct {
    step_kind kind;
    message_part part; /* with its text up to this step */
    str added;
} part_step;

/* A call that the model gave no id gets one that starts with `call_prefix`. All are borrowed.
 * The message ends at the first of `stops` in its text, as opposed to its reasoning and calls. */
MUST_USE error_code message_parts_create(const chat_turn *turn, const char *call_prefix,
                                         const ls_text *stops, size_t n_stops, message_parts **out,
                                         error_info *err);
void message_parts_destroy(message_parts *parts);

/* Replaces the steps with those that `event` brings. Fails, and then none of them may be sent, if
 * it ends a strict tool's call or a text that does not satisfy its schema. */
MUST_USE error_code message_parts_read(message_parts *parts, const ls_event *event,
                                       error_info *err);
size_t message_parts_step_count(const message_parts *parts);
part_step message_parts_step_at(const message_parts *parts, size_t index);

size_t message_parts_count(const message_parts *parts);
message_part message_parts_at(const message_parts *parts, size_t index);
chat_outcome message_parts_outcome(const message_parts *parts);
bool message_parts_stopped(const message_parts *parts, size_t *stop_index);
