/* refusals.c: the types of llama.cpp and ik_llama.cpp that we do not run. */
#include "format/gguf/refusals.h"

#include <inttypes.h>

#include "quant/weight_type.h"

typedef struct {
    uint32_t id;
    const char *name;
    const char *instead; /* of about as many bits */
} foreign_type;

static const foreign_type LLAMA_CPP_TYPES[] = {
    {9, "Q8_1", "Q8_0"},   {15, "Q8_K", "Q8_0"},
    {24, "I8", "Q8_0"},    {25, "I16", "F16"},
    {26, "I32", "F32"},    {27, "I64", "F32"},
    {28, "F64", "F32"},    {34, "TQ1_0", "Q2_0"},
    {35, "TQ2_0", "Q2_0"}, {0},
};

static const foreign_type WITHDRAWN_TYPES[] = {
    {5, "Q4_3", "Q4_0"},
    {31, "Q4_0_4_4", "Q4_0"},
    {32, "Q4_0_4_8", "Q4_0"},
    {33, "Q4_0_8_8", "Q4_0"},
    {37, "IQ4_NL_4_8", "IQ4_NL"},
    {38, "IQ4_NL_8_8", "IQ4_NL"},
    {0},
};

static const foreign_type IK_TYPES[] = {
    {97, "Q8_0_X4", "Q8_0"},       {98, "Q8_1_X4", "Q8_0"},       {99, "Q8_2_X4", "Q8_0"},
    {133, "Q6_0", "Q6_K"},         {134, "IQ1_BN", "IQ1_M"},      {135, "IQ2_BN", "IQ2_M"},
    {136, "Q8_K64", "Q8_0"},       {137, "IQ2_K", "IQ2_M"},       {138, "IQ3_K", "IQ3_M"},
    {139, "IQ4_K", "Q4_K_M"},      {140, "IQ5_K", "Q5_K_M"},      {141, "IQ6_K", "Q6_K"},
    {142, "PQ2_0", "Q2_0"},        {143, "PTQ1_0", "Q2_0"},       {144, "IQ4_KS", "Q4_K_M"},
    {145, "IQ2_KS", "IQ2_M"},      {146, "IQ4_KSS", "Q4_K_M"},    {147, "Q8_K16", "Q8_0"},
    {148, "Q8_K32", "Q8_0"},       {149, "Q8_KR8", "Q8_0"},       {150, "Q8_K128", "Q8_0"},
    {151, "Q8_KV", "Q8_0"},        {152, "IQ5_KS", "Q5_K_M"},     {153, "IQ2_KT", "IQ2_M"},
    {154, "IQ3_KT", "IQ3_M"},      {155, "IQ4_KT", "Q4_K_M"},     {156, "IQ3_KS", "IQ3_M"},
    {157, "IQ2_KL", "IQ2_M"},      {158, "IQ1_KT", "IQ1_M"},      {159, "Q1_0_G128_R8", "Q1_0"},
    {160, "PQ2_0_R8", "Q2_0"},     {161, "PTQ1_0_R8", "Q2_0"},    {162, "TQK6", "IQ3_M"},
    {163, "TQK7", "IQ3_M"},        {164, "TQ2_T", "IQ2_M"},       {165, "TQP5", "IQ3_M"},
    {166, "TQP6", "IQ3_M"},        {167, "TQP7", "IQ3_M"},        {168, "NVFP4_KS", "NVFP4"},
    {202, "Q4_0_R8", "Q4_0"},      {206, "Q5_0_R4", "Q5_K_M"},    {208, "Q8_0_R8", "Q8_0"},
    {210, "Q2_K_R4", "IQ2_M"},     {211, "Q3_K_R4", "IQ3_M"},     {212, "Q4_K_R4", "Q4_K_M"},
    {213, "Q5_K_R4", "Q5_K_M"},    {214, "Q6_K_R4", "Q6_K"},      {216, "IQ2_XXS_R4", "IQ2_M"},
    {217, "IQ2_XS_R4", "IQ2_M"},   {218, "IQ3_XXS_R4", "IQ3_M"},  {219, "IQ1_S_R4", "IQ1_M"},
    {220, "IQ4_NL_R4", "Q4_K_M"},  {221, "IQ3_S_R4", "IQ3_M"},    {222, "IQ2_S_R4", "IQ2_M"},
    {223, "IQ4_XS_R8", "Q4_K_M"},  {229, "IQ1_M_R4", "IQ1_M"},    {230, "BF16_R16", "BF16"},
    {233, "Q6_0_R4", "Q6_K"},      {335, "IQ2_BN_R4", "IQ2_M"},   {337, "IQ2_K_R4", "IQ2_M"},
    {338, "IQ3_K_R4", "IQ3_M"},    {339, "IQ4_K_R4", "Q4_K_M"},   {340, "IQ5_K_R4", "Q5_K_M"},
    {344, "IQ4_KS_R4", "Q4_K_M"},  {345, "IQ4_KS_R16", "Q4_K_M"}, {346, "IQ3_KS_R16", "IQ3_M"},
    {347, "IQ5_KS_R16", "Q5_K_M"}, {352, "IQ5_KS_R4", "Q5_K_M"},  {353, "MXFP4_R8", "MXFP4"},
    {354, "Q2_0_R8", "Q2_0"},      {396, "Q8_0_R16", "Q8_0"},     {397, "Q8_K_R16", "Q8_0"},
    {398, "Q8_KV_R8", "Q8_0"},     {399, "Q8_K_R8", "Q8_0"},      {0},
};

/* Projects have given these ids to different types. */
static const foreign_type AMBIGUOUS_TYPES[] = {
    {4, "Ollama's first MXFP4 or llama.cpp's withdrawn Q4_2", "today's MXFP4 or Q4_0"},
    {36, "BitNet's I2_S or llama.cpp's withdrawn IQ4_NL_4_4", "Q2_0 or IQ4_NL"},
    {0},
};

static const struct {
    const foreign_type *types;
    const char *remark;
} ORIGINS[] = {
    {LLAMA_CPP_TYPES, ""},
    {WITHDRAWN_TYPES, ", which llama.cpp has withdrawn,"},
    {IK_TYPES, ", a type of ik_llama.cpp,"},
    {AMBIGUOUS_TYPES, ""},
};

error_code gguf_check_type(const char *tensor, uint32_t id, error_info *err) {
    if (weight_format_of((weight_type)id) != NULL) {
        return ERROR_NONE;
    }
    for (size_t i = 0; i < COUNT_OF(ORIGINS); i++) {
        for (const foreign_type *t = ORIGINS[i].types; t->name != NULL; t++) {
            if (t->id == id) {
                return error_set(
                    err, ERROR_UNSUPPORTED,
                    "tensor %.100s: %s%s is not supported; download the model as %s instead",
                    tensor, t->name, ORIGINS[i].remark, t->instead);
            }
        }
    }
    return error_set(err, ERROR_UNSUPPORTED,
                     "tensor %.100s: type %" PRIu32
                     " is unknown; download the model in a common type, such as Q4_K_M or Q8_0",
                     tensor, id);
}

error_code gguf_check_rotation(value metadata, error_info *err) {
    if (value_is_set(value_get(metadata, "prism.hadamard.version"))) {
        return error_set(err, ERROR_UNSUPPORTED,
                         "its weights are rotated (prism.hadamard), which is not supported; "
                         "download the model in a common type, such as Q4_K_M or Q8_0");
    }
    return ERROR_NONE;
}
