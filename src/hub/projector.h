/* projector.h: the files that let a model from the hub see images. They are of the model's own
 * revision, and only its recorded listing and the cache are asked which there are. */
#pragma once
#include "hub/hub.h"

typedef struct {
    const char *path; /* where the projector is, or would be; NULL if there is none */
    bool is_cached;
} hub_projector;

/* For the model of `spec` that hub_fetch gave at `model_path`. A folder holds its own encoder, so
 * its `path` is the folder, and what may be missing are the settings of its image processor. */
MUST_USE error_code hub_projector_find(arena *mem, const char *spec, const char *model_path,
                                       hub_projector *out, error_info *err);
MUST_USE error_code hub_projector_download(arena *mem, const char *spec, const char *model_path,
                                           const hub_options *options, error_info *err);
