/* protocol.c: Anthropic's Messages: its errors, and the tools that its clients run. */
#include "server/api/anthropic/messages.h"
#include "server/api/client_tool_schema.h"
#include "server/api/client_tools.h"
#include "server/fields.h"
#include "server/routes.h"

/* clang-format off */
#define FILE_COMMANDS Q("view") "," Q("create") "," Q("str_replace") "," Q("insert")
#define FILE_KEYS(more_commands) \
    KEY("command", ONE_OF(FILE_COMMANDS more_commands), "What to do") "," \
    KEY("path", STRING, "The file or folder") "," \
    KEY("view_range", LIST_OF(INTEGER), "For view: the first and the last line, from 1; -1 is the end") "," \
    KEY("file_text", STRING, "For create: all of the file") "," \
    KEY("old_str", STRING, "For str_replace: text that the file holds exactly once, white space included") "," \
    KEY("insert_line", INTEGER, "For insert: the line after which the text goes; 0 is the start")
#define NEW_STR KEY("new_str", STRING, "For str_replace: the text that replaces old_str")
#define NEW_STR_OR_INSERT KEY("new_str", STRING, "For str_replace and insert: the new text")
#define INSERT_TEXT KEY("insert_text", STRING, "For insert: the new text")

#define EDITOR \
    "Reads and edits text files. view shows a file with line numbers, or lists a folder. create " \
    "writes a whole file. str_replace changes one passage. insert adds lines."
#define UNDO " undo_edit takes back the last change to a file."
#define EDITOR_SCHEMA(keys) SCHEMA(Q("command") "," Q("path"), keys)

static const client_tool_row TOOLS[] = {
    {"bash_",
     "Runs a command in bash and gives its output. The working folder and variables last from one "
     "call to the next. A command cannot ask for input.",
     SCHEMA("", KEY("command", STRING, "The command line; needed unless restart is true") ","
                KEY("restart", BOOLEAN, "True starts a new shell"))},
    {"text_editor_20241022", EDITOR UNDO,
     EDITOR_SCHEMA(FILE_KEYS("," Q("undo_edit")) "," NEW_STR_OR_INSERT)},
    {"text_editor_20250124", EDITOR UNDO,
     EDITOR_SCHEMA(FILE_KEYS("," Q("undo_edit")) "," NEW_STR_OR_INSERT)},
    {"text_editor_20250429", EDITOR,
     EDITOR_SCHEMA(FILE_KEYS("") "," NEW_STR_OR_INSERT)},
    {"text_editor_", EDITOR,
     EDITOR_SCHEMA(FILE_KEYS("") "," NEW_STR "," INSERT_TEXT)},
    {"memory_",
     "Keeps your notes, in files under /memories that outlast this conversation. View that folder "
     "before you start on a task, and write down what you will need later. Every command takes "
     "path, except rename.",
     SCHEMA(Q("command"), FILE_KEYS("," Q("delete") "," Q("rename")) "," NEW_STR "," INSERT_TEXT ","
            KEY("old_path", STRING, "For rename: the present name") ","
            KEY("new_path", STRING, "For rename: the new name"))},
    {"wait_",
     "Waits for the result of a tool that is still running. Call it when nothing else is left to do.",
     SCHEMA("", KEY("timeout_seconds", INTEGER, "Stop waiting after this long"))},
};
/* clang-format on */

static value describe_error(arena *mem, const api_error *error) {
    static const char *const TYPES[FAULT_COUNT] = {
        [FAULT_NOT_FOUND] = "not_found_error",
        [FAULT_UNAVAILABLE] = "overloaded_error",
        [FAULT_SERVER] = "api_error",
        [FAULT_NO_KEY] = "authentication_error",
        [FAULT_FORBIDDEN] = "permission_error",
        [FAULT_TIMEOUT] = "timeout_error",
        [FAULT_BODY_SIZE] = "request_too_large",
        [FAULT_HEAD_SIZE] = "request_too_large",
    };
    const char *type = TYPES[error->fault] != NULL ? TYPES[error->fault] : "invalid_request_error";
    const value details =
        OBJECT(mem, {"type", value_text(type)}, {"message", value_text(error->message)});
    return OBJECT(mem, {"type", value_text("error")}, {"error", details});
}

static void explain_length(size_t n_prompt_tokens, size_t context_tokens, error_info *err) {
    error_format(err, "prompt is too long: %zu tokens > %zu maximum", n_prompt_tokens,
                 size_min(context_tokens, n_prompt_tokens - 1));
}

const protocol anthropic_protocol = {
    .describe_error = describe_error,
    .explain_length = explain_length,
    .names_events = true,
    .keep_alive = anthropic_keep_alive,
    .call_prefix = "toolu_",
    .has_blocks = true,
    .client_tools = TOOLS,
    .n_client_tools = COUNT_OF(TOOLS),
};
