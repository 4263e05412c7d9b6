// The CPU kernels of the ops that ops/fused/tiles.py and depthwise.py define.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <torch/library.h>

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

template <class T>
void copy_as(const Tensor& from, const Tensor& to, bool channels_last) {
  Kernels<T>::change_layout(from.data_ptr<T>(), to.data_ptr<T>(), to.size(0), to.size(1),
                            to.size(2) * to.size(3), channels_last, threads());
}

// `x.contiguous(layout)`, several times faster where `x` is in the other layout.
Tensor in_layout(const Tensor& x, bool channels_last) {
  const auto wanted = channels_last ? kChannelsLast : kContiguous;
  if (x.is_contiguous(wanted)) return x;
  if (!x.is_contiguous(channels_last ? kContiguous : kChannelsLast)) return x.contiguous(wanted);
  const Tensor copy = at::empty(x.sizes(), x.options(), wanted);
  (x.scalar_type() == at::kFloat ? copy_as<float> : copy_as<double>)(x, copy, channels_last);
  return copy;
}

void check_filters(const Tensor& x, const Tensor& weight) {
  TORCH_CHECK(x.scalar_type() == at::kFloat || x.scalar_type() == at::kDouble,
              "tiled convolution takes float32 or float64");
  TORCH_CHECK(x.dim() == 4 && x.numel() > 0 && weight.dim() == 4 && weight.numel() > 0 &&
                  weight.size(1) == x.size(1) && weight.scalar_type() == x.scalar_type(),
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
    return {stored.data_ptr<T>(), size[0], size[1], height, width, size[2], size[3], fill, bytes};
  }
};

template <class T>
Map<T> dense_map(const Tensor& x) {
  return {x.data_ptr<T>(), x.size(0), x.size(1), x.size(2), x.size(3), x.size(2), x.size(3)};
}

template <class T>
Filters<T> filters_of(const Tensor& w) {
  return {w.data_ptr<T>(), w.stride(1), w.stride(0), w.stride(2), w.stride(3)};
}

template <class T>
void forward_as(const Input& x, const Tensor& weight, const Tensor& bias, bool relu,
                const Tensor& y) {
  Job<T> job;
  job.size = weight.size(2), job.outputs = weight.size(0);
  job.input = x.map<T>(x.values), job.output = dense_map<T>(y);
  job.filters = filters_of<T>(weight);
  job.bias = bias.defined() ? bias.data_ptr<T>() : nullptr, job.relu = relu;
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
  const auto kernel = y.scalar_type() == at::kFloat ? forward_as<float> : forward_as<double>;
  kernel(x, weight, shift, relu, y);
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
    const auto kernel = grad.scalar_type() == at::kFloat ? backward_as<float> : backward_as<double>;
    kernel(in_layout(grad, true), x, weight, x_grad, weight_grad);
  }
  return {for_input ? in_layout(x_grad, channels_last) : x_grad, weight_grad};
}

template <class T>
bool has_exact_results_as(const Tensor& x, const Tensor& weight) {
  const auto size = x.sizes();
  const Strided<T> input{x.const_data_ptr<T>(), size[0], size[1], size[2], size[3],
                         x.strides().data()};
  return Kernels<T>::has_exact_results(input, filters_of<T>(weight), weight.size(0), weight.size(2),
                                       threads());
}

bool has_exact_results(const Tensor& x, const Tensor& weight) {
  check_filters(x, weight);
  const bool single = x.scalar_type() == at::kFloat;
  return (single ? has_exact_results_as<float> : has_exact_results_as<double>)(x, weight);
}

template <class T>
void taps_grad_as(const Tensor& grad, const Tensor& x, int64_t stride, int64_t padding,
                  const Tensor& sums) {
  Kernels<T>::taps_grad(dense_map<T>(x), dense_map<T>(grad), sums.size(1), stride, padding,
                        sums.data_ptr<T>(), threads());
}

Tensor taps_grad(const Tensor& grad, const Tensor& x, int64_t size, int64_t stride,
                 int64_t padding) {
  TORCH_CHECK(x.dim() == 4 && grad.dim() == 4 && grad.size(0) == x.size(0) &&
                  grad.size(1) == x.size(1) && size > 0 && stride > 0 && padding >= 0,
              "the gradient does not match the transposed convolution");
  const Tensor sums = at::empty({x.size(0) * x.size(2), size, size, x.size(1)}, x.options());
  const auto kernel = x.scalar_type() == at::kFloat ? taps_grad_as<float> : taps_grad_as<double>;
  kernel(in_layout(grad, true), in_layout(x, true), stride, padding, sums);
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
