/* xml_example.h: whether a tag that would end an XML value belongs to an example inside it.
 *
 * If it ends the value, only parameters and the tags of calls follow. So it is part of an example
 * if a later </parameter> has no opening tag, or if other text follows and then a closing tag. */
#pragma once
#include "base/str.h"

typedef enum { XML_EXAMPLE_UNSURE, XML_EXAMPLE_YES, XML_EXAMPLE_NO } xml_example_verdict;

/* Starts as {0}. */
typedef struct {
    size_t n_read_bytes;
    size_t n_open_parameters;
    bool is_in_name;
    size_t n_value_bytes; /* that are surely the value's if it is an example; or 0 */
} xml_example;

/* `text` begins at the tag, or at the newline before it, and may have grown since the last call. */
xml_example_verdict xml_example_read(xml_example *example, str text, bool is_last);
/* How many tags are open after `text`, if `n_open` were before it. */
size_t xml_example_count_open(size_t n_open, str text);
