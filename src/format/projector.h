/* projector.h: the file of an image encoder, which llama.cpp calls a projector or mmproj. A Hugging
 * Face folder appears as the GGUF that llama.cpp's converter would write from it. */
#pragma once
#include "format/model_file.h"

typedef enum {
    /* Every matrix is {n_inputs, n_outputs}, old files' names are put right, and bounds are finite.
     */
    PROJECTOR_TO_RUN,
    PROJECTOR_TO_WRITE, /* as llama.cpp reads it */
} projector_form;

/* A folder that has no encoder of a known kind is ERROR_NOT_FOUND. An error names the file. */
MUST_USE error_code projector_open(const char *path, projector_form form, model_file **out,
                                   error_info *err);
/* The name in clip.projector_type, or in the key that files with sound have; or else empty. */
str projector_type(value metadata);
/* Whether a model's own file holds an encoder too, as Ollama's do. projector_open takes that file.
 */
bool projector_is_inside(const model_file *file);
