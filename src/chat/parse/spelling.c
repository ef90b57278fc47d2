/* spelling.c: compares the places of markers in the text with those of their tokens. */
#include "chat/parse/spelling.h"

/* A marker may go on with ordinary text, as in "<|channel>thought". */
static void add_marker(spelling_filter *f, const char *marker) {
    if (marker != NULL) {
        const size_t len = size_min(strcspn(marker, ">]") + 1, strlen(marker));
        const uint32_t whole = tokenizer_find_special(f->spec->tok, str_from(marker));
        f->markers[f->n_markers] =
            whole != TOKEN_NONE ? whole : tokenizer_find_special(f->spec->tok, (str){marker, len});
        f->n_markers += f->markers[f->n_markers] != TOKEN_NONE;
    }
}

error_code spelling_init(spelling_filter *filter, const reply_spec *spec, arena *mem,
                         error_info *err) {
    const chat_traits *traits = spec->traits;
    filter->spec = spec;
    for (size_t i = 0; i < SYNTAX_MAX_MARKERS; i++) {
        add_marker(filter, traits->syntax->grammar.markers[i].spelling);
    }
    for (size_t i = 0; i < SYNTAX_MAX_SPELLINGS; i++) {
        add_marker(filter, traits->syntax->parser.closers[i]);
    }
    if (traits->reasoning != NULL) {
        add_marker(filter, traits->reasoning->open);
        add_marker(filter, traits->reasoning->close);
    }
    TRY(reply_text_create(NULL, 0, tokenizer_max_piece_bytes(spec->tok), &filter->counter, err));
    filter->counted = arena_alloc(mem, reply_text_max_bytes(filter->counter), 1);
    return filter->counted != NULL ? ERROR_NONE : error_memory(err);
}

void spelling_free(spelling_filter *filter) {
    reply_text_destroy(filter->counter);
    strbuf_free(&filter->begins);
    strbuf_free(&filter->waiting);
}

void spelling_add_token(spelling_filter *filter, uint32_t token) {
    const tokenizer *tok = filter->spec->tok;
    if (!filter->spec->shows_control && tokenizer_is_control(tok, token)) {
        return;
    }
    const str piece = tokenizer_piece(tok, token);
    filter->n_counted_bytes += reply_text_add(filter->counter, piece, filter->counted);
    for (size_t i = 0; i < filter->n_markers; i++) {
        if (filter->markers[i] == token) {
            const size_t begin = filter->n_counted_bytes - piece.len;
            strbuf_add(&filter->begins, (str){(const char *)&begin, sizeof begin});
            return;
        }
    }
}

static bool pass_token(spelling_filter *f, size_t offset) {
    const size_t *begins = (const size_t *)(const void *)f->begins.ptr;
    const bool is_here =
        f->n_begins_passed < f->begins.len / sizeof *begins && begins[f->n_begins_passed] == offset;
    f->n_begins_passed += is_here;
    return is_here;
}

void spelling_add_text(spelling_filter *filter, str text, bool is_last, strbuf *out) {
    strbuf_add(&filter->waiting, text);
    str rest = strbuf_str(&filter->waiting);
    for (; rest.len > 0; rest = str_slice(rest, 1, rest.len), filter->n_passed_bytes++) {
        const bool is_token = pass_token(filter, filter->n_passed_bytes);
        bool is_imitation = false, may_be_one = false;
        for (size_t i = 0; !is_token && i < filter->n_markers; i++) {
            const str marker = tokenizer_piece(filter->spec->tok, filter->markers[i]);
            is_imitation |= str_starts_with(rest, marker);
            may_be_one |= str_starts_with(marker, rest);
        }
        if (may_be_one && !is_imitation && !is_last) {
            break;
        }
        strbuf_add_char(out, rest.ptr[0]);
        strbuf_add(out, is_imitation ? STR(SPELLING_BREAK) : STR(""));
    }
    if (rest.len > 0) {
        memmove(filter->waiting.ptr, rest.ptr, rest.len);
    }
    strbuf_truncate(&filter->waiting, rest.len);
    out->failed |= filter->waiting.failed || filter->begins.failed;
}

void spelling_restore(strbuf *text, size_t begin) {
    size_t end = begin;
    for (size_t i = begin; i < text->len; i++) {
        text->ptr[end] = text->ptr[i];
        end += text->ptr[i] != SPELLING_BREAK[0];
    }
    strbuf_truncate(text, end);
}
