/* text.c: the routes that turn text into tokens and back without running the model. */
#include "base/json.h"
#include "base/utf8.h"
#include "engine/introspect.h"
#include "server/api/logprobs.h"
#include "server/api/openai/input.h"
#include "server/api/prompts.h"
#include "server/fields.h"
#include "server/routes.h"

static value id_with_piece(const call *c, ls_token id) {
    const str piece = tokenizer_piece(engine_tokenizer(c->served->engine), id);
    return OBJECT(
        c->mem, {"id", value_int(id)},
        {"piece", utf8_is_valid(piece) ? value_str(piece) : logprobs_bytes(c->mem, piece)});
}

/* As values, the ids would take thirty times their size. */
static error_code send_ids(call *c, job_prompt tokens, error_info *err) {
    strbuf text = {0};
    strbuf_add(&text, STR("{\"tokens\":["));
    for (size_t i = 0; i < tokens.n_ids; i++) {
        strbuf_add(&text, i > 0 ? STR(",") : STR(""));
        json_write(&text, value_int(tokens.ids[i]));
    }
    strbuf_add(&text, STR("]}"));
    const bool is_whole = !text.failed;
    if (is_whole) {
        c->status = 200;
        http_begin(c->exchange, c->status, "application/json; charset=utf-8", false);
        http_write(c->exchange, strbuf_str(&text));
    }
    strbuf_free(&text);
    return is_whole ? ERROR_NONE : error_memory(err);
}

error_code text_tokenize(call *c, error_info *err) {
    encode_options options = {.parse_special = true};
    bool with_pieces = false;
    job_prompt tokens;
    TRY(field_bool(c->body, "add_special", &options.add_special, err));
    TRY(field_bool(c->body, "parse_special", &options.parse_special, err));
    TRY(field_bool(c->body, "with_pieces", &with_pieces, err));
    TRY(prompts_read_tokens(c, "content", &options, &tokens, err));
    if (!with_pieces) {
        return send_ids(c, tokens, err);
    }
    const value list = value_list_create(c->mem);
    for (size_t i = 0; i < tokens.n_ids && !arena_failed(c->mem); i++) {
        value_push(c->mem, list, id_with_piece(c, tokens.ids[i]));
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
