/* mock.h: what the mocks of CUDA's libraries share. */
#pragma once
#include <cuda_runtime_api.h>

#include "card.h"

card_queue *mock_queue(cudaStream_t stream);
