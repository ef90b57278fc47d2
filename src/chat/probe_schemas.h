/* probe_schemas.h: which parts of a tool's schema a template shows. */
#pragma once
#include "chat/prober.h"

schema_support probe_schemas(prober *p);
