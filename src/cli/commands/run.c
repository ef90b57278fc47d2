/* run.c: `lockstep run`: one reply, or a chat with a line of standard input for each turn. */
#include <errno.h>

#include "base/log.h"
#include "base/os.h"
#include "cli/commands/commands.h"
#include "cli/commands/request.h"
#include "cli/load/load.h"
#include "engine/introspect.h"
#include "server/generate/usage.h"
#include "tokenizer/markers.h"

typedef struct {
    arena *mem;
    const flags *f;
    chat_setup chat;
    ls_engine *engine;
    chat_template *tmpl; /* NULL for raw completions */
    ls_request_options defaults;
    strbuf history; /* of chat_message */
    strbuf reply;
    ls_finish finish;
} session;

static error_code remember(session *s, const char *role, str content, error_info *err) {
    const chat_message message = {.role = str_from(role),
                                  .content = value_str_copy(s->mem, content).string};
    strbuf_add(&s->history, (str){(const char *)&message, sizeof message});
    return s->history.failed || arena_failed(s->mem) ? error_memory(err) : ERROR_NONE;
}

static error_code tokenize_history(const session *s, token_list *ids, error_info *err) {
    const chat_conversation conversation = {.messages = (const void *)s->history.ptr,
                                            .n_messages = s->history.len / sizeof(chat_message),
                                            .variables = s->chat.variables,
                                            .add_generation_prompt = true};
    arena *scratch = arena_create();
    if (scratch == NULL) {
        return error_memory(err);
    }
    chat_prompt prompt;
    error_code code = chat_render_adapted(s->tmpl, &conversation, scratch, &prompt, err);
    if (code == ERROR_NONE) {
        code = chat_tokenize(s->tmpl, &prompt, ids, err);
    }
    arena_destroy(scratch);
    return code;
}

static error_code tokenize_turn(session *s, str text, token_list *ids, error_info *err) {
    if (s->tmpl == NULL) {
        const encode_options options = {.add_special = true, .parse_special = true};
        return tokenizer_encode(engine_tokenizer(s->engine), text, &options, ids, err);
    }
    TRY(remember(s, "user", text, err));
    return tokenize_history(s, ids, err);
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
    error_code code = tokenize_turn(s, text, &ids, err);
    if (code == ERROR_NONE) {
        code = generate(s, &ids, err);
    }
    token_list_free(&ids);
    if (code != ERROR_NONE) {
        strbuf_truncate(&s->history, history_bytes);
        return code;
    }
    return s->tmpl != NULL ? remember(s, "assistant", strbuf_str(&s->reply), err) : ERROR_NONE;
}

static bool read_line(strbuf *line) {
    strbuf_truncate(line, 0);
    int c = getchar();
    for (; c != EOF && c != '\n'; c = getchar()) {
        strbuf_add_char(line, (char)c);
    }
    if (str_ends_with(strbuf_str(line), STR("\r"))) {
        strbuf_truncate(line, line->len - 1);
    }
    return c != EOF || line->len > 0;
}

static error_code converse(session *s, error_info *err) {
    const bool is_terminal = os_is_terminal(OS_STDIN);
    const char *cue = is_terminal ? "\n> " : "";
    if (is_terminal) {
        fputs("Type a message. Ctrl-C stops a reply, and Ctrl-D quits.\n", stderr);
    }
    strbuf line = {0};
    error_code code = ERROR_NONE;
    for (fputs(cue, stderr); code == ERROR_NONE && read_line(&line); fputs(cue, stderr)) {
        str text = strbuf_str(&line);
        str_strip_prefix(&text, "\xEF\xBB\xBF");
        if (line.failed) {
            code = error_memory(err);
        } else if (str_trim(text).len > 0) {
            code = take_turn(s, text, err);
        }
        if (is_terminal && code == ERROR_LIMIT) { /* a person can try a shorter message */
            log_write(LOG_ERROR, "%s", err->message);
            code = ERROR_NONE;
        }
    }
    fputs(is_terminal ? "\n" : "", stderr);
    strbuf_free(&line);
    return code;
}

static error_code read_piped(arena *mem, str *out, error_info *err) {
    strbuf bytes = {0};
    char block[1 << 14];
    while (!feof(stdin) && !ferror(stdin) && !bytes.failed) {
        strbuf_add(&bytes, (str){block, fread(block, 1, sizeof block, stdin)});
    }
    /* nohup leaves an input that cannot be read. */
    const error_code code =
        ferror(stdin) && errno != EBADF
            ? error_set(err, ERROR_IO, "cannot read standard input: %s", strerror(errno))
        : bytes.failed ? error_memory(err)
                       : load_decode(mem, "standard input", strbuf_str(&bytes), out, err);
    strbuf_free(&bytes);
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
    TRY(read_piped(mem, &piped, err));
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
    chat_template_destroy(s.tmpl);
    ls_engine_close(s.engine);
    return code;
}
