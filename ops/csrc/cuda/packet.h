// Wide loads and stores.
#pragma once

#include <cstring>

#include "problem.h"

#ifdef __CUDA_ARCH__
#define UNPOOLX_UNROLL _Pragma("unroll")
#else
#define UNPOOLX_UNROLL
#endif

namespace unpoolx::cuda {

template <int count>
struct alignas(4 * count) Words {
  uint32_t at[count];
};

// Elements that are loaded or stored by one instruction.
template <class T, int count>
struct alignas(count * sizeof(T)) Packet {
  T at[count];

  // Through an integer type: nvcc copies a struct of narrow members one member at a time.
  using Bits = std::conditional_t<count * sizeof(T) == 16, Words<4>, Words<2>>;

  static UNPOOLX_INLINE Packet load(const T* from) {
    const Bits bits = *reinterpret_cast<const Bits*>(from);
    Packet packet;
    memcpy(static_cast<void*>(&packet), &bits, sizeof(bits));
    return packet;
  }

  UNPOOLX_INLINE void store(T* to) const {
    Bits bits;
    memcpy(&bits, this, sizeof(bits));
    *reinterpret_cast<Bits*>(to) = bits;
  }
};

}  // namespace unpoolx::cuda
