/* tag_text.h: the rule tag-text, for a raw string: any text that the parser would not end early. */
#pragma once
#include "chat/syntax.h"

void tag_text_write(const chat_syntax *syntax, strbuf *out);
