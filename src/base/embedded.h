/* embedded.h: the files of a folder that are part of the program. scripts/embed.cmake writes each
 * table, which ends with a row that has no name. */
#pragma once
#include <string.h>

typedef struct {
    const char *name; /* "app.js" */
    const unsigned char *bytes;
    size_t n_bytes;
} embedded_file;

/* NULL if there is none of that name. */
static inline const embedded_file *embedded_find(const embedded_file *files, const char *name) {
    while (files->name != NULL && strcmp(files->name, name) != 0) {
        files++;
    }
    return files->name != NULL ? files : NULL;
}
