// What the kernels offer to the torch ops. They know nothing of torch, and compile apart from it.
#pragma once

#include <cstdint>
#include <functional>

#include "../bfloat16.h"

namespace unpoolx::conv {

constexpr int kLargestKernel = 13;

// How a stored value fills its 2x2 block. The numbers are those of ops/fused/tiles.py.
enum class Fill { kNone = 0, kSwitch = 1, kZero = 2, kNearest = 3 };

// A map that reads as its unpooling, and is written through the adjoint of that.
template <class T>
struct Map {
  T* data = nullptr;
  int64_t batch = 0, channels = 0;
  int64_t height = 0, width = 0;  // unpooled
  int64_t rows = 0, columns = 0;  // as stored
  Fill fill = Fill::kNone;
  const uint8_t* switches = nullptr;  // two bits each, in the order of `data`; whole bytes a sample
};

// A map in any layout.
template <class T>
struct Strided {
  const T* data;
  int64_t batch, channels, height, width;
  const int64_t* strides;
};

using Work = std::function<void(int64_t, int64_t)>;

struct Threads {
  int64_t count;
  // Calls `work(begin, end)` on ranges that cover [0, items), on any of the threads.
  void (*run)(int64_t items, const Work& work);
};

// Square filters with any strides, which may be negative.
template <class T>
struct Filters {
  T* data = nullptr;
  int64_t input = 0, output = 0, row = 0, column = 0;

  // The filters of the adjoint convolution: flipped, with inputs and outputs exchanged.
  Filters adjoint(int size) const {
    return {data ? data + (size - 1) * (row + column) : nullptr, output, input, -row, -column};
  }
};

// The size-keeping convolution of `input`, the gradient of its filters, or both at once.
template <class T>
struct Job {
  int size = 0;  // of the filters; odd
  int64_t outputs = 0;
  Map<T> input;

  Filters<Real<T>> filters;
  const Real<T>* bias = nullptr;
  bool relu = false;
  bool keep_ties = false;  // see ties.h; for an input without a fill
  Map<T> output;           // no data: not wanted

  Map<T> output_grad;
  Filters<Real<T>> filters_grad;  // no data: not wanted
};

template <class T>
struct Kernels {
  static void run(const Job<T>& job, Threads threads);

  // Whether a direct convolution has exact results that tiles would round; see exact.h.
  static bool has_exact_results(const Strided<T>& input, const Filters<Real<T>>& filters,
                                int64_t outputs, int size, Threads threads);

  // From contiguous to channels-last, or back.
  static void change_layout(const T* from, T* to, int64_t batch, int64_t channels, int64_t cells,
                            bool to_channels_last, Threads threads);

  // The gradient of a depthwise transposed convolution's size x size taps, from its input and the
  // gradient of its output. `sums` is (batch, input rows, size, size, channels), still to be added.
  static void taps_grad(const Map<T>& input, const Map<T>& output_grad, int64_t size,
                        int64_t stride, int64_t padding, Real<T>* sums, Threads threads);
};

}  // namespace unpoolx::conv
