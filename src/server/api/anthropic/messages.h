/* messages.h: what the protocol's descriptor needs of the adapter. */
#pragma once
#include "server/protocol.h"

void anthropic_keep_alive(response_writer *writer);
