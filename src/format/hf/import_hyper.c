/* import_hyper.c: the settings and tensors of hyper-connections, and the limit of SwiGLU that comes
 * with them. */
#include "format/hf/import.h"

const hf_names HF_HYPER_CONNECTION_NAMES = {
    .parameters =
        (const hf_tensor[]){
            {"hc_attn_fn", "hc_attn_fn.weight", HF_PLAIN},
            {"hc_attn_base", "hc_attn_base.weight", HF_PLAIN},
            {"hc_attn_scale", "hc_attn_scale.weight", HF_PLAIN},
            {"hc_ffn_fn", "hc_ffn_fn.weight", HF_PLAIN},
            {"hc_ffn_base", "hc_ffn_base.weight", HF_PLAIN},
            {"hc_ffn_scale", "hc_ffn_scale.weight", HF_PLAIN},
            /* The same, as transformers names them in memory. */
            {"attn_hc.fn", "hc_attn_fn.weight", HF_PLAIN},
            {"attn_hc.base", "hc_attn_base.weight", HF_PLAIN},
            {"attn_hc.scale", "hc_attn_scale.weight", HF_PLAIN},
            {"ffn_hc.fn", "hc_ffn_fn.weight", HF_PLAIN},
            {"ffn_hc.base", "hc_ffn_base.weight", HF_PLAIN},
            {"ffn_hc.scale", "hc_ffn_scale.weight", HF_PLAIN},
            {0},
        },
};

void hf_import_hyper_connections(hf_import *in) {
    hf_put_count(in, "hyper_connection.count", hf_get_count(in, in->config, "hc_mult", 4));
    hf_put_count(in, "hyper_connection.sinkhorn_iterations",
                 hf_get_count(in, in->config, "hc_sinkhorn_iters", 20));
    hf_put_real(in, "hyper_connection.epsilon", hf_get_real(in, in->config, "hc_eps", 1e-6));
}

void hf_import_swiglu_limit(hf_import *in) {
    const double limit = hf_get_real_or_zero(in, in->config, "swiglu_limit");
    if (limit > 0) {
        hf_put_real(in, "swiglu_clamp_exp", limit);
        hf_put_real(in, "swiglu_clamp_shexp", limit);
    }
}
