/* attachment.h: the text of a file that a request holds. Nothing is ever fetched. */
#pragma once
#include "base/error.h"
#include "base/text_file.h"

/* `data` is a data URL, which has its own media type, or else base64 of `media_type`, which may be
 * empty. An address in its place gives no text. `out->text.ptr` is NULL unless the file is text: by
 * its type, or else by its bytes, since clients guess types from names and call TypeScript a video.
 */
MUST_USE error_code attachment_read(arena *mem, str data, str media_type, text_file *out,
                                    error_info *err);
bool attachment_is_data_url(str url);
/* Whether it is a data URL whose type is one of text. */
bool attachment_is_text_url(str url);
