/* images.c: a list of files, the limits on it, and the words of the notes. */
#include "server/api/images.h"

#include <stdio.h>

#include "base/os.h"
#include "engine/status.h"
#include "image/image.h"

#define NOTE                                                                                       \
    "[An image was here. It could not be read: %s. Tell the user so, and do not guess what it "    \
    "shows.]"
#define LEFT_OUT "old images were left out for room"
#define LEFT_OUT_NOTE "[An image was here. It has been left out to make room for newer ones.]"

/* A request may have IMAGES_MAX_COUNT shares, and an image takes one for each SHARE_PIXELS. A
 * damaged image has the prompt rendered again. */
enum { SHARE_PIXELS = 1 << 22, MAX_DAMAGED = 32 };

struct request_image {
    str type, file;
    size_t n_shares;
    ls_image *opened; /* NULL once it is lost */
    str note;
    request_image *next;
};

bool images_are_seen(const api_request *req) {
    return ls_engine_describe(req->served->engine)->sees_images;
}

static str or_empty(const char *text) {
    return str_from(text != NULL ? text : "");
}

/* The header's list is divided by commas, so it gets the cause up to its first. */
static void name_loss(api_request *req, str type, const char *cause) {
    char what[API_DROPPED_BYTES];
    snprintf(what, sizeof what, images_are_seen(req) ? "content %.*s (%.*s)" : "content %.*s",
             STR_ARG(type), (int)strcspn(cause, ","), cause);
    api_request_note_loss(req, what);
}

str images_lose(api_request *req, str type, const char *cause) {
    name_loss(req, type, cause);
    return or_empty(arena_printf(req->mem, NOTE, cause));
}

static str leave_out(api_request *req, str type) {
    name_loss(req, type, LEFT_OUT);
    return STR(LEFT_OUT_NOTE);
}

error_code images_add(image_list *images, str type, const attachment *file, str *note,
                      error_info *err) {
    api_request *req = images->req;
    *note = !images_are_seen(req) ? images_lose(req, type, IMAGES_NO_ENCODER)
            : file->is_left_out   ? leave_out(req, type)
            : file->bytes.ptr == NULL
                ? images_lose(req, type, "it was not sent as data, and nothing is fetched")
                : (str){0};
    if (note->ptr != NULL) {
        return ERROR_NONE;
    }
    image_info info;
    const error_code code = image_probe(file->bytes, &info, err);
    if (code != ERROR_NONE) {
        *note = images_lose(req, type, err->message);
        return code == ERROR_MEMORY ? code : ERROR_NONE;
    }
    request_image *added = arena_alloc(req->mem, 1, sizeof *added);
    if (added == NULL) {
        return error_memory(err);
    }
    *added = (request_image){type, file->bytes,
                             .n_shares = size_div_up(info.width * info.height, SHARE_PIXELS)};
    *(images->last != NULL ? &images->last->next : &images->first) = added;
    images->last = added;
    images->n_images++;
    return ERROR_NONE;
}

static error_code code_of(ls_status status, const ls_error *error, error_info *err) {
    return status == LS_OK
               ? ERROR_NONE
               : error_set(err,
                           status == LS_ERROR_IMAGE ? ERROR_INPUT : engine_failure_code(status),
                           "%s", error->message);
}

error_code images_open_file(api_request *req, str file, ls_image **out, error_info *err) {
    held_image *held = arena_alloc(req->mem, 1, sizeof *held);
    if (held == NULL) {
        return error_memory(err);
    }
    ls_error error;
    TRY(code_of(ls_image_open(req->served->engine, file.ptr, file.len, out, &error), &error, err));
    *held = (held_image){*out, req->images};
    req->images = held;
    return ERROR_NONE;
}

/* Images are divided, from the first on, into stretches of half the limit, and the last two stay.
 * So the prompt's start changes only once in a stretch. */
static size_t count_left_out(const image_list *images) {
    size_t begins[2] = {0, 0};
    size_t n_shares = 0;
    for (size_t i = 0; i < images->n_images; i++) {
        n_shares += images->all[i]->n_shares;
        if (n_shares > IMAGES_MAX_COUNT / 2) {
            begins[0] = begins[1];
            begins[1] = i;
            n_shares = images->all[i]->n_shares;
        }
    }
    return begins[0];
}

static void list_shown(image_list *images) {
    images->n_shown = 0;
    for (size_t i = images->n_left_out; i < images->n_images; i++) {
        ls_image *opened = images->all[i]->opened;
        images->infos[i - images->n_left_out] = opened != NULL ? ls_image_describe(opened) : NULL;
        images->shown[images->n_shown] = opened;
        images->n_shown += opened != NULL;
    }
}

static void lose(const image_list *images, request_image *lost, const char *cause) {
    lost->opened = NULL;
    lost->note = images_lose(images->req, lost->type, cause);
}

error_code images_open(image_list *images, error_info *err) {
    api_request *req = images->req;
    images->all = arena_alloc(req->mem, images->n_images, sizeof *images->all);
    images->infos = arena_alloc(req->mem, images->n_images, sizeof *images->infos);
    images->shown = arena_alloc(req->mem, images->n_images + 1, sizeof *images->shown);
    if (arena_failed(req->mem)) {
        return error_memory(err);
    }
    size_t n_listed = 0;
    for (request_image *each = images->first; each != NULL; each = each->next) {
        images->all[n_listed++] = each;
    }
    images->n_left_out = count_left_out(images);
    for (size_t i = 0; i < images->n_left_out; i++) {
        images->all[i]->note = leave_out(req, images->all[i]->type);
    }
    for (size_t i = images->n_left_out; i < images->n_images; i++) {
        request_image *each = images->all[i];
        const error_code code = images_open_file(req, each->file, &each->opened, err);
        if (code == ERROR_INPUT) {
            lose(images, each, err->message);
        } else {
            TRY(code);
        }
    }
    images->marks =
        (chat_images){os_random_seed(), images->infos, images->n_images - images->n_left_out};
    list_shown(images);
    return ERROR_NONE;
}

str images_text(const image_list *images, size_t index) {
    return images_is_shown(images, index)
               ? chat_image_mark(&images->marks, index - images->n_left_out, images->req->mem)
               : images->all[index]->note;
}

bool images_is_shown(const image_list *images, size_t index) {
    return images->all[index]->opened != NULL;
}

static void lose_damaged(image_list *images, const ls_image *damaged, const char *cause) {
    size_t i = images->n_left_out;
    while (images->all[i]->opened != damaged) {
        i++;
    }
    lose(images, images->all[i], cause);
    images->n_damaged++;
    for (; images->n_damaged == MAX_DAMAGED && i < images->n_images; i++) {
        if (images->all[i]->opened != NULL) {
            lose(images, images->all[i], "too many images before it are damaged");
        }
    }
    list_shown(images);
}

error_code images_check(image_list *images, const chat_turn *turn, bool *has_lost,
                        error_info *err) {
    const served_model *served = images->req->served;
    *has_lost = false;
    if (images->n_shown == 0 || turn->n_tokens >= served->defaults.context_tokens) {
        return ERROR_NONE;
    }
    const ls_request_options options = {.prompt = turn->tokens,
                                        .n_prompt = turn->n_tokens,
                                        .scope = images->req->who.scope,
                                        .images = images->shown,
                                        .n_images = images->n_shown};
    size_t damaged = 0;
    ls_error error;
    const ls_status status = ls_images_check(served->engine, &options, &damaged, &error);
    *has_lost = status == LS_ERROR_IMAGE;
    if (*has_lost) {
        lose_damaged(images, images->shown[damaged], error.message);
    }
    return *has_lost ? ERROR_NONE : code_of(status, &error, err);
}

error_code images_count_tokens(const api_request *req, str url, size_t *n_tokens, error_info *err) {
    if (!images_are_seen(req)) {
        return ERROR_NONE;
    }
    arena *mem = arena_create();
    attachment file = {0};
    const error_code code =
        mem != NULL ? attachment_read(mem, url, STR(""), &file, err) : error_memory(err);
    ls_image *opened = NULL;
    if (code == ERROR_NONE && file.bytes.len > 0 &&
        ls_image_open(req->served->engine, file.bytes.ptr, file.bytes.len, &opened, NULL) ==
            LS_OK) {
        *n_tokens += ls_image_describe(opened)->n_tokens;
        ls_image_release(opened);
    }
    arena_destroy(mem);
    return code == ERROR_MEMORY ? code : ERROR_NONE;
}
