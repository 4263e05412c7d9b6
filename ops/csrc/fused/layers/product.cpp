#include "product.h"

namespace unpoolx::layers {
namespace {

// Fills `kVectors` vectors of each row from `row` on, keeping `kRows` rows in registers at a time.
template <class T, int kRows, int kVectors>
void strip(const Product<T>& product, int64_t row, int64_t column) {
  const Product<T> p = product;
  for (; row + kRows <= p.rows; row += kRows) {
    p.ahead.advance(kRows * kVectors * p.depth);
    Sums<T, kRows, kVectors> sums;
    const T* left = p.left + row * p.left_row_stride;
    sums.add_all([&](int r) { return left + r * p.left_row_stride; }, p.left_step_stride,
                 {p.right.data + column, p.right.stride}, p.depth);
    Real<T>* out = p.out[row] + column;
#pragma GCC unroll 12
    for (int r = 0; r < kRows; ++r, out += p.out.stride) {
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        Real<T>* at = out + v * kLanes<T>;
        store(at, p.accumulate ? sums.values[r][v] + load(at) : sums.values[r][v]);
      }
    }
  }
  if constexpr (kRows > 1) {
    if (row < p.rows) strip<T, (kRows > 4 ? 4 : kRows / 2), kVectors>(product, row, column);
  }
}

}  // namespace

template <class T>
void Product<T>::run() const {
  for_each_strip<T>(columns, [&](auto rows, auto vectors, int64_t column) {
    strip<T, rows(), vectors()>(*this, 0, column);
  });
}

#define UNPOOLX_INSTANTIATE(T) template struct Product<T>;
UNPOOLX_FOR_MAP_TYPES(UNPOOLX_INSTANTIATE)

}  // namespace unpoolx::layers
