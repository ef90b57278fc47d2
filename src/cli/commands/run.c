/* run.c: `lockstep run`: one reply, or a chat with a line of standard input for each turn. */
#include "base/log.h"
#include "base/os.h"
#include "cli/commands/commands.h"
#include "cli/commands/input.h"
#include "cli/commands/request.h"
#include "cli/commands/run_images.h"
#include "cli/load/load.h"
#include "engine/introspect.h"
#include "server/api/info.h"
#include "server/generate/usage.h"
#include "tokenizer/markers.h"

#define HELP                                                                                       \
    "/help   Show this\n"                                                                          \
    "/clear  Start a new chat\n"                                                                   \
    "/image  Add the image file whose path follows to the next message\n"                          \
    "/exit   Quit, as does Ctrl-D\n"                                                               \
    "Ctrl-C stops a reply. Up and Down recall earlier lines, and Ctrl-R searches them.\n"

enum { TURN_BYTES = 2 * sizeof(chat_message) };

typedef struct {
    arena *mem;
    const flags *f;
    chat_setup chat;
    ls_engine *engine;
    chat_template *tmpl; /* NULL for raw completions */
    ls_request_options defaults;
    strbuf history; /* of chat_message: the system's, if any, then two for each turn */
    run_images images;
    strbuf reply;
    ls_finish finish;
} session;

static error_code remember(session *s, const char *role, str content, error_info *err) {
    const chat_message message = {.role = str_from(role),
                                  .content = value_str_copy(s->mem, content).string};
    strbuf_add(&s->history, (str){(const char *)&message, sizeof message});
    return s->history.failed || arena_failed(s->mem) ? error_memory(err) : ERROR_NONE;
}

static size_t system_bytes(const session *s) {
    return s->f->system_prompt != NULL ? sizeof(chat_message) : 0;
}

static size_t count_turns(const session *s) {
    return (s->history.len - system_bytes(s)) / TURN_BYTES;
}

/* Removes the oldest turns from `history`, which is the session's or a copy. */
static void drop_turns(const session *s, size_t n_turns, strbuf *history) {
    if (n_turns > 0) {
        const size_t begin = system_bytes(s), end = begin + n_turns * TURN_BYTES;
        memmove(history->ptr + begin, history->ptr + end, history->len - end);
        strbuf_truncate(history, history->len - (end - begin));
    }
}

static error_code tokenize_history(const session *s, size_t n_dropped, token_list *ids,
                                   error_info *err) {
    strbuf kept = {0};
    strbuf_add(&kept, strbuf_str(&s->history));
    arena *scratch = arena_create();
    error_code code = scratch == NULL || kept.failed ? error_memory(err) : ERROR_NONE;
    chat_prompt prompt;
    if (code == ERROR_NONE) {
        drop_turns(s, n_dropped, &kept);
        const chat_conversation conversation = {.messages = (const void *)kept.ptr,
                                                .n_messages = kept.len / sizeof(chat_message),
                                                .variables = s->chat.variables,
                                                .images = run_images_marks(&s->images),
                                                .add_generation_prompt = true};
        code = chat_render_adapted(s->tmpl, &conversation, scratch, &prompt, err);
    }
    if (code == ERROR_NONE) {
        ids->n_ids = 0;
        code = chat_tokenize(s->tmpl, &prompt, ids, err);
    }
    arena_destroy(scratch);
    strbuf_free(&kept);
    return code;
}

static error_code tokenize_raw(const session *s, str text, token_list *ids, error_info *err) {
    ls_token *tokens = NULL;
    size_t n_tokens = 0;
    TRY(run_images_tokenize(&s->images, s->engine, s->mem, text, &tokens, &n_tokens, err));
    const error_code code = token_list_append(ids, tokens, n_tokens, err);
    ls_free(tokens);
    return code;
}

/* Once the reply would lack room, old turns are left out until half the context is free. What
 * stays is then computed again, so that should not happen at every turn. */
static error_code tokenize_turn(session *s, str text, token_list *ids, size_t *n_dropped,
                                error_info *err) {
    if (s->tmpl == NULL) {
        return tokenize_raw(s, text, ids, err);
    }
    TRY(remember(s, "user", run_images_attach(&s->images, s->mem, text), err));
    TRY(tokenize_history(s, 0, ids, err));
    const size_t context_tokens = info_usable_context(s->engine);
    if (ids->n_ids + size_min(s->defaults.max_tokens, context_tokens / 4) < context_tokens) {
        return ERROR_NONE;
    }
    while (ids->n_ids > context_tokens / 2 && *n_dropped < count_turns(s)) {
        TRY(tokenize_history(s, ++*n_dropped, ids, err));
    }
    if (*n_dropped > 0 && ids->n_ids < context_tokens) {
        log_write(LOG_WARNING,
                  "the context is full, so the chat forgets the oldest %zu of %zu turns",
                  *n_dropped, count_turns(s));
    }
    return ERROR_NONE;
}

static bool print_event(void *context, const ls_event *event) {
    session *s = context;
    if (event != NULL && event->text.n_bytes > 0) {
        fwrite(event->text.bytes, 1, event->text.n_bytes, stdout);
        fflush(stdout);
        strbuf_add(&s->reply, (str){event->text.bytes, event->text.n_bytes});
    }
    if (event != NULL) {
        s->finish = event->finish;
    }
    return !os_signal_take(false) && !ferror(stdout);
}

static void log_reply(const session *s, const ls_usage *usage) {
    if (s->finish == LS_FINISH_CONTEXT) {
        log_write(LOG_WARNING, "the reply was cut short, because the context is full");
    }
    strbuf summary = {0};
    usage_summarize(usage, &summary);
    log_write(LOG_INFO, "%s", strbuf_str(&summary).ptr);
    strbuf_free(&summary);
}

/* Ctrl-C ends the reply. Between replies it ends the program. */
static error_code generate(session *s, const token_list *ids, error_info *err) {
    ls_request_options options = s->defaults;
    options.prompt = ids->ids;
    options.n_prompt = ids->n_ids;
    options.images = run_images_list(&s->images);
    options.n_images = run_images_marks(&s->images).n_images;
    strbuf_truncate(&s->reply, 0);
    ls_usage usage;
    TRY(os_signal_set(OS_SIGNAL_INTERRUPT, OS_SIGNAL_RECORD, err));
    const error_code code = request_run(s->engine, &options, print_event, s, &usage, err);
    TRY(os_signal_set(OS_SIGNAL_INTERRUPT, OS_SIGNAL_DEFAULT, err));
    os_signal_take(false);
    TRY(code);
    putchar('\n');
    fflush(stdout);
    log_reply(s, &usage);
    return s->reply.failed ? error_memory(err) : ERROR_NONE;
}

/* A turn that fails leaves the history as it was. */
static error_code take_turn(session *s, str text, error_info *err) {
    const size_t history_bytes = s->history.len;
    token_list ids = {0};
    size_t n_dropped = 0;
    error_code code = tokenize_turn(s, text, &ids, &n_dropped, err);
    if (code == ERROR_NONE) {
        code = generate(s, &ids, err);
    }
    token_list_free(&ids);
    s->images.n_sent = run_images_marks(&s->images).n_images;
    if (code != ERROR_NONE) {
        strbuf_truncate(&s->history, history_bytes);
        return code;
    }
    drop_turns(s, n_dropped, &s->history);
    return s->tmpl != NULL ? remember(s, "assistant", strbuf_str(&s->reply), err) : ERROR_NONE;
}

/* A terminal puts quotes around the path of a file that is dropped on it. */
static void take_image(session *s, str path) {
    const bool is_quoted = path.len > 1 && (path.ptr[0] == '\'' || path.ptr[0] == '"') &&
                           path.ptr[path.len - 1] == path.ptr[0];
    const char *plain = arena_copy(s->mem, path.ptr + is_quoted, path.len - 2 * (size_t)is_quoted);
    error_info err;
    if (plain != NULL && run_images_add(&s->images, s->engine, s->mem, plain, &err) != ERROR_NONE) {
        log_write(LOG_ERROR, "%s", err.message);
    }
}

/* Other words after a slash are for the model, as a path or Qwen's /no_think is. */
static error_code take_typed_line(session *s, str text, error_info *err) {
    str rest = str_trim(text);
    if (str_strip_prefix(&rest, "/image ")) {
        take_image(s, str_trim(rest));
    } else if (str_is(str_trim(text), "/help")) {
        fputs(HELP, stderr);
    } else if (str_is(str_trim(text), "/clear")) {
        drop_turns(s, count_turns(s), &s->history);
        run_images_free(&s->images);
        fputs("This is a new chat.\n", stderr);
    } else {
        const error_code code = take_turn(s, text, err);
        if (code != ERROR_LIMIT) {
            return code;
        }
        log_write(LOG_ERROR, "%s", err->message); /* a person can try a shorter message */
    }
    return ERROR_NONE;
}

static error_code converse(session *s, error_info *err) {
    input_editor *editor = NULL;
    if (os_is_terminal(OS_STDIN)) {
        TRY(input_editor_create(s->mem, &editor, err));
        fputs("Type a message, or /help. Ctrl-C stops a reply, and Ctrl-D quits.\n", stderr);
    }
    strbuf line = {0};
    error_code code = ERROR_NONE;
    while (code == ERROR_NONE && input_read_line(editor, &line)) {
        str text = strbuf_str(&line);
        str_strip_prefix(&text, "\xEF\xBB\xBF");
        if (line.failed) {
            code = error_memory(err);
        } else if (editor != NULL && str_is(str_trim(text), "/exit")) {
            break;
        } else if (str_trim(text).len > 0) {
            code = editor != NULL ? take_typed_line(s, text, err) : take_turn(s, text, err);
        }
    }
    fputs(editor != NULL ? "\n" : "", stderr);
    input_editor_destroy(editor);
    strbuf_free(&line);
    return code;
}

/* What is piped in, a blank line, and the text of -p or -f. Absent without either flag. */
static error_code read_prompt(arena *mem, const flags *f, str *out, error_info *err) {
    *out = f->prompt != NULL ? str_from(f->prompt) : (str){0};
    if (f->prompt_file != NULL) {
        TRY(load_text(mem, f->prompt_file, out, err));
    }
    if (out->ptr == NULL || os_is_terminal(OS_STDIN)) {
        return ERROR_NONE;
    }
    str piped;
    TRY(input_read_all(mem, &piped, err));
    const bool is_same = f->prompt_file != NULL && str_equal(piped, *out); /* -f /dev/stdin <FILE */
    if (str_trim(piped).len == 0 || is_same) {
        return ERROR_NONE;
    }
    const char *gap = out->len == 0 ? "" : str_ends_with(piped, STR("\n")) ? "\n" : "\n\n";
    const char *whole = arena_printf(mem, "%s%s%s", piped.ptr, gap, out->ptr);
    if (whole == NULL) {
        return error_memory(err);
    }
    *out = str_from(whole);
    return ERROR_NONE;
}

static error_code run(session *s, error_info *err) {
    const flags *f = s->f;
    str prompt;
    TRY(read_prompt(s->mem, f, &prompt, err));
    TRY(load_chat(s->mem, f, &s->chat, err));
    flags engine_flags = *f;
    engine_flags.max_parallel = 1;
    TRY(load_engine(s->mem, &engine_flags, &s->engine, err));
    TRY(load_defaults(s->mem, f, s->engine, &s->defaults, err));

    const value own = value_get(engine_metadata(s->engine), "tokenizer.chat_template");
    if (!f->no_conversation && (s->chat.template_name != NULL || value_is_set(own))) {
        TRY(load_template(&s->chat, s->engine, &s->tmpl, err));
    } else if (!f->no_conversation && marker_shows_chat_model(engine_metadata(s->engine))) {
        return error_set(err, ERROR_INPUT,
                         "this is a chat model without its template; continue text as it is with "
                         "-no-cnv, or chat with " CHAT_TEMPLATE_ADVICE);
    }
    if (f->system_prompt != NULL) {
        if (s->tmpl == NULL) {
            return error_set(err, ERROR_INPUT, "a system prompt needs a chat template");
        }
        TRY(remember(s, "system", str_from(f->system_prompt), err));
    }
    if (f->image_files != NULL) {
        TRY(run_images_add(&s->images, s->engine, s->mem, f->image_files, err));
    }
    return prompt.ptr != NULL ? take_turn(s, prompt, err) : converse(s, err);
}

error_code run_main(arena *mem, const flags *f, error_info *err) {
    if (f->prompt != NULL && f->prompt_file != NULL) {
        return error_set(err, ERROR_INPUT, "give the prompt with -p or with -f, not both");
    }
    session s = {.mem = mem, .f = f};
    const error_code code = run(&s, err);
    strbuf_free(&s.history);
    strbuf_free(&s.reply);
    run_images_free(&s.images);
    chat_template_destroy(s.tmpl);
    ls_engine_close(s.engine);
    return code;
}
