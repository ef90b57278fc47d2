/* projector_folder.h: the image encoder of a Hugging Face folder, seen as a projector's GGUF. */
#pragma once
#include "format/model_store.h"

/* Fills in `file` from the folder at its path. The matrix of the patches has two dimensions. */
MUST_USE error_code hf_projector_read(model_file *file, error_info *err);

/* Its part that reads the tensors, once the keys are there. `deepstack` lists blocks. */
MUST_USE error_code hf_projector_read_tensors(model_file *file, value deepstack, error_info *err);
