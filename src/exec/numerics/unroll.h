/* unroll.h: asks for a loop with a small constant count to be unrolled, so that the arrays that it
 * indexes can live in registers. */
#pragma once

/* A sanitizer would instrument every copy, and take minutes to compile them. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__) || defined(KEEP_LOOPS_ROLLED)
#define UNROLL
#else
#define UNROLL _Pragma("GCC unroll 16")
#endif
