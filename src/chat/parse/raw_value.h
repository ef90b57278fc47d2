/* raw_value.h: arguments that are written one by one, each a key and raw text, to a JSON object.
 * Only the tool's schema gives a value's type. The syntax finds where keys and values end. */
#pragma once
#include "chat/parse/state.h"

/* Begins the call and its object. */
void raw_value_begin_call(chat_parser *p);
/* Begins the value of `call.key`. */
void raw_value_begin(chat_parser *p);
/* Whether the open value can give way to `key`: it is no string, or the tool declares that key and
 * the call has not had it. */
bool raw_value_may_follow(const chat_parser *p, str key);
void raw_value_add(chat_parser *p, str text);
/* False if the value cannot be made valid. */
bool raw_value_end(chat_parser *p);
void raw_value_end_call(chat_parser *p);
