/* client_tools.c: the arguments that clients expect, and words that explain them. */
#include "server/api/client_tools.h"

#include "server/fields.h"

/* clang-format off */
#define SCHEMA(required, properties) \
    "{\"type\":\"object\",\"properties\":{" properties "},\"required\":[" required "]}"
#define KEY(name, type, about) "\"" name "\":{" type ",\"description\":\"" about "\"}"
#define Q(word) "\"" word "\""
#define STRING "\"type\":\"string\""
#define INTEGER "\"type\":\"integer\""
#define BOOLEAN "\"type\":\"boolean\""
#define ONE_OF(words) STRING ",\"enum\":[" words "]"
#define LIST_OF(type) "\"type\":\"array\",\"items\":{" type "}"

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
#define TIMEOUT KEY("timeout_ms", INTEGER, "Give up after this many milliseconds")

#define EDITOR \
    "Reads and edits text files. view shows a file with line numbers, or lists a folder. create " \
    "writes a whole file. str_replace changes one passage. insert adds lines."
#define UNDO " undo_edit takes back the last change to a file."
#define EDITOR_SCHEMA(keys) SCHEMA(Q("command") "," Q("path"), keys)

/* A type that ends in '_' stands for all its versions. The first row that matches counts. */
static const struct {
    error_shape protocol;
    const char *type, *description, *schema;
} tools[] = {
    {SHAPE_ANTHROPIC, "bash_",
     "Runs a command in bash and gives its output. The working folder and variables last from one "
     "call to the next. A command cannot ask for input.",
     SCHEMA("", KEY("command", STRING, "The command line; needed unless restart is true") ","
                KEY("restart", BOOLEAN, "True starts a new shell"))},
    {SHAPE_ANTHROPIC, "text_editor_20241022", EDITOR UNDO,
     EDITOR_SCHEMA(FILE_KEYS("," Q("undo_edit")) "," NEW_STR_OR_INSERT)},
    {SHAPE_ANTHROPIC, "text_editor_20250124", EDITOR UNDO,
     EDITOR_SCHEMA(FILE_KEYS("," Q("undo_edit")) "," NEW_STR_OR_INSERT)},
    {SHAPE_ANTHROPIC, "text_editor_20250429", EDITOR,
     EDITOR_SCHEMA(FILE_KEYS("") "," NEW_STR_OR_INSERT)},
    {SHAPE_ANTHROPIC, "text_editor_", EDITOR,
     EDITOR_SCHEMA(FILE_KEYS("") "," NEW_STR "," INSERT_TEXT)},
    {SHAPE_ANTHROPIC, "memory_",
     "Keeps your notes, in files under /memories that outlast this conversation. View that folder "
     "before you start on a task, and write down what you will need later. Every command takes "
     "path, except rename.",
     SCHEMA(Q("command"), FILE_KEYS("," Q("delete") "," Q("rename")) "," NEW_STR "," INSERT_TEXT ","
            KEY("old_path", STRING, "For rename: the present name") ","
            KEY("new_path", STRING, "For rename: the new name"))},
    {SHAPE_ANTHROPIC, "wait_",
     "Waits for the result of a tool that is still running. Call it when nothing else is left to do.",
     SCHEMA("", KEY("timeout_seconds", INTEGER, "Stop waiting after this long"))},

    {SHAPE_RESPONSES, "shell",
     "Runs shell commands on the user's machine, and gives each one's output and exit code. A "
     "command cannot ask for input.",
     SCHEMA(Q("commands"), KEY("commands", LIST_OF(STRING), "Command lines, in the order to run them") ","
            TIMEOUT "," KEY("max_output_length", INTEGER, "The most characters of output to give"))},
    {SHAPE_RESPONSES, "local_shell",
     "Runs one program on the user's machine and gives its output. For pipes and other shell "
     "syntax, run [\"bash\", \"-lc\", \"COMMAND LINE\"].",
     SCHEMA(Q("command"), KEY("command", LIST_OF(STRING), "The program, then its arguments") ","
            KEY("working_directory", STRING, "The folder to run it in") "," TIMEOUT ","
            KEY("env", "\"type\":\"object\",\"additionalProperties\":{" STRING "}", "More environment variables") ","
            KEY("user", STRING, "The account to run it as"))},
    {SHAPE_RESPONSES, "apply_patch",
     "Creates, changes or deletes one file. For create_file, the diff is the file's lines, each "
     "after a '+'. For update_file, it is one or more hunks. A hunk begins with the line '@@', "
     "without line numbers. Each further line begins with ' ' if it stays, '-' if it goes, or '+' "
     "if it is new. Give about three lines that stay on each side of a change, and no file headers.",
     SCHEMA(Q("type") "," Q("path"),
            KEY("type", ONE_OF(Q("create_file") "," Q("update_file") "," Q("delete_file")), "What to do") ","
            KEY("path", STRING, "The file, relative to the workspace") ","
            KEY("diff", STRING, "Needed for create_file and update_file"))},
};
/* clang-format on */

bool client_tools_find(const api_request *req, str type, client_tool *out) {
    for (size_t i = 0; i < COUNT_OF(tools); i++) {
        const str known = str_from(tools[i].type);
        const bool matches =
            str_ends_with(known, STR("_")) ? str_starts_with(type, known) : str_equal(type, known);
        if (matches && tools[i].protocol == req->shape) {
            *out = (client_tool){value_text(tools[i].description),
                                 fields_parse_object(req->mem, str_from(tools[i].schema))};
            return true;
        }
    }
    return false;
}
