// The primitives with their gradients, for ordinary eager calls on either device.
#pragma once

#include <ATen/PythonTorchFunctionTLS.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/saved_variable.h>

#include <bitset>
#include <cstdlib>
#include <cstring>

namespace unpoolx::eager {

using at::Tensor;
using Geometry = c10::SmallVector<int64_t, 18>;  // as Geometry.flat()

// The kernels that Python has loaded and checked: float32 on the CPU, its other types, each GPU.
inline std::bitset<258> ready;

inline int library_of(const Tensor& x) {
  return x.is_cpu() ? x.scalar_type() != at::kFloat : 2 + x.get_device();
}

// Whether the kernels take `x`, and nothing needs to see or transform a call on it.
inline bool is_plain(const Tensor& x) {
  const char* backend = std::getenv("UNPOOLX_BACKEND");
  if (backend && *backend && std::strcmp(backend, "native")) return false;
  const auto local = c10::impl::tls_local_dispatch_key_set();
  const auto ignored = c10::autograd_dispatch_keyset_with_ADInplaceOrView |
                       c10::autocast_dispatch_keyset |
                       c10::DispatchKeySet(c10::DispatchKey::BackendSelect);
  const auto key = ((x.key_set() | local.included_) - ignored).highestPriorityTypeId();
  if (key != c10::DispatchKey::CPU && key != c10::DispatchKey::CUDA) return false;
  const auto type = x.scalar_type();
  return ready[library_of(x)] && x.dim() >= 3 && x.dim() <= 5 &&
         (type == at::kFloat || type == at::kDouble || type == at::kHalf || type == at::kBFloat16 ||
          type == at::kByte || type == at::kChar) &&
         !x._fw_grad(0).defined() && !at::impl::torch_function_mode_enabled();
}

// The ops that binding.h defines for one device.
struct Kernels {
  using Pool = std::tuple<Tensor, Tensor>(const Tensor&, at::IntArrayRef, bool);
  using Linear = Tensor(const Tensor&, const std::optional<Tensor>&, at::IntArrayRef, bool);

  c10::TypedOperatorHandle<Pool> max_pool;
  c10::TypedOperatorHandle<Linear> spread, collect;

  explicit Kernels(const std::string& space)
      : max_pool(find(space + "::max_pool").typed<Pool>()),
        spread(find(space + "::spread").typed<Linear>()),
        collect(find(space + "::collect").typed<Linear>()) {}

  static c10::OperatorHandle find(const std::string& name) {
    return c10::Dispatcher::singleton().findSchemaOrThrow(name.c_str(), "");
  }

  static const Kernels& of(const Tensor& x) {
    if (library_of(x) == 0) {
      static const Kernels cpu("unpoolx_cpu");
      return cpu;
    }
    if (library_of(x) == 1) {
      static const Kernels all_types("unpoolx_cpu_all_types");
      return all_types;
    }
    static const Kernels cuda("unpoolx_cuda");
    return cuda;
  }
};

// `spread` or `collect` at some switches. Each is the other's adjoint.
struct Linear {
  bool spreads;
  Geometry geometry;
  bool channels_last;

  Tensor operator()(const Tensor& x, const Tensor& packed) const {
    const at::AutoDispatchBelowADInplaceOrView guard;
    const Kernels& kernels = Kernels::of(x);
    const auto where = packed.defined() ? std::optional<Tensor>(packed) : std::nullopt;
    return (spreads ? kernels.spread : kernels.collect).call(x, where, geometry, channels_last);
  }
};

// For a gradient that is batched, has a tangent or is of a subclass.
Tensor in_python(const Linear& op, const Tensor& x, const Tensor& packed);

// Makes the adjoint of `op` the gradient of `y` with respect to `x`.
inline void record(Linear op, const Tensor& x, const Tensor& packed, Tensor& y);

struct Backward : torch::autograd::Node {
  Linear op;
  torch::autograd::SavedVariable switches;

  torch::autograd::variable_list apply(torch::autograd::variable_list&& grads) override {
    const Tensor& grad = grads[0];
    if (!grad.defined()) return {Tensor()};
    std::unique_lock<std::mutex> lock(mutex_);
    const Tensor packed = switches.unpack();
    lock.unlock();
    if (!is_plain(grad)) return {in_python(op, grad, packed)};
    Tensor result = op(grad, packed);
    record(op, grad, packed, result);
    return {result};
  }

  void release_variables() override {
    const std::lock_guard<std::mutex> lock(mutex_);
    switches.reset_data();
  }

  std::string name() const override { return op.spreads ? "CollectBackward" : "SpreadBackward"; }
};

// torch holds its nodes by one kind of pointer or the other, depending on its version.
template <class Made = Backward, class Pointer = decltype(torch::autograd::Edge::function)>
auto make_node() {
  if constexpr (std::is_same_v<Pointer, std::shared_ptr<torch::autograd::Node>>) {
    return std::make_shared<Made>();
  } else {
    return c10::make_intrusive<Made>();
  }
}

inline void record(Linear op, const Tensor& x, const Tensor& packed, Tensor& y) {
  if (!at::GradMode::is_enabled() || !x.requires_grad()) return;
  auto node = make_node();
  op.spreads = !op.spreads;
  node->op = std::move(op);
  node->set_next_edges(torch::autograd::collect_next_edges(x));
  node->switches = torch::autograd::SavedVariable(packed, false);
  torch::autograd::create_gradient_edge(y, std::move(node));
}

}  // namespace unpoolx::eager
