// Maps in bfloat16, for CPUs with instructions that multiply it.
//
// A vector holds such a map's values as floats, so only loads and stores convert. Matrix products
// alone read bfloat16 as it is: a lane of theirs is a pair, which covers two steps of the depth.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "inline.h"

#if defined(__AVX512BF16__)
#include <immintrin.h>
#define UNPOOLX_FOR_MAP_TYPES(F) F(float) F(double) F(BFloat16)
#else
#define UNPOOLX_FOR_MAP_TYPES(F) F(float) F(double)
#endif

namespace unpoolx {

struct BFloat16 {
  uint16_t bits;

  operator float() const {
    const uint32_t word = uint32_t(bits) << 16;
    float value;
    std::memcpy(&value, &word, sizeof value);
    return value;
  }
};

// The type of the sums, statistics and weights that go with maps of type T.
template <class T>
using Real = std::conditional_t<std::is_same_v<T, BFloat16>, float, T>;

// How many factors of type T a lane of a product holds.
template <class T>
constexpr int kPerLane = sizeof(Real<T>) / sizeof(T);

#if defined(__AVX512BF16__)
namespace bfloat16 {

UNPOOLX_INLINE __m512 widen(__m256i values) {
  return (__m512)_mm512_slli_epi32(_mm512_cvtepu16_epi32(values), 16);
}

UNPOOLX_INLINE __m256i narrow(__m512 values) { return (__m256i)_mm512_cvtneps_pbh(values); }

UNPOOLX_INLINE __m512 load(const BFloat16* from) {
  return widen(_mm256_loadu_si256((const __m256i*)from));
}

UNPOOLX_INLINE void store(BFloat16* to, __m512 values) {
  _mm256_storeu_si256((__m256i*)to, narrow(values));
}

// Lane i holds the i-th values of `first` and `second`, or (`kHalf` = 1) those 16 further on.
template <int kHalf>
UNPOOLX_INLINE __m512 pairs(__m512i first, __m512i second) {
  const __v16si lanes = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  const __v16si order = (lanes + 16 * kHalf) * 0x10001 + (32 << 16);
  return (__m512)_mm512_permutex2var_epi16(first, (__m512i)order, second);
}

// Adds both products of each lane's pairs to its sum.
UNPOOLX_INLINE __m512 dot(__m512 left, __m512 right, __m512 sums) {
  return _mm512_dpbf16_ps(sums, (__m512bh)left, (__m512bh)right);
}

}  // namespace bfloat16
#endif

}  // namespace unpoolx
