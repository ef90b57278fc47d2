/* content.c: which blocks hold text or an image, and the notes that stand for the others. */
#include "server/api/content.h"

#include "image/image.h"
#include "server/fields.h"

#define NOTE(what) "[" what " was here. It could not be read. Tell the user so.]"
#define PDF_NOTE(form)                                                                             \
    "[A PDF was here. It could not be read. Ask for " form ", and do not guess what it says.]"

/* A note in the model's own turns would teach it to write such notes. */
static void leave_note(chat_builder *builder, str type, const char *note) {
    chat_builder_note_loss(builder, "content", type);
    if (!chat_builder_is_in(builder, "assistant")) {
        chat_builder_add_text(builder, str_from(note));
    }
}

static void add_label(chat_builder *builder, const char *label, value text) {
    if (text.kind == VALUE_STRING && text.string.len > 0) {
        const char *line = arena_printf(builder->req->mem, "%s: %.*s", label, STR_ARG(text.string));
        chat_builder_add_text(builder, str_from(line != NULL ? line : ""));
    }
}

static void add_file_text(chat_builder *builder, str type, text_file file) {
    if (file.text.ptr == NULL) {
        leave_note(builder, type, NOTE("A document"));
        return;
    }
    if (file.bad_line > 0) {
        chat_builder_note_loss(builder, "bytes that are not UTF-8 in", type);
    }
    chat_builder_add_text(builder, file.text);
}

static void leave_pdf_note(chat_builder *builder, str type) {
    leave_note(builder, type,
               images_are_seen(builder->req)
                   ? PDF_NOTE("its pages as images, which a tool that reads files may give if it "
                              "is told which pages")
                   : PDF_NOTE("its text"));
}

static error_code add_image(chat_builder *builder, str type, const attachment *file,
                            error_info *err) {
    if (chat_builder_is_in(builder, "assistant")) {
        images_lose(builder->req, type, "a model reads no image in its own turn");
        return ERROR_NONE;
    }
    return chat_builder_add_image(builder, type, file, err);
}

/* `data` is undefined where the block only refers to a file. */
static error_code add_file(chat_builder *builder, str type, value data, str media_type,
                           error_info *err) {
    attachment file = {.media_type = media_type};
    if (data.kind == VALUE_STRING) {
        const error_code code =
            attachment_read(builder->req->mem, data.string, media_type, &file, err);
        if (code == ERROR_MEMORY || (code != ERROR_NONE && builder->is_in_newest)) {
            return code;
        }
    }
    if (file.is_left_out || image_probe(file.bytes, &(image_info){0}, err) == ERROR_NONE) {
        return add_image(builder, type, &file, err);
    }
    const text_file text = attachment_text(builder->req->mem, &file);
    if (text.text.ptr == NULL && image_format_name(file.bytes) != NULL) {
        return add_image(builder, type, &file, err);
    }
    if (attachment_is_pdf(&file)) {
        leave_pdf_note(builder, type);
    } else {
        add_file_text(builder, type, text);
    }
    return ERROR_NONE;
}

static value if_data_url(value url) {
    return fields_if(url.kind == VALUE_STRING && attachment_is_data_url(url.string), url);
}

typedef error_code block_reader(chat_builder *builder, str type, value block, error_info *err);

static error_code read_text(chat_builder *builder, str type, value block, error_info *err) {
    str text = {0};
    TRY(field_required_text(block, str_is(type, "refusal") ? "refusal" : "text", &text, err));
    chat_builder_add_text(builder, text);
    return ERROR_NONE;
}

/* OpenAI's. Chat Completions nests the fields in "file". */
static error_code read_file(chat_builder *builder, str type, value block, error_info *err) {
    TRY(field_dict(block, "file", &block, err));
    TRY(field_text(block, "file_data", &(str){0}, err));
    const value data = value_get(block, "file_data");
    add_label(builder, "File", value_get(block, "filename"));
    return add_file(builder, type,
                    value_is_set(data) ? data : if_data_url(value_get(block, "file_url")), STR(""),
                    err);
}

/* Anthropic's. */
static error_code read_document(chat_builder *builder, str type, value block, error_info *err) {
    value source = {0};
    str form = {0};
    str media_type = STR("");
    str data = {0};
    TRY(field_dict(block, "source", &source, err));
    TRY(field_text(source, "type", &form, err));
    TRY(field_text(source, "media_type", &media_type, err));
    add_label(builder, "File", value_get(block, "title"));
    add_label(builder, "Context", value_get(block, "context"));
    if (str_is(form, "content")) {
        return content_add(builder, source, "content", err);
    }
    if (!str_is(form, "text") && !str_is(form, "base64")) {
        return add_file(builder, type, if_data_url(value_get(source, "url")), media_type, err);
    }
    TRY(field_required_text(source, "data", &data, err));
    if (str_is(form, "base64")) {
        return add_file(builder, type, value_str(data), media_type, err);
    }
    add_file_text(builder, type, text_file_decode(builder->req->mem, data, false));
    return ERROR_NONE;
}

/* Some clients send every attachment as an image. */
static error_code add_image_data(chat_builder *builder, str type, value data, error_info *err) {
    const str text = data.kind == VALUE_STRING ? data.string : (str){0};
    if (attachment_is_text_url(text)) {
        return add_file(builder, type, data, STR(""), err);
    }
    attachment file = {0};
    const error_code code = text.ptr != NULL && images_are_seen(builder->req)
                                ? attachment_read(builder->req->mem, text, STR(""), &file, err)
                                : ERROR_NONE;
    if (code == ERROR_INPUT && !chat_builder_is_in(builder, "assistant")) {
        chat_builder_add_text(builder, images_lose(builder->req, type, err->message));
    } else if (attachment_is_pdf(&file) && image_format_name(file.bytes) == NULL) {
        leave_pdf_note(builder, type);
    } else {
        return code == ERROR_MEMORY ? code : add_image(builder, type, &file, err);
    }
    return ERROR_NONE;
}

/* OpenAI's two forms, Anthropic's two, and those of MCP and of Vercel's SDK. */
static error_code read_image(chat_builder *builder, str type, value block, error_info *err) {
    const value source = value_get(block, "source");
    const value places[] = {value_get(value_get(block, "image_url"), "url"),
                            value_get(block, "image_url"),
                            value_get(source, "data"),
                            value_get(source, "url"),
                            value_get(block, "data"),
                            value_get(block, "image")};
    size_t i = 0;
    while (i + 1 < COUNT_OF(places) && places[i].kind != VALUE_STRING) {
        i++;
    }
    return add_image_data(builder, type, places[i], err);
}

static error_code read_inner_content(chat_builder *builder, str type, value block,
                                     error_info *err) {
    if (str_is(type, "search_result")) {
        TRY(content_add(builder, block, "title", err));
        TRY(content_add(builder, block, "source", err));
    }
    return content_add(builder, block, "content", err);
}

static const struct {
    const char *type;
    block_reader *read; /* or NULL */
    const char *note;
} blocks[] = {
    {"text", read_text, NULL},
    {"input_text", read_text, NULL},
    {"output_text", read_text, NULL},
    {"refusal", read_text, NULL},
    {"file", read_file, NULL},
    {"input_file", read_file, NULL},
    {"document", read_document, NULL},
    {"search_result", read_inner_content, NULL},
    {"compaction", read_inner_content, NULL},
    {"image", read_image, NULL},
    {"image_url", read_image, NULL},
    {"input_image", read_image, NULL},
    {"computer_screenshot", read_image, NULL},
    {"input_audio", NULL, NOTE("A recording")},
    {"audio_url", NULL, NOTE("A recording")},
    {"input_video", NULL, NOTE("A video")},
    {"video_url", NULL, NOTE("A video")},
    {"container_upload", NULL, NOTE("A document")},
    {"browser_state", NULL, NOTE("An attachment")},
    {"encrypted_content", NULL, NOTE("An attachment")},
};

error_code content_each(chat_builder *builder, value owner, const char *name, content_reader *read,
                        void *context, error_info *err) {
    const value content = value_get(owner, name);
    if (content.kind == VALUE_STRING) {
        return read(builder,
                    OBJECT(builder->req->mem, {"type", value_text("text")}, {"text", content}),
                    context, err);
    }
    if (value_is_set(content) && content.kind != VALUE_LIST) {
        return field_mismatch(err, name, "a string or an array", content);
    }
    for (size_t i = 0; i < value_count(content); i++) {
        const value block = value_at(content, i);
        const error_code code = block.kind == VALUE_DICT ? read(builder, block, context, err)
                                                         : field_not_object(err, block);
        if (code != ERROR_NONE) {
            return error_wrap(err, code, "%s[%zu]", name, i);
        }
    }
    return ERROR_NONE;
}

error_code content_add_block(chat_builder *builder, value block, void *context, error_info *err) {
    (void)context;
    str type = STR("text");
    TRY(field_text(block, "type", &type, err));
    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        if (str_is(type, blocks[i].type) && blocks[i].read != NULL) {
            return blocks[i].read(builder, type, block, err);
        }
        if (str_is(type, blocks[i].type)) {
            leave_note(builder, type, blocks[i].note);
            return ERROR_NONE;
        }
    }
    /* An assistant's message holds what other servers and their tools have added. */
    if (builder->is_in_newest && !chat_builder_is_in(builder, "assistant")) {
        return error_set(err, ERROR_INPUT, "unknown content type '%.*s'",
                         CHAT_BUILDER_NAME_ARG(type));
    }
    leave_note(builder, type, NOTE("An attachment"));
    return ERROR_NONE;
}

void content_note_field(chat_builder *builder, value owner, const char *name, const char *label) {
    const value given = value_get(owner, name);
    if (value_is_set(given) && !value_is_text(given, "")) {
        chat_builder_note_loss(builder, "field", str_from(label));
    }
}

error_code content_add_images(chat_builder *builder, value message, error_info *err) {
    value images = {0};
    TRY(field_list(message, "images", &images, err));
    for (size_t i = 0; i < value_count(images); i++) {
        TRY(add_image_data(builder, STR("images"), value_at(images, i), err));
    }
    return ERROR_NONE;
}

error_code content_add(chat_builder *builder, value owner, const char *name, error_info *err) {
    return content_each(builder, owner, name, content_add_block, NULL, err);
}
