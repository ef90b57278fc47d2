/* checkpoint_places.h: where in a prompt a later one is likely to leave it. */
#pragma once
#include "ledger/runs.h"

/* Of two that fall on one count, the later kind is kept. */
typedef enum {
    PLACE_NONE,
    PLACE_INTERVAL,     /* inside a long message or reply */
    PLACE_BRANCH,       /* where a prompt left the tree */
    PLACE_TURN_START,   /* before a message */
    PLACE_PROMPT_END,   /* where a step ends anyway, and a rewritten reply begins */
    PLACE_FIRST_END,    /* after the first message, which other conversations share */
    PLACE_FIRST_ANSWER, /* before the first reply to the last user message */
    PLACE_HEADER,       /* before the generation header */
    PLACE_LAST_TOKEN,   /* before the prompt's last token */
    PLACE_END,          /* of a reply, or as far as a cancelled request got */
    PLACE_AWAITED,      /* a paused or waiting request will resume here */
    PLACE_KIND_COUNT,
} place_kind;

typedef struct {
    size_t n_entries; /* that a checkpoint there has absorbed; never 0 */
    place_kind kind;
} checkpoint_place;

enum { MAX_CHECKPOINT_PLACES = 128 };

/* In ascending order. */
typedef struct {
    checkpoint_place items[MAX_CHECKPOINT_PLACES];
    size_t count;
} checkpoint_places;

typedef struct {
    const ledger_entry *entries;
    size_t n_prompt;
    size_t n_resumed; /* only the places that matter most are given at or before this */
    size_t n_shared;  /* with the tree */
    size_t n_room;    /* checkpoints that the budget holds */
    const ledger_entry *turn_starts;
    size_t n_turn_starts;
    /* Whether the message at `index` is a user's, and not a tool's result. */
    bool (*is_users)(const void *context, size_t index);
    const void *context;
    bool goes_on; /* the entries are only the start of a prompt, so their end has no places */
} place_query;

/* Moves the places that are inside an image's run to its end. */
void checkpoint_places_leave_runs(const place_query *query, checkpoint_places *places);
/* In time linear in the prompt. */
void checkpoint_places_find(const place_query *query, checkpoint_places *out);
