// The matrix products behind the thin convolutions and their gradients.
#pragma once

#include <type_traits>

#include "lookahead.h"

namespace unpoolx::layers {

constexpr int kTwoVectorRows = kRegisters >= 32 ? 8 : 6;
// A product of pairs takes six cycles, and two start in each.
template <class T>
constexpr int kOneVectorRows = kPerLane<T> == 2 ? 12 : 8;

template <int kCount>
using Count = std::integral_constant<int, kCount>;

// Calls strip(rows, vectors, first column) over the columns of a product. The first two are
// integral constants: the shape of a tile of sums that fills the registers.
template <class T, class Strip>
UNPOOLX_INLINE void for_each_strip(int64_t columns, Strip strip) {
  constexpr int64_t lanes = kLanes<T>;
  int64_t column = 0;
  if constexpr (kRegisters >= 32) {
    for (; columns - column > 3 * lanes; column += 4 * lanes) strip(Count<6>(), Count<4>(), column);
  }
  for (; columns - column > lanes; column += 2 * lanes) {
    strip(Count<kTwoVectorRows>(), Count<2>(), column);
  }
  if (column < columns) strip(Count<kOneVectorRows<T>>(), Count<1>(), column);
}

// One step of a product's depth, for factors of type T.
template <class T>
struct Factors {
  static UNPOOLX_INLINE Vec<T> left(const T* at) { return splat(*at); }
  static UNPOOLX_INLINE Vec<T> add(Vec<T> left, Vec<T> right, Vec<T> sums) {
    return fma(left, right, sums);
  }
};

#if defined(__AVX512BF16__)
// Two steps: of neighbours in the left factor, and of two rows that `pair_rows` made one.
template <>
struct Factors<BFloat16> {
  static UNPOOLX_INLINE Vec<float> left(const BFloat16* at) {
    uint32_t both;
    __builtin_memcpy(&both, at, sizeof(both));
    return (Vec<float>)splat(both);
  }
  // Ends an odd depth. What follows in memory may be NaN, or not be there.
  static UNPOOLX_INLINE Vec<float> last(const BFloat16* at) {
    return (Vec<float>)splat<uint32_t>(at->bits);
  }
  static UNPOOLX_INLINE Vec<float> add(Vec<float> left, Vec<float> right, Vec<float> sums) {
    return bfloat16::dot(left, right, sums);
  }
};

// Rounds each two rows into one of pairs. `to` may be `from`.
template <class From>
UNPOOLX_APART void pair_rows(Rows<From> from, int64_t rows, int64_t columns, Rows<float> to) {
  constexpr int64_t lanes = kLanes<float>, width = lanes * kPerLane<From>;
  for (int64_t c = 0; c < columns; c += width) {
    const __mmask32 mask = _bzhi_u32(~0u, std::min(columns - c, width));
    const bool both = width > lanes && columns - c > lanes;
    const auto read = [&](int64_t row) {
      if constexpr (kPerLane<From> == 2) return _mm512_maskz_loadu_epi16(mask, from[row] + c);
      else return _mm512_castsi256_si512(bfloat16::narrow(load(from[row] + c)));
    };
    for (int64_t row = 0; row < rows; row += 2) {
      const __m512i first = read(row), second = row + 1 < rows ? read(row + 1) : __m512i{};
      store(to[row / 2] + c, bfloat16::pairs<0>(first, second));
      if (both) store(to[row / 2] + c + lanes, bfloat16::pairs<1>(first, second));
    }
  }
}
#endif

// Makes weights the right factor of a product of type T, in place.
template <class T>
void make_factor(Rows<Real<T>> weights, int64_t depth, int64_t columns) {
  if constexpr (kPerLane<T> == 2) pair_rows(weights, depth, columns, weights);
}

// A tile of sums in registers.
template <class T, int kRows, int kVectors>
struct Sums {
  Vec<T> values[kRows][kVectors];

  UNPOOLX_INLINE Sums() {
#pragma GCC unroll 32
    for (int i = 0; i < kRows * kVectors; ++i) values[i / kVectors][i % kVectors] = Vec<T>{};
  }

  // Adds left(row) * right to each row.
  template <class Left>
  UNPOOLX_INLINE void add(Left left, const Real<T>* right) {
    Vec<T> factors[kVectors];
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) factors[v] = load(right + v * kLanes<T>);
#pragma GCC unroll 12
    for (int r = 0; r < kRows; ++r) {
      const Vec<T> value = left(r);
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        values[r][v] = Factors<T>::add(value, factors[v], values[r][v]);
      }
    }
  }

  // Adds a whole product. A step reads `left(row)` from `offset` on, which then grows by `stride`.
  template <class Left>
  UNPOOLX_INLINE void add_all(Left left, int64_t stride, Rows<Real<T>> right, int64_t depth) {
    int64_t offset = 0;
    for (int64_t steps = depth / kPerLane<T>; steps; --steps, offset += stride) {
      add([&](int r) { return Factors<T>::left(left(r) + offset); }, right.data);
      right.data += right.stride;
    }
    if constexpr (kPerLane<T> == 2) {
      if (depth % 2) add([&](int r) { return Factors<T>::last(left(r) + offset); }, right.data);
    }
  }
};

// out (+)= left x right. `left` is read a step at a time, so it may lie either way round.
// The rows of `right` and `out` must hold whole vectors.
template <class T>
struct Product {
  const T* left;
  int64_t left_row_stride, left_step_stride;
  Rows<Real<T>> right, out;
  int64_t rows, depth, columns;
  bool accumulate;
  Lookahead& ahead;  // is told of each vector multiplication

  void run() const;
};

// The vector multiplications of a product.
template <class T>
int64_t product_work(int64_t rows, int64_t depth, int64_t columns) {
  return rows * depth * padded<T>(columns) / kLanes<T>;
}

// out = pixels x weights, which have been through `make_factor`
template <class T>
void multiply(Rows<T> pixels, int64_t rows, int64_t depth, const Tile<Real<T>>& weights,
              int64_t columns, Rows<Real<T>> out, Lookahead& ahead) {
  Product<T>{pixels.data, pixels.stride, kPerLane<T>, weights.rows(), out,
             rows,        depth,         columns,     false,          ahead}
      .run();
}

// sums += transpose(left) x right, over at most a block of pixels. A worker needs its own.
template <class T>
class Correlation {
 public:
  Correlation(int64_t left_columns, int64_t most_right_columns) : left_columns_(left_columns) {
    if (kPerLane<T> == 2) {
      left_ = {kBlockRows / 2, left_columns}, right_ = {kBlockRows / 2, most_right_columns};
    }
  }

  void add(Rows<T> left, Rows<T> right, int64_t right_columns, int64_t rows, Rows<Real<T>> sums,
           Lookahead& ahead) const {
    Rows<Real<T>> factor;
    if constexpr (kPerLane<T> == 2) {
      const bool same = left.data == right.data && left_columns_ == right_columns;
      pair_rows(left, rows, left_columns_, left_.rows());
      if (!same) pair_rows(right, rows, right_columns, right_.rows());
      left = overlay<T>(left_.rows()), factor = (same ? left_ : right_).rows(), rows += rows % 2;
    } else {
      factor = right;
    }
    Product<T>{left.data,     kPerLane<T>, left.stride,   factor, sums,
               left_columns_, rows,        right_columns, true,   ahead}
        .run();
  }

 private:
  int64_t left_columns_;
  Tile<Real<T>> left_, right_;  // in pairs of pixels
};

// Copies the (in x out) matrix of the tap at `offset`.
template <class T>
void pack(const Weights<T>& weights, int64_t offset, Rows<T> to) {
  for (int64_t in = 0; in < weights.in; ++in) {
    const T* from = weights.data + offset + in * weights.in_stride;
    T* row = to[in];
#pragma GCC unroll 8
    for (int64_t out = 0; out < weights.out; ++out) row[out] = from[out * weights.out_stride];
  }
}

// The other way, from the sums that start at `column`.
template <class T>
void unpack(const Tile<T>& sums, int64_t column, const Weights<T>& weights, int64_t offset) {
  for (int64_t in = 0; in < weights.in; ++in) {
    const T* total = sums[in] + column;
    T* to = weights.data + offset + in * weights.in_stride;
    for (int64_t out = 0; out < weights.out; ++out) to[out * weights.out_stride] = total[out];
  }
}

}  // namespace unpoolx::layers
