/* attention.c: attention over tiles for AVX-VNNI, whose one instruction does what two of AVX2 do.
 */
#if defined(__x86_64__)
#include "exec/cpu/avx_vnni/avx_vnni.h"

#pragma GCC diagnostic ignored "-Wunused-function" /* the other kernels stay those of AVX2 */
#include "exec/cpu/simd/attend_latent.h"

void use_avx_vnni_attention(kernels *k) {
    k->attend = attend;
    k->attend_latent = attend_latent;
}
#endif
