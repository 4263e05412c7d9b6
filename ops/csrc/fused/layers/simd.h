// Vectors of the machine's width, by the GCC and Clang vector extension. Intrinsics appear only
// where that has no word: fused multiply-add, the masked ends of rows, and bfloat16.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "../bfloat16.h"
#include "../inline.h"

#if defined(__AVX2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

// For a hot loop, which inlined into its long caller would be left without registers.
#define UNPOOLX_APART __attribute__((noinline))

namespace unpoolx::layers {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64, kRegisters = 32;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32, kRegisters = 16;
#elif defined(__aarch64__)
constexpr int kVectorBytes = 16, kRegisters = 32;
#else
constexpr int kVectorBytes = 16, kRegisters = 16;
#endif

template <class T>
struct VectorOf {
  typedef T type __attribute__((vector_size(kVectorBytes)));
  typedef T unaligned __attribute__((vector_size(kVectorBytes), aligned(sizeof(T))));
};
template <class T>
using Vec = typename VectorOf<Real<T>>::type;
template <class T>
constexpr int64_t kLanes = kVectorBytes / sizeof(Real<T>);

// `count` rounded up to whole vectors.
template <class T>
constexpr int64_t padded(int64_t count) {
  return (count + kLanes<T> - 1) / kLanes<T> * kLanes<T>;
}

template <class T>
UNPOOLX_INLINE Vec<T> splat(T value) {
  return value - Vec<T>{};  // subtracting zero is free, where adding it must mind -0
}
template <class T>
UNPOOLX_INLINE Vec<T> load(const T* from) {
  return *reinterpret_cast<const typename VectorOf<T>::unaligned*>(from);
}
template <class T>
UNPOOLX_INLINE void store(T* to, Vec<T> value) {
  *reinterpret_cast<typename VectorOf<T>::unaligned*>(to) = value;
}

// a * b + c, spelled out so that backward rounds a recomputed value just as forward did.
template <class V>
UNPOOLX_INLINE V fma(V a, V b, V c) {
  [[maybe_unused]] constexpr bool single = sizeof(a[0]) == 4;
#if defined(__AVX512F__)
  if constexpr (single) return _mm512_fmadd_ps(a, b, c);
  else return _mm512_fmadd_pd(a, b, c);
#elif defined(__AVX2__)
  if constexpr (single) return _mm256_fmadd_ps(a, b, c);
  else return _mm256_fmadd_pd(a, b, c);
#elif defined(__aarch64__)
  if constexpr (single) return (V)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b);
  else return (V)vfmaq_f64((float64x2_t)c, (float64x2_t)a, (float64x2_t)b);
#else
  return a * b + c;
#endif
}

// Lane i of the result is lane `Pick::of(i, lanes)` of a and b laid end to end.
template <class Pick, class V, size_t... kLane>
UNPOOLX_INLINE V shuffle(V a, V b, std::index_sequence<kLane...>) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, Pick::of(kLane, sizeof...(kLane))...);
#else
  return __builtin_shuffle(a, b, decltype(a < b){Pick::of(kLane, sizeof...(kLane))...});
#endif
}

template <int kHalf>
struct InTurn {
  static constexpr int of(int i, int lanes) { return kHalf * lanes / 2 + i / 2 + i % 2 * lanes; }
};
template <int kFirst>
struct EveryOther {
  static constexpr int of(int i, int) { return kFirst + 2 * i; }
};

// The lanes of a and b in turn, from their first halves or (`kHalf` = 1) their second.
template <int kHalf, class V>
UNPOOLX_INLINE V interleave(V a, V b) {
  return shuffle<InTurn<kHalf>>(a, b, std::make_index_sequence<sizeof(a) / sizeof(a[0])>());
}

// The sums of neighbouring lanes, a's and then b's.
template <class V>
UNPOOLX_INLINE V add_pairs(V a, V b) {
  constexpr auto lanes = std::make_index_sequence<sizeof(a) / sizeof(a[0])>();
  return shuffle<EveryOther<0>>(a, b, lanes) + shuffle<EveryOther<1>>(a, b, lanes);
}

// Two lanes from memory, over and over.
UNPOOLX_INLINE Vec<float> splat_two_lanes(const void* from) {
  uint64_t both;
  __builtin_memcpy(&both, from, sizeof(both));
  return (Vec<float>)splat(both);
}

// Loads and stores that touch only the first lanes. The other lanes load as zero.
template <class T>
class Lanes {
 public:
  Lanes() = default;
  UNPOOLX_INLINE explicit Lanes(int64_t count) : count_(std::clamp<int64_t>(count, 0, kLanes<T>)) {
#if defined(__AVX512F__)
    mask_ = (1u << count_) - 1;
#elif defined(__AVX2__)
    mask_ = _mm256_cmpgt_epi32(_mm256_set1_epi32(count_ * sizeof(T) / 4),
                               _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
#endif
  }

  UNPOOLX_INLINE bool any() const { return count_ > 0; }

  UNPOOLX_INLINE Vec<T> load(const T* from) const {
#if defined(__AVX512F__)
    if constexpr (sizeof(T) == 4) return _mm512_maskz_loadu_ps(mask_, from);
    else return _mm512_maskz_loadu_pd(mask_, from);
#else
    if (__builtin_expect(count_ == kLanes<T>, 1)) return layers::load(from);
#if defined(__AVX2__)
    return (Vec<T>)_mm256_maskload_ps(reinterpret_cast<const float*>(from), mask_);
#else
    Vec<T> value{};
    for (int lane = 0; lane < kLanes<T> - 1; ++lane) {
      if (lane < count_) value[lane] = from[lane];
    }
    return value;
#endif
#endif
  }

  UNPOOLX_INLINE void store(T* to, Vec<T> value) const {
#if defined(__AVX512F__)
    if constexpr (sizeof(T) == 4) _mm512_mask_storeu_ps(to, mask_, value);
    else _mm512_mask_storeu_pd(to, mask_, value);
#else
    if (__builtin_expect(count_ == kLanes<T>, 1)) return layers::store(to, value);
    // AVX2 has a masked store, but AMD's is microcode.
    for (int lane = 0; lane < kLanes<T> - 1; ++lane) {
      if (lane < count_) to[lane] = value[lane];
    }
#endif
  }

  // Fills a whole vector at `to`.
  UNPOOLX_INLINE void copy(const T* from, T* to) const { layers::store(to, load(from)); }

 private:
  friend class Lanes<BFloat16>;

  int count_;
#if defined(__AVX512F__)
  uint16_t mask_;
#elif defined(__AVX2__)
  __m256i mask_;
#endif
};

#if defined(__AVX512BF16__)
using bfloat16::load;
using bfloat16::store;

template <>
class Lanes<BFloat16> : public Lanes<float> {
 public:
  using Lanes<float>::Lanes, Lanes<float>::load, Lanes<float>::store;

  UNPOOLX_INLINE Vec<float> load(const BFloat16* from) const {
    return bfloat16::widen(_mm256_maskz_loadu_epi16(mask_, from));
  }

  UNPOOLX_INLINE void store(BFloat16* to, Vec<float> value) const {
    _mm256_mask_storeu_epi16(to, mask_, bfloat16::narrow(value));
  }

  UNPOOLX_INLINE void copy(const BFloat16* from, BFloat16* to) const {
    _mm256_storeu_si256((__m256i*)to, _mm256_maskz_loadu_epi16(mask_, from));
  }
};
#endif

}  // namespace unpoolx::layers
