// What a kernel is asked to do. Shared by both devices, and free of libtorch: the two number types
// are header-only, so the kernels also build into plain test programs.
#pragma once

#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>

#include <cstdint>
#include <type_traits>

#ifdef __CUDACC__
#define UNPOOLX_INLINE __host__ __device__ __forceinline__
#else
#define UNPOOLX_INLINE inline __attribute__((always_inline))
#endif

namespace unpoolx {

// The primitives, which ops/reference.py defines.
enum class Op { max_pool, spread, collect };

enum class Type { float32, float64, float16, bfloat16, uint8, int8 };

// Calls `f` with a value of the C++ type of `type`.
template <class F>
void with_type(Type type, F&& f) {
#ifdef UNPOOLX_FLOAT32_ONLY  // a sixth of the code, for a quick first build
  if (type == Type::float32) f(float{});
#else
  switch (type) {
    case Type::float32: return f(float{});
    case Type::float64: return f(double{});
    case Type::float16: return f(c10::Half{});
    case Type::bfloat16: return f(c10::BFloat16{});
    case Type::uint8: return f(uint8_t{});
    case Type::int8: return f(int8_t{});
  }
#endif
}

// The same for kernels that only move and add, to which int8 and uint8 are alike.
template <class F>
void with_signless_type(Type type, F&& f) {
  with_type(type, [&](auto zero) {
    f(std::conditional_t<std::is_integral_v<decltype(zero)>, uint8_t, decltype(zero)>{});
  });
}

// The type that values of T are compared and summed in.
template <class T>
using Wide = std::conditional_t<std::is_integral_v<T>, int32_t,
                                std::conditional_t<std::is_same_v<T, double>, double, float>>;

template <class I>
UNPOOLX_INLINE I ceil_div(I a, I b) {
  return (a + b - 1) / b;
}

template <class I>
struct Range {
  I begin, end;
};

// One spatial axis of ops.Geometry. `I` is the index type: GPUs divide 32-bit numbers much faster.
template <class I>
struct Axis {
  I size, windows, kernel, stride, padding, dilation;

  UNPOOLX_INLINE I span() const { return (kernel - 1) * dilation + 1; }

  UNPOOLX_INLINE I position(I window, I tap) const {
    return window * stride - padding + tap * dilation;
  }

  UNPOOLX_INLINE bool holds(I position) const { return position >= 0 && position < size; }

  // The taps of `window` that are not padding.
  UNPOOLX_INLINE Range<I> taps_inside(I window) const {
    const I start = position(window, 0);
    return {start < 0 ? ceil_div(-start, dilation) : 0,
            start + span() > size ? ceil_div(size - start, dilation) : kernel};
  }

  // The windows that have no padding.
  UNPOOLX_INLINE Range<I> whole_windows() const {
    const I end = size + padding < span() ? 0 : (size + padding - span()) / stride + 1;
    return {ceil_div(padding, stride), end < windows ? end : windows};
  }

  // Whether window `w` is simply the first cells of the `w`-th block of `stride` cells.
  UNPOOLX_INLINE bool is_blocks() const {
    return kernel <= stride && padding == 0 && dilation == 1;
  }

  // Calls `f(window, tap)` for each window with a tap on `cell`, in rising order of window. Every
  // kernel sums in this order, so results have the same bits on every path and device.
  template <class F>
  UNPOOLX_INLINE void for_each_window_on(I cell, F&& f) const {
    const I padded = cell + padding;
    if (dilation == 1) {
      const I first = padded < kernel ? 0 : (padded - kernel) / stride + 1;
      for (I window = first; window < windows && window * stride <= padded; ++window) {
        f(window, padded - window * stride);
      }
      return;
    }
    for (I tap = kernel - 1; tap >= 0; --tap) {
      const I start = padded - tap * dilation;
      if (start >= 0 && start % stride == 0 && start / stride < windows) f(start / stride, tap);
    }
  }
};

// An element of the large tensor (a cell) or of the pooled one (a window).
template <class I>
struct Place {
  I sample, channel, d, h, w;
};

// A pooling of dense (N, C, D, H, W) tensors. Missing axes come first and have size 1.
template <class I>
struct Problem {
  I batch, channels;
  Axis<I> d, h, w;
  bool channels_last;
  int bits;  // of one switch

  UNPOOLX_INLINE I taps() const { return d.kernel * h.kernel * w.kernel; }
  UNPOOLX_INLINE I plane_cells() const { return d.size * h.size * w.size; }
  UNPOOLX_INLINE I plane_windows() const { return d.windows * h.windows * w.windows; }
  UNPOOLX_INLINE I sample_cells() const { return channels * plane_cells(); }
  UNPOOLX_INLINE I sample_windows() const { return channels * plane_windows(); }
  UNPOOLX_INLINE I sample_bytes() const { return (sample_windows() * bits + 7) >> 3; }

  UNPOOLX_INLINE I tap(I kd, I kh, I kw) const { return (kd * h.kernel + kh) * w.kernel + kw; }

  // The index of a cell in the large tensor.
  UNPOOLX_INLINE I cell(const Place<I>& at) const {
    const I in_plane = (at.d * h.size + at.h) * w.size + at.w;
    return at.sample * sample_cells() + (channels_last ? in_plane * channels + at.channel
                                                       : at.channel * plane_cells() + in_plane);
  }

  // The index of a window in its sample, among both the values and the switches.
  UNPOOLX_INLINE I window(const Place<I>& at) const {
    const I in_plane = (at.d * h.windows + at.h) * w.windows + at.w;
    return channels_last ? in_plane * channels + at.channel
                         : at.channel * plane_windows() + in_plane;
  }
};

struct Job {
  Op op;
  Type type;
  Problem<int64_t> problem;
  const void* input;
  void* output;
  // Written by max_pool. Read by the others, where null means "every tap".
  uint8_t* switches;
};

// The problem for `dims` axes of ops.Geometry.flat().
inline Problem<int64_t> make_problem(int64_t batch, int64_t channels, const int64_t* flat, int dims,
                                     bool channels_last) {
  Axis<int64_t> axes[3] = {{1, 1, 1, 1, 0, 1}, {1, 1, 1, 1, 0, 1}, {1, 1, 1, 1, 0, 1}};
  for (int i = 0; i < dims; ++i) {
    const int64_t* f = flat + i;
    axes[3 - dims + i] = {f[0], f[dims], f[2 * dims], f[3 * dims], f[4 * dims], f[5 * dims]};
  }
  Problem<int64_t> problem{batch, channels, axes[0], axes[1], axes[2], channels_last, 2};
  while (problem.bits < 32 && problem.taps() > int64_t{1} << problem.bits) problem.bits *= 2;
  return problem;
}

}  // namespace unpoolx
