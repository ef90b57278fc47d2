/* conversations.h: the tokens of the last request in each slot. A slot is only a name under which
 * a conversation can be saved or erased: its state is in the one prefix tree. Engine thread only.
 */
#pragma once
#include "engine/request.h"

typedef struct {
    ledger *last;     /* prompt and reply, the last token of which is not computed; or NULL */
    size_t n_active;  /* requests that have started and not ended */
    uint64_t used_at; /* of `n_uses` */
} conversation_slot;

typedef struct {
    conversation_slot *slots;
    size_t n_slots;
    uint64_t n_uses;
} conversations;

MUST_USE error_code conversations_init(conversations *c, size_t n_slots, error_info *err);
void conversations_free(conversations *c);

/* Sets `r->usage.slot`: to the slot that it names, or else to an idle one whose conversation it
 * continues, or else to the one that has been idle longest. */
void conversations_enter(conversations *c, ls_request *r);
/* Takes over the ledger of a request that has ended, if it had entered. */
void conversations_leave(conversations *c, ls_request *r);
/* Takes over `last`, which may be NULL. */
void conversations_set(conversations *c, size_t slot, ledger *last);
