/* transcript.h: the events of a reply, joined by kind. */
#pragma once
#include "chat/parser.h"

typedef struct {
    strbuf text, reasoning;
    strbuf calls; /* for each: \1 name \2 id \2 arguments, and \3 if it has ended */
    size_t n_events;
    chat_outcome outcome;
} transcript;

void transcript_add(transcript *t, chat_events events);
void transcript_free(transcript *t);
bool transcript_agrees(const transcript *t, transcript other); /* frees `other` */
/* Parses a piece of `first` bytes, then pieces of about `stride`. */
transcript transcript_of_text(const chat_turn *turn, str text, size_t first, size_t stride,
                              bool is_whole);
