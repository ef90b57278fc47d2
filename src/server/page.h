/* page.h: the web page, whose files in web/ are part of the program. */
#pragma once
#include "server/routes.h"

typedef struct {
    const char *name; /* "app.js" */
    const unsigned char *bytes;
    size_t n_bytes;
} page_file;

/* scripts/embed.cmake writes these. */
extern const page_file page_files[];
extern const size_t page_n_files;

/* The route of the page's file at this path, or NULL. */
const route *page_find_route(const char *path);
