/* tools.h: the tools of the Responses API as plain functions, and the way back.
 *
 *   function      as it is
 *   custom        a function whose one argument, "input", is the raw text
 *   tool_search   a function of that name, where the client runs the search
 *   shell, local_shell, apply_patch   a function of that name, where the client runs it
 *   namespace     its members, each named NAMESPACE__NAME
 *
 * Tools that OpenAI's servers run, such as web search, are left out, and named as losses. */
#pragma once
#include "server/api/chat_builder.h"

#define RESPONSES_SEARCH_TOOL "tool_search"

typedef enum {
    TOOL_FUNCTION,
    TOOL_CUSTOM,
    TOOL_SEARCH,
    TOOL_SHELL,
    TOOL_LOCAL_SHELL,
    TOOL_PATCH
} tool_kind;

typedef struct {
    chat_builder *builder;
    value origins; /* by the function's name; starts as an empty dict */
    bool can_search;
} responses_tools;

/* A tool as its client knows it. */
typedef struct {
    tool_kind kind;
    str name;
    value namespace_name; /* or undefined */
} tool_origin;

/* The list `tools` of `owner`. Late ones are described in the conversation's last message. */
MUST_USE error_code responses_tools_read(responses_tools *tools, value owner, bool is_late,
                                         error_info *err);
/* Those of the list `tools` that the model is told of. */
value responses_tools_accepted(arena *mem, value tools);
/* The function that a `tool_choice` means. */
MUST_USE error_code responses_tools_choose(void *tools, value choice, str *name, error_info *err);
/* The function that a call means by its `name` and `namespace`. */
MUST_USE error_code responses_tools_name(const responses_tools *tools, value item, str *name,
                                         error_info *err);
/* A name that no tool has stands for a function. */
tool_origin responses_tools_find(const responses_tools *tools, str name);
