/* byte_level.c: split rules on PCRE2.
 *
 * The patterns repeat only single characters, or for good, which takes no stack for each repeat,
 * and a match that looks far ahead is followed by one that consumes what it saw. So splitting is
 * linear. */
#include "tokenizer/byte_level.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "base/mem.h"
#include "base/utf8.h"
#include "tokenizer/nfc.h"

/* Unicode's White_Space, which the published patterns mean by \s. PCRE2's also has U+180E. */
#define WHITE_SPACE "\\t-\\r\\x{85}\\p{Z}"

/* The script alone. From 10.40 on, its bare name also takes in the punctuation that it uses. */
#if PCRE2_MAJOR > 10 || PCRE2_MINOR >= 40
#define HAN "\\p{sc:Han}"
#else
#define HAN "\\p{Han}"
#endif

struct byte_level {
    pcre2_general_context *heap;
    pcre2_match_context *limits;
    pcre2_code *patterns[SPLIT_MAX_PATTERNS];
    size_t n_patterns;
    bool has_jit;
    bool nfc;
};

static void *heap_alloc(size_t n_bytes, void *context) {
    (void)context;
    return mem_alloc(n_bytes, 1);
}

static void heap_free(void *bytes, void *context) {
    (void)context;
    mem_free(bytes);
}

static void translate_pattern(strbuf *out, const char *pattern) {
    bool in_class = false;
    for (const char *c = pattern; *c != '\0'; c++) {
        if (c[0] == '\\' && (c[1] == 's' || c[1] == 'S')) {
            const bool negated = *++c == 'S';
            ASSERT(!(negated && in_class));
            strbuf_printf(out, in_class ? "%s" : negated ? "[^%s]" : "[%s]", WHITE_SPACE);
        } else if (str_starts_with(str_from(c), STR("\\p{Han}"))) {
            strbuf_add(out, STR(HAN));
            c = strchr(c, '}');
        } else if (c[0] == '\\') {
            strbuf_add(out, (str){c++, 2});
        } else {
            in_class = *c == '[' || (in_class && *c != ']');
            strbuf_add_char(out, *c);
        }
    }
}

static error_code add_pattern(byte_level *splitter, const char *pattern, error_info *err) {
    strbuf source = {0};
    translate_pattern(&source, pattern);
    if (source.failed) {
        strbuf_free(&source);
        return error_memory(err);
    }
    int cause = 0;
    size_t offset = 0;
    pcre2_code *code =
        pcre2_compile((PCRE2_SPTR)source.ptr, source.len, PCRE2_UTF, &cause, &offset, NULL);
    strbuf_free(&source);
    if (code == NULL) {
        return error_set(err, ERROR_INTERNAL, "PCRE2 error %d at offset %zu of a split pattern",
                         cause, offset);
    }
    splitter->patterns[splitter->n_patterns++] = code;
    /* Where executable memory is forbidden, the interpreter gives the same words. */
    splitter->has_jit &= pcre2_jit_compile(code, PCRE2_JIT_COMPLETE) == 0;
    return ERROR_NONE;
}

error_code byte_level_create(const split_rule *rule, byte_level **out, error_info *err) {
    byte_level *splitter = mem_alloc(1, sizeof *splitter);
    if (splitter == NULL) {
        return error_memory(err);
    }
    splitter->nfc = rule->nfc;
    splitter->has_jit = true;
    splitter->heap = pcre2_general_context_create(heap_alloc, heap_free, NULL);
    splitter->limits = splitter->heap != NULL ? pcre2_match_context_create(splitter->heap) : NULL;
    error_code code = splitter->limits != NULL ? ERROR_NONE : error_memory(err);
    for (size_t i = 0; code == ERROR_NONE && i < SPLIT_MAX_PATTERNS; i++) {
        const char *pattern =
            rule->equivalents[i] != NULL ? rule->equivalents[i] : rule->patterns[i];
        code = pattern != NULL ? add_pattern(splitter, pattern, err) : ERROR_NONE;
    }
    if (code != ERROR_NONE) {
        byte_level_destroy(splitter);
        return code;
    }
    pcre2_set_match_limit(splitter->limits, UINT32_MAX); /* one word may be megabytes long */
    *out = splitter;
    return ERROR_NONE;
}

void byte_level_destroy(byte_level *splitter) {
    if (splitter != NULL) {
        for (size_t i = 0; i < splitter->n_patterns; i++) {
            pcre2_code_free(splitter->patterns[i]);
        }
        pcre2_match_context_free(splitter->limits);
        pcre2_general_context_free(splitter->heap);
        mem_free(splitter);
    }
}

/* Cuts valid UTF-8 with the patterns from `stage` on. */
static error_code split(const byte_level *splitter, size_t stage, str text, pcre2_match_data *match,
                        merger *m, error_info *err) {
    if (stage == splitter->n_patterns) {
        return merger_encode(m, text, err);
    }
    const size_t *found = pcre2_get_ovector_pointer(match);
    for (size_t done = 0; done < text.len;) {
        const int result = (splitter->has_jit ? pcre2_jit_match : pcre2_match)(
            splitter->patterns[stage], (PCRE2_SPTR)text.ptr, text.len, done, PCRE2_NO_UTF_CHECK,
            match, splitter->limits);
        if (result < 0 && result != PCRE2_ERROR_NOMATCH) {
            return error_set(err, ERROR_LIMIT, "cannot split the text: PCRE2 error %d", result);
        }
        const size_t begin = result < 0 ? text.len : found[0];
        const size_t end = result < 0 ? text.len : found[1];
        if (done < begin) {
            TRY(split(splitter, stage + 1, str_slice(text, done, begin), match, m, err));
        }
        if (begin < end) {
            TRY(split(splitter, stage + 1, str_slice(text, begin, end), match, m, err));
        }
        done = end;
    }
    return ERROR_NONE;
}

/* The end of the run of well-formed, or of ill-formed, sequences from `offset`. */
static size_t run_end(str text, size_t offset, bool well_formed) {
    while (offset < text.len) {
        uint32_t c = (uint8_t)text.ptr[offset];
        const size_t n_bytes = c < 0x80 ? 1 : utf8_decode(text, offset, &c);
        const bool valid = c != UTF8_REPLACEMENT ||
                           str_is(str_slice(text, offset, offset + n_bytes), "\xEF\xBF\xBD");
        if (valid != well_formed) {
            break;
        }
        offset += n_bytes;
    }
    return offset;
}

static error_code encode_runs(const byte_level *splitter, str text, strbuf *scratch,
                              pcre2_match_data *match, merger *m, error_info *err) {
    for (size_t done = 0; done < text.len;) {
        const size_t valid_end = run_end(text, done, true);
        str valid = str_slice(text, done, valid_end);
        if (splitter->nfc) {
            strbuf_truncate(scratch, 0);
            nfc_append(scratch, valid);
            if (scratch->failed) {
                return error_memory(err);
            }
            valid = strbuf_str(scratch);
        }
        TRY(split(splitter, 0, valid, match, m, err));
        done = run_end(text, valid_end, false);
        if (valid_end < done) {
            TRY(merger_encode(m, str_slice(text, valid_end, done), err));
        }
    }
    return ERROR_NONE;
}

error_code byte_level_encode(const byte_level *splitter, str text, strbuf *scratch, merger *m,
                             error_info *err) {
    pcre2_match_data *match = pcre2_match_data_create(1, splitter->heap);
    if (match == NULL) {
        return error_memory(err);
    }
    const error_code code = encode_runs(splitter, text, scratch, match, m, err);
    pcre2_match_data_free(match);
    return code;
}
