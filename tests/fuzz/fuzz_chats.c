/* fuzz_chats.c: a choice of family, and then a conversation as JSON, or a model's reply.
 * A request's grammar compiles. A reply gives the same events however it is cut, and a call that
 * ends has a JSON object as its arguments. */
#include "base/json.h"
#include "base/random.h"
#include "base/utf8.h"
#include "chat/jobs.h"
#include "chat/transcript.h"
#include "fuzz/fuzz.h"

static const char *const FAMILIES[] = {"hermes",  "xml",          "gemma", "harmony",  "llama",
                                       "mistral", "mistral_list", "plain", "glm",      "minimax",
                                       "dsml",    "atem",         "kimi",  "deepseek", "nemotron"};
/* The requests that replies answer. */
static const char *const REQUESTS[] = {
    "{}",
    "{\"tool_choice\": \"required\", \"thinking\": false}",
    "{\"tool_choice\": \"none\", \"reasoning_format\": \"none\"}",
    "{\"schema\": {\"type\": \"object\"}, \"single_call\": true, \"reasoning_format\": \"both\"}",
};
static const char CONVERSATION[] =
    "{\"messages\": [{\"role\": \"user\", \"content\": \"Hi\"}], \"add_generation_prompt\": true,"
    " \"tools\": [{\"type\": \"function\", \"function\": {\"name\": \"now\"}},"
    " {\"type\": \"function\", \"function\": {\"name\": \"f\", \"parameters\": {\"properties\": {"
    " \"s\": {\"type\": \"string\"}, \"n\": {\"type\": \"number\"}, \"b\": {\"type\": \"boolean\"},"
    " \"l\": {\"type\": \"array\"}, \"e\": {\"type\": [\"string\", \"null\"]}, \"any\": {}}}}}]}";

static arena *lasting;
static chat_template *templates[COUNT_OF(FAMILIES)];
static chat_turn turns[COUNT_OF(FAMILIES)][COUNT_OF(REQUESTS)];

void fuzz_prepare_chats(void) {
    if (lasting != NULL) {
        return;
    }
    fuzz_prepare_vocabulary();
    lasting = arena_create();
    value job = {0};
    MUST(json_parse(lasting, str_from(CONVERSATION), &job, &fuzz_err));
    const chat_conversation conversation = conversation_of(lasting, job);
    for (size_t i = 0; i < COUNT_OF(FAMILIES); i++) {
        const char *name = arena_printf(lasting, "chat/templates/%s.jinja", FAMILIES[i]);
        MUST(chat_template_create(fuzz_read_test_file(lasting, name), (value){0}, fuzz_tok,
                                  &templates[i], &fuzz_err));
        for (size_t j = 0; j < COUNT_OF(REQUESTS); j++) {
            MUST(json_parse(lasting, str_from(REQUESTS[j]), &job, &fuzz_err));
            const chat_options options = options_of(job);
            MUST(chat_prepare(templates[i], &conversation, &options, lasting,
                              &(ls_request_options){0}, &turns[i][j], &fuzz_err));
        }
    }
}

static bool is_absent_or(value v, value_kind kind) {
    return v.kind == VALUE_UNDEFINED || v.kind == kind;
}

/* What the protocols' adapters ensure. */
static bool is_well_typed(const chat_conversation *c, const chat_options *options) {
    for (size_t i = 0; i < c->n_messages; i++) {
        if (c->messages[i].role.ptr == NULL) {
            return false;
        }
    }
    return is_absent_or(c->tools, VALUE_LIST) && is_absent_or(options->late_tools, VALUE_LIST) &&
           is_absent_or(c->variables, VALUE_DICT);
}

bool fuzz_conversation(arena *mem, str input) {
    const chat_template *tmpl = templates[fuzz_take_choice(&input, COUNT_OF(FAMILIES))];
    value job = {0};
    if (json_parse(mem, input, &job, &fuzz_err) != ERROR_NONE) {
        return false;
    }
    const chat_options options = options_of(job);
    const chat_conversation conversation = conversation_of(mem, job);
    ls_request_options request = {0};
    chat_turn turn = {0};
    if (!is_well_typed(&conversation, &options) ||
        chat_prepare(tmpl, &conversation, &options, mem, &request, &turn, &fuzz_err) !=
            ERROR_NONE) {
        return false;
    }
    if (request.grammar.n_bytes > 0 && options.grammar.ptr == NULL) {
        grammar g = {0};
        MUST(grammar_compile((str){request.grammar.bytes, request.grammar.n_bytes},
                             &fuzz_index->alphabet, &g, &fuzz_err));
        grammar_free(&g);
    }
    /* A prefilled reply starts the parser in its middle. */
    transcript t = transcript_of_text(&turn, STR("\"}}\n</think>a"), 1, 1, true);
    transcript_free(&t);
    return true;
}

static void check_calls(arena *mem, str calls) {
    for (size_t end = 0; (end = str_find(calls, STR("\3"), end)) != SIZE_MAX; end++) {
        size_t begin = end;
        while (calls.ptr[begin - 1] != '\2') {
            begin--;
        }
        value arguments = {0};
        MUST(json_parse(mem, str_slice(calls, begin, end), &arguments, &fuzz_err));
        ASSERT(arguments.kind == VALUE_DICT);
    }
}

bool fuzz_tool_calls(arena *mem, str input) {
    const size_t family = fuzz_take_choice(&input, COUNT_OF(FAMILIES));
    const chat_turn *turn = &turns[family][fuzz_take_choice(&input, COUNT_OF(REQUESTS))];
    const bool is_complete = fuzz_take_choice(&input, 2) == 0;
    if (!utf8_is_valid(input)) {
        return false; /* the engine sends none such */
    }
    transcript t = transcript_of_text(turn, input, 1, 1, is_complete);
    uint64_t seed = str_hash(input);
    const size_t cut = random_next(&seed) % (input.len + 1);
    ASSERT(transcript_agrees(&t, transcript_of_text(turn, input, input.len, 1, is_complete)));
    ASSERT(transcript_agrees(&t, transcript_of_text(turn, input, cut, 1 + cut % 16, is_complete)));
    /* A name or an id could hold the mark with which the transcript ends a call. */
    if (memchr(input.ptr, '\3', input.len) == NULL &&
        str_find(input, STR("u0003"), 0) == SIZE_MAX) {
        check_calls(mem, strbuf_str(&t.calls));
    }
    transcript_free(&t);
    return true;
}
