/* xml_grammar.h: GBNF for the parameters of a call in Qwen's XML, as parse_xml.c reads them. */
#pragma once
#include "grammar/schema/schema.h"

/* Once in each grammar. All are named xml-*. */
void xml_grammar_write_shared(strbuf *out);
/* The rule `name` for what is between <function=...> and </function>, and others that begin with
 * `name` and a letter. The schema is `options->root`; a loose one fails only when memory runs out.
 * Once `options->effort` is past `max_effort`, the rules are incomplete. */
MUST_USE error_code xml_grammar_write_parameters(strbuf *out, str name,
                                                 const schema_options *options, size_t max_effort,
                                                 arena *mem, error_info *err);
