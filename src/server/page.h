/* page.h: the web page, whose files in web/ are part of the program. */
#pragma once
#include "server/routes.h"

/* The route of the page's file at this path, or NULL. */
const route *page_find_route(const char *path);
