/* forecast.c: renders the next request with a mark for its new text, and keeps what precedes that.
 */
#include "chat/forecast.h"

#include <string.h>

#include "chat/template.h"

/* Letters alone, so that no template escapes, trims or parses it. */
static const char MARK[] = "lockstepForecastMark";

/* A client that has sent earlier replies back without their reasoning will do so again. */
static bool returns_reasoning(const chat_conversation *conversation) {
    bool has_reply = false;
    for (size_t i = 0; i < conversation->n_messages; i++) {
        const chat_message *m = &conversation->messages[i];
        if (m->reasoning.len > 0) {
            return true;
        }
        has_reply |= m->n_tool_calls > 0;
    }
    return !has_reply;
}

/* Some templates show a result's name, which only some clients give. */
static bool names_results(const chat_conversation *conversation) {
    for (size_t i = conversation->n_messages; i-- > 0;) {
        if (str_is(conversation->messages[i].role, "tool")) {
            return conversation->messages[i].name.len > 0;
        }
    }
    return false;
}

static error_code extend(arena *mem, chat_conversation *conversation, chat_message reply,
                         error_info *err) {
    const size_t n_given = conversation->n_messages;
    const size_t n_expected = size_max(reply.n_tool_calls, 1);
    chat_message *messages = arena_alloc(mem, n_given + 1 + n_expected, sizeof *messages);
    if (messages == NULL) {
        return error_memory(err);
    }
    memcpy(messages, conversation->messages, n_given * sizeof *messages);
    reply.reasoning = returns_reasoning(conversation) ? reply.reasoning : (str){0};
    messages[n_given] = reply;
    chat_message *expected = &messages[n_given + 1];
    expected[0] = (chat_message){.role = STR("user")};
    const bool has_names = names_results(conversation);
    for (size_t i = 0; i < reply.n_tool_calls; i++) {
        expected[i] = (chat_message){.role = STR("tool"),
                                     .content = STR(""),
                                     .name = has_names ? reply.tool_calls[i].name : (str){0},
                                     .tool_call_id = reply.tool_calls[i].id};
    }
    expected[0].content = str_from(MARK);
    conversation->messages = messages;
    conversation->n_messages = n_given + 1 + n_expected;
    return ERROR_NONE;
}

static error_code forecast(const chat_template *tmpl, chat_conversation conversation,
                           chat_options options, chat_message reply, arena *mem, token_list *out,
                           error_info *err) {
    TRY(extend(mem, &conversation, reply, err));
    options.enough_tokens = 1; /* only the text is wanted */
    chat_turn turn;
    TRY(chat_prepare(tmpl, &conversation, &options, mem, NULL, &turn, err));
    const size_t mark = str_find_last(turn.prompt.text, str_from(MARK));
    turn.prompt.text.len = mark != SIZE_MAX ? mark : 0;
    return chat_tokenize(tmpl, &turn.prompt, out, err);
}

static bool is_special(const tokenizer *tok, uint32_t id) {
    return tokenizer_find_special(tok, tokenizer_piece(tok, id)) == id;
}

error_code chat_forecast(const chat_template *tmpl, const chat_conversation *conversation,
                         const chat_options *options, chat_message reply, token_list *out,
                         error_info *err) {
    const size_t n_before = out->n_ids;
    arena *mem = arena_create();
    const error_code code = mem != NULL
                                ? forecast(tmpl, *conversation, *options, reply, mem, out, err)
                                : error_memory(err);
    arena_destroy(mem);
    TRY(code);
    /* Ordinary text may merge with what comes after it. */
    while (out->n_ids > n_before && !is_special(tmpl->tok, out->ids[--out->n_ids])) {
    }
    return ERROR_NONE;
}

bool chat_may_show_date(const chat_template *tmpl) {
    const str source = chat_template_source(tmpl);
    return str_find(source, STR("strftime_now"), 0) != SIZE_MAX ||
           str_find(source, STR("date_string"), 0) != SIZE_MAX;
}
