// The CPU kernels of the ops that ops/fused/tiles.py and depthwise.py define.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <torch/library.h>

#include "../tensors.h"
#include "kernels.h"
#include "parallel.h"

namespace unpoolx::conv {
namespace {

using at::Tensor;
using MaybeTensor = std::optional<Tensor>;
constexpr auto kChannelsLast = at::MemoryFormat::ChannelsLast;
constexpr auto kContiguous = at::MemoryFormat::Contiguous;

Threads threads() {
  return {at::get_num_threads(),
          [](int64_t items, const Work& work) { parallel_for(0, items, 1, work); }};
}

// `x.contiguous(layout)`, several times faster where `x` is in the other layout.
Tensor in_layout(const Tensor& x, bool channels_last) {
  const auto wanted = channels_last ? kChannelsLast : kContiguous;
  if (x.is_contiguous(wanted)) return x;
  if (!x.is_contiguous(channels_last ? kContiguous : kChannelsLast)) return x.contiguous(wanted);
  const Tensor copy = at::empty(x.sizes(), x.options(), wanted);
  dispatch(x, [&](auto zero) {
    using T = decltype(zero);
    Kernels<T>::change_layout(data<T>(x), data<T>(copy), x.size(0), x.size(1),
                              x.size(2) * x.size(3), channels_last, threads());
  });
  return copy;
}

void check_filters(const Tensor& x, const Tensor& weight) {
  TORCH_CHECK(x.dim() == 4 && x.numel() > 0 && weight.dim() == 4 && weight.numel() > 0 &&
                  weight.size(1) == x.size(1) && weight.scalar_type() == real_type(x),
              "tiled convolution takes a non-empty batch and a weight that matches it");
  const int64_t size = weight.size(2);
  TORCH_CHECK(size == weight.size(3) && size % 2 && size >= 3 && size <= kLargestKernel,
              "tiled convolution takes square kernels of odd size from 3 to ", kLargestKernel);
}

// The input of a convolution, checked against the filters and the output's size.
struct Input {
  Tensor values, switches;
  Fill fill;
  int64_t height, width;

  Input(const Tensor& x, const Tensor& weight, const MaybeTensor& packed, int64_t fill_code,
        int64_t height, int64_t width)
      : fill(Fill(fill_code)), height(height), width(width) {
    check_filters(x, weight);
    TORCH_CHECK(fill_code >= 0 && fill_code <= int(Fill::kNearest), "unknown fill ", fill_code);
    const auto fits = [&](int64_t stored, int64_t full) {
      return fill == Fill::kNone ? full == stored : std::abs(full - 2 * stored) <= 1;
    };
    TORCH_CHECK(fits(x.size(2), height) && fits(x.size(3), width),
                "the output's size does not match the input's");
    if (fill == Fill::kSwitch) {
      TORCH_CHECK(packed && packed->scalar_type() == at::kByte &&
                      packed->numel() == x.size(0) * ((x.numel() / x.size(0) + 3) / 4),
                  "the switches do not match the input");
      switches = packed->contiguous();
    }
    values = in_layout(x, true);
  }

  // `stored` has the shape and the layout of `values`.
  template <class T>
  Map<T> map(const Tensor& stored) const {
    const uint8_t* bytes = switches.defined() ? switches.data_ptr<uint8_t>() : nullptr;
    const auto size = stored.sizes();
    return {data<T>(stored), size[0], size[1], height, width, size[2], size[3], fill, bytes};
  }
};

template <class T>
Map<T> dense_map(const Tensor& x) {
  return {data<T>(x), x.size(0), x.size(1), x.size(2), x.size(3), x.size(2), x.size(3)};
}

template <class T>
Filters<Real<T>> filters_of(const Tensor& w) {
  return {data<Real<T>>(w), w.stride(1), w.stride(0), w.stride(2), w.stride(3)};
}

template <class T>
void forward_as(const Input& x, const Tensor& weight, const Tensor& bias, bool relu,
                const Tensor& y) {
  Job<T> job;
  job.size = weight.size(2), job.outputs = weight.size(0);
  job.input = x.map<T>(x.values), job.output = dense_map<T>(y);
  job.filters = filters_of<T>(weight);
  job.bias = bias.defined() ? data<Real<T>>(bias) : nullptr, job.relu = relu;
  job.keep_ties = x.fill == Fill::kNone;
  Kernels<T>::run(job, threads());
}

template <class T>
void backward_as(const Tensor& grad, const Input& x, const Tensor& weight, const Tensor& x_grad,
                 const Tensor& weight_grad) {
  Job<T> job;
  job.size = weight.size(2);
  if (weight_grad.numel()) job.filters_grad = filters_of<T>(weight_grad);
  if (x_grad.numel()) {
    // The input's gradient is the adjoint convolution of `grad`, and the weight's gradient is that
    // of this convolution too, with `x` for the gradient of its output. So `grad` is read once.
    job.outputs = weight.size(1);
    job.input = dense_map<T>(grad), job.output = x.map<T>(x_grad);
    job.output_grad = x.map<T>(x.values);
    job.filters = filters_of<T>(weight).adjoint(job.size);
    job.filters_grad = job.filters_grad.adjoint(job.size);
  } else {
    job.outputs = weight.size(0);
    job.input = x.map<T>(x.values), job.output_grad = dense_map<T>(grad);
  }
  Kernels<T>::run(job, threads());
}

Tensor forward(const Tensor& values, const Tensor& weight, const MaybeTensor& bias,
               const MaybeTensor& switches, int64_t fill, int64_t height, int64_t width,
               bool channels_last, bool relu) {
  const Input x(values, weight, switches, fill, height, width);
  const Tensor shift = bias && bias->defined() ? bias->contiguous() : Tensor();
  TORCH_CHECK(!shift.defined() || shift.numel() == weight.size(0), "the bias has the wrong size");
  const Tensor y =
      at::empty({values.size(0), weight.size(0), height, width}, values.options(), kChannelsLast);
  dispatch(y, [&](auto zero) { forward_as<decltype(zero)>(x, weight, shift, relu, y); });
  return in_layout(y, channels_last);
}

// A gradient that is not wanted comes back empty.
std::tuple<Tensor, Tensor> backward(const Tensor& grad, const Tensor& values, const Tensor& weight,
                                    const MaybeTensor& switches, int64_t fill, bool channels_last,
                                    bool for_input, bool for_weight) {
  const Input x(values, weight, switches, fill, grad.size(2), grad.size(3));
  TORCH_CHECK(grad.dim() == 4 && grad.size(0) == values.size(0) && grad.size(1) == weight.size(0) &&
                  grad.scalar_type() == values.scalar_type(),
              "the gradient does not match the output");
  const auto options = values.options();
  const Tensor x_grad =
      for_input ? at::empty(values.sizes(), options, kChannelsLast) : at::empty({0}, options);
  const Tensor weight_grad = for_weight ? at::empty_like(weight) : at::empty({0}, options);
  if (for_input || for_weight) {
    dispatch(grad, [&](auto zero) {
      backward_as<decltype(zero)>(in_layout(grad, true), x, weight, x_grad, weight_grad);
    });
  }
  return {for_input ? in_layout(x_grad, channels_last) : x_grad, weight_grad};
}

bool has_exact_results(const Tensor& x, const Tensor& weight) {
  check_filters(x, weight);
  return dispatch(x, [&](auto zero) {
    using T = decltype(zero);
    const auto size = x.sizes();
    const Strided<T> input{data<T>(x), size[0], size[1], size[2], size[3], x.strides().data()};
    return Kernels<T>::has_exact_results(input, filters_of<T>(weight), weight.size(0),
                                         weight.size(2), threads());
  });
}

Tensor taps_grad(const Tensor& grad, const Tensor& x, int64_t size, int64_t stride,
                 int64_t padding) {
  TORCH_CHECK(x.dim() == 4 && grad.dim() == 4 && grad.size(0) == x.size(0) &&
                  grad.size(1) == x.size(1) && size > 0 && stride > 0 && padding >= 0,
              "the gradient does not match the transposed convolution");
  const Tensor sums =
      at::empty({x.size(0) * x.size(2), size, size, x.size(1)}, x.options().dtype(real_type(x)));
  const Tensor above = in_layout(grad, true), values = in_layout(x, true);
  dispatch(x, [&](auto zero) {
    using T = decltype(zero);
    Kernels<T>::taps_grad(dense_map<T>(values), dense_map<T>(above), size, stride, padding,
                          data<Real<T>>(sums), threads());
  });
  return sums.sum(0).permute({2, 0, 1}).unsqueeze(1).contiguous();
}

}  // namespace

TORCH_LIBRARY_IMPL(unpoolx_conv, CPU, library) {
  library.impl("forward", forward);
  library.impl("backward", backward);
  library.impl("has_exact_results", has_exact_results);
  library.impl("taps_grad", taps_grad);
}

}  // namespace unpoolx::conv
