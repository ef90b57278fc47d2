/* generic_tools.c: the wording. */
#include "chat/generic_tools.h"

#include "base/json.h"

void generic_write_tools(strbuf *out, value tools, const char *example) {
    strbuf_add(out, STR("You can use these tools:\n<tools>\n"));
    for (size_t i = 0; i < value_count(tools); i++) {
        json_write(out, value_at(tools, i));
        strbuf_add_char(out, '\n');
    }
    strbuf_printf(out,
                  "</tools>\n\nTo use a tool, write its name and arguments like this:\n%s\n"
                  "When you have the results that you need, or need no tool, "
                  "answer in plain text.",
                  example);
}

void generic_write_calls(strbuf *out, const chat_message *message) {
    for (size_t i = 0; i < message->n_tool_calls; i++) {
        strbuf_add(out, i > 0 || message->content.len > 0 ? STR("\n") : STR(""));
        strbuf_add(out, STR("<tool_call>\n{\"name\": "));
        json_write(out, value_str(message->tool_calls[i].name));
        strbuf_add(out, STR(", \"arguments\": "));
        strbuf_add(out, message->tool_calls[i].arguments);
        strbuf_add(out, STR("}\n</tool_call>"));
    }
}

/* In tags, small models would only repeat it. */
void generic_write_result(strbuf *out, str content) {
    strbuf_add(out, out->len > 0 ? STR("\n\nThe tool returned:\n") : STR("The tool returned:\n"));
    strbuf_add(out, content);
}

/* Without a question, small models make the same call again. */
void generic_end_results(strbuf *out) {
    strbuf_add(out, STR("\n\nWhat does this tell us?"));
}
