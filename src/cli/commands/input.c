/* input.c: libedit edits the lines. The history is never written to disk. */
#include "cli/commands/input.h"

#include <histedit.h>
#include <locale.h>

#include "base/log.h"
#include "base/os.h"
#include "cli/load/load.h"

enum { HISTORY_LINES = 1000, SILENCE_MS = 1000 };

struct input_editor {
    EditLine *line;
    History *history;
};

static const char *cue(__attribute__((unused)) EditLine *line) {
    return "> ";
}

error_code input_editor_create(arena *mem, input_editor **out, error_info *err) {
    input_editor *editor = arena_alloc(mem, 1, sizeof *editor);
    if (editor == NULL) {
        return error_memory(err);
    }
    /* Models read UTF-8, and in the C locale libedit drops all but ASCII. */
    setlocale(LC_CTYPE, "C.UTF-8");
    *editor = (input_editor){el_init("lockstep", stdin, stderr, stderr), history_init()};
    if (editor->line == NULL || editor->history == NULL) {
        input_editor_destroy(editor);
        return error_memory(err);
    }
    HistEvent event;
    history(editor->history, &event, H_SETSIZE, HISTORY_LINES);
    history(editor->history, &event, H_SETUNIQUE, 1);
    el_set(editor->line, EL_HIST, history, editor->history);
    el_set(editor->line, EL_PROMPT, cue);
    el_set(editor->line, EL_EDITOR, "emacs");
    el_set(editor->line, EL_SIGNAL, 1); /* a signal restores the terminal */
    static const char *const KEYS[][2] = {{"^I", "ed-insert"},
                                          {"^R", "em-inc-search-prev"},
                                          {"^W", "ed-delete-prev-word"},
                                          {"\\e[3~", "ed-delete-next-char"}};
    for (size_t i = 0; i < COUNT_OF(KEYS); i++) {
        el_set(editor->line, EL_BIND, KEYS[i][0], KEYS[i][1], NULL);
    }
    el_source(editor->line, NULL);
    *out = editor;
    return ERROR_NONE;
}

void input_editor_destroy(input_editor *editor) {
    if (editor != NULL && editor->line != NULL) {
        el_end(editor->line);
    }
    if (editor != NULL && editor->history != NULL) {
        history_end(editor->history);
    }
}

static void read_edited(input_editor *editor, strbuf *line) {
    int n_bytes = 0;
    fputc('\n', stderr);
    const char *text = el_gets(editor->line, &n_bytes);
    strbuf_add(line, str_from(text != NULL ? text : ""));
}

static void read_plain(strbuf *line) {
    for (int c = 0; c != '\n' && (c = getchar()) != EOF;) {
        strbuf_add_char(line, (char)c);
    }
}

bool input_read_line(input_editor *editor, strbuf *line) {
    strbuf_truncate(line, 0);
    if (editor != NULL) {
        read_edited(editor, line);
    } else {
        read_plain(line);
    }
    str text = strbuf_str(line);
    const bool has_line = text.len > 0 || line->failed;
    str_strip_suffix(&text, "\n");
    str_strip_suffix(&text, "\r");
    strbuf_truncate(line, text.len);
    if (editor != NULL && str_trim(text).len > 0) {
        history(editor->history, &(HistEvent){0}, H_ENTER, line->ptr);
    }
    return has_line;
}

/* An idle pipe cannot be told from a slow producer, whose text a time limit would lose. */
error_code input_read_all(arena *mem, str *out, error_info *err) {
    strbuf bytes = {0};
    error_code code = ERROR_NONE;
    bool has_warned = false;
    for (size_t n_before = SIZE_MAX; code == ERROR_NONE && bytes.len != n_before;) {
        if (!has_warned && !os_input_wait(SILENCE_MS)) {
            log_write(LOG_WARNING, "waiting for the end of standard input, which goes before the "
                                   "prompt; if none is meant, add </dev/null");
            has_warned = true;
        }
        n_before = bytes.len;
        code = os_input_read(&bytes, err);
    }
    if (code == ERROR_NONE) {
        code = load_decode(mem, "standard input", strbuf_str(&bytes), out, err);
    }
    strbuf_free(&bytes);
    return code;
}
