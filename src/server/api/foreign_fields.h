/* foreign_fields.h: fields that other servers act on, and this one does not. */
#pragma once
#include "server/api_request.h"

/* Refuses those that say what the reply must be, and names the others as losses. */
MUST_USE error_code foreign_fields_check(api_request *req, error_info *err);
