/* conversations.c: which slot a request gets, and what it leaves there. */
#include "engine/conversations.h"

#include "base/mem.h"

struct scope_slots {
    scope_slots *next;
    ledger_scope scope;
    conversation_slot slots[];
};

void conversations_free(conversations *c) {
    while (c->scopes != NULL) {
        scope_slots *first = c->scopes;
        c->scopes = first->next;
        for (size_t i = 0; i < c->n_slots; i++) {
            ledger_destroy(first->slots[i].last);
        }
        mem_free(first);
    }
}

conversation_slot *conversations_find(const conversations *c, ledger_scope scope) {
    scope_slots *found = c->scopes;
    while (found != NULL && found->scope != scope) {
        found = found->next;
    }
    return found != NULL ? found->slots : NULL;
}

error_code conversations_open(conversations *c, ledger_scope scope, conversation_slot **out,
                              error_info *err) {
    if (conversations_find(c, scope) == NULL) {
        scope_slots *added = mem_alloc(1, sizeof *added + c->n_slots * sizeof *added->slots);
        if (added == NULL) {
            return error_memory(err);
        }
        added->next = c->scopes;
        added->scope = scope;
        c->scopes = added;
    }
    *out = conversations_find(c, scope);
    return ERROR_NONE;
}

/* The entries that `l` shares with an idle slot, if they are at least half of that slot's. */
static size_t continued_count(const conversation_slot *slot, const ledger *l) {
    if (slot->last == NULL || slot->n_active > 0) {
        return 0;
    }
    const size_t n_common =
        ledger_common_count(ledger_entries(l), ledger_entries(slot->last),
                            size_min(ledger_count(l), ledger_count(slot->last)));
    return 2 * n_common >= ledger_count(slot->last) ? n_common : 0;
}

static bool is_idler(const conversation_slot *a, const conversation_slot *b) {
    return a->n_active != b->n_active ? a->n_active < b->n_active : a->used_at < b->used_at;
}

static size_t choose_slot(const conversation_slot *slots, size_t n_slots, const ledger *l) {
    size_t best = 0;
    size_t n_best = 0;
    for (size_t i = 0; i < n_slots; i++) {
        const size_t n_continued = continued_count(&slots[i], l);
        if (n_continued > n_best || (n_best == 0 && is_idler(&slots[i], &slots[best]))) {
            best = i;
            n_best = n_continued;
        }
    }
    return best;
}

void conversations_enter(const conversations *c, conversation_slot *slots, ls_request *r) {
    r->usage.slot =
        r->named_slot != LS_SLOT_ANY ? r->named_slot : choose_slot(slots, c->n_slots, r->ledger);
    slots[r->usage.slot].n_active++;
}

void conversations_leave(conversations *c, ls_request *r) {
    if (r->usage.slot != LS_SLOT_ANY) {
        conversation_slot *slot = &conversations_find(c, r->scope)[r->usage.slot];
        slot->n_active--;
        conversations_set(c, slot, r->ledger);
        r->ledger = NULL;
    }
}

void conversations_set(conversations *c, conversation_slot *slot, ledger *last) {
    ledger_destroy(slot->last);
    slot->last = last;
    slot->used_at = last != NULL ? ++c->n_uses : 0;
}
