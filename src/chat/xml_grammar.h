/* xml_grammar.h: GBNF for the parameters of a call in Qwen's XML, as parse_xml.c reads them. */
#pragma once
#include "base/error.h"
#include "base/value.h"

/* Once in each grammar. All are named xml-*. */
void xml_grammar_write_shared(strbuf *out);
/* The rule `name` for what is between <function=...> and </function>, and others that begin with
 * `name` and a letter. Fails only when memory runs out. `effort` is as in schema.h: once it is past
 * `max_effort`, the rules are incomplete. */
MUST_USE error_code xml_grammar_write_parameters(strbuf *out, str name, value parameters,
                                                 size_t *effort, size_t max_effort, arena *mem,
                                                 error_info *err);
