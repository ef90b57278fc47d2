/* logprobs.c: the two shapes that clients know for log-probabilities. */
#include "server/api/logprobs.h"

#include <math.h>

#include "base/utf8.h"
#include "server/fields.h"

value logprobs_bytes(arena *mem, str piece) {
    const value bytes = value_list_create(mem);
    for (size_t i = 0; i < piece.len; i++) {
        value_push(mem, bytes, value_int((uint8_t)piece.ptr[i]));
    }
    return bytes;
}

static value entry_of(arena *mem, ls_token id, str piece, float logprob, bool has_prob) {
    return OBJECT(mem, {"id", value_int(id)}, {"token", value_str(piece)},
                  {"bytes", logprobs_bytes(mem, piece)}, {"logprob", value_float(logprob)},
                  {"prob", fields_if(has_prob, value_float(exp((double)logprob)))});
}

value logprobs_content(arena *mem, const tokenizer *tok, const generation_event *event) {
    const value content = value_list_create(mem);
    for (size_t i = 0; i < event->n_tokens; i++) {
        const generation_token *token = &event->tokens[i];
        const value top = value_list_create(mem);
        for (size_t k = 0; k < token->n_top; k++) {
            const ls_token id = token->top[k].token;
            value_push(mem, top,
                       entry_of(mem, id, tokenizer_piece(tok, id), token->top[k].logprob,
                                token->is_after_sampler));
        }
        const value entry =
            entry_of(mem, token->id, token->piece, token->logprob, token->is_after_sampler);
        value_set(mem, entry, "top_logprobs", top);
        if (token->is_after_sampler) {
            value_set(mem, entry, "top_probs", top);
        }
        value_push(mem, content, entry);
    }
    return content;
}

/* As keys, parts of characters would all collapse to U+FFFD; OpenAI spells them "bytes:\xe2". */
static str spelling_of(arena *mem, str piece) {
    if (utf8_is_valid(piece)) {
        return piece;
    }
    static const char digits[] = "0123456789abcdef";
    const str prefix = STR("bytes:");
    char *text = arena_alloc(mem, prefix.len + 4 * piece.len, 1);
    if (text == NULL) {
        return piece;
    }
    memcpy(text, prefix.ptr, prefix.len);
    for (size_t i = 0; i < piece.len; i++) {
        const uint8_t byte = (uint8_t)piece.ptr[i];
        const char escape[] = {'\\', 'x', digits[byte >> 4], digits[byte & 15]};
        memcpy(text + prefix.len + 4 * i, escape, sizeof escape);
    }
    return (str){text, prefix.len + 4 * piece.len};
}

value logprobs_columns(arena *mem, const tokenizer *tok, const generation_event *event) {
    const value pieces = value_list_create(mem);
    const value logprobs = value_list_create(mem);
    const value tops = value_list_create(mem);
    const value offsets = value_list_create(mem);
    for (size_t i = 0; i < event->n_tokens; i++) {
        const generation_token *token = &event->tokens[i];
        const value top = value_dict_create(mem);
        for (size_t k = 0; k < token->n_top; k++) {
            const str key = spelling_of(mem, tokenizer_piece(tok, token->top[k].token));
            if (!value_is_set(value_get_str(top, key))) {
                value_set_str(mem, top, key, value_float(token->top[k].logprob));
            }
        }
        value_push(mem, pieces, value_str(spelling_of(mem, token->piece)));
        value_push(mem, logprobs, value_float(token->logprob));
        value_push(mem, tops, top);
        value_push(mem, offsets, fields_count(token->offset_chars));
    }
    return OBJECT(mem, {"tokens", pieces}, {"token_logprobs", logprobs}, {"top_logprobs", tops},
                  {"text_offset", offsets}, {"content", logprobs_content(mem, tok, event)});
}
