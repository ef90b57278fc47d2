/* raw_input.c: the text is the second JSON string of the arguments, after the key. */
#include "server/api/raw_input.h"

#include "base/json.h"
#include "server/fields.h"

enum { QUOTES_BEFORE_TEXT = 3, UNIT_BYTES = 6 };

/* The bytes of the character or escape that `rest` begins with; 0 if it is not all there yet. */
static size_t unit_bytes(str rest) {
    if (rest.ptr[0] != '\\') {
        return 1;
    }
    if (rest.len < 2 || rest.ptr[1] != 'u') {
        return rest.len < 2 ? 0 : 2;
    }
    if (rest.len < UNIT_BYTES) {
        return 0;
    }
    const int first = rest.ptr[2] | ' '; /* in lower case */
    const int second = rest.ptr[3] | ' ';
    const bool is_high = first == 'd' && second >= '8' && second <= 'b';
    const str next = str_slice(rest, UNIT_BYTES, size_min(rest.len, UNIT_BYTES + 2));
    /* The halves of a surrogate pair go together. */
    const size_t n_bytes =
        is_high && str_starts_with(STR("\\u"), next) ? 2 * UNIT_BYTES : UNIT_BYTES;
    return rest.len < n_bytes ? 0 : n_bytes;
}

value raw_input_read(raw_input *input, arena *mem, str arguments) {
    strbuf quoted = {0};
    strbuf_add_char(&quoted, '"');
    while (input->n_read < arguments.len && input->n_quotes <= QUOTES_BEFORE_TEXT) {
        const str rest = str_slice(arguments, input->n_read, arguments.len);
        const size_t n_bytes = unit_bytes(rest);
        if (n_bytes == 0) {
            break;
        }
        if (rest.ptr[0] == '"') {
            input->n_quotes++;
        } else if (input->n_quotes == QUOTES_BEFORE_TEXT) {
            strbuf_add(&quoted, str_slice(rest, 0, n_bytes));
        }
        input->n_read += n_bytes;
    }
    strbuf_add_char(&quoted, '"');
    const value literal = fields_keep(mem, &quoted);
    if (literal.kind != VALUE_STRING) {
        return value_text("");
    }
    /* An escape that JSON lacks stays as it was written. */
    const value text = value_str(str_slice(literal.string, 1, literal.string.len - 1));
    error_info ignored;
    value decoded = {0};
    return json_parse(mem, literal.string, &decoded, &ignored) == ERROR_NONE ? decoded : text;
}
