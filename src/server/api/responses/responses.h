/* responses.h: what the protocol's descriptor needs of the adapter. */
#pragma once
#include "server/protocol.h"

void responses_keep_alive(response_writer *writer);
void responses_fail_stream(response_writer *writer, value error);
