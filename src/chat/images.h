/* images.h: a conversation's images. Templates never see one: a message's text holds a mark, which
 * is replaced once the prompt is rendered. Marks hold a secret, so that no text can pose as one. */
#pragma once
#include "base/arena.h"
#include "base/str.h"
#include "lockstep.h"

typedef struct {
    uint64_t secret;                   /* random, and shown to nobody */
    const ls_image_info *const *infos; /* NULL for one that has no mark */
    size_t n_images;
} chat_images;

/* An image's rows, which go before the byte at `offset` of a prompt's text. */
typedef struct {
    size_t offset;
    const ls_token *rows;
    size_t n_rows;
} chat_image_run;

enum { CHAT_IMAGE_MARK_BYTES = 28 };

/* The text that stands for an image in a message. Empty if memory runs out. */
str chat_image_mark(const chat_images *images, size_t index, arena *mem);
/* The offset of the first mark at or after `from`, with its image; SIZE_MAX if there is none. */
size_t chat_image_find(const chat_images *images, str text, size_t from, const ls_image_info **out);
