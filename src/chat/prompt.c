/* prompt.c: rendering, and the repairs around it.
 *
 * - The text before a message's calls is put in afterwards, where the template mistreats it.
 * - The example in our description of the tools is put in afterwards too.
 * - The effort becomes the nearest that the template takes.
 * - A marker that the template refuses or loses in a reply is hidden from it.
 * - A template that fails on a tool's schema, or shows only part of it, gets it reshaped.
 * - The marks of images become their markers and rows. */
#include "chat/prompt.h"

#include "chat/generic_tools.h"

#define HIDDEN '\xFF' /* stands for '<'; it is never part of UTF-8 */

void prompt_add(prompt_buffer *prompt, str text, text_origin origin) {
    strbuf_add(&prompt->text, text);
    char *origins = strbuf_extend(&prompt->origins, text.len);
    if (origins != NULL) {
        memset(origins, (int)origin, text.len);
    }
}

static void add_rendered(prompt_buffer *out, chat_prompt from, size_t begin, size_t end) {
    strbuf_add(&out->text, str_slice(from.text, begin, end));
    strbuf_add(&out->origins, (str){(const char *)from.origins + begin, end - begin});
}

bool prompt_ends_with(const prompt_buffer *prompt, const char *marker) {
    const str text = str_trim(strbuf_str(&prompt->text));
    return !prompt->text.failed && !prompt->origins.failed &&
           str_ends_with(text, str_from(marker)) &&
           prompt->origins.ptr[text.ptr + text.len - 1 - prompt->text.ptr] == ORIGIN_TEMPLATE;
}

static bool has_failed(const prompt_buffer *prompt) {
    return prompt->text.failed || prompt->origins.failed || prompt->runs.failed;
}

static chat_prompt view_of(const prompt_buffer *prompt) {
    return (chat_prompt){.text = strbuf_str(&prompt->text),
                         .origins = (const uint8_t *)prompt->origins.ptr};
}

error_code prompt_keep(const prompt_buffer *prompt, arena *mem, chat_prompt *out, error_info *err) {
    const chat_prompt kept = {value_str_copy(mem, strbuf_str(&prompt->text)).string,
                              arena_copy(mem, prompt->origins.ptr, prompt->origins.len),
                              arena_copy(mem, prompt->runs.ptr, prompt->runs.len),
                              prompt->runs.len / sizeof *kept.runs};
    if (has_failed(prompt) || arena_failed(mem)) {
        return error_memory(err);
    }
    *out = kept;
    return ERROR_NONE;
}

void prompt_free(prompt_buffer *prompt) {
    strbuf_free(&prompt->runs);
    strbuf_free(&prompt->text);
    strbuf_free(&prompt->origins);
}

static bool hide_marker(arena *mem, str marker, str *text) {
    size_t at = marker.len > 0 ? str_find(*text, marker, 0) : SIZE_MAX;
    char *copy = at != SIZE_MAX ? arena_copy(mem, text->ptr, text->len) : NULL;
    for (; copy != NULL && at != SIZE_MAX; at = str_find(*text, marker, at + 1)) {
        copy[at] = HIDDEN;
    }
    text->ptr = copy != NULL ? copy : text->ptr;
    return copy != NULL;
}

static void reveal_markers(prompt_buffer *prompt) {
    for (size_t i = 0; i < size_min(prompt->text.len, prompt->origins.len); i++) {
        if (prompt->text.ptr[i] == HIDDEN && prompt->origins.ptr[i] == ORIGIN_ASSISTANT) {
            prompt->text.ptr[i] = '<';
            prompt->origins.ptr[i] = ORIGIN_USER;
        }
    }
}

static void remove_name_guards(prompt_buffer *prompt) {
    size_t len = 0;
    for (size_t i = 0; i < size_min(prompt->text.len, prompt->origins.len); i++) {
        prompt->origins.ptr[len] = prompt->origins.ptr[i];
        prompt->text.ptr[len] = prompt->text.ptr[i];
        len += prompt->text.ptr[i] != RESHAPE_NAME_GUARD;
    }
    strbuf_truncate(&prompt->text, len);
    strbuf_truncate(&prompt->origins, len);
}

static bool hide_markers(arena *mem, const chat_traits *traits, chat_message *reply) {
    const char *refused = traits->syntax->history.refused_marker;
    bool has_hidden = false;
    if (refused != NULL) {
        has_hidden |= hide_marker(mem, str_from(refused), &reply->content);
        has_hidden |= hide_marker(mem, str_from(refused), &reply->reasoning);
    }
    for (size_t i = 0; i < COUNT_OF(traits->lost_markers); i++) {
        has_hidden |= hide_marker(mem, traits->lost_markers[i], &reply->content);
    }
    return has_hidden;
}

static bool is_call_at(chat_prompt prompt, const preamble_syntax *syntax, size_t at) {
    const size_t end = at + strlen(syntax->call);
    return prompt.origins[at] == ORIGIN_TEMPLATE &&
           (!syntax->is_before_name ||
            (end < prompt.text.len && prompt.origins[end] != ORIGIN_TEMPLATE));
}

static size_t find_call(chat_prompt prompt, const preamble_syntax *syntax, size_t from) {
    size_t at = str_find(prompt.text, str_from(syntax->call), from);
    while (at != SIZE_MAX && !is_call_at(prompt, syntax, at)) {
        at = str_find(prompt.text, str_from(syntax->call), at + 1);
    }
    return at;
}

static void add_markup(prompt_buffer *out, const char *text) {
    if (text != NULL) {
        prompt_add(out, str_from(text), ORIGIN_TEMPLATE);
    }
}

/* `texts` has one for each call. False, adding nothing, if the prompt has other calls. */
static bool add_with_preambles(prompt_buffer *out, chat_prompt prompt,
                               const preamble_syntax *syntax, const str *texts, size_t n_calls) {
    size_t n_found = 0;
    for (size_t at = find_call(prompt, syntax, 0); at != SIZE_MAX; n_found++) {
        at = find_call(prompt, syntax, at + 1);
    }
    if (n_found != n_calls) {
        return false;
    }
    size_t n_added = 0;
    for (size_t i = 0; i < n_calls; i++) {
        const size_t at = find_call(prompt, syntax, n_added + (i > 0));
        add_rendered(out, prompt, n_added, at);
        n_added = at;
        if (texts[i].len > 0) {
            add_markup(out, syntax->before);
            prompt_add(out, texts[i], ORIGIN_ASSISTANT);
            add_markup(out, syntax->after);
        }
    }
    add_rendered(out, prompt, n_added, prompt.text.len);
    return true;
}

static void put_in_example(prompt_buffer *prompt, const char *example) {
    const size_t at = str_find(strbuf_str(&prompt->text), STR(GENERIC_EXAMPLE_MARK), 0);
    if (at == SIZE_MAX || has_failed(prompt)) {
        return;
    }
    const chat_prompt rendered = view_of(prompt);
    prompt_buffer whole = {0};
    add_rendered(&whole, rendered, 0, at);
    add_markup(&whole, example);
    add_rendered(&whole, rendered, at + 1, rendered.text.len);
    prompt_free(prompt);
    *prompt = whole;
}

static void add_image(prompt_buffer *out, const ls_image_info *image) {
    for (const ls_image_run *run = image->runs; run < image->runs + image->n_runs; run++) {
        prompt_add(out, (str){run->before.bytes, run->before.n_bytes}, ORIGIN_TEMPLATE);
        const chat_image_run placed = {out->text.len, run->rows, run->n_rows};
        strbuf_add(&out->runs, (str){(const char *)&placed, sizeof placed});
    }
    prompt_add(out, (str){image->after.bytes, image->after.n_bytes}, ORIGIN_TEMPLATE);
}

/* SmolVLM's template puts a space before a message's text, but not before its image. */
static void put_in_images(prompt_buffer *prompt, const chat_images *images) {
    const chat_prompt rendered = view_of(prompt);
    prompt_buffer whole = {0};
    const ls_image_info *image = NULL;
    size_t begin = 0;
    for (size_t at; (at = chat_image_find(images, rendered.text, begin, &image)) != SIZE_MAX;) {
        const bool has_space = at > begin && rendered.text.ptr[at - 1] == ' ' &&
                               rendered.origins[at - 1] == ORIGIN_TEMPLATE;
        add_rendered(&whole, rendered, begin, at - has_space);
        add_image(&whole, image);
        begin = at + CHAT_IMAGE_MARK_BYTES;
    }
    add_rendered(&whole, rendered, begin, rendered.text.len);
    prompt_free(prompt);
    *prompt = whole;
}

/* A list of calls counts as one. */
static size_t count_calls(const chat_message *m, const preamble_syntax *preamble) {
    return size_min(m->n_tool_calls, preamble->is_one_list ? 1 : SIZE_MAX);
}

/* Exchanges the text of each message that has calls with the entry of its first call. */
static void swap_preambles(message_list messages, const preamble_syntax *preamble, str *texts) {
    for (size_t i = 0; i < messages.count; i++) {
        chat_message *m = &messages.items[i];
        if (m->n_tool_calls > 0) {
            const str text = m->content;
            m->content = *texts;
            *texts = text;
            texts += count_calls(m, preamble);
        }
    }
}

static error_code render(const chat_variant *variant, chat_conversation conversation, arena *mem,
                         chat_prompt *out, error_info *err) {
    const jinja_limits limits = JINJA_DEFAULT_LIMITS;
    const value tools = conversation.tools;
    if (value_count(tools) == 0) {
        return template_render(variant, &conversation, limits, mem, out, err);
    }
    /* As the template shows them best; if it fails on that, in ever plainer forms. */
    schema_support forms[] = {variant->traits.schemas, variant->traits.schemas, {0}};
    forms[1].everything = false;
    error_code code = ERROR_INPUT;
    /* A macro that recurses for ever on an odd type ends at a limit. */
    for (size_t i = 0; i < COUNT_OF(forms) && (code == ERROR_INPUT || code == ERROR_LIMIT); i++) {
        if (i == 1 && !forms[0].everything) {
            continue;
        }
        code = reshape_tools(mem, tools, &forms[i], &conversation.tools)
                   ? template_render(variant, &conversation, limits, mem, out, err)
                   : error_memory(err);
    }
    return code;
}

/* An effort that names no level is the template's own word, and stays. */
static value with_nearest_effort(arena *mem, const chat_traits *traits, value given) {
    const value effort = value_get(given, "reasoning_effort");
    const effort_level wanted =
        effort.kind == VALUE_STRING ? effort_find(effort.string) : N_EFFORTS;
    if (wanted == N_EFFORTS) {
        return given;
    }
    const value variables = value_dict_create(mem);
    for (size_t i = 0; i < value_count(given); i++) {
        value_set_key(mem, variables, value_key_at(given, i), value_at(given, i));
    }
    const effort_level level = effort_nearest(wanted, traits->takes_effort);
    value_set(mem, variables, "reasoning_effort",
              level != N_EFFORTS ? value_text(EFFORT_NAMES[level]) : (value){0});
    return variables;
}

error_code prompt_render(const chat_variant *variant, chat_conversation conversation,
                         message_list messages, arena *mem, prompt_buffer *out, error_info *err) {
    const syntax_history *quirks = &variant->traits.syntax->history;
    const preamble_syntax *preamble = &quirks->preamble;
    conversation.messages = messages.items;
    conversation.n_messages = messages.count;
    const bool has_example = !variant->traits.shows_tools && value_count(conversation.tools) > 0;
    conversation.tools = has_example ? (value){0} : conversation.tools;
    conversation.variables = with_nearest_effort(mem, &variant->traits, conversation.variables);
    size_t n_calls = 0;
    bool has_preamble = false;
    bool has_hidden = false;
    for (size_t i = 0; i < messages.count; i++) {
        chat_message *m = &messages.items[i];
        n_calls += count_calls(m, preamble);
        has_preamble |= m->n_tool_calls > 0 && m->content.len > 0;
        has_hidden |= str_is(m->role, "assistant") && hide_markers(mem, &variant->traits, m);
    }
    chat_prompt prompt = {0};
    bool is_done = false;
    if (has_preamble && variant->traits.inserts_preamble) {
        str *texts = arena_alloc(mem, n_calls, sizeof *texts);
        if (texts == NULL) {
            return error_memory(err);
        }
        swap_preambles(messages, preamble, texts);
        TRY(render(variant, conversation, mem, &prompt, err));
        is_done = add_with_preambles(out, prompt, preamble, texts, n_calls);
        swap_preambles(messages, preamble, texts);
    }
    if (!is_done) {
        TRY(render(variant, conversation, mem, &prompt, err));
        add_rendered(out, prompt, 0, prompt.text.len);
    }
    if (has_example) {
        put_in_example(out, quirks->example);
    }
    if (has_hidden) {
        reveal_markers(out);
    }
    if (value_count(conversation.tools) > 0 && !variant->traits.schemas.keyword_names) {
        remove_name_guards(out);
    }
    if (conversation.images.n_images > 0 && out->text.len > 0 && !has_failed(out)) {
        put_in_images(out, &conversation.images);
    }
    return ERROR_NONE;
}
