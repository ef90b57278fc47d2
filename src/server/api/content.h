/* content.h: a message's content, in the blocks of any protocol, added to the last message.
 *
 * What the model cannot read becomes a note that says so, and is named as a loss. A block that
 * makes no sense is refused in the newest message only: clients send a history again on every turn,
 * so to refuse it there would end the conversation. */
#pragma once
#include "server/api/chat_builder.h"

typedef error_code content_reader(chat_builder *builder, value block, void *context,
                                  error_info *err);

/* The field `name` of `owner`: a string, a list of blocks, or nothing. `read` gets each block, and
 * a string as a text block. */
MUST_USE error_code content_each(chat_builder *builder, value owner, const char *name,
                                 content_reader *read, void *context, error_info *err);
/* Names the field `name` of `owner` as the loss "field `label`", unless it is absent or empty. */
void content_note_field(chat_builder *builder, value owner, const char *name, const char *label);
/* Ollama's list of images beside a message's content. */
MUST_USE error_code content_add_images(chat_builder *builder, value message, error_info *err);
/* Text, an image or a note. It takes no context. */
content_reader content_add_block;
MUST_USE error_code content_add(chat_builder *builder, value owner, const char *name,
                                error_info *err);
