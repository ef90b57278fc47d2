/* old_images.h: makes room in a conversation by leaving out its oldest images.
 *
 * Agents send every screenshot again on every turn, so a refusal for size would end the session.
 * Half the room is freed at a time, which keeps the prompt's start the same, and cached, for the
 * turns in between. */
#pragma once
#include "base/value.h"

/* What then begins an image's data. */
#define OLD_IMAGES_MARK "(left out)"

/* An http_body_shrinker for JSON text that has filled a body, and may end anywhere. */
void old_images_cut_body(strbuf *body);
/* Changes the first `n_old` of the `items`, if the images of all take more than `room_bytes`. */
void old_images_cut_items(arena *mem, value items, size_t n_old, size_t room_bytes);
