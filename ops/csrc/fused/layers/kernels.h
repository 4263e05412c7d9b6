// The kernels of the fused BatchNorm layers and thin convolutions, for each type of map.
// They see no torch header, which keeps the build short: bindings.h checks and allocates.
#pragma once

#include <cstdint>

#include "../bfloat16.h"

namespace unpoolx::layers {

// A dense channels-last map. `data` is null for an optional map that is absent.
template <class T>
struct Map {
  T* data = nullptr;
  int64_t samples = 0, height = 0, width = 0, channels = 0;

  int64_t pixels() const { return height * width; }
  int64_t size() const { return samples * pixels() * channels; }
  T* pixel(int64_t index) const { return data + index * channels; }
};

// Convolution weights in any layout. `in` and `out` name the ends that the data flows between.
template <class T>
struct Weights {
  T* data = nullptr;
  int64_t in = 0, out = 0, height = 1, width = 1;
  int64_t in_stride = 0, out_stride = 0, y_stride = 0, x_stride = 0;

  // The same weights for the flow from `out` to `in`.
  Weights reversed() const {
    return {data, out, in, height, width, out_stride, in_stride, y_stride, x_stride};
  }
};

struct Sliding {
  int64_t stride[2], padding[2], dilation[2];
  bool transposed;
};

// act(keep * ((x - mean) / sqrt(variance + eps) * weight + bias) + residual). All is optional.
template <class T>
struct Norm {
  const Real<T>*mean = nullptr, *variance = nullptr, *weight = nullptr, *bias = nullptr;
  double eps = 0;
  bool relu = false;
  const Real<T>* slope = nullptr;  // PReLU's, one a channel
  const Real<T>* keep = nullptr;   // channel dropout's factors, samples x channels
  Map<T> residual;                 // may have fewer channels; the rest count as zero
};

template <class T>
struct NormGradients {
  Map<T> input, residual;  // the residual's has all the channels of the output
  Real<T>*weight, *bias, *slope;
  Weights<Real<T>> expansion;
};

template <class T>
struct NormKernels {
  // Each channel's mean and biased variance.
  static void moments(Map<T> x, Real<T>* mean, Real<T>* variance);
  static void forward(Map<T> x, const Norm<T>& norm, Map<T> y);
  static void backward(Map<T> grad, Map<T> x, const Norm<T>& norm, bool batch_statistics,
                       const NormGradients<T>& grads);
};

// The same for the result of `expansion`, a 1x1 convolution of x. Its forward is a convolution's.
template <class T>
struct ExpansionKernels {
  static void moments(Map<T> x, Weights<Real<T>> expansion, Real<T>* mean, Real<T>* variance);
  static void backward(Map<T> grad, Map<T> x, Weights<Real<T>> expansion, const Norm<T>& norm,
                       bool batch_statistics, const NormGradients<T>& grads);
};

// The norm, then a 2x2 max pooling in ceil mode. Switches are packed channels-last.
template <class T>
struct PoolKernels {
  static void forward(Map<T> x, const Norm<T>& norm, Map<T> y, uint8_t* switches);
  static void backward(Map<T> grad, Map<T> x, const Norm<T>& norm, bool batch_statistics,
                       const NormGradients<T>& grads);
};

template <class T>
struct ConvKernels {
  // y = norm(convolution(x) + bias)
  static void forward(Map<T> x, Weights<Real<T>> weights, const Real<T>* bias,
                      const Sliding& sliding, const Norm<T>& norm, Map<T> y);
  // With `accumulate`, the input's gradient is added to what `grad_x` holds.
  static void backward(Map<T> grad, Map<T> x, Weights<Real<T>> weights, const Sliding& sliding,
                       Map<T> grad_x, bool accumulate, Weights<Real<T>> grad_weights);
};

template <class T>
struct LayoutKernels {
  static void to_channels_last(T* planes, Map<T> map);
  static void to_planes(Map<T> map, T* planes);
};

// A dense map of rows x columns, whose cells are the 2x2 blocks of one of height x width. Its
// switches and torch's indices are both in its own layout.
struct Pooled {
  int64_t samples, channels, rows, columns, height, width;
  bool channels_last;

  int64_t size() const { return channels * rows * columns; }   // of a sample
  int64_t bytes() const { return (size() + 3) / 4; }           // of a sample's switches
  bool pack(const int64_t* indices, uint8_t* switches) const;  // false if one is outside its block
  void unpack(const uint8_t* switches, int64_t* indices) const;
};

// The sum over pixels of weights[label] * -log(softmax(logits)[label]), in float or bfloat16.
template <class T>
struct CrossEntropy {
  Map<T> logits;
  bool channels_last;  // or else the logits and their gradient are channels-first
  const float* weights;
  const int64_t* labels;  // each a class, or ignored
  int64_t ignored;

  double sum() const;
  void gradient(float scale, T* out) const;
};

// The first label that is neither a class nor ignored, or null.
const int64_t* find_bad_label(const int64_t* labels, int64_t count, int64_t classes,
                              int64_t ignored);

// Torch's threads, from bindings.h. `work` counts elements, or their like in cost.
int workers_for(int64_t work);
void run_workers(int workers, void (*call)(const void* task, int worker), const void* task);

// Calls task(worker) for each worker. No std::function, whose header is slow to compile.
template <class Task>
void parallel(int workers, const Task& task) {
  const auto call = [](const void* task, int worker) { (*static_cast<const Task*>(task))(worker); };
  run_workers(workers, call, &task);
}

}  // namespace unpoolx::layers
