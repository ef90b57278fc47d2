/* sentencepiece.c: no merge can cross two bytes that are never neighbours in a token. Cutting
 * there gives the result of merging the whole text, at the cost of merging short words. */
#include "tokenizer/sentencepiece.h"

void sentencepiece_init(sentencepiece *spm, const vocab *v, value metadata) {
    const value add = value_get(metadata, "tokenizer.ggml.add_space_prefix");
    const value scheme = value_get(metadata, KEY_PREPEND_SCHEME);
    spm->prefix = v->is_gemma4 || (add.kind == VALUE_BOOL && !add.boolean) ? PREFIX_NEVER
                  : value_is_text(scheme, "first")                         ? PREFIX_FIRST_IF_MISSING
                  : value_is_text(scheme, "always")                        ? PREFIX_EVERY_IF_MISSING
                                                                           : PREFIX_EVERY;
    spm->cuts_lines = v->is_gemma4;
    memset(spm->adjacent, 0, sizeof spm->adjacent);
    for (uint32_t id = 0; id < v->n_tokens; id++) {
        const uint8_t *bytes = (const uint8_t *)v->tokens[id].bytes;
        for (size_t i = 1; i < v->tokens[id].n_bytes; i++) {
            spm->adjacent[bytes[i - 1]][bytes[i] / 8] |= 1u << bytes[i] % 8;
        }
    }
}

static bool can_cut(const sentencepiece *spm, uint8_t before, uint8_t after) {
    if (spm->cuts_lines && (before == '\n' || after == '\n')) {
        return before != after;
    }
    const bool inside_character = (after & 0xC0) == 0x80;
    return !inside_character && (spm->adjacent[before][after / 8] >> after % 8 & 1) == 0;
}

static bool needs_space(space_prefix prefix, str text, bool is_first) {
    const bool missing = text.ptr[0] != ' ' && !str_starts_with(text, STR(SPACE_MARK));
    return prefix == PREFIX_EVERY || (prefix == PREFIX_EVERY_IF_MISSING && missing) ||
           (prefix == PREFIX_FIRST_IF_MISSING && missing && is_first);
}

error_code sentencepiece_encode(const sentencepiece *spm, str text, bool is_first, strbuf *scratch,
                                merger *m, error_info *err) {
    strbuf_truncate(scratch, 0);
    if (needs_space(spm->prefix, text, is_first)) {
        strbuf_add_char(scratch, ' ');
    }
    /* The vocabulary cannot tell its space mark from a space. */
    size_t done = 0;
    for (size_t mark = 0; (mark = str_find(text, STR(SPACE_MARK), done)) != SIZE_MAX;) {
        strbuf_add(scratch, str_slice(text, done, mark));
        strbuf_add_char(scratch, ' ');
        done = mark + strlen(SPACE_MARK);
    }
    strbuf_add(scratch, str_slice(text, done, text.len));
    if (scratch->failed) {
        return error_memory(err);
    }
    const str spaced = strbuf_str(scratch);
    for (size_t begin = 0, end = 1; end <= spaced.len; end++) {
        if (end == spaced.len ||
            can_cut(spm, (uint8_t)spaced.ptr[end - 1], (uint8_t)spaced.ptr[end])) {
            m->whole_words = spm->cuts_lines && spaced.ptr[begin] == '\n';
            TRY(merger_encode(m, str_slice(spaced, begin, end), err));
            begin = end;
        }
    }
    return ERROR_NONE;
}
