/* template.c: renders a conversation, as it is, with one of a model's templates. */
#include "chat/template.h"

#include "base/os.h"
#include "chat/variables.h"
#include "jinja/python/str.h"

static error_code render_with(const chat_variant *variant, const chat_conversation *conversation,
                              chat_arguments_form form, jinja_limits limits, arena *mem, value *out,
                              error_info *err) {
    arena *scratch = arena_create();
    if (scratch == NULL) {
        return error_memory(err);
    }
    value variables = {0};
    error_code code = chat_variables(conversation, variant, form, scratch, &variables, err);
    if (code == ERROR_NONE) {
        code = jinja_render(variant->program, variables, limits,
                            os_unix_seconds() + conversation->later_seconds, mem, out, err);
    }
    arena_destroy(scratch);
    return code;
}

static bool has_tool_calls(const chat_conversation *conversation) {
    size_t n_calls = 0;
    for (size_t i = 0; i < conversation->n_messages; i++) {
        n_calls += conversation->messages[i].n_tool_calls;
    }
    return n_calls > 0;
}

/* Ends the prompt where the continued message's content ends. */
static error_code cut_at_continue_mark(value *prompt, error_info *err) {
    const str mark = str_trim(STR(CHAT_CONTINUE_MARK));
    size_t end = str_find_last(prompt->string, mark);
    if (end == SIZE_MAX) {
        return error_set(
            err, ERROR_INPUT,
            "cannot continue the last message: the chat template leaves its content out");
    }
    const bool trims =
        !str_starts_with(str_slice(prompt->string, end + mark.len, prompt->string.len), STR(" "));
    for (size_t before = end;
         trims && end > 0 && pychar_is_space(pystr_previous(*prompt, &before));) {
        end = before;
    }
    prompt->string.len = end;
    ((char *)prompt->string.ptr)[end] = '\0';
    return ERROR_NONE;
}

error_code template_render(const chat_variant *variant, const chat_conversation *conversation,
                           jinja_limits limits, arena *mem, chat_prompt *out, error_info *err) {
    if (variant->program == NULL) {
        return error_set(err, ERROR_INPUT,
                         "the model has no chat template, so it only continues text; to chat, "
                         "start it with " CHAT_TEMPLATE_ADVICE);
    }
    value prompt = {0};
    error_code code =
        render_with(variant, conversation, CHAT_ARGUMENTS_PARSED, limits, mem, &prompt, err);
    /* Older templates, DeepSeek's among them, add the arguments to a string. */
    if (code == ERROR_INPUT && has_tool_calls(conversation)) {
        error_info ignored;
        const error_code second =
            render_with(variant, conversation, CHAT_ARGUMENTS_TEXT, limits, mem, &prompt, &ignored);
        code = second == ERROR_NONE     ? ERROR_NONE
               : second == ERROR_MEMORY ? error_memory(err)
                                        : code;
    }
    if (code != ERROR_NONE) {
        return error_wrap(err, code, "chat template");
    }
    if (conversation->continue_last) {
        TRY(cut_at_continue_mark(&prompt, err));
    }
    *out = (chat_prompt){.text = prompt.string, .origins = prompt.origins};
    return ERROR_NONE;
}
