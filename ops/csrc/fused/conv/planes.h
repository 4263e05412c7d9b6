// What the two transforms, Fourier and Winograd, have in common.
//
// A transform turns a square patch into numbers, one in each of its "planes", in which correlation
// is a product: output = from_planes(to_planes(input) * conj(to_planes(filter))). Patches pass
// through `read(y, count, row)` and `write(y, count, upper, lower)`, which takes rows y and y + 1.
// Each lane of a vector is a channel.
#pragma once

#include <algorithm>

#include "simd.h"

namespace unpoolx::conv {

// What a patch is: an input tile with its halo, an output tile, or a filter.
enum class Role { kInput, kOutput, kFilter };

// One vector of channels in every plane. A complex plane's imaginary part is `imag` further on.
template <class T>
struct Planes {
  T* data;
  int64_t stride, imag;

  // Planes lie too far apart for the hardware to follow, so fetch what the next patch will need.
  UNPOOLX_INLINE Vec<T> get(int64_t plane, int part = 0) const {
    const T* at = data + plane * stride + part * imag;
    prefetch(at, 2 * kLine<T>);
    return load(at);
  }
  UNPOOLX_INLINE void put(int64_t plane, Vec<T> value, int part = 0) const {
    T* at = data + plane * stride + part * imag;
    prefetch(at, 2 * kLine<T>);
    store(at, value);
  }
};

// Where a transform puts a factor of type T, for products whose depth runs along the channels,
// along the rows, or one of each. Those are the same place unless the factors go in pairs.
template <class T>
struct FactorPlanes : Planes<T> {
  FactorPlanes(Planes<T> along_channels, Planes<T> along_rows, int64_t, int64_t)
      : Planes<T>(along_channels.data ? along_channels : along_rows) {}
};

#if defined(__AVX512BF16__)
template <>
class FactorPlanes<BFloat16> {
 public:
  // An even row comes before the odd one after it. A pair's missing half is zero.
  FactorPlanes(Planes<float> along_channels, Planes<float> along_rows, int64_t row,
               int64_t channels)
      : along_channels_(along_channels),
        along_rows_(along_rows),
        channels_(_bzhi_u32(~0u, std::min<int64_t>(channels, kLanes<float>))),
        halves_(row % 2 ? 0xAAAAAAAA : ~0u),
        shift_(_mm512_set1_epi32(row % 2 * 16)) {}

  UNPOOLX_INLINE void put(int64_t plane, Vec<float> value) const {
    const __m256i rounded = (__m256i)_mm512_maskz_cvtneps_pbh(channels_, value);
    if (along_channels_.data) {
      float* at = along_channels_.data + plane * along_channels_.stride;
      prefetch(at, 2 * kLine<float>);
      _mm256_storeu_si256((__m256i*)at, rounded);
    }
    if (along_rows_.data) {
      float* at = along_rows_.data + plane * along_rows_.stride;
      prefetch(at, 2 * kLine<float>);
      _mm512_mask_storeu_epi16(at, halves_,
                               _mm512_sllv_epi32(_mm512_cvtepu16_epi32(rounded), shift_));
    }
  }

 private:
  Planes<float> along_channels_, along_rows_;
  __mmask16 channels_;
  __mmask32 halves_;
  __m512i shift_;
};
#endif

}  // namespace unpoolx::conv
