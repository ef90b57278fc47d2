/* images.h: the images of a request's conversation, from their files to the engine's images.
 *
 * Clients send an image again on every turn, so none is ever refused. One that the model does not
 * get becomes a note with the cause, the same on every turn, and is named as a loss. */
#pragma once
#include "server/api/attachment.h"
#include "server/api_request.h"

enum { IMAGES_MAX_COUNT = 1024 };

#define IMAGES_NO_ENCODER "this model takes only text"

typedef struct request_image request_image;

/* Starts as {.req = req}. All of it lives in the request's arena. */
typedef struct {
    api_request *req;
    request_image *first, *last;
    size_t n_images;
    /* Set by images_open. */
    request_image **all;
    size_t n_left_out;           /* of the oldest */
    const ls_image_info **infos; /* of the others; NULL for one that is lost */
    ls_image **shown;            /* those that are not lost */
    size_t n_shown, n_damaged;
    chat_images marks;
} image_list;

bool images_are_seen(const api_request *req);
/* Names the loss of a block of this `type`, and returns the note. */
str images_lose(api_request *req, str type, const char *cause);
/* Reads only the file's header. It gives a `note`, or else adds the image to the list's end. */
MUST_USE error_code images_add(image_list *images, str type, const attachment *file, str *note,
                               error_info *err);
/* After the last has been added. The oldest are lost if all would pass a request's limits. */
MUST_USE error_code images_open(image_list *images, error_info *err);
bool images_is_shown(const image_list *images, size_t index);
/* An image's mark, or its note if it is lost. */
str images_text(const image_list *images, size_t index);
/* Has the engine decode those of the turn's images that are new to it. If one is lost by that, the
 * turn must be prepared again. */
MUST_USE error_code images_check(image_list *images, const chat_turn *turn, bool *has_lost,
                                 error_info *err);

/* One file, as an image that lives as long as the request. ERROR_INPUT is the file's fault. */
MUST_USE error_code images_open_file(api_request *req, str file, ls_image **out, error_info *err);
/* Adds the tokens of the image in a data URL, if it has one that the model would get. */
MUST_USE error_code images_count_tokens(const api_request *req, str url, size_t *n_tokens,
                                        error_info *err);
