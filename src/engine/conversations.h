/* conversations.h: the tokens of the last request in each slot. A slot is only a name under which
 * a conversation can be saved or erased: its state is in the one prefix tree. Each scope has slots
 * of its own. Engine thread only. */
#pragma once
#include "engine/request.h"

typedef struct {
    ledger *last;     /* prompt and reply, the last token of which is not computed; or NULL */
    size_t n_active;  /* requests that have started and not ended */
    uint64_t used_at; /* of `n_uses` */
} conversation_slot;

typedef struct scope_slots scope_slots;

/* Starts with only `n_slots` set. */
typedef struct {
    scope_slots *scopes; /* a list */
    size_t n_slots;      /* in each scope */
    uint64_t n_uses;
} conversations;

void conversations_free(conversations *c);

/* A scope's slots, or NULL if it has never used any. They live as long as `c`. */
conversation_slot *conversations_find(const conversations *c, ledger_scope scope);
MUST_USE error_code conversations_open(conversations *c, ledger_scope scope,
                                       conversation_slot **out, error_info *err);

/* Sets `r->usage.slot`: to the slot that it names, or else to an idle one whose conversation it
 * continues, or else to the one that has been idle longest. */
void conversations_enter(const conversations *c, conversation_slot *slots, ls_request *r);
/* Takes over the ledger of a request that has ended, if it had entered. */
void conversations_leave(conversations *c, ls_request *r);
/* Takes over `last`, which may be NULL. */
void conversations_set(conversations *c, conversation_slot *slot, ledger *last);
