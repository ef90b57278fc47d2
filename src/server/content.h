/* content.h: a message's content, in the blocks of any protocol, as text in the last message.
 *
 * Clients send a history again on every turn, so to refuse one block would end the conversation.
 * What the model cannot read becomes a note that says so. */
#pragma once
#include "server/dialog.h"

typedef error_code content_reader(dialog *d, value block, void *context, error_info *err);

/* The field `name` of `owner`: a string, a list of blocks, or nothing. `read` gets each block, and
 * a string as a text block. */
MUST_USE error_code content_each(dialog *d, value owner, const char *name, content_reader *read,
                                 void *context, error_info *err);
/* Text, or a note. It takes no context. */
content_reader content_add_block;
MUST_USE error_code content_add(dialog *d, value owner, const char *name, error_info *err);
