/* attachment.h: a file that a request holds. Nothing is ever fetched. */
#pragma once
#include "base/error.h"
#include "base/text_file.h"

typedef struct {
    str bytes; /* its `ptr` is NULL if the request has only an address, or it was left out */
    str media_type;
    bool is_left_out; /* by old_images.h */
} attachment;

/* `data` is a data URL, which has its own media type, or else base64 of `media_type`, which may be
 * empty. */
MUST_USE error_code attachment_read(arena *mem, str data, str media_type, attachment *out,
                                    error_info *err);
bool attachment_is_pdf(const attachment *file);
/* Its `text.ptr` is NULL unless the file is text: by its type, or else by its bytes, since clients
 * guess types from names and call TypeScript a video. */
text_file attachment_text(arena *mem, const attachment *file);
bool attachment_is_data_url(str url);
/* Whether it is a data URL whose type is one of text. */
bool attachment_is_text_url(str url);
