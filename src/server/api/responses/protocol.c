/* protocol.c: OpenAI's Responses: its errors, and the tools that its clients run. */
#include "server/api/client_tool_schema.h"
#include "server/api/client_tools.h"
#include "server/api/responses/responses.h"
#include "server/api/responses/stored.h"
#include "server/fields.h"
#include "server/routes.h"

/* clang-format off */
#define TIMEOUT KEY("timeout_ms", INTEGER, "Give up after this many milliseconds")

static const client_tool_row TOOLS[] = {
    {"shell",
     "Runs shell commands on the user's machine, and gives each one's output and exit code. A "
     "command cannot ask for input.",
     SCHEMA(Q("commands"), KEY("commands", LIST_OF(STRING), "Command lines, in the order to run them") ","
            TIMEOUT "," KEY("max_output_length", INTEGER, "The most characters of output to give"))},
    {"local_shell",
     "Runs one program on the user's machine and gives its output. For pipes and other shell "
     "syntax, run [\"bash\", \"-lc\", \"COMMAND LINE\"].",
     SCHEMA(Q("command"), KEY("command", LIST_OF(STRING), "The program, then its arguments") ","
            KEY("working_directory", STRING, "The folder to run it in") "," TIMEOUT ","
            KEY("env", "\"type\":\"object\",\"additionalProperties\":{" STRING "}", "More environment variables") ","
            KEY("user", STRING, "The account to run it as"))},
    {"apply_patch",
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

static value describe_error(arena *mem, const api_error *error) {
    static const char *const CODES[FAULT_COUNT] = {
        [FAULT_UNSUPPORTED] = "unsupported_parameter",
        [FAULT_CONTEXT] = "context_length_exceeded",
        [FAULT_NOT_FOUND] = "not_found",
        [FAULT_METHOD] = "method_not_allowed",
        [FAULT_UNAVAILABLE] = "server_error",
        [FAULT_SERVER] = "server_error",
        [FAULT_NO_KEY] = "invalid_api_key",
        [FAULT_FORBIDDEN] = "permission_denied",
        [FAULT_TIMEOUT] = "timeout",
        [FAULT_BODY_SIZE] = "request_too_large",
        [FAULT_HEAD_SIZE] = "request_too_large",
    };
    const bool lacks_previous =
        str_starts_with(str_from(error->message), STR(RESPONSES_NO_PREVIOUS));
    const char *code = lacks_previous ? "previous_response_not_found" : CODES[error->fault];
    const char *type = fault_status(error->fault) < 500 ? "invalid_request_error" : "server_error";
    const value details =
        OBJECT(mem, {"message", value_text(error->message)}, {"type", value_text(type)},
               {"param", value_null()}, {"code", code != NULL ? value_text(code) : value_null()});
    return OBJECT(mem, {"type", fields_if(error->is_in_stream, value_text("error"))},
                  {"error", details});
}

const protocol responses_protocol = {
    .describe_error = describe_error,
    .names_events = true,
    .keep_alive = responses_keep_alive,
    .fail_stream = responses_fail_stream,
    .call_prefix = "call_",
    .has_blocks = true,
    .client_tools = TOOLS,
    .n_client_tools = COUNT_OF(TOOLS),
};
