/* conversations.c: which slot a request gets, and what it leaves there. */
#include "engine/conversations.h"

#include "base/mem.h"

error_code conversations_init(conversations *c, size_t n_slots, error_info *err) {
    *c = (conversations){.slots = mem_alloc(n_slots, sizeof *c->slots)};
    c->n_slots = c->slots != NULL ? n_slots : 0;
    return c->slots != NULL ? ERROR_NONE : error_memory(err);
}

void conversations_free(conversations *c) {
    for (size_t i = 0; i < c->n_slots; i++) {
        ledger_destroy(c->slots[i].last);
    }
    mem_free(c->slots);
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

static size_t choose_slot(const conversations *c, const ledger *l) {
    size_t best = 0;
    size_t n_best = 0;
    for (size_t i = 0; i < c->n_slots; i++) {
        const size_t n_continued = continued_count(&c->slots[i], l);
        if (n_continued > n_best || (n_best == 0 && is_idler(&c->slots[i], &c->slots[best]))) {
            best = i;
            n_best = n_continued;
        }
    }
    return best;
}

void conversations_enter(conversations *c, ls_request *r) {
    r->usage.slot = r->named_slot != LS_SLOT_ANY ? r->named_slot : choose_slot(c, r->ledger);
    c->slots[r->usage.slot].n_active++;
}

void conversations_leave(conversations *c, ls_request *r) {
    if (r->usage.slot != LS_SLOT_ANY) {
        c->slots[r->usage.slot].n_active--;
        conversations_set(c, r->usage.slot, r->ledger);
        r->ledger = NULL;
    }
}

void conversations_set(conversations *c, size_t slot, ledger *last) {
    ledger_destroy(c->slots[slot].last);
    c->slots[slot].last = last;
    c->slots[slot].used_at = last != NULL ? ++c->n_uses : 0;
}
