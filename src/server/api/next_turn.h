/* next_turn.h: tells the engine what a chat's next prompt will likely begin with, so that it can
 * compute that while the user reads or a tool runs. On the request's thread. */
#pragma once
#include "server/api/chat_builder.h"
#include "server/generate/message_parts.h"

/* `turn` came from `builder`, and `reply` is its one, whole reply. A failure costs only speed. */
void next_turn_forecast(const chat_builder *builder, const chat_turn *turn,
                        const message_parts *reply, uint64_t scope);
