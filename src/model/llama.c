/* llama.c: Llama, Mistral and SmolLM2. GGUF orders their Q and K rows for adjacent RoPE pairs. */
#include "model/decoder.h"
#include "model/families.h"

static void build(builder *b, model_facts *facts) {
    static const decoder_style style = {
        .norm = NORM_RMS,
        .pairing = ROPE_ADJACENT,
        .activation = ACTIVATION_SILU,
        .gated = true,
    };
    decoder_build(b, &style, facts);
}

const family FAMILY_LLAMA = {"llama", build};
