// Transposition in registers.
#pragma once

#include "blocks.h"

namespace unpoolx::layers {

// to = transpose(from), which has at most a vector's count of rows and of columns.
template <class From, class T>
UNPOOLX_APART void transpose_square(Rows<From> from, Rows<T> to, int64_t rows, int64_t columns) {
  constexpr int count = kLanes<T>;
  const Lanes<From> across(columns);
  const Lanes<T> down(rows);
  Vec<T> square[count], next[count];
#pragma GCC unroll 16
  for (int i = 0; i < count; ++i) square[i] = i < rows ? across.load(from[i]) : Vec<T>{};
#pragma GCC unroll 4
  for (int round = 1; round < count; round *= 2) {
#pragma GCC unroll 8
    for (int i = 0; i < count / 2; ++i) {
      const Vec<T> a = square[i], b = square[i + count / 2];
      next[2 * i] = interleave<0>(a, b);
      next[2 * i + 1] = interleave<1>(a, b);
    }
#pragma GCC unroll 16
    for (int i = 0; i < count; ++i) square[i] = next[i];
  }
#pragma GCC unroll 16
  for (int i = 0; i < count; ++i) {
    if (i < columns) down.store(to[i], square[i]);
  }
}

}  // namespace unpoolx::layers
