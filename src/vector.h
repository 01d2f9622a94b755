/* The vector type, and the few operations that C's operators do not cover.
 *
 * `real` is double, or float under EMCORE_FLOAT32. `vec` holds LANES of them: as many as
 * the widest register that the compiler flags allow.
 */
#ifndef EMCORE_VECTOR_H
#define EMCORE_VECTOR_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if defined(__AVX512F__)
#define VEC_BYTES 64
#define X86_PREFIX(name) _mm512_##name
#elif defined(__AVX2__)
#define VEC_BYTES 32
#define X86_PREFIX(name) _mm256_##name
#else
#define VEC_BYTES 16
#define X86_PREFIX(name) _mm_##name
#endif

#ifdef __SSE2__
#include <immintrin.h>
#endif

/* EXP_TERMS: Chebyshev fit of (2^f - 1) / f on |f| <= 1/2.
 * LOG_TERMS: Chebyshev fit of (2 atanh(s) / s - 2) / s^2 in s^2, on |s| <= 3 - 2 sqrt(2).
 * EXP_TINY: below it, exp leaves the normal range.
 * EXP_NEGLIGIBLE: below it, exp is far under the rounding error of 1. */
#ifdef EMCORE_FLOAT32
typedef float real;
typedef uint32_t lane_bits;
#define X86(name) X86_PREFIX(name##_ps)
#define X86_MASK(name) X86_PREFIX(name##_ps_mask)
#define MANTISSA_BITS 23
#define EXP_TINY -86.0f
#define EXP_NEGLIGIBLE -22.0f
static const real EXP_TERMS[] = {
    0.6931471805599453, 0.2402234903802036, 0.05550381013796457, 0.009666368515385448,
    0.0013381302537320797};
static const real LOG_TERMS[] = {0.6666668503957586, 0.3998878056602198, 0.2957994939197279};
#else
typedef double real;
typedef uint64_t lane_bits;
#define X86(name) X86_PREFIX(name##_pd)
#define X86_MASK(name) X86_PREFIX(name##_pd_mask)
#define MANTISSA_BITS 52
#define EXP_TINY -707.0
#define EXP_NEGLIGIBLE -42.0
static const real EXP_TERMS[] = {
    0.6931471805599462, 0.24022650695910075, 0.05550410866465167, 0.009618129107618665,
    0.0013333558200794592, 0.00015403530424776529, 1.5252672924850737e-05,
    1.3215451633221434e-06, 1.0205905413765595e-07, 7.070977866508138e-09};
static const real LOG_TERMS[] = {
    0.666666666666667, 0.39999999999899505, 0.28571428625975487, 0.2222221113479508,
    0.18182889125261723, 0.15331721600556042, 0.14616449685043406};
#endif

#define LANES ((int)(VEC_BYTES / sizeof(real)))
#define INLINE static inline __attribute__((always_inline))
#define COUNT(terms) ((int)(sizeof(terms) / sizeof(real)))
#define LN_2 ((real)0.6931471805599453)
#define LOG2_E ((real)1.4426950408889634)
/* Adding this rounds to an integer, which then stands in the low bits of the mantissa. */
#define ROUNDER ((real)(3ULL << (MANTISSA_BITS - 1)))

typedef real vec __attribute__((vector_size(VEC_BYTES)));
typedef lane_bits vec_bits __attribute__((vector_size(VEC_BYTES)));

INLINE vec splat(real x) { return x - (vec){0}; }

INLINE real lane(vec v, int i) { return v[i]; }

INLINE vec load_unaligned(const real *p) {
    vec v;
    memcpy(&v, p, sizeof v);
    return v;
}

/* Reads LANES numbers of any type, `step` elements apart. */
#define gather(p, step)                                                     \
    __extension__({                                                         \
        vec v_ = {0};                                                       \
        for (int i_ = 0; i_ < LANES; i_++) v_[i_] = (real)(p)[i_ * (step)]; \
        v_;                                                                 \
    })

/* For each lane, p[at[lane] * step]. */
INLINE vec pick(const real *p, const int32_t *at, ptrdiff_t step) {
    vec v = {0};
    for (int i = 0; i < LANES; i++) v[i] = p[at[i] * step];
    return v;
}

/* Two adjacent numbers for each lane, into `first` and `second`. They begin at p + at[lane] * step,
 * or without `at`, at p + lane * step. */
INLINE void pick_two(const real *p, const int32_t *at, ptrdiff_t step, vec *first, vec *second) {
#define PAIR(i) (p + (at ? at[i] : (i)) * step)
#if VEC_BYTES == 32 && !defined(EMCORE_FLOAT32)
    vec even = _mm256_loadu2_m128d(PAIR(2), PAIR(0));
    vec odd = _mm256_loadu2_m128d(PAIR(3), PAIR(1));
    *first = _mm256_unpacklo_pd(even, odd);
    *second = _mm256_unpackhi_pd(even, odd);
#else
    vec a = {0}, b = {0};
    for (int i = 0; i < LANES; i++) a[i] = PAIR(i)[0], b[i] = PAIR(i)[1];
    *first = a;
    *second = b;
#endif
#undef PAIR
}

/* `gather` from p into `first`, and from p + 1 into `second`. */
INLINE void gather_two(const real *p, ptrdiff_t step, vec *first, vec *second) {
    pick_two(p, NULL, step, first, second);
}

INLINE double lane_sum(vec v) {
    double total = v[0];
    for (int i = 1; i < LANES; i++) total += v[i];
    return total;
}

/* a > b ? yes : no, lane by lane */
INLINE vec if_greater(vec a, vec b, vec yes, vec no) {
    vec_bits mask = (vec_bits)(a > b);
    return (vec)((mask & (vec_bits)yes) | (~mask & (vec_bits)no));
}

/* a == b ? yes : 0, lane by lane */
INLINE vec if_equal(vec a, vec b, vec yes) { return (vec)((vec_bits)(a == b) & (vec_bits)yes); }

/* `value` where x is a number, and 0 where it is NaN. */
INLINE vec if_seen(vec x, vec value) { return if_equal(x, x, value); }

/* Gives b where either is NaN. */
INLINE vec maximum(vec a, vec b) {
#ifdef __SSE2__
    return X86(max)(a, b);
#else
    return if_greater(a, b, a, b);
#endif
}

/* Gives b where either is NaN. */
INLINE vec minimum(vec a, vec b) {
#ifdef __SSE2__
    return X86(min)(a, b);
#else
    return if_greater(b, a, a, b);
#endif
}

/* `yes` in lane i if bit i is set, and `no` elsewhere. */
INLINE vec if_bit(uint64_t bits, vec yes, vec no) {
    vec_bits each;
    for (int i = 0; i < LANES; i++) each[i] = (lane_bits)1 << i;
    vec_bits mask = (vec_bits)((each & (lane_bits)bits) == each);
    return (vec)((mask & (vec_bits)yes) | (~mask & (vec_bits)no));
}

/* Makes this thread treat subnormal numbers as 0: on x86, each can cost a hundred cycles.
 * Returns the mode to restore. */
INLINE unsigned flush_subnormals(void) {
#ifdef __SSE2__
    unsigned mode = _mm_getcsr();
    _mm_setcsr(mode | 0x8040);
    return mode;
#else
    return 0;
#endif
}

INLINE void restore_mode(unsigned mode) {
#ifdef __SSE2__
    _mm_setcsr(mode);
#endif
}

/* Bit i is set where lane i is above zero. */
INLINE uint64_t positive_lanes(vec v) {
#if defined(__AVX512F__)
    return X86_MASK(cmp)(v, splat(0), _CMP_GT_OQ);
#elif defined(__SSE2__)
    return X86(movemask)((vec)(v > 0));
#else
    uint64_t bits = 0;
    for (int i = 0; i < LANES; i++) bits |= (uint64_t)(v[i] > 0) << i;
    return bits;
#endif
}

/* Replaces each of `n` <= 6 vectors x by exp(x) where cutoff < x <= -EXP_TINY, and by 0 below.
 * With x log2(e) = i + f, exp(x) = 2^i 2^f. The vectors advance together, to hide latency. */
INLINE void exp_above(vec *x, int n, real cutoff) {
    vec f[6], p[6];
    for (int s = 0; s < n; s++) {
        vec clamped = maximum(x[s], splat(cutoff));
        vec rounded = clamped * LOG2_E + ROUNDER;
        f[s] = clamped * LOG2_E - (rounded - ROUNDER);
        vec_bits power = ((vec_bits)rounded << MANTISSA_BITS) + (vec_bits)splat(1);
        x[s] = (vec)(power & (vec_bits)(x[s] > cutoff));
        p[s] = splat(EXP_TERMS[COUNT(EXP_TERMS) - 1]);
    }
    for (int i = COUNT(EXP_TERMS) - 2; i >= 0; i--)
        for (int s = 0; s < n; s++) p[s] = p[s] * f[s] + EXP_TERMS[i];
    for (int s = 0; s < n; s++) x[s] += p[s] * (f[s] * x[s]);
}

/* log(x) for normal, finite x > 0. With x = 2^n m, log(m) = 2 atanh((m - 1) / (m + 1)). */
INLINE vec logarithm(vec x) {
    /* n keeps the bias of an exponent, since not every level can shift signed lanes. */
    vec_bits one = (vec_bits)splat(1), rounder = (vec_bits)splat(ROUNDER);
    vec_bits n = ((vec_bits)x + (one - (vec_bits)splat(0.7071067811865476))) >> MANTISSA_BITS;
    vec m = (vec)((vec_bits)x + one - (n << MANTISSA_BITS));
    vec s = (m - 1) / (m + 1), z = s * s;
    vec exponent = (vec)(n + rounder) - (vec)((one >> MANTISSA_BITS) + rounder);
    vec p = splat(LOG_TERMS[COUNT(LOG_TERMS) - 1]);
    for (int i = COUNT(LOG_TERMS) - 2; i >= 0; i--) p = p * z + LOG_TERMS[i];
    return exponent * LN_2 + s * (p * z + 2);
}

#endif
