/* history.c: dropping half at a time keeps the text in one piece, at constant amortised
 * cost. */
#include "draft/suffix/history.h"

#include <string.h>

#include "base/mem.h"

error_code suffix_history_init(suffix_history *h, size_t capacity, error_info *err) {
    *h =
        (suffix_history){.text = mem_resize(NULL, capacity, sizeof *h->text), .capacity = capacity};
    return h->text != NULL ? suffix_index_init(&h->index, capacity, err) : error_memory(err);
}

void suffix_history_free(suffix_history *h) {
    suffix_index_free(&h->index);
    mem_free(h->text);
}

void suffix_history_clear(suffix_history *h) {
    h->n_dropped += h->n_entries;
    h->n_entries = 0;
    suffix_index_clear(&h->index);
}

void suffix_history_add(suffix_history *h, const ledger_entry *reply, size_t n_entries) {
    const size_t n_half = h->capacity / 2;
    if (n_entries == 0 || n_half == 0) {
        return;
    }
    const size_t n_kept = size_min(n_entries, n_half - 1);
    if (n_kept >= h->capacity - h->n_entries) {
        const size_t n_dropped = h->n_entries - n_half;
        memmove(h->text, h->text + n_dropped, n_half * sizeof *h->text);
        h->n_entries = n_half;
        h->n_dropped += n_dropped;
        suffix_index_clear(&h->index);
    }
    memcpy(h->text + h->n_entries, reply + n_entries - n_kept, n_kept * sizeof *reply);
    h->n_entries += n_kept;
    h->text[h->n_entries++] = HISTORY_GAP;
    suffix_index_extend(&h->index, h->text, h->n_entries - 1);
}
