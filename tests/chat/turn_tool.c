/* turn_tool.c: prepares the turn of each job, and plays replies to it.
 *
 * A job is a conversation as for template_tool, with the fields of chat_options. Each of its
 * "replies" is put to the request's grammar and parsed, cut in every way. With "n_samples", replies
 * are also drawn at random from what the grammar allows, with a liking for the "phrases".
 *
 * With "is_foreseen", the last message is a reply, and only the forecast's tokens are given.
 *
 * No token spans a TOKEN_BREAK in a reply, so a marker with one inside is spelled in ordinary
 * tokens. */
#include "base/utf8.h"
#include "chat/forecast.h"
#include "chat/jobs.h"
#include "chat/template.h"
#include "chat/transcript.h"
#include "sample/constraint.h"
#include "sample/sampler.h"

enum { MAX_SAMPLE_TOKENS = 3000, MAX_BYTES_TO_CUT = 2000 };

#define TOKEN_BREAK "\xEF\xBF\xBE" /* U+FFFE */

typedef struct {
    arena *mem;
    const tokenizer *tok;
    chat_turn turn;
    ls_request_options request;
    token_index *index;
    error_info *err;
} stage;

/* As the engine would send them. */
static transcript parse_tokens(const stage *s, const token_list *tokens) {
    transcript t = {0};
    chat_parser *parser = NULL;
    chat_events events = {0};
    strbuf bytes = {0};
    ASSERT(chat_parser_create(&s->turn, &parser, s->err) == ERROR_NONE);
    for (size_t i = 0, n_sent = 0; i <= tokens->n_ids; i++) {
        const uint32_t token = i < tokens->n_ids ? tokens->ids[i] : TOKEN_NONE;
        if (token != TOKEN_NONE &&
            (s->request.show_control || !tokenizer_is_control(s->tok, token))) {
            strbuf_add(&bytes, tokenizer_piece(s->tok, token));
        }
        const size_t end = bytes.len - utf8_incomplete_bytes(strbuf_str(&bytes));
        const ls_event event = {.kind = token != TOKEN_NONE ? LS_EVENT_TOKEN : LS_EVENT_DONE,
                                .token = token,
                                .text = {strbuf_str(&bytes).ptr + n_sent, end - n_sent}};
        n_sent = end;
        ASSERT(chat_parser_read(parser, &event, &events, s->err) == ERROR_NONE);
        transcript_add(&t, events);
    }
    t.outcome = chat_parser_outcome(parser);
    chat_parser_destroy(parser);
    strbuf_free(&bytes);
    return t;
}

/* Replies */

static error_code is_allowed(const stage *s, const token_list *tokens, bool *out) {
    constraint *c = NULL;
    TRY(constraint_create(&s->request, s->index, &c, s->err));
    *out = c == NULL || constraint_look(c, tokens->ids, tokens->n_ids) == tokens->n_ids;
    constraint_destroy(c);
    return ERROR_NONE;
}

static token_list encode(const stage *s, str text) {
    token_list tokens = {0};
    const encode_options options = {.parse_special = true};
    for (size_t begin = 0, end = 0; begin < text.len; begin = end + strlen(TOKEN_BREAK)) {
        end = size_min(str_find(text, STR(TOKEN_BREAK), begin), text.len);
        const str part = str_slice(text, begin, end);
        ASSERT(tokenizer_encode(s->tok, part, &options, &tokens, s->err) == ERROR_NONE);
    }
    return tokens;
}

static error_code play(const stage *s, str text, bool is_whole, value results) {
    arena *mem = s->mem;
    token_list tokens = encode(s, text);
    const uint32_t eos = tokenizer_eos(s->tok);
    ASSERT(token_list_append(&tokens, &eos, is_whole, s->err) == ERROR_NONE);
    bool is_accepted = false;
    const error_code code = is_allowed(s, &tokens, &is_accepted);

    transcript t = transcript_of_text(&s->turn, text, 1, 1, is_whole);
    bool cuts_agree =
        transcript_agrees(&t, transcript_of_text(&s->turn, text, text.len, 1, is_whole));
    for (size_t cut = 1; cut < text.len && text.len <= MAX_BYTES_TO_CUT; cut++) {
        cuts_agree &=
            transcript_agrees(&t, transcript_of_text(&s->turn, text, cut, text.len, is_whole));
    }
    const transcript from_tokens = parse_tokens(s, &tokens);
    const value result = value_dict_create(mem);
    value_set(mem, result, "reply", value_str_copy(mem, text));
    const transcript *shown = str_find(text, STR(TOKEN_BREAK), 0) != SIZE_MAX ? &from_tokens : &t;
    value_set(mem, result, "content", value_str_copy(mem, strbuf_str(&shown->text)));
    value_set(mem, result, "reasoning", value_str_copy(mem, strbuf_str(&shown->reasoning)));
    value_set(mem, result, "calls", value_str_copy(mem, strbuf_str(&shown->calls)));
    value_set(mem, result, "n_events", value_int((int64_t)t.n_events));
    value_set(mem, result, "n_reasoning_tokens",
              value_int((int64_t)from_tokens.outcome.n_reasoning_tokens));
    value_set(mem, result, "is_cut_off", value_bool(shown->outcome.is_cut_off));
    value_set(mem, result, "is_accepted", value_bool(is_accepted));
    value_set(mem, result, "cuts_agree", value_bool(cuts_agree));
    value_set(mem, result, "tokens_agree", value_bool(transcript_agrees(&t, from_tokens)));
    report_tokens(mem, result, tokens.ids, tokens.n_ids - is_whole);
    value_push(mem, results, result);
    transcript_free(&t);
    token_list_free(&tokens);
    return code;
}

/* A phrase if the grammar takes it, or else any token that it takes. */
static token_list draw(const stage *s, constraint *c, value phrases, uint64_t seed, size_t step) {
    const double luck = sampler_noise(seed, 1, step, 0);
    const size_t pick = (size_t)((luck < 0 ? -luck : luck) * 1e6) % value_count(phrases);
    token_list tokens = encode(s, value_at(phrases, pick).string);
    if (constraint_look(c, tokens.ids, tokens.n_ids) == tokens.n_ids) {
        return tokens;
    }
    constraint_look(c, NULL, 0);
    const uint64_t *mask = constraint_mask(c);
    double best = -1e9;
    tokens.n_ids = 1;
    for (uint32_t id = 0; id < tokenizer_vocab_size(s->tok); id++) {
        const bool is_candidate = mask == NULL || (mask[id / 64] >> (id % 64) & 1);
        /* Bytes of wide characters come last: at random they would not be UTF-8. */
        const double rank = utf8_is_valid(tokenizer_piece(s->tok, id)) ? 0 : -100;
        if (is_candidate && rank + sampler_noise(seed, 0, step, id) > best) {
            best = rank + sampler_noise(seed, 0, step, id);
            tokens.ids[0] = id;
        }
    }
    return tokens;
}

static error_code sample(const stage *s, value phrases, uint64_t seed, value results) {
    constraint *c = NULL;
    TRY(constraint_create(&s->request, s->index, &c, s->err));
    strbuf text = {0};
    bool has_ended = false;
    for (size_t step = 0; step < MAX_SAMPLE_TOKENS && !has_ended; step++) {
        token_list tokens = draw(s, c, phrases, seed, step);
        constraint_follow(c, tokens.ids, tokens.n_ids);
        has_ended = tokenizer_is_end(s->tok, tokens.ids[0]);
        for (size_t i = 0; i < tokens.n_ids && !has_ended; i++) {
            strbuf_add(&text, tokenizer_piece(s->tok, tokens.ids[i]));
        }
        token_list_free(&tokens);
    }
    const error_code code = has_ended ? play(s, strbuf_str(&text), true, results) : ERROR_NONE;
    strbuf_free(&text);
    constraint_destroy(c);
    return code;
}

static error_code play_all(const stage *s, value job, value results) {
    const value replies = value_get(job, "replies");
    for (size_t i = 0; i < value_count(replies); i++) {
        TRY(play(s, value_at(replies, i).string, !flag_of(job, "is_cut_off"), results));
    }
    for (int64_t seed = 0; seed < value_get(job, "n_samples").integer; seed++) {
        TRY(sample(s, value_get(job, "phrases"), (uint64_t)seed, results));
    }
    return ERROR_NONE;
}

static error_code run_turn(arena *mem, const chat_template *tmpl, value job, value answer,
                           error_info *err) {
    stage s = {.mem = mem, .tok = tmpl->tok, .err = err};
    const chat_options options = options_of(job);
    chat_conversation conversation = conversation_of(mem, job);
    conversation.add_generation_prompt = !conversation.continue_last;
    TRY(chat_prepare(tmpl, &conversation, &options, mem, &s.request, &s.turn, err));
    report_text(mem, answer, s.turn.prompt.text, s.turn.prompt.origins);
    report_tokens(mem, answer, s.turn.tokens, s.turn.n_tokens);
    value_set(mem, answer, "syntax", value_text(tmpl->with_tools.traits.syntax->name));
    value_set(mem, answer, "caps", chat_template_caps(tmpl, mem));
    if (s.request.n_biases > 0) {
        const str spelling = tokenizer_piece(s.tok, s.request.biases[0].token);
        value_set(mem, answer, "banned", value_str_copy(mem, spelling));
    }
    const value results = value_list_create(mem);
    value_set(mem, answer, "replies", results);
    TRY(token_index_create(s.tok, tokenizer_vocab_size(s.tok), &s.index, err));
    const error_code code = play_all(&s, job, results);
    token_index_destroy(s.index);
    return code;
}

static error_code run_forecast(arena *mem, const chat_template *tmpl, value job, value answer,
                               error_info *err) {
    const chat_options options = options_of(job);
    chat_conversation conversation = conversation_of(mem, job);
    conversation.add_generation_prompt = true;
    const chat_message reply = conversation.messages[--conversation.n_messages];
    token_list tokens = {0};
    const error_code code = chat_forecast(tmpl, &conversation, &options, reply, &tokens, err);
    report_tokens(mem, answer, tokens.ids, tokens.n_ids);
    token_list_free(&tokens);
    return code;
}

static error_code run_job(arena *mem, value job, value answer, error_info *err) {
    return run_with_template(flag_of(job, "is_foreseen") ? run_forecast : run_turn, mem, job,
                             answer, err);
}

int main(int argc, char **argv) {
    return jobs_main(argc, argv, run_job);
}
