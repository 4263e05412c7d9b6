// torch.ops.unpoolx_layers: checks arguments, allocates results and calls the kernels.
// Maps come in any layout and leave channels-last. Gradients are put together in Python.
#pragma once

#include <ATen/core/List.h>
#include <torch/library.h>

#include <algorithm>

#include "arguments.h"
#include "parallel.h"

namespace unpoolx::layers {

int workers_for(int64_t work) {
  constexpr int64_t grain = 16384;
  return std::clamp<int64_t>(work / grain, 1, at::get_num_threads());
}

void run_workers(int workers, void (*call)(const void*, int), const void* task) {
  parallel_for(0, workers, 1, [&](int64_t begin, int64_t end) {
    for (int64_t worker = begin; worker < end; ++worker) call(task, worker);
  });
}

namespace {

// The batch's mean and biased variance. `running`, if not empty, moves towards them.
std::vector<Tensor> moments(const Tensor& input, const Optional& expansion, TensorList running,
                            double momentum) {
  const Tensor x = channels_last(input);
  const int64_t channels = expanded_shape(x, expansion)[1], count = x.numel() / x.size(1);
  TORCH_CHECK(running.empty() || running.size() == 2);
  TORCH_CHECK_VALUE(running.empty() || count > 1,
                    "Expected more than 1 value per channel when training, got input size ",
                    x.sizes());
  const Tensor mean = empty(channels, real_type(x)), variance = empty(channels, real_type(x));
  dispatch(x, [&](auto zero) {
    using T = decltype(zero);
    Real<T>* batch[] = {data<Real<T>>(mean), data<Real<T>>(variance)};
    if (expansion) {
      ExpansionKernels<T>::moments(map_of<T>(x), weights_of<T>(*expansion), batch[0], batch[1]);
    } else {
      NormKernels<T>::moments(map_of<T>(x), batch[0], batch[1]);
    }
    for (size_t i = 0; i < running.size(); ++i) {
      Real<T>* average = vector_of<T>(running[i], channels);
      const double unbias = i == 1 ? count / (count - 1.0) : 1;
      for (int64_t c = 0; c < channels; ++c) {
        average[c] = (1 - momentum) * average[c] + momentum * unbias * batch[i][c];
      }
    }
  });
  return {mean, variance};
}

Tensor normalise(const Tensor& input, TensorList numbers, double eps, bool relu,
                 const Optional& keep, const Optional& residual) {
  NormArguments norm{numbers, eps, relu, keep, residual};
  const Tensor x = channels_last(input), y = empty(x.sizes(), x.scalar_type());
  dispatch(x, [&](auto zero) {
    using T = decltype(zero);
    NormKernels<T>::forward(map_of<T>(x), norm.checked<T>(y.sizes()), map_of<T>(y));
  });
  return y;
}

// The gradients of (x, weight, bias, slope, residual, expansion). Those not given are left out.
struct NormResults {
  Tensor x, weight, bias, slope, residual, expansion;

  NormResults(const Tensor& input, int64_t channels)
      : x(empty(input.sizes(), input.scalar_type())) {
    for (Tensor* each : {&weight, &bias, &slope}) *each = empty(channels, real_type(input));
  }

  template <class T>
  NormGradients<T> places() const {
    return {map_of<T>(x),        map_of<T>(residual),  data<Real<T>>(weight),
            data<Real<T>>(bias), data<Real<T>>(slope), weights_of<T>(expansion)};
  }

  std::vector<Tensor> list() const { return {x, weight, bias, slope, residual, expansion}; }
};

std::vector<Tensor> normalise_backward(const Tensor& grad, bool batch_statistics, bool pooled,
                                       const Tensor& input, const Optional& expansion,
                                       TensorList numbers, double eps, bool relu,
                                       const Optional& keep, const Optional& residual) {
  TORCH_CHECK(!pooled || !(expansion || residual), "a pooled norm takes no expansion or residual");
  NormArguments arguments{numbers, eps, relu, keep, residual};
  const Tensor x = channels_last(input);
  const Shape shape = expanded_shape(x, expansion);
  const Tensor above = gradient_of(grad, pooled ? pooled_shape(x) : shape);
  NormResults results(x, shape[1]);
  if (residual) results.residual = empty(shape, x.scalar_type());
  if (expansion) results.expansion = empty_in_layout_of(*expansion);
  dispatch(x, [&](auto zero) {
    using T = decltype(zero);
    const Norm<T> norm = arguments.checked<T>(shape);
    if (expansion) {
      ExpansionKernels<T>::backward(map_of<T>(above), map_of<T>(x), weights_of<T>(*expansion), norm,
                                    batch_statistics, results.places<T>());
    } else {
      const auto backward = pooled ? PoolKernels<T>::backward : NormKernels<T>::backward;
      backward(map_of<T>(above), map_of<T>(x), norm, batch_statistics, results.places<T>());
    }
  });
  return results.list();
}

// The pooled values and their packed switches.
std::vector<Tensor> normalise_and_pool(const Tensor& input, TensorList numbers, double eps,
                                       bool relu) {
  NormArguments norm{numbers, eps, relu, {}, {}};
  const Tensor x = channels_last(input), y = empty(pooled_shape(x), x.scalar_type());
  const Tensor switches = empty({y.size(0), (y.numel() / y.size(0) + 3) / 4}, at::kByte);
  dispatch(x, [&](auto zero) {
    using T = decltype(zero);
    PoolKernels<T>::forward(map_of<T>(x), norm.checked<T>(x.sizes()), map_of<T>(y),
                            data<uint8_t>(switches));
  });
  return {y, switches};
}

// With `in_place`, the result takes the place of a residual of its shape.
Tensor convolve_and_norm(const Tensor& input, const Tensor& weight, const Optional& bias,
                         IntArrayRef settings, NormArguments norm, bool in_place) {
  const Tensor x = channels_last(input);
  const auto plan = plan_convolution(x, weight, settings);
  const IntArrayRef shape = plan.second;
  TORCH_CHECK(!(norm.residual && plan.first.transposed),
              "a transposed convolution takes no residual");
  in_place = in_place && norm.residual->sizes() == shape && !norm.residual->is_same(x);
  const Tensor y = in_place ? *norm.residual : empty(shape, x.scalar_type());
  dispatch(x, [&](auto zero) {
    using T = decltype(zero);
    ConvKernels<T>::forward(map_of<T>(x), weights_of<T>(weight, plan.first.transposed),
                            bias ? vector_of<T>(*bias, y.size(1)) : nullptr, plan.first,
                            norm.checked<T>(shape), map_of<T>(y));
  });
  return y;
}

Tensor convolve(const Tensor& x, const Tensor& weight, const Optional& bias, IntArrayRef settings,
                TensorList numbers, double eps, bool relu, const Optional& keep,
                const Optional& residual) {
  return convolve_and_norm(x, weight, bias, settings, {numbers, eps, relu, keep, residual}, false);
}

// Convolutions in turn. Each has 7 tensors (its weight and bias, then its norm's numbers), an eps
// and 11 settings: a convolution's, then 1 for ReLU, then 1 if it ends a block and adds its input.
Tensor residual_blocks(const Tensor& input, const c10::List<Optional>& tensors,
                       IntArrayRef settings, at::ArrayRef<double> eps) {
  TORCH_CHECK(tensors.size() == 7 * eps.size() && settings.size() == 11 * eps.size());
  Tensor x = channels_last(input), shortcut = x;
  for (size_t step = 0; step < eps.size(); ++step) {
    const IntArrayRef own = settings.slice(11 * step, 11);
    const bool ends = own[10];
    c10::SmallVector<Tensor, 5> numbers;
    for (size_t i = 2; i < 7; ++i) {
      if (const Optional number = tensors.get(7 * step + i)) numbers.push_back(*number);
    }
    const NormArguments norm{
        numbers, eps[step], own[9] != 0, {}, ends ? Optional(shortcut) : Optional()};
    x = convolve_and_norm(x, tensors.get(7 * step).value(), tensors.get(7 * step + 1),
                          own.slice(0, 9), norm, ends && !shortcut.is_same(input));
    if (ends) shortcut = x;
  }
  return x;
}

// The gradients of (x, weight). x's is added to `onto` in place, if that is given.
std::vector<Tensor> convolve_backward(const Tensor& grad, const Tensor& input, const Tensor& weight,
                                      IntArrayRef settings, bool for_input, const Optional& onto) {
  const Tensor x = channels_last(input);
  const auto plan = plan_convolution(x, weight, settings);
  const Tensor above = gradient_of(grad, plan.second), grad_weight = empty_in_layout_of(weight);
  Tensor grad_x;
  if (for_input) grad_x = onto ? gradient_of(*onto, x.sizes()) : empty(x.sizes(), x.scalar_type());
  dispatch(x, [&](auto zero) {
    using T = decltype(zero);
    const bool transposed = plan.first.transposed;
    ConvKernels<T>::backward(map_of<T>(above), map_of<T>(x), weights_of<T>(weight, transposed),
                             plan.first, map_of<T>(grad_x), onto.has_value(),
                             weights_of<T>(grad_weight, transposed));
  });
  return {grad_x, grad_weight};
}

Pooled plan_pooled(IntArrayRef shape, int64_t height, int64_t width, bool channels_last) {
  TORCH_CHECK(shape.size() == 4 && *std::min_element(shape.begin(), shape.end()) > 0 &&
                  std::abs(height - 2 * shape[2]) <= 1 && std::abs(width - 2 * shape[3]) <= 1,
              "a 2x2 pooling of ", height, "x", width, " does not give the shape ", shape);
  return {shape[0], shape[1], shape[2], shape[3], height, width, channels_last};
}

at::MemoryFormat format_of(const Pooled& map) {
  return map.channels_last ? kChannelsLast : at::MemoryFormat::Contiguous;
}

// None if an index is outside its block.
Optional pack_indices(const Tensor& indices, int64_t height, int64_t width, bool channels_last) {
  const Pooled map = plan_pooled(indices.sizes(), height, width, channels_last);
  const Tensor dense = indices.contiguous(format_of(map));
  const Tensor switches = empty({map.samples, map.bytes()}, at::kByte);
  return map.pack(data<int64_t>(dense), data<uint8_t>(switches)) ? switches : Optional();
}

Tensor unpack_indices(const Tensor& switches, IntArrayRef shape, int64_t height, int64_t width,
                      bool channels_last) {
  const Pooled map = plan_pooled(shape, height, width, channels_last);
  const Tensor indices = at::detail::empty_cpu(shape, at::kLong, false, format_of(map));
  map.unpack(vector_of<uint8_t>(switches, map.samples * map.bytes()), data<int64_t>(indices));
  return indices;
}

// Calls `body` with the loss of these arguments.
template <class Body>
void with_loss(const Tensor& logits, const Tensor& labels, const Tensor& weights, int64_t ignored,
               Body body) {
  const bool planar = logits.is_contiguous();
  TORCH_CHECK(logits.dim() == 4 && logits.numel() > 0 && real_type(logits) == at::kFloat &&
                  (planar || logits.is_contiguous(kChannelsLast)) && labels.is_contiguous() &&
                  labels.sizes() == IntArrayRef({logits.size(0), logits.size(2), logits.size(3)}),
              "expected dense float32 or bfloat16 logits (N, C, H, W) and contiguous labels "
              "(N, H, W), got shapes ",
              logits.sizes(), " and ", labels.sizes());
  const int64_t* classes = data<int64_t>(labels);
  const int64_t* bad = find_bad_label(classes, labels.numel(), logits.size(1), ignored);
  TORCH_CHECK_INDEX(!bad, "Target ", *bad, " is out of bounds.");
  dispatch(logits, [&](auto zero) {
    using T = decltype(zero);
    if constexpr (std::is_same_v<Real<T>, float>) {
      body(CrossEntropy<T>{map_of<T>(logits), !planar, vector_of<T>(weights, logits.size(1)),
                           classes, ignored});
    }
  });
}

double cross_entropy(const Tensor& logits, const Tensor& labels, const Tensor& weights,
                     int64_t ignored) {
  double sum = 0;
  with_loss(logits, labels, weights, ignored, [&](const auto& loss) { sum = loss.sum(); });
  return sum;
}

Tensor cross_entropy_backward(double grad, const Tensor& logits, const Tensor& labels,
                              const Tensor& weights, int64_t ignored) {
  const Tensor result =
      at::detail::empty_strided_cpu(logits.sizes(), logits.strides(), logits.scalar_type());
  with_loss(logits, labels, weights, ignored, [&](const auto& loss) {
    loss.gradient(grad, static_cast<decltype(loss.logits.data)>(result.data_ptr()));
  });
  return result;
}

}  // namespace

#define LOSS_SCHEMA "Tensor logits, Tensor labels, Tensor weights, int ignored"
#define NORM_SCHEMA "Tensor[] numbers, float eps, bool relu, Tensor? keep, Tensor? residual"

TORCH_LIBRARY(unpoolx_layers, m) {
  const auto define = [&](const std::string& name, const char* signature, auto function) {
    m.def((name + signature).c_str(), torch::dispatch(c10::DispatchKey::CPU, function));
    // The ops have no derivatives of their own, and run only where autograd is not recording.
    m.impl(name.c_str(),
           torch::dispatch(c10::DispatchKey::Autograd, torch::CppFunction::makeFallthrough()));
  };
  define("channels_last", "(Tensor(a) x) -> Tensor(a)", &channels_last);
  define("channels_first", "(Tensor(a) x) -> Tensor(a)", &channels_first);
  define("moments",
         "(Tensor x, Tensor? expansion, Tensor(a!)[] running, float momentum) -> Tensor[]",
         &moments);
  define("normalise", "(Tensor x, " NORM_SCHEMA ") -> Tensor", &normalise);
  define("normalise_and_pool", "(Tensor x, Tensor[] numbers, float eps, bool relu) -> Tensor[]",
         &normalise_and_pool);
  define(
      "normalise_backward",
      "(Tensor grad, bool batch_statistics, bool pooled, Tensor x, Tensor? expansion, " NORM_SCHEMA
      ") -> Tensor[]",
      &normalise_backward);
  define("convolve",
         "(Tensor x, Tensor weight, Tensor? bias, int[] settings, " NORM_SCHEMA ") -> Tensor",
         &convolve);
  define("residual_blocks", "(Tensor x, Tensor?[] tensors, int[] settings, float[] eps) -> Tensor",
         &residual_blocks);
  define("convolve_backward",
         "(Tensor grad, Tensor x, Tensor weight, int[] settings, bool for_input, Tensor(a!)? onto)"
         " -> Tensor[]",
         &convolve_backward);
  define("pack_indices", "(Tensor indices, int height, int width, bool channels_last) -> Tensor?",
         &pack_indices);
  define("unpack_indices",
         "(Tensor switches, int[] shape, int height, int width, bool channels_last) -> Tensor",
         &unpack_indices);
  define("cross_entropy", "(" LOSS_SCHEMA ") -> float", &cross_entropy);
  define("cross_entropy_backward", "(float grad, " LOSS_SCHEMA ") -> Tensor",
         &cross_entropy_backward);
}

}  // namespace unpoolx::layers
