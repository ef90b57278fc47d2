/* text.c: the routes that turn text into tokens and back without running the model. */
#include "base/json.h"
#include "base/utf8.h"
#include "engine/introspect.h"
#include "server/api/logprobs.h"
#include "server/api/openai/input.h"
#include "server/api/prompts.h"
#include "server/fields.h"
#include "server/routes.h"

static value id_with_piece(const api_request *req, ls_token id) {
    const str piece = tokenizer_piece(engine_tokenizer(req->served->engine), id);
    return OBJECT(
        req->mem, {"id", value_int(id)},
        {"piece", utf8_is_valid(piece) ? value_str(piece) : logprobs_bytes(req->mem, piece)});
}

/* As values, the ids would take thirty times their size. */
static error_code send_ids(api_request *req, generation_prompt tokens, error_info *err) {
    strbuf text = {0};
    strbuf_add(&text, STR("{\"tokens\":["));
    for (size_t i = 0; i < tokens.n_ids; i++) {
        strbuf_add(&text, i > 0 ? STR(",") : STR(""));
        json_write(&text, value_int(tokens.ids[i]));
    }
    strbuf_add(&text, STR("]}"));
    const bool is_whole = !text.failed;
    if (is_whole) {
        req->status = 200;
        http_begin(req->exchange, req->status, "application/json; charset=utf-8", false);
        http_write(req->exchange, strbuf_str(&text));
    }
    strbuf_free(&text);
    return is_whole ? ERROR_NONE : error_memory(err);
}

error_code text_tokenize(api_request *req, error_info *err) {
    encode_options options = {.parse_special = true};
    bool with_pieces = false;
    generation_prompt tokens;
    TRY(field_bool(req->body, "add_special", &options.add_special, err));
    TRY(field_bool(req->body, "parse_special", &options.parse_special, err));
    TRY(field_bool(req->body, "with_pieces", &with_pieces, err));
    TRY(prompts_read_tokens(req, "content", &options, &tokens, err));
    if (!with_pieces) {
        return send_ids(req, tokens, err);
    }
    const value list = value_list_create(req->mem);
    for (size_t i = 0; i < tokens.n_ids && !arena_failed(req->mem); i++) {
        value_push(req->mem, list, id_with_piece(req, tokens.ids[i]));
    }
    return api_request_send_json(req, OBJECT(req->mem, {"tokens", list}), err);
}

error_code text_detokenize(api_request *req, error_info *err) {
    value list = {0};
    generation_prompt tokens;
    TRY(field_list(req->body, "tokens", &list, err));
    TRY(prompts_read_tokens(req, "tokens", NULL, &tokens, err));
    strbuf text = {0};
    error_code code = tokenizer_decode(engine_tokenizer(req->served->engine), tokens.ids,
                                       tokens.n_ids, true, &text, err);
    if (code == ERROR_NONE) {
        code = api_request_send_json(
            req, OBJECT(req->mem, {"content", value_str(strbuf_str(&text))}), err);
    }
    strbuf_free(&text);
    return code;
}

static error_code render_chat(api_request *req, bool wants_text, chat_turn *turn, error_info *err) {
    chat_builder builder;
    TRY(openai_input_read(req, &builder, err));
    builder.writes_media_markers = wants_text;
    return chat_builder_prepare(&builder, NULL, turn, err);
}

error_code text_count_chat(api_request *req, error_info *err) {
    chat_turn turn;
    TRY(render_chat(req, false, &turn, err));
    const value body = OBJECT(req->mem, {"object", value_text("response.input_tokens")},
                              {"input_tokens", fields_count(turn.n_tokens)});
    return api_request_send_json(req, body, err);
}

error_code text_apply_template(api_request *req, error_info *err) {
    chat_turn turn;
    TRY(render_chat(req, true, &turn, err));
    return api_request_send_json(req, OBJECT(req->mem, {"prompt", value_str(turn.prompt.text)}),
                                 err);
}
