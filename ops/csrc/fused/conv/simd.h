// The widest vector of the target, in GCC and Clang's vector extension.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "../bfloat16.h"
#include "../inline.h"

#define UNPOOLX_NOINLINE __attribute__((noinline))
#define UNPOOLX_UNROLL _Pragma("GCC unroll 32")

namespace unpoolx::conv {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64, kRegisters = 32;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32, kRegisters = 16;
#elif defined(__aarch64__)
constexpr int kVectorBytes = 16, kRegisters = 32;
#else
constexpr int kVectorBytes = 16, kRegisters = 16;
#endif
constexpr int kLineBytes = 64;

template <class T>
struct Simd {
  using Int = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  typedef T Vec __attribute__((vector_size(kVectorBytes)));
  typedef Int Bits __attribute__((vector_size(kVectorBytes)));
};

template <class T>
using Vec = typename Simd<Real<T>>::Vec;
template <class T>
using Bits = typename Simd<Real<T>>::Bits;
template <class T>
constexpr int kLanes = kVectorBytes / sizeof(Real<T>);
template <class T>
constexpr int kLine = kLineBytes / sizeof(T);

template <class T>
UNPOOLX_INLINE Vec<T> load(const T* from) {
  Vec<T> value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
UNPOOLX_INLINE void store(T* to, Vec<T> value) {
  std::memcpy(to, &value, sizeof value);
}

// sums + left * right, for factors of type T.
template <class T>
UNPOOLX_INLINE Vec<T> multiply_add(Real<T> left, Vec<T> right, Vec<T> sums) {
  return sums + left * right;
}

#if defined(__AVX512BF16__)
using bfloat16::load;
using bfloat16::store;

template <>
UNPOOLX_INLINE Vec<float> multiply_add<BFloat16>(float left, Vec<float> right, Vec<float> sums) {
  return bfloat16::dot(_mm512_set1_ps(left), right, sums);
}
#endif

// `value` in the lanes where a comparison held, zero elsewhere.
template <class T, class Mask>
UNPOOLX_INLINE Vec<T> where(Mask mask, Vec<T> value) {
  return (Vec<T>)((Bits<T>)mask & (Bits<T>)value);
}

// Starts fetching into the second-level cache. The address need not be valid.
UNPOOLX_INLINE void prefetch(uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
}

template <class T>
UNPOOLX_INLINE void prefetch(const T* from, int64_t ahead) {
  prefetch(reinterpret_cast<uintptr_t>(from) + ahead * sizeof(T));
}

constexpr int64_t ceil_div(int64_t count, int64_t step) { return (count + step - 1) / step; }
constexpr int64_t round_up(int64_t count, int64_t step) { return ceil_div(count, step) * step; }

}  // namespace unpoolx::conv
