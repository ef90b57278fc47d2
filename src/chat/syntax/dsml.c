/* dsml.c: DeepSeek's <｜DSML｜tool_calls><｜DSML｜invoke name="NAME">
 * <｜DSML｜parameter name="KEY" string="true">VALUE, and their closing tags.
 * Only the word between the bars is a token. V3.2 calls the block function_calls. */
#include "chat/parse/tag_call.h"
#include "chat/syntax/tag_grammar.h"

#define MARK "｜DSML｜"
#define OPEN(tag) "<" MARK tag
#define CLOSE(tag) "</" MARK tag ">"
#define INVOKE OPEN("invoke name=")

#define DSML(syntax_name, block)                                                                   \
    {                                                                                              \
        .name = (syntax_name), .signatures = {OPEN(block ">") OPEN("invokename=\"zq_tool\">")},    \
        .tags =                                                                                    \
            &(const tag_syntax){TAG_SPELLINGS(OPEN(block ">"), INVOKE, OPEN("parameter name="),    \
                                              CLOSE("parameter"), CLOSE("invoke"), CLOSE(block)),  \
                                .key_end = ">", .has_quotes = true, .marks_strings = true,         \
                                .is_list = true},                                                  \
        .parser = {.openers = {OPEN(block ">")},                                                   \
                   .bare_openers = {INVOKE},                                                       \
                   .body = tag_call_body,                                                          \
                   .closers = {CLOSE(block)},                                                      \
                   .next_call = INVOKE},                                                           \
        .grammar = {TAG_GRAMMAR,                                                                   \
                    TAG_NAMED,                                                                     \
                    .markers = {{"chat-mark", MARK}},                                              \
                    .first = "(tag-block chat-space)? chat-tool",                                  \
                    .more = TAG_MORE_IN_LIST,                                                      \
                    .triggers = {OPEN(block ">\n"), OPEN(block ">") "<" MARK "i"},                 \
                    .names_trigger = true,                                                         \
                    .before = INVOKE "\"",                                                         \
                    .after = "\">\n<",                                                             \
                    .call_token = MARK},                                                           \
    }

const chat_syntax SYNTAX_DSML = DSML("dsml", "tool_calls");
const chat_syntax SYNTAX_DSML_FUNCTIONS = DSML("dsml_functions", "function_calls");
