/* xml_example.c: reads ahead as if the value had ended, until that makes no sense. */
#include "chat/parse/xml_example.h"

enum { PARAMETER, FUNCTION, CALL, END_PARAMETER, END_FUNCTION, END_CALL, NO_TAG, PART_OF_TAG };

static const char *const TAGS[] = {"<parameter=",  "<function=",  "<tool_call>",
                                   "</parameter>", "</function>", "</tool_call>"};

static int tag_at(str text, bool is_last) {
    for (int i = 0; i < NO_TAG && text.ptr[0] == '<'; i++) {
        if (str_starts_with(text, str_from(TAGS[i]))) {
            return i;
        }
        if (!is_last && str_starts_with(str_from(TAGS[i]), text)) {
            return PART_OF_TAG;
        }
    }
    return NO_TAG;
}

xml_example_verdict xml_example_read(xml_example *example, str text, bool is_last) {
    while (example->n_read_bytes < text.len) {
        const size_t at = example->n_read_bytes;
        const int tag = tag_at(str_slice(text, at, text.len), is_last);
        if (tag == PART_OF_TAG) {
            return XML_EXAMPLE_UNSURE;
        }
        example->n_read_bytes += tag == NO_TAG ? 1 : strlen(TAGS[tag]);
        if (example->n_value_bytes > 0) {
            if (tag >= END_PARAMETER && tag <= END_CALL) {
                return XML_EXAMPLE_YES;
            }
        } else if (tag == PARAMETER) {
            example->n_open_parameters++;
        } else if (example->n_open_parameters > 0) {
            example->n_open_parameters -= tag == END_PARAMETER;
        } else if (tag == END_PARAMETER && at > 1) {
            example->n_value_bytes = at - (text.ptr[at - 1] == '\n');
            return XML_EXAMPLE_YES;
        } else if (tag == FUNCTION || example->is_in_name) {
            example->is_in_name = text.ptr[at] != '>';
        } else if (tag == NO_TAG && str_trim(str_slice(text, at, at + 1)).len > 0) {
            example->n_value_bytes = at;
        }
    }
    return is_last ? XML_EXAMPLE_NO : XML_EXAMPLE_UNSURE;
}

size_t xml_example_count_open(size_t n_open, str text) {
    for (size_t at = 0; at < text.len; at++) {
        const int tag = tag_at(str_slice(text, at, text.len), true);
        n_open += tag < END_PARAMETER;
        n_open -= tag >= END_PARAMETER && tag <= END_CALL && n_open > 0;
    }
    return n_open;
}
