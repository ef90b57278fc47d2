/* ngrams.c: hashes a row's latest tokens, and reads their lines of the table. */
#include "exec/numerics/ngrams.h"

static void find_lines(const ngram_hash *h, const exec_item *item, size_t index, size_t *lines) {
    const size_t n_before = size_min(item->rows.begin + index, h->n_tokens - 1);
    const earlier_entries earlier = earlier_after(item->earlier, item->entries, index);
    ASSERT(earlier.count >= n_before);
    const size_t n_each = h->n_heads / (h->n_tokens - 1);
    uint64_t hash = ledger_token(item->map, item->entries[index]) * h->multipliers[0];
    bool is_cut = false;
    for (size_t i = 0; i + 1 < h->n_tokens; i++) {
        const uint32_t token = ledger_token(item->map, earlier.entries[i]);
        is_cut |= i >= n_before || token == h->boundary;
        hash ^= (is_cut ? h->boundary : token) * h->multipliers[i + 1];
        for (size_t head = i * n_each; head < (i + 1) * n_each; head++) {
            lines[head] = h->offsets[head] + hash % h->sizes[head];
        }
    }
}

error_code ngrams_look_up(const op *o, const exec_item *item, size_t index, float *out,
                          error_info *err) {
    size_t lines[MAX_NGRAM_HEADS] = {0};
    find_lines(o->ngrams.hash, item, index, lines);
    const error_code code =
        model_file_look_up(o->ngrams.table, lines, o->ngrams.hash->n_heads, out, err);
    if (code != ERROR_NONE) {
        memset(out, 0, o->dst.width * sizeof *out);
    }
    return code;
}
