// Products of small real or complex matrices, one for each plane: C = A * conj(B).
#pragma once

#include <algorithm>

#include "simd.h"

namespace unpoolx::conv {

// The part of C that stays in registers: kRows rows of kVectors<parts> vectors.
constexpr int kRows = 6;
template <int parts>
constexpr int kVectors = kRegisters / 8 / parts;
template <class T, int parts>
constexpr int kPanel = kVectors<parts> * kLanes<T>;

// One matrix for each plane. Columns come in panels of kPanel, within which they are adjacent.
template <class T>
struct Matrices {
  T* data = nullptr;
  int64_t plane = 0, row = 0, panel = 0, imag = 0;  // strides
  int64_t lead = 0;  // how far ahead of a product's progress memory is fetched
};

// Matrices read a number at a time, and so in either orientation.
template <class T>
struct Factor {
  Matrices<T> matrices;
  int64_t row, column;
};

// Memory that the next product needs. Fetching a little at each step of this one hides its latency.
struct Lookahead {
  uintptr_t address;
  int64_t step;

  template <class T>
  Lookahead(const Matrices<T>& m, int64_t plane, int64_t steps)
      : address(reinterpret_cast<uintptr_t>(m.data + plane * m.plane) + m.lead * sizeof(T)),
        step(ceil_div(m.plane * sizeof(T), steps)) {}

  UNPOOLX_INLINE void advance() {
    prefetch(address);
    address += step;
  }
};

// Where the `Operand` is bfloat16, each number of A and B is a pair, and `depth` counts pairs.
template <class Operand, int parts>
struct Product {
  using T = Real<Operand>;
  static_assert(parts == 1 || kPerLane<Operand> == 1);

  Factor<T> a;
  Matrices<T> b, c;
  int64_t rows, depth, columns;
  bool accumulate;

  UNPOOLX_NOINLINE void operator()(int64_t plane) const {
    const int64_t panels = ceil_div(columns, kPanel<T, parts>);
    const int64_t steps = panels * ceil_div(rows, kRows) * ceil_div(depth, 2);
    Lookahead next[3] = {{a.matrices, plane, steps}, {b, plane, steps}, {c, plane, steps}};
    for (int64_t panel = 0; panel < panels; ++panel) {
      const int64_t vectors = ceil_div(columns - panel * kPanel<T, parts>, kLanes<T>);
      for (int64_t row = 0; row < rows; row += kRows) {
        block<kVectors<parts>>(vectors, std::min<int64_t>(kRows, rows - row),
                               a.matrices.data + plane * a.matrices.plane + row * a.row,
                               b.data + plane * b.plane + panel * b.panel,
                               c.data + plane * c.plane + panel * c.panel + row * c.row, next);
      }
    }
  }

 private:
  template <int width>
  UNPOOLX_NOINLINE void block(int64_t vectors, int64_t height, const T* left, const T* right,
                              T* out, Lookahead* next) const {
    if constexpr (width > 1) {
      if (vectors < width) return block<width - 1>(vectors, height, left, right, out, next);
    }
    // Rows past the last repeat it, and are not stored.
    const T* lefts[kRows];
    UNPOOLX_UNROLL for (int i = 0; i < kRows; ++i) {
      lefts[i] = left + std::min<int64_t>(i, height - 1) * a.row;
    }
    Vec<T> sums[kRows][parts][width] = {};
    Lookahead next_a = next[0], next_b = next[1], next_c = next[2];
    const int64_t column = a.column, down = b.row;
    int64_t k = 0;
    const auto step = [&]() __attribute__((always_inline)) {
      Vec<T> re[width], im[width];
      UNPOOLX_UNROLL for (int j = 0; j < width; ++j) {
        re[j] = load(right + j * kLanes<T>);
        if constexpr (parts == 2) im[j] = load(right + b.imag + j * kLanes<T>);
      }
      UNPOOLX_UNROLL for (int i = 0; i < kRows; ++i) {
        const T x = lefts[i][k];
        UNPOOLX_UNROLL for (int j = 0; j < width; ++j) {
          sums[i][0][j] = multiply_add<Operand>(x, re[j], sums[i][0][j]);
          if constexpr (parts == 2) sums[i][1][j] -= x * im[j];
        }
      }
      if constexpr (parts == 2) {
        const int64_t k_imag = k + a.matrices.imag;
        UNPOOLX_UNROLL for (int i = 0; i < kRows; ++i) {
          const T x = lefts[i][k_imag];
          UNPOOLX_UNROLL for (int j = 0; j < width; ++j) {
            sums[i][0][j] += x * im[j];
            sums[i][1][j] += x * re[j];
          }
        }
      }
      k += column, right += down;
    };
    // Two steps share the cost of fetching. With more, GCC runs out of registers.
    for (int64_t pairs = depth / 2; pairs; --pairs) {
      next_a.advance(), next_b.advance(), next_c.advance();
      step(), step();
    }
    if (depth % 2) step();
    next[0] = next_a, next[1] = next_b, next[2] = next_c;
    const int64_t row = c.row, imag = c.imag;
    const bool add = accumulate;
    UNPOOLX_UNROLL for (int i = 0; i < kRows; ++i) {
      if (i >= height) break;
      UNPOOLX_UNROLL for (int part = 0; part < parts; ++part) {
        UNPOOLX_UNROLL for (int j = 0; j < width; ++j) {
          T* at = out + i * row + part * imag + j * kLanes<T>;
          store(at, add ? load(at) + sums[i][part][j] : sums[i][part][j]);
        }
      }
    }
  }
};

}  // namespace unpoolx::conv
