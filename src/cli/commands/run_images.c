/* run_images.c: reads the files, and keeps their images for as long as the chat. */
#include "cli/commands/run_images.h"

#include "base/os.h"
#include "engine/status.h"
#include "image/image.h"

static size_t count_images(const run_images *images) {
    return images->infos.len / sizeof(ls_image_info *);
}

/* It is decoded here, so that damage is told with the file's name and ends no chat. */
static error_code open_file(ls_engine *engine, str file, ls_image **out, error_info *err) {
    image picture = {0};
    TRY(image_decode(file, &picture, err));
    image_free(&picture);
    ls_error error;
    return ls_image_open(engine, file.ptr, file.len, out, &error) == LS_OK
               ? ERROR_NONE
               : error_set(err, ERROR_INPUT, "%s", error.message);
}

static error_code add_file(run_images *images, ls_engine *engine, arena *mem, const char *path,
                           error_info *err) {
    str file = {0};
    ls_image *opened = NULL;
    TRY(os_read_whole(mem, path, &file, err));
    const error_code code = open_file(engine, file, &opened, err);
    if (code != ERROR_NONE) {
        return error_wrap(err, code, "%s", path);
    }
    const ls_image_info *info = ls_image_describe(opened);
    strbuf_add(&images->opened, (str){(const char *)&opened, sizeof opened});
    if (images->opened.failed) {
        ls_image_release(opened);
        return error_memory(err);
    }
    strbuf_add(&images->infos, (str){(const char *)&info, sizeof info});
    return images->infos.failed ? error_memory(err) : ERROR_NONE;
}

error_code run_images_add(run_images *images, ls_engine *engine, arena *mem, const char *paths,
                          error_info *err) {
    if (!ls_engine_describe(engine)->sees_images) {
        return error_set(err, ERROR_INPUT,
                         "this model takes only text; if it has an image encoder, name that with "
                         "--mmproj");
    }
    images->secret = count_images(images) == 0 ? os_random_seed() : images->secret;
    for (const char *begin = paths, *end = paths;; end++) {
        end += strcspn(end, ",");
        const char *path = arena_copy(mem, begin, (size_t)(end - begin));
        if (path == NULL) {
            return error_memory(err);
        }
        if (*end == '\0') {
            return add_file(images, engine, mem, path, err);
        }
        if (os_path_kind_of(path) == OS_PATH_FILE) {
            TRY(add_file(images, engine, mem, path, err));
            begin = end + 1;
        }
    }
}

str run_images_attach(const run_images *images, arena *mem, str text) {
    const chat_images marks = run_images_marks(images);
    const size_t n_mark_bytes = (marks.n_images - images->n_sent) * CHAT_IMAGE_MARK_BYTES;
    char *whole = arena_alloc(mem, n_mark_bytes + text.len, 1);
    if (whole == NULL) {
        return text;
    }
    for (size_t i = images->n_sent; i < marks.n_images; i++) {
        const str mark = chat_image_mark(&marks, i, mem);
        memcpy(whole + (i - images->n_sent) * CHAT_IMAGE_MARK_BYTES, mark.ptr, mark.len);
    }
    memcpy(whole + n_mark_bytes, text.ptr, text.len);
    return (str){whole, n_mark_bytes + text.len};
}

error_code run_images_tokenize(const run_images *images, const ls_engine *engine, arena *mem,
                               str text, ls_token **tokens, size_t *n_tokens, error_info *err) {
    const size_t n_waiting = count_images(images) - images->n_sent;
    ls_prompt_part *parts = arena_alloc(mem, n_waiting + 1, sizeof *parts);
    if (parts == NULL) {
        return error_memory(err);
    }
    for (size_t i = 0; i < n_waiting; i++) {
        parts[i] = (ls_prompt_part){{"", 0}, run_images_list(images)[images->n_sent + i]};
    }
    parts[n_waiting].text = (ls_text){text.ptr, text.len};
    ls_error error;
    const ls_status status =
        ls_tokenize_parts(engine, parts, n_waiting + 1, tokens, n_tokens, &error);
    return status == LS_OK ? ERROR_NONE
                           : error_set(err, engine_failure_code(status), "%s", error.message);
}

chat_images run_images_marks(const run_images *images) {
    return (chat_images){images->secret, (const void *)images->infos.ptr, count_images(images)};
}

ls_image *const *run_images_list(const run_images *images) {
    return (const void *)images->opened.ptr;
}

void run_images_free(run_images *images) {
    for (size_t i = 0; i < images->opened.len / sizeof(ls_image *); i++) {
        ls_image_release(run_images_list(images)[i]);
    }
    strbuf_free(&images->opened);
    strbuf_free(&images->infos);
    *images = (run_images){0};
}
