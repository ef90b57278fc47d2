/* validator_tool.c: checks values against schemas for the Python tests.
 *
 *   validator_tool JOBS
 *
 * JOBS is a JSON file with a list of [schema, values]. Each prints a line with a list: for each
 * value, the error's code and message. */
#include <stdio.h>

#include "base/json.h"
#include "grammar/schema/schema.h"

int main(int argc, char **argv) {
    arena *mem = arena_create();
    ASSERT(argc == 2 && mem != NULL);
    error_info err;
    value jobs = {0};
    ASSERT(json_parse_file(mem, argv[1], &jobs, &err) == ERROR_NONE);
    strbuf line = {0};
    for (size_t i = 0; i < value_count(jobs); i++) {
        const value schema = value_at(value_at(jobs, i), 0),
                    values = value_at(value_at(jobs, i), 1);
        strbuf_truncate(&line, 0);
        for (size_t k = 0; k < value_count(values); k++) {
            const error_code code = schema_validate(schema, value_at(values, k), &err);
            strbuf_printf(&line, "%s[%d,", k > 0 ? "," : "", (int)code);
            json_write(&line, value_text(code != ERROR_NONE ? err.message : ""));
            strbuf_add_char(&line, ']');
        }
        printf("[%s]\n", strbuf_str(&line).ptr);
    }
    strbuf_free(&line);
    arena_destroy(mem);
    return 0;
}
