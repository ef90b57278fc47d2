/* line_limit.c: follows a reply's lines. As in llama-server, an empty line has no indentation, and
 * the white space of the line that ends the reply is kept. */
#include "server/generate/line_limit.h"

bool line_limit_reached(const line_limit *limit, line_state *state, uint64_t age_ns, str *text) {
    bool has_newline = false;
    for (size_t i = 0; i < text->len; i++) {
        const char letter = text->ptr[i];
        if (state->is_in_indent && (letter == ' ' || letter == '\t')) {
            state->n_indent++;
        } else if (state->is_in_indent && state->n_indent < limit->min_indent) {
            text->len = i;
            return true;
        } else {
            *state = (line_state){.is_in_indent = letter == '\n'};
            has_newline |= letter == '\n';
        }
    }
    return has_newline && limit->max_age_ns > 0 && age_ns > limit->max_age_ns;
}
