/* markers.h: what a special token's spelling says about its role. Files label chat markers as
 * control, user-defined or even normal tokens, so the type alone cannot decide. */
#pragma once
#include "base/str.h"
#include "format/hf/tokenizer_rules.h"

/* Spelled "<|name|>", as only control tokens are. */
bool marker_looks_like_control(str spelling);
bool marker_ends_reply(str spelling, token_type type);
/* The last origin over which a control or user-defined token may match. */
text_origin marker_max_origin(str spelling, token_type type);
/* Whether a model's metadata says that replies end as a chat's turn does. A base model may have
 * the markers of turns in its vocabulary, but it stops at the end of a text. */
bool marker_shows_chat_model(value metadata);
