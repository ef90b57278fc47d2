/* content.c: which blocks hold text, and the notes that stand for the others. */
#include "server/content.h"

#include "server/fields.h"

#define NOTE(what) "[" what " was here. It could not be read: this model takes only text.]"

static const struct {
    const char *type;
    const char *text_field; /* or NULL */
    const char *note;
} blocks[] = {
    {"text", "text", NULL},
    {"input_text", "text", NULL},
    {"output_text", "text", NULL},
    {"refusal", "refusal", NULL},
    {"image", NULL, NOTE("An image")},
    {"image_url", NULL, NOTE("An image")},
    {"input_image", NULL, NOTE("An image")},
    {"document", NULL, NOTE("A document")},
    {"file", NULL, NOTE("A document")},
    {"input_file", NULL, NOTE("A document")},
    {"input_audio", NULL, NOTE("A recording")},
    {"audio_url", NULL, NOTE("A recording")},
    {"input_video", NULL, NOTE("A video")},
    {"video_url", NULL, NOTE("A video")},
};

error_code content_each(dialog *d, value owner, const char *name, content_reader *read,
                        void *context, error_info *err) {
    const value content = value_get(owner, name);
    if (content.kind == VALUE_STRING) {
        return read(d, OBJECT(d->c->mem, {"type", value_text("text")}, {"text", content}), context,
                    err);
    }
    if (value_is_set(content) && content.kind != VALUE_LIST) {
        return field_mismatch(err, name, "a string or an array", content);
    }
    for (size_t i = 0; i < value_count(content); i++) {
        const value block = value_at(content, i);
        const error_code code =
            block.kind == VALUE_DICT ? read(d, block, context, err) : field_not_object(err, block);
        if (code != ERROR_NONE) {
            return error_wrap(err, code, "%s[%zu]", name, i);
        }
    }
    return ERROR_NONE;
}

error_code content_add_block(dialog *d, value block, void *context, error_info *err) {
    (void)context;
    str type = STR("text");
    TRY(field_text(block, "type", &type, err));
    const value source = value_get(block, "source");
    if (str_is(type, "document") && value_is_text(value_get(source, "type"), "text")) {
        return content_add(d, source, "data", err);
    }
    if (str_is(type, "document") && value_is_text(value_get(source, "type"), "content")) {
        return content_add(d, source, "content", err);
    }
    if (str_is(type, "search_result")) {
        TRY(content_add(d, block, "title", err));
        TRY(content_add(d, block, "source", err));
    }
    if (str_is(type, "search_result") || str_is(type, "compaction")) {
        return content_add(d, block, "content", err);
    }
    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        if (str_is(type, blocks[i].type)) {
            str text = blocks[i].note != NULL ? str_from(blocks[i].note) : STR("");
            if (blocks[i].text_field != NULL) {
                TRY(field_required_text(block, blocks[i].text_field, &text, err));
            }
            dialog_add_text(d, text);
            return ERROR_NONE;
        }
    }
    /* A note in the model's own turns would teach it to write such notes. */
    if (!dialog_is_in(d, "assistant")) {
        dialog_add_text(d, STR(NOTE("An attachment")));
    }
    return ERROR_NONE;
}

error_code content_add(dialog *d, value owner, const char *name, error_info *err) {
    return content_each(d, owner, name, content_add_block, NULL, err);
}
