/* hermes.h: the parts of Hermes' syntax that others borrow. */
#pragma once

#define HERMES_OPEN "<tool_call>"
#define HERMES_CLOSE "</tool_call>"
#define HERMES_OBJECT "chat-tool (chat-space \"}\")?"
#define HERMES_END "(chat-space chat-close)?"
#define HERMES_TRIGGERS HERMES_OPEN "\n", HERMES_OPEN "{", HERMES_OPEN " {"
#define HERMES_EXAMPLE                                                                             \
    HERMES_OPEN "\n{\"name\": \"NAME\", \"arguments\": {\"KEY\": \"VALUE\"}}\n" HERMES_CLOSE
