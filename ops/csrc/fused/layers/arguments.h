// From torch's tensors to the kernels' arguments, with the checks that keep the kernels in bounds.
#pragma once

#include <ATen/EmptyTensor.h>
#include <ATen/core/Tensor.h>

#include <array>

#include "../tensors.h"
#include "kernels.h"

namespace unpoolx::layers {

using at::IntArrayRef;
using at::Tensor;
using at::TensorList;
using Optional = std::optional<Tensor>;
constexpr auto kChannelsLast = at::MemoryFormat::ChannelsLast;

inline Tensor empty(IntArrayRef shape, at::ScalarType type) {
  const auto format = shape.size() == 4 ? kChannelsLast : at::MemoryFormat::Contiguous;
  return at::detail::empty_cpu(shape, type, false, format);
}

inline Tensor empty_in_layout_of(const Tensor& x) {
  return at::detail::empty_cpu(x.sizes(), x.scalar_type(), false, x.suggest_memory_format());
}

template <class T>
Map<T> map_of(const Tensor& x) {
  if (!x.defined()) return {};
  return {data<T>(x), x.size(0), x.size(2), x.size(3), x.size(1)};
}

template <class T>
Real<T>* vector_of(const Tensor& values, int64_t count) {
  TORCH_CHECK(values.numel() == count && values.is_contiguous(), "the input calls for ", count,
              " contiguous values of a layer's parameter, which has shape ", values.sizes());
  return data<Real<T>>(values);
}

template <class T>
Weights<Real<T>> weights_of(const Tensor& w, bool transposed = false) {
  if (!w.defined()) return {};
  const Weights<Real<T>> weights{data<Real<T>>(w), w.size(1),   w.size(0),   w.size(2),  w.size(3),
                                 w.stride(1),      w.stride(0), w.stride(2), w.stride(3)};
  return transposed ? weights.reversed() : weights;
}

inline Tensor channels_last(const Tensor& x) {
  TORCH_CHECK(x.dim() == 4 && x.numel() > 0, "expected a non-empty 4D map, got shape ", x.sizes());
  if (!x.is_contiguous() || x.is_contiguous(kChannelsLast)) return x.contiguous(kChannelsLast);
  Tensor y = empty(x.sizes(), x.scalar_type());
  dispatch(x, [&](auto zero) {
    using T = decltype(zero);
    LayoutKernels<T>::to_channels_last(data<T>(x), map_of<T>(y));
  });
  return y;
}

inline Tensor channels_first(const Tensor& x) {
  if (x.is_contiguous() || !x.is_contiguous(kChannelsLast)) return x.contiguous();
  Tensor y = at::detail::empty_cpu(x.sizes(), x.scalar_type());
  dispatch(x, [&](auto zero) {
    using T = decltype(zero);
    LayoutKernels<T>::to_planes(map_of<T>(x), data<T>(y));
  });
  return y;
}

inline Tensor gradient_of(const Tensor& grad, IntArrayRef shape) {
  TORCH_CHECK(grad.sizes() == shape, "expected a gradient of shape ", shape, ", got ",
              grad.sizes());
  return channels_last(grad);
}

// The arguments that every norm takes. `numbers` is (mean, variance, weight, bias), then PReLU's
// slope if there is one; it is empty for no BatchNorm.
struct NormArguments {
  TensorList numbers;
  double eps;
  bool relu;
  Optional keep, residual;

  template <class T>
  Norm<T> checked(IntArrayRef shape) {
    Norm<T> norm;
    norm.eps = eps, norm.relu = relu;
    TORCH_CHECK(numbers.empty() || numbers.size() == 4 || numbers.size() == 5);
    const Real<T>** places[] = {&norm.mean, &norm.variance, &norm.weight, &norm.bias, &norm.slope};
    for (size_t i = 0; i < numbers.size(); ++i) *places[i] = vector_of<T>(numbers[i], shape[1]);
    if (keep) norm.keep = vector_of<T>(*keep, shape[0] * shape[1]);
    if (residual) {
      residual = channels_last(*residual);
      const IntArrayRef added = residual->sizes();
      TORCH_CHECK(added[0] == shape[0] && added[1] <= shape[1] && added.slice(2) == shape.slice(2),
                  "a residual of shape ", added, " does not fit an output of shape ", shape);
      norm.residual = map_of<T>(*residual);
    }
    return norm;
  }
};

using Shape = std::array<int64_t, 4>;

inline void check_weight(const Tensor& x, const Tensor& weight, bool transposed) {
  TORCH_CHECK(weight.dim() == 4 && weight.numel() > 0 && weight.size(!transposed) == x.size(1),
              "a weight of shape ", weight.sizes(), " does not fit an input with ", x.size(1),
              " channels");
}

inline Shape expanded_shape(const Tensor& x, const Optional& expansion) {
  if (expansion) {
    check_weight(x, *expansion, false);
    TORCH_CHECK(expansion->size(2) == 1 && expansion->size(3) == 1, "an expansion is 1x1");
  }
  return {x.size(0), expansion ? expansion->size(0) : x.size(1), x.size(2), x.size(3)};
}

inline Shape pooled_shape(const Tensor& x) {
  return {x.size(0), x.size(1), (x.size(2) + 1) / 2, (x.size(3) + 1) / 2};
}

// `settings` is stride, padding, dilation and output padding, two each, then 1 if transposed.
inline std::pair<Sliding, Shape> plan_convolution(const Tensor& x, const Tensor& weight,
                                                  IntArrayRef settings) {
  TORCH_CHECK(settings.size() == 9);
  const IntArrayRef s = settings;
  const Sliding sliding{{s[0], s[1]}, {s[2], s[3]}, {s[4], s[5]}, s[8] != 0};
  check_weight(x, weight, sliding.transposed);
  Shape shape{x.size(0), weight.size(sliding.transposed)};
  for (int axis = 0; axis < 2; ++axis) {
    const int64_t stride = sliding.stride[axis], size = x.size(2 + axis);
    TORCH_CHECK(stride > 0 && sliding.dilation[axis] > 0 && sliding.padding[axis] >= 0,
                "stride and dilation must be positive, and padding not negative");
    const int64_t span =
        sliding.dilation[axis] * (weight.size(2 + axis) - 1) + 1 - 2 * sliding.padding[axis];
    shape[2 + axis] = sliding.transposed ? (size - 1) * stride + span + s[6 + axis]
                                         : (size - span + stride) / stride;
    TORCH_CHECK(shape[2 + axis] > 0, "an input of shape ", x.sizes(),
                " is too small for a weight of shape ", weight.sizes());
  }
  return {sliding, shape};
}

}  // namespace unpoolx::layers
