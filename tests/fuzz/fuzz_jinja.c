/* fuzz_jinja.c: a template, which is compiled, and rendered under small limits. A user's character
 * never comes out as the template's own. */
#include "base/json.h"
#include "fuzz/fuzz.h"
#include "jinja/jinja.h"

static const jinja_limits LIMITS = {.n_steps = 20000, (size_t)1 << 20, (size_t)1 << 16};
static const char VARIABLES[] =
    "{\"messages\": [{\"role\": \"system\", \"content\": \" Größe\\n\"},"
    " {\"role\": \"user\", \"content\": \"a <b> 日本\"},"
    " {\"role\": \"assistant\", \"content\": \"\", \"tool_calls\": [{\"id\": \"1\", \"function\":"
    " {\"name\": \"f\", \"arguments\": {\"p\": [1.5, null]}}}]},"
    " {\"role\": \"tool\", \"content\": \"{}\"}],"
    " \"tools\": [{\"function\": {\"name\": \"f\", \"parameters\": {\"properties\": {}}}}],"
    " \"add_generation_prompt\": true, \"n\": -3, \"l\": [3, 1, 2], \"d\": {\"b\": 1, \"a\": 2}}";

bool fuzz_jinja(arena *mem, str input) {
    const jinja_program *program = NULL;
    if (jinja_compile(mem, input, &program, &fuzz_err) != ERROR_NONE) {
        return false;
    }
    value variables = {0};
    MUST(json_parse(mem, str_from(VARIABLES), &variables, &fuzz_err));
    const str secret = STR("𐂀"); /* it has no case, so no filter makes it from another */
    value text = value_text("Ab, 𐂀 {}%s\nß");
    text.origin = ORIGIN_USER;
    value_set(mem, variables, "s", text);

    value out = {0};
    if (jinja_render(program, variables, LIMITS, 0, mem, &out, &fuzz_err) != ERROR_NONE) {
        return false;
    }
    ASSERT(out.string.len <= LIMITS.string_bytes && out.string.ptr[out.string.len] == '\0');
    for (size_t i = 0; i < out.string.len; i++) {
        ASSERT(out.origins[i] <= ORIGIN_USER);
    }
    /* A template can also spell it, with its bytes, an escape, or a format of its number. */
    const bool may_spell = memchr(input.ptr, secret.ptr[1], input.len) != NULL ||
                           str_find(input, STR("\\U"), 0) != SIZE_MAX ||
                           str_find(input, STR("65664"), 0) != SIZE_MAX;
    for (size_t at = 0; !may_spell && (at = str_find(out.string, secret, at)) != SIZE_MAX; at++) {
        ASSERT(out.origins[at] == ORIGIN_USER);
    }
    return true;
}
