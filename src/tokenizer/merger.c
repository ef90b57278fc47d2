/* merger.c: a linked list of symbols and a heap of candidate merges. Outdated candidates stay in
 * the heap and are skipped when they come up.
 *
 * Tokens are those of their whole text if each two neighbours, merged alone, stay as they are: the
 * first merge across two of them would happen there too. So a long word is merged in windows. Each
 * begins at a token well before the end of the last, and must give that token again. */
#include "tokenizer/merger.h"

#include "base/mem.h"
#include "base/utf8.h"

enum { MARGIN_SHARE = 8 }; /* this part of a window is merged again in the next */

/* The list runs from index 1. It has a sentinel at each end, and the last one ends the word. */
struct merger_symbol {
    uint32_t id; /* TOKEN_NONE for a character outside the vocabulary */
    uint32_t begin_bytes;
    uint32_t previous, next;
    vocab_merge with_next;
};

static void heap_push(merger *m, uint64_t entry) {
    size_t i = m->n_heap++;
    for (; i > 0 && m->heap[(i - 1) / 2] > entry; i = (i - 1) / 2) {
        m->heap[i] = m->heap[(i - 1) / 2];
    }
    m->heap[i] = entry;
}

static uint64_t heap_pop(merger *m) {
    const uint64_t top = m->heap[0];
    const uint64_t last = m->heap[--m->n_heap];
    size_t i = 0;
    for (size_t child = 1; child < m->n_heap; i = child, child = 2 * i + 1) {
        child += child + 1 < m->n_heap && m->heap[child + 1] < m->heap[child];
        if (last <= m->heap[child]) {
            break;
        }
        m->heap[i] = m->heap[child];
    }
    m->heap[i] = last;
    return top;
}

static bool reserve(merger *m, size_t n_symbols) {
    if (n_symbols > m->capacity_symbols) {
        const size_t capacity = size_max(n_symbols, 2 * m->capacity_symbols + 64);
        merger_free(m);
        m->symbols = mem_alloc(capacity, sizeof *m->symbols);
        /* Each merge takes one entry out and puts at most two in. */
        m->heap = mem_alloc(2 * capacity, sizeof *m->heap);
        m->capacity_symbols = m->symbols != NULL && m->heap != NULL ? capacity : 0;
    }
    return m->capacity_symbols > 0;
}

/* Returns the index of the last sentinel. */
static uint32_t split_symbols(merger *m, str word) {
    const vocab *v = m->vocab;
    uint32_t n = 1;
    for (size_t offset = 0, n_bytes = 1; offset < word.len; offset += n_bytes) {
        uint32_t id = v->byte_ids[(uint8_t)word.ptr[offset]];
        if (!v->byte_level) {
            uint32_t code_point = 0;
            n_bytes = utf8_decode(word, offset, &code_point);
            id = vocab_find(v, str_slice(word, offset, offset + n_bytes));
        } else if (id == TOKEN_NONE) {
            continue; /* the model cannot express this byte, and was trained without it */
        }
        m->symbols[n] = (merger_symbol){id, (uint32_t)offset, n - 1, n + 1, {RANK_NONE, 0}};
        n++;
    }
    m->symbols[n] = (merger_symbol){.begin_bytes = (uint32_t)word.len};
    return n;
}

static void propose(merger *m, str word, uint32_t index, uint32_t end) {
    merger_symbol *left = &m->symbols[index];
    left->with_next.rank = RANK_NONE;
    if (index == 0 || left->next == end) {
        return;
    }
    const merger_symbol *right = &m->symbols[left->next];
    const str joined = str_slice(word, left->begin_bytes, m->symbols[right->next].begin_bytes);
    left->with_next = vocab_merge_of(m->vocab, left->id, right->id, joined);
    if (left->with_next.rank != RANK_NONE) {
        heap_push(m, (uint64_t)left->with_next.rank << 32 | index);
    }
}

static void merge_all(merger *m, str word, uint32_t end) {
    for (uint32_t index = 1; index < end; index++) {
        propose(m, word, index, end);
    }
    while (m->n_heap > 0) {
        const uint64_t entry = heap_pop(m);
        const uint32_t index = (uint32_t)entry;
        merger_symbol *left = &m->symbols[index];
        if (left->with_next.rank != entry >> 32) {
            continue;
        }
        merger_symbol *right = &m->symbols[left->next];
        right->with_next.rank = RANK_NONE;
        left->id = left->with_next.id;
        left->next = right->next;
        m->symbols[left->next].previous = index;
        propose(m, word, left->previous, end);
        propose(m, word, index, end);
    }
}

/* As byte tokens if there are any; otherwise one unknown token stands for a run of characters. */
static error_code emit_fallback(merger *m, str character, error_info *err) {
    uint32_t ids[UTF8_MAX_BYTES];
    bool complete = true;
    for (size_t i = 0; i < character.len; i++) {
        ids[i] = m->vocab->byte_ids[(uint8_t)character.ptr[i]];
        complete &= ids[i] != TOKEN_NONE;
    }
    if (complete) {
        return token_list_append(m->out, ids, character.len, err);
    }
    if (m->vocab->unknown != TOKEN_NONE &&
        (m->unknown_end == 0 || m->unknown_end < m->out->n_ids)) {
        TRY(token_list_append(m->out, &m->vocab->unknown, 1, err));
        m->unknown_end = m->out->n_ids;
    }
    return ERROR_NONE;
}

static size_t end_bytes(const merger *m, uint32_t index) {
    return m->symbols[m->symbols[index].next].begin_bytes;
}

/* The symbols before `end`. */
static error_code emit(merger *m, str word, uint32_t end, error_info *err) {
    for (uint32_t index = 1; index != end; index = m->symbols[index].next) {
        const merger_symbol *symbol = &m->symbols[index];
        TRY(symbol->id != TOKEN_NONE
                ? token_list_append(m->out, &symbol->id, 1, err)
                : emit_fallback(m, str_slice(word, symbol->begin_bytes, end_bytes(m, index)), err));
    }
    return ERROR_NONE;
}

/* The last symbol that ends by `n_bytes`, or else the first. */
static uint32_t last_before(const merger *m, uint32_t end, size_t n_bytes) {
    uint32_t last = 1;
    for (uint32_t i = 1; i != end && end_bytes(m, i) <= n_bytes; i = m->symbols[i].next) {
        last = i;
    }
    return last;
}

/* `*is_done` is false if the windows are too small for this word. */
static error_code encode_windows(merger *m, str word, size_t window_bytes, bool *is_done,
                                 error_info *err) {
    if (!reserve(m, size_min(word.len, window_bytes) + 2)) {
        return error_memory(err);
    }
    str merged = STR("");
    uint32_t end = 1;
    size_t n_first_bytes = 0; /* of the token with which the next window must begin; or 0 */
    for (;;) {
        const str window = str_slice(word, 0, size_min(word.len, window_bytes));
        if (!str_equal(window, merged)) { /* in a run of one letter, most are equal */
            end = split_symbols(m, window);
            merge_all(m, window, end);
            merged = window;
        }
        *is_done = n_first_bytes == 0 || end_bytes(m, 1) == n_first_bytes;
        if (!*is_done || window.len == word.len) {
            return *is_done ? emit(m, window, end, err) : ERROR_NONE;
        }
        const uint32_t kept = last_before(m, end, window_bytes - window_bytes / MARGIN_SHARE);
        if (kept == 1) {
            *is_done = false;
            return ERROR_NONE;
        }
        TRY(emit(m, window, kept, err));
        n_first_bytes = end_bytes(m, kept) - m->symbols[kept].begin_bytes;
        word = str_slice(word, m->symbols[kept].begin_bytes, word.len);
    }
}

error_code merger_encode(merger *m, str word, error_info *err) {
    const uint32_t whole = vocab_find(m->vocab, word);
    if (whole != TOKEN_NONE &&
        (m->whole_words || atomic_load_explicit(&m->is_whole[whole], memory_order_relaxed))) {
        return token_list_append(m->out, &whole, 1, err);
    }
    const size_t n_before = m->out->n_ids, unknown_end = m->unknown_end;
    bool is_done = false;
    for (size_t window_bytes = m->window_bytes; !is_done; window_bytes *= 4) {
        m->out->n_ids = n_before;
        m->unknown_end = unknown_end;
        TRY(encode_windows(m, word, window_bytes, &is_done, err));
    }
    if (whole != TOKEN_NONE && m->out->n_ids == n_before + 1 && m->out->ids[n_before] == whole) {
        atomic_store_explicit(&m->is_whole[whole], true, memory_order_relaxed);
    }
    return ERROR_NONE;
}

void merger_free(merger *m) {
    mem_free(m->symbols);
    mem_free(m->heap);
    m->symbols = NULL;
    m->heap = NULL;
    m->capacity_symbols = 0;
}
