/* tag_example.c: reads ahead as if the value had ended, until that makes no sense. */
#include "chat/parse/tag_example.h"

enum { NO_TAG = N_TAGS, PART_OF_TAG, MESSAGE_END };

static int tag_at(const tag_syntax *tags, str text, bool is_last) {
    for (int i = 0; i <= N_TAGS && text.ptr[0] == '<'; i++) {
        const char *spelling = i < N_TAGS ? tags->spellings[i] : tags->message_end;
        if (spelling != NULL && str_starts_with(text, str_from(spelling))) {
            return i < N_TAGS ? i : MESSAGE_END;
        }
        if (spelling != NULL && !is_last && str_starts_with(str_from(spelling), text)) {
            return PART_OF_TAG;
        }
    }
    return NO_TAG;
}

tag_example_verdict tag_example_read(tag_example *example, const tag_syntax *tags, str text,
                                     bool is_last) {
    while (example->n_read_bytes < text.len) {
        const size_t at = example->n_read_bytes;
        const int tag = tag_at(tags, str_slice(text, at, text.len), is_last);
        if (tag > NO_TAG) {
            return tag == PART_OF_TAG ? TAG_EXAMPLE_UNSURE : TAG_EXAMPLE_NO;
        }
        example->n_read_bytes += tag == NO_TAG ? 1 : strlen(tags->spellings[tag]);
        example->is_in_name &= tag == NO_TAG;
        if (example->n_value_bytes > 0) {
            if (tag >= TAG_VALUE_END && tag <= TAG_BLOCK_END) {
                return TAG_EXAMPLE_YES;
            }
        } else if (tag == TAG_KEY) {
            example->n_open_parameters++;
        } else if (example->n_open_parameters > 0) {
            example->n_open_parameters -= tag == TAG_VALUE_END;
        } else if (tag == TAG_VALUE_END && at > 1) {
            example->n_value_bytes = at - (text.ptr[at - 1] == '\n');
            return TAG_EXAMPLE_YES;
        } else if (tag == TAG_FUNCTION || example->is_in_name) {
            example->is_in_name = text.ptr[at] != '>' && text.ptr[at] != '\n';
        } else if (tag == NO_TAG && str_trim(str_slice(text, at, at + 1)).len > 0) {
            example->n_value_bytes = at;
        }
    }
    return is_last ? TAG_EXAMPLE_NO : TAG_EXAMPLE_UNSURE;
}

size_t tag_example_count_open(const tag_syntax *tags, size_t n_open, str text) {
    for (size_t at = 0; at < text.len; at++) {
        const int tag = tag_at(tags, str_slice(text, at, text.len), true);
        n_open += tag < TAG_VALUE_END;
        n_open -= tag >= TAG_VALUE_END && tag <= TAG_BLOCK_END && n_open > 0;
    }
    return n_open;
}
