// From the types of torch's tensors to the kernels' own.
#pragma once

#include <ATen/core/Tensor.h>

#include "bfloat16.h"

namespace unpoolx {

// Calls `body` with a zero of the type of the map `x`.
template <class Body>
auto dispatch(const at::Tensor& x, Body body) {
#if defined(__AVX512BF16__)
  if (x.scalar_type() == at::kBFloat16) return body(BFloat16{});
#endif
  if (x.scalar_type() == at::kFloat) return body(0.0f);
  TORCH_CHECK_TYPE(x.scalar_type() == at::kDouble, "the kernels take no maps of ", x.dtype());
  return body(0.0);
}

// `Real` for the map `x`.
inline at::ScalarType real_type(const at::Tensor& x) {
  return x.scalar_type() == at::kBFloat16 ? at::kFloat : x.scalar_type();
}

template <class T>
T* data(const at::Tensor& x) {
  using Torchs = std::conditional_t<std::is_same_v<T, BFloat16>, at::BFloat16, T>;
  return (T*)x.const_data_ptr<Torchs>();  // which checks the type
}

}  // namespace unpoolx
