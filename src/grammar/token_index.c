/* token_index.c: sorts the tokens by slice and bytes, and reads the tries off that order. */
#include "grammar/token_index.h"

#include <stdlib.h>

#include "base/mem.h"
#include "base/utf8.h"

/* A token goes to the first that fits. The widest leave out what ends a JSON string, and '<',
 * with which closing tags begin. */
static const token_slice SLICES[N_SLICES] = {
    {.ranges = "az"},     {.ranges = "  az"},     {.ranges = "AZaz"},
    {.ranges = "  AZaz"}, {.ranges = " !#;=[]~"}, {.ranges = " !#;=[]~", .has_wide_chars = true},
    {.ranges = NULL},
};

typedef struct {
    str text;
    uint32_t token;
    uint8_t slice;
    uint8_t n_chars;
} entry;

error_code token_index_create(const tokenizer *tok, size_t n_vocab, token_index **out,
                              error_info *err) {
    token_index *index = mem_alloc(1, sizeof *index);
    os_monitor *monitor = index != NULL ? os_monitor_create() : NULL;
    if (monitor == NULL) {
        mem_free(index);
        return error_memory(err);
    }
    *index = (token_index){.alphabet.tok = tok,
                           .n_vocab = n_vocab,
                           .n_words = size_div_up(n_vocab, 64),
                           .monitor = monitor};
    *out = index;
    return ERROR_NONE;
}

void token_index_destroy(token_index *index) {
    if (index != NULL) {
        arena_destroy(index->mem);
        os_monitor_destroy(index->monitor);
        mem_free(index);
    }
}

str token_index_text(const token_index *index, uint32_t token) {
    const tokenizer *tok = index->alphabet.tok;
    return tokenizer_is_control(tok, token) || tokenizer_is_end(tok, token)
               ? STR("")
               : tokenizer_piece(tok, token);
}

static bool fits(const token_slice *slice, str text) {
    for (size_t i = 0; i < text.len; i++) {
        const int byte = (uint8_t)text.ptr[i];
        bool is_in = byte > 0x7F && slice->has_wide_chars;
        for (const char *range = slice->ranges; *range != '\0' && !is_in; range += 2) {
            is_in = byte >= range[0] && byte <= range[1];
        }
        if (!is_in) {
            return false;
        }
    }
    return true;
}

static entry classify(str text, uint32_t token) {
    size_t n_chars = 0;
    for (size_t i = 0; i < text.len; i++) {
        n_chars += (text.ptr[i] & 0xC0) != 0x80;
    }
    uint8_t slice = n_chars <= SLICE_MAX_CHARS && utf8_is_valid(text) ? 0 : N_SLICES - 1;
    while (slice < N_SLICES - 1 && !fits(&SLICES[slice], text)) {
        slice++;
    }
    return (entry){text, token, slice, (uint8_t)n_chars};
}

static int compare_entries(const void *a, const void *b) {
    const entry *x = a, *y = b;
    if (x->slice != y->slice) {
        return x->slice - y->slice;
    }
    const int order = memcmp(x->text.ptr, y->text.ptr, size_min(x->text.len, y->text.len));
    if (order != 0 || x->text.len != y->text.len) {
        return order != 0 ? order : x->text.len > y->text.len ? 1 : -1;
    }
    return (x->token > y->token) - (x->token < y->token);
}

/* The nodes that entry `i` shares with the one before it. */
static size_t count_shared(const entry *entries, size_t i) {
    const size_t most = i > 0 ? size_min(entries[i - 1].text.len, entries[i].text.len - 1) : 0;
    size_t n_shared = 0;
    while (n_shared < most && entries[i - 1].text.ptr[n_shared] == entries[i].text.ptr[n_shared]) {
        n_shared++;
    }
    return n_shared;
}

static void build_trie(arena *mem, token_slice *slice, const entry *entries, size_t n_entries) {
    for (size_t i = 0; i < n_entries; i++) {
        slice->n_nodes += entries[i].text.len - count_shared(entries, i);
    }
    trie_node *nodes = slice->nodes = arena_alloc(mem, slice->n_nodes, sizeof *nodes);
    size_t n_nodes = 0;
    for (size_t i = 0; nodes != NULL && i < n_entries; i++) {
        const str text = entries[i].text;
        for (size_t depth = count_shared(entries, i); depth < text.len; depth++) {
            nodes[n_nodes++] = (trie_node){depth + 1 == text.len ? entries[i].token : TOKEN_NONE, 0,
                                           (uint32_t)depth, (uint8_t)text.ptr[depth]};
        }
    }
    for (size_t i = n_nodes; i-- > 0;) {
        size_t skip = i + 1;
        while (skip < n_nodes && nodes[skip].depth > nodes[i].depth) {
            skip = nodes[skip].skip;
        }
        nodes[i].skip = (uint32_t)skip;
    }
}

static void build_masks(const token_index *index, token_slice *slice, const entry *entries,
                        size_t n_entries) {
    const size_t n_words = index->n_words;
    slice->up_to = arena_alloc(index->mem, SLICE_MAX_CHARS * n_words, sizeof *slice->up_to);
    if (slice->up_to == NULL) {
        return;
    }
    for (const entry *e = entries; e < entries + n_entries; e++) {
        mask_add(slice->up_to + (e->n_chars - 1) * n_words, e->token);
    }
    for (size_t i = n_words; i < SLICE_MAX_CHARS * n_words; i++) {
        slice->up_to[i] |= slice->up_to[i - n_words];
    }
}

/* Returns how many text tokens there are. */
static size_t list_tokens(token_index *index, size_t n_tokens, entry *entries) {
    size_t n_entries = 0;
    index->n_ends = 0;
    for (uint32_t token = 0; token < n_tokens; token++) {
        const str text = token_index_text(index, token);
        if (tokenizer_is_end(index->alphabet.tok, token)) {
            index->ends[index->n_ends++] = token;
        } else {
            mask_add(index->ongoing, token);
        }
        /* An ASCII character must be a token itself, or a reply could be left needing only it. */
        for (size_t i = 0; i < text.len; i++) {
            const uint8_t byte = (uint8_t)text.ptr[i];
            index->alphabet.has_byte[byte] |= text.len == 1 || byte > 0x7F;
        }
        if (text.len > 0) {
            entries[n_entries++] = classify(text, token);
        }
    }
    return n_entries;
}

static void build_slices(token_index *index, entry *entries, size_t n_entries) {
    qsort(entries, n_entries, sizeof *entries, compare_entries);
    for (size_t s = 0, end = 0; s < N_SLICES; s++) {
        const size_t begin = end;
        while (end < n_entries && entries[end].slice == s) {
            end++;
        }
        index->slices[s] = SLICES[s];
        build_trie(index->mem, &index->slices[s], entries + begin, end - begin);
        if (SLICES[s].ranges != NULL) {
            build_masks(index, &index->slices[s], entries + begin, end - begin);
        }
    }
}

static error_code build(token_index *index, error_info *err) {
    const size_t n_tokens = size_min(index->n_vocab, tokenizer_vocab_size(index->alphabet.tok));
    entry *entries = mem_resize(NULL, n_tokens, sizeof *entries);
    index->mem = entries != NULL ? arena_create() : NULL;
    if (index->mem != NULL) {
        index->ongoing = arena_alloc(index->mem, index->n_words, sizeof *index->ongoing);
        index->ends = arena_alloc(index->mem, n_tokens, sizeof *index->ends);
        if (!arena_failed(index->mem)) {
            build_slices(index, entries, list_tokens(index, n_tokens, entries));
        }
    }
    mem_free(entries);
    if (index->mem == NULL || arena_failed(index->mem)) {
        arena_destroy(index->mem);
        index->mem = NULL;
        return error_memory(err);
    }
    return ERROR_NONE;
}

error_code token_index_prepare(token_index *index, error_info *err) {
    os_monitor_lock(index->monitor);
    const error_code code = index->mem == NULL ? build(index, err) : ERROR_NONE;
    os_monitor_unlock(index->monitor);
    return code;
}

/* Of two tokens with the same bytes it takes the later, since byte fallbacks come first. */
uint32_t token_index_longest(const token_index *index, str text) {
    const trie_node *best = NULL;
    for (const token_slice *slice = index->slices; slice < index->slices + N_SLICES; slice++) {
        for (size_t i = 0; i < slice->n_nodes;) {
            const trie_node *node = &slice->nodes[i];
            const bool is_on_path =
                node->depth < text.len && node->byte == (uint8_t)text.ptr[node->depth];
            if (is_on_path && node->token != TOKEN_NONE &&
                (best == NULL || node->depth >= best->depth)) {
                best = node;
            }
            i = is_on_path ? i + 1 : node->skip;
        }
    }
    return best != NULL ? best->token : TOKEN_NONE;
}
