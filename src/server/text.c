/* text.c: the routes that turn text into tokens and back without running the model. */
#include "base/utf8.h"
#include "engine/introspect.h"
#include "server/fields.h"
#include "server/logprobs.h"
#include "server/openai_messages.h"
#include "server/prompts.h"
#include "server/routes.h"

static value id_with_piece(const call *c, ls_token id) {
    const str piece = tokenizer_piece(engine_tokenizer(c->served->engine), id);
    return OBJECT(
        c->mem, {"id", value_int(id)},
        {"piece", utf8_is_valid(piece) ? value_str(piece) : logprobs_bytes(c->mem, piece)});
}

error_code text_tokenize(call *c, error_info *err) {
    encode_options options = {.parse_special = true};
    bool with_pieces = false;
    job_prompt tokens;
    TRY(field_bool(c->body, "add_special", &options.add_special, err));
    TRY(field_bool(c->body, "parse_special", &options.parse_special, err));
    TRY(field_bool(c->body, "with_pieces", &with_pieces, err));
    TRY(prompts_read_tokens(c, "content", &options, &tokens, err));
    const value list = value_list_create(c->mem);
    for (size_t i = 0; i < tokens.n_ids; i++) {
        const ls_token id = tokens.ids[i];
        value_push(c->mem, list, with_pieces ? id_with_piece(c, id) : value_int(id));
    }
    return call_send_json(c, OBJECT(c->mem, {"tokens", list}), err);
}

error_code text_detokenize(call *c, error_info *err) {
    value list = {0};
    job_prompt tokens;
    TRY(field_list(c->body, "tokens", &list, err));
    TRY(prompts_read_tokens(c, "tokens", NULL, &tokens, err));
    strbuf text = {0};
    error_code code = tokenizer_decode(engine_tokenizer(c->served->engine), tokens.ids,
                                       tokens.n_ids, true, &text, err);
    if (code == ERROR_NONE) {
        code = call_send_json(c, OBJECT(c->mem, {"content", value_str(strbuf_str(&text))}), err);
    }
    strbuf_free(&text);
    return code;
}

error_code text_apply_template(call *c, error_info *err) {
    dialog d;
    chat_turn turn;
    TRY(openai_messages_read(c, &d, err));
    TRY(dialog_prepare(&d, NULL, &turn, err));
    return call_send_json(c, OBJECT(c->mem, {"prompt", value_str(turn.prompt.text)}), err);
}
