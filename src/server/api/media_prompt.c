/* media_prompt.c: cuts the text at its markers, and lets the engine tokenize the parts. */
#include "server/api/media_prompt.h"

#include "engine/status.h"
#include "server/api/images.h"

/* Clients that do not ask /props for the marker write this one. */
#define FIXED_MARKER "<__media__>"

static error_code open_image(api_request *req, value data, ls_image **out, error_info *err) {
    attachment file;
    if (data.kind != VALUE_STRING) {
        return error_set(err, ERROR_INPUT, "expected a string, not %s", value_kind_name(data));
    }
    TRY(attachment_read(req->mem, data.string, STR(""), &file, err));
    return file.bytes.ptr != NULL
               ? images_open_file(req, file.bytes, out, err)
               : error_set(err, ERROR_INPUT, "it is an address, and nothing is fetched");
}

/* `parts` has room for one more than there are images. */
static error_code cut_text(const api_request *req, str text, size_t n_images, ls_prompt_part *parts,
                           error_info *err) {
    const str own = str_from(req->media_marker);
    const str marker = str_find(text, own, 0) != SIZE_MAX ? own : STR(FIXED_MARKER);
    size_t n_markers = 0;
    for (size_t begin = 0;; n_markers++) {
        const size_t end = size_min(str_find(text, marker, begin), text.len);
        parts[size_min(n_markers, n_images)].text = (ls_text){text.ptr + begin, end - begin};
        if (end == text.len) {
            break;
        }
        begin = end + marker.len;
    }
    return n_markers == n_images
               ? ERROR_NONE
               : error_set(err, ERROR_INPUT,
                           "'multimodal_data' has %zu images, but 'prompt_string' has %zu markers; "
                           "write the 'media_marker' of /props for each",
                           n_images, n_markers);
}

static error_code check_count(const api_request *req, size_t n_more, error_info *err) {
    if (!images_are_seen(req)) {
        return error_set(err, ERROR_UNSUPPORTED,
                         "'multimodal_data' is not supported: " IMAGES_NO_ENCODER);
    }
    size_t n_images = n_more;
    for (const held_image *held = req->images; held != NULL; held = held->next) {
        n_images++;
    }
    return n_images > IMAGES_MAX_COUNT
               ? error_set(err, ERROR_LIMIT, "'multimodal_data' exceeds the limit of %d images",
                           IMAGES_MAX_COUNT)
               : ERROR_NONE;
}

error_code media_prompt_read(api_request *req, str text, value files, generation_prompt *out,
                             error_info *err) {
    const size_t n_images = value_count(files);
    TRY(check_count(req, n_images, err));
    ls_prompt_part *parts = arena_alloc(req->mem, n_images + 1, sizeof *parts);
    ls_image **images = arena_alloc(req->mem, n_images, sizeof *images);
    if (parts == NULL || images == NULL) {
        return error_memory(err);
    }
    TRY(cut_text(req, text, n_images, parts, err));
    for (size_t i = 0; i < n_images; i++) {
        const error_code code = open_image(req, value_at(files, i), &images[i], err);
        if (code != ERROR_NONE) {
            return error_wrap(err, code, "multimodal_data[%zu]", i);
        }
        parts[i].image = images[i];
    }
    ls_token *ids = NULL;
    size_t n_ids = 0;
    ls_error error;
    const ls_status status =
        ls_tokenize_parts(req->served->engine, parts, n_images + 1, &ids, &n_ids, &error);
    if (status != LS_OK) {
        return error_set(err, engine_failure_code(status), "%s", error.message);
    }
    *out = (generation_prompt){arena_copy(req->mem, ids, n_ids * sizeof *ids), n_ids, images,
                               n_images};
    ls_free(ids);
    return out->ids != NULL ? ERROR_NONE : error_memory(err);
}
