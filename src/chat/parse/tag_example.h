/* tag_example.h: whether a tag that would end a raw value belongs to an example inside it.
 *
 * If it ends the value, only parameters and the tags of calls follow. So it is part of an example
 * if a later end of a value has no opening tag, or if other text follows and then a closing tag. */
#pragma once
#include "base/str.h"
#include "chat/tags.h"

typedef enum { TAG_EXAMPLE_UNSURE, TAG_EXAMPLE_YES, TAG_EXAMPLE_NO } tag_example_verdict;

/* Starts as {0}. */
typedef struct {
    size_t n_read_bytes;
    size_t n_open_parameters;
    bool is_in_name;
    size_t n_value_bytes; /* that are surely the value's if it is an example; or 0 */
} tag_example;

/* `text` begins at the tag, or at the newline before it, and may have grown since the last call. */
tag_example_verdict tag_example_read(tag_example *example, const tag_syntax *tags, str text,
                                     bool is_last);
/* How many tags are open after `text`, if `n_open` were before it. */
size_t tag_example_count_open(const tag_syntax *tags, size_t n_open, str text);
