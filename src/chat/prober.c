/* prober.c: the messages of the probes. */
#include "chat/prober.h"

#define TEXT(literal)                                                                              \
    { literal, sizeof(literal) - 1 }

static const chat_tool_call CALLS[] = {
    {TEXT("zqid00001"), TEXT("zq_tool"), TEXT("{\"zq_key\": \"zq_first\"}")},
    {TEXT("zqid00002"), TEXT("zq_tool"), TEXT("{\"zq_key\": \"zq_second\"}")},
    {TEXT("zq_a_longer_id"), TEXT("zq_tool"), TEXT("{\"zq_key\": \"zq_first\"}")},
};

/* A probe is a string, in which each letter stands for a message. */
static const struct {
    char letter;
    chat_message message;
} MESSAGES[] = {
    {'s', {.role = TEXT("system"), .content = TEXT("zq_system")}},
    {'l', {.role = TEXT("system"), .content = TEXT("zq_late")}},
    {'d', {.role = TEXT("developer"), .content = TEXT("zq_late")}},
    {'x', {.role = TEXT("zq_nobody"), .content = TEXT("zq_late")}},
    {'u', {.role = TEXT("user"), .content = TEXT("zq_user")}},
    {'a', {.role = TEXT("assistant"), .content = TEXT("zq_text")}},
    {'h', {.role = TEXT("assistant"), .content = TEXT("zq_text"), .reasoning = TEXT("zq_thought")}},
    {'S', {.role = TEXT("system"), .content = TEXT("zq_system"), .name = TEXT("zq_name")}},
    {'U', {.role = TEXT("user"), .content = TEXT("zq_user"), .name = TEXT("zq_name")}},
    {'A', {.role = TEXT("assistant"), .content = TEXT("zq_text"), .name = TEXT("zq_name")}},
    {'c', {.role = TEXT("assistant"), .tool_calls = CALLS, .n_tool_calls = 1}},
    {'p', {.role = TEXT("assistant"), .tool_calls = CALLS, .n_tool_calls = 2}},
    {'i', {.role = TEXT("assistant"), .tool_calls = CALLS + 2, .n_tool_calls = 1}},
    {'t',
     {.role = TEXT("assistant"),
      .content = TEXT("zq_text"),
      .tool_calls = CALLS,
      .n_tool_calls = 1}},
    {'H',
     {.role = TEXT("assistant"),
      .content = TEXT("zq_text"),
      .reasoning = TEXT("zq_thought"),
      .tool_calls = CALLS,
      .n_tool_calls = 1}},
    {'b',
     {.role = TEXT("assistant"), .reasoning = TEXT("\n"), .tool_calls = CALLS, .n_tool_calls = 1}},
    {'r',
     {.role = TEXT("tool"),
      .content = TEXT("zq_result"),
      .name = TEXT("zq_tool"),
      .tool_call_id = TEXT("zqid00001")}},
};

str prober_render_messages(prober *p, const chat_message *messages, size_t n_messages,
                           value tools) {
    const chat_conversation conversation = {.messages = messages,
                                            .n_messages = n_messages,
                                            .tools = tools,
                                            .variables = p->variables,
                                            .add_generation_prompt = true};
    const jinja_limits limits = {.n_steps = 1000000, (size_t)32 << 20, (size_t)1 << 20};
    chat_prompt prompt = {.text = STR("")};
    error_info ignored;
    p->out_of_memory |= template_render(p->variant, &conversation, limits, p->mem, &prompt,
                                        &ignored) == ERROR_MEMORY;
    return prompt.text;
}

str prober_render(prober *p, const char *letters) {
    chat_message messages[8];
    size_t n_messages = 0;
    bool has_tools = false;
    for (const char *letter = letters; *letter != '\0'; letter++) {
        for (size_t i = 0; i < COUNT_OF(MESSAGES); i++) {
            if (MESSAGES[i].letter == *letter) {
                messages[n_messages++] = MESSAGES[i].message;
                has_tools |= MESSAGES[i].message.n_tool_calls > 0;
            }
        }
    }
    return prober_render_messages(p, messages, n_messages, has_tools ? p->tools : (value){0});
}
