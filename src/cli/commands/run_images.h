/* run_images.h: the images of `lockstep run`, from --image and /image. Unlike the server, it has a
 * person to tell, so a file that cannot be read is an error. */
#pragma once
#include "base/error.h"
#include "chat/images.h"

/* Starts as {0}. */
typedef struct {
    strbuf opened; /* of ls_image pointers */
    strbuf infos;  /* of their descriptions */
    size_t n_sent; /* the others wait for the next message */
    uint64_t secret;
} run_images;

/* `paths` is a list with commas, which a file's own name may have too. */
MUST_USE error_code run_images_add(run_images *images, ls_engine *engine, arena *mem,
                                   const char *paths, error_info *err);
/* The message, after the marks of the images that wait. */
str run_images_attach(const run_images *images, arena *mem, str text);
/* Likewise for a raw prompt. Pass `*tokens` to ls_free. */
MUST_USE error_code run_images_tokenize(const run_images *images, const ls_engine *engine,
                                        arena *mem, str text, ls_token **tokens, size_t *n_tokens,
                                        error_info *err);
chat_images run_images_marks(const run_images *images);
ls_image *const *run_images_list(const run_images *images);
void run_images_free(run_images *images); /* and leaves it ready for use */
