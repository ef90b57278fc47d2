/* slot_table.c: which slot a request gets, and what it leaves there. */
#include "engine/slot_table.h"

#include "base/mem.h"

struct scope_slots {
    scope_slots *next;
    ledger_scope scope;
    slot_state slots[];
};

void slot_table_free(slot_table *c) {
    while (c->scopes != NULL) {
        scope_slots *first = c->scopes;
        c->scopes = first->next;
        for (size_t i = 0; i < c->n_slots; i++) {
            ledger_destroy(first->slots[i].last);
        }
        mem_free(first);
    }
}

void slot_table_swap(slot_table *a, slot_table *b) {
    const slot_table was_a = *a;
    *a = *b;
    *b = was_a;
}

slot_state *slot_table_find(const slot_table *c, ledger_scope scope) {
    scope_slots *found = c->scopes;
    while (found != NULL && found->scope != scope) {
        found = found->next;
    }
    return found != NULL ? found->slots : NULL;
}

error_code slot_table_open(slot_table *c, ledger_scope scope, slot_state **out, error_info *err) {
    if (slot_table_find(c, scope) == NULL) {
        scope_slots *added = mem_alloc(1, sizeof *added + c->n_slots * sizeof *added->slots);
        if (added == NULL) {
            return error_memory(err);
        }
        added->next = c->scopes;
        added->scope = scope;
        c->scopes = added;
    }
    *out = slot_table_find(c, scope);
    return ERROR_NONE;
}

/* The entries that `l` shares with an idle slot, if they are at least half of that slot's. */
static size_t continued_count(const slot_state *slot, const ledger *l) {
    if (slot->last == NULL || slot->n_active > 0) {
        return 0;
    }
    const size_t n_common =
        ledger_common_count(ledger_entries(l), ledger_entries(slot->last),
                            size_min(ledger_count(l), ledger_count(slot->last)));
    return 2 * n_common >= ledger_count(slot->last) ? n_common : 0;
}

static bool is_idler(const slot_state *a, const slot_state *b) {
    return a->n_active != b->n_active ? a->n_active < b->n_active : a->used_at < b->used_at;
}

static size_t choose_slot(const slot_state *slots, size_t n_slots, const ledger *l) {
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

void slot_table_enter(const slot_table *c, slot_state *slots, ls_request *r) {
    r->usage.slot =
        r->named_slot != LS_SLOT_ANY ? r->named_slot : choose_slot(slots, c->n_slots, r->ledger);
    slots[r->usage.slot].n_active++;
}

void slot_table_leave(slot_table *c, ls_request *r) {
    if (r->usage.slot != LS_SLOT_ANY) {
        slot_state *slot = &slot_table_find(c, r->scope)[r->usage.slot];
        slot->n_active--;
        slot_table_set(c, slot, r->ledger);
        slot->is_restored = r->is_restored;
        r->ledger = NULL;
    }
}

void slot_table_set(slot_table *c, slot_state *slot, ledger *last) {
    ledger_destroy(slot->last);
    slot->last = last;
    slot->used_at = last != NULL ? ++c->n_uses : 0;
}
