/* slot_table.h: the tokens of the last request in each slot. A slot is only a name under which
 * a conversation can be saved or erased: its state is in the one prefix tree. Each scope has slots
 * of its own. Engine thread only. */
#pragma once
#include "engine/request.h"

typedef struct {
    ledger *last;     /* prompt and reply, the last token of which is not computed; or NULL */
    bool is_restored; /* from a file, which has no such token */
    size_t n_active;  /* requests that have started and not ended */
    uint64_t used_at; /* of `n_uses` */
} slot_state;

typedef struct scope_slots scope_slots;

/* Starts with only `n_slots` set. */
typedef struct {
    scope_slots *scopes; /* a list */
    size_t n_slots;      /* in each scope */
    uint64_t n_uses;
} slot_table;

void slot_table_free(slot_table *c);
void slot_table_swap(slot_table *a, slot_table *b); /* while no request has entered either */

/* A scope's slots, or NULL if it has never used any. They live as long as `c`. */
slot_state *slot_table_find(const slot_table *c, ledger_scope scope);
MUST_USE error_code slot_table_open(slot_table *c, ledger_scope scope, slot_state **out,
                                    error_info *err);

/* Sets `r->usage.slot`: to the slot that it names, or else to an idle one whose conversation it
 * continues, or else to the one that has been idle longest. */
void slot_table_enter(const slot_table *c, slot_state *slots, ls_request *r);
/* Takes over the ledger of a request that has ended, if it had entered. */
void slot_table_leave(slot_table *c, ls_request *r);
/* Takes over `last`, which may be NULL. */
void slot_table_set(slot_table *c, slot_state *slot, ledger *last);
