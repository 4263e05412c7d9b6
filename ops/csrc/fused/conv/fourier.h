// The two-dimensional Fourier transform of real 24x24 patches, for kernels of 5x5 and more.
#pragma once

#include "planes.h"

namespace unpoolx::conv {

template <class Stored>
struct Fourier {
  using T = Real<Stored>;
  using Operand = T;
  static constexpr int kSide = 24;
  static constexpr int kParts = 2;
  // Half of the spectrum of a real patch determines the rest.
  static constexpr int kHalf = kSide / 2 + 1;
  static constexpr int kPlanes = (kHalf - 2) * kSide + 2 * kHalf;
  // For filters: undoes the inverse transform's gain and the 2 that `to_planes` leaves in.
  static constexpr T kScale = T(1) / (4 * kSide * kSide);

  // The patch has `extent` rows and columns, and zeros after them.
  template <Role, class Read>
  static void to_planes(int extent, const Read& read, Planes<T> planes) {
    Complex half[kHalf][kSide];
    Vec<T> upper[kSide] = {}, lower[kSide] = {};
    int y = 0;
    for (; y < extent; y += 2) {
      read(y, extent, upper);
      if (y + 1 < extent) {
        read(y + 1, extent, lower);
      } else {
        std::memset(lower, 0, sizeof lower);
      }
      rows_forward(upper, lower, half, y);
    }
    for (auto& column : half) std::memset(column + y, 0, (kSide - y) * sizeof(Complex));
    columns_forward(half, planes);
  }

  // Writes the first `extent` rows and columns of the patch.
  template <Role, class Write>
  static void from_planes(Planes<T> planes, int extent, const Write& write) {
    Complex half[kHalf][kSide];
    Vec<T> upper[kSide], lower[kSide];
    columns_inverse(planes, half);
    for (int y = 0; y < extent; y += 2) {
      rows_inverse(half, y, upper, lower);
      write(y, extent, upper, lower);
    }
  }

 private:
  struct Complex {
    Vec<T> re, im;
    UNPOOLX_INLINE Complex operator+(Complex z) const { return {re + z.re, im + z.im}; }
    UNPOOLX_INLINE Complex operator-(Complex z) const { return {re - z.re, im - z.im}; }
    UNPOOLX_INLINE Complex operator*(T x) const { return {re * x, im * x}; }
    UNPOOLX_INLINE Complex plus_i(Complex z) const { return {re - z.im, im + z.re}; }
    UNPOOLX_INLINE Complex minus_i(Complex z) const { return {re + z.im, im - z.re}; }
    UNPOOLX_INLINE Complex conj() const { return {re, -im}; }
  };
  using Half = Complex[kHalf][kSide];  // [horizontal frequency][row]

  static constexpr int mirror(int k) { return (kSide - k) % kSide; }

  static UNPOOLX_INLINE void dft3(Complex& a, Complex& b, Complex& c) {
    const Complex sum = b + c, middle = a - sum * T(0.5);
    const Complex turn = (b - c) * T(0.86602540378443864676);
    a = a + sum, b = middle.minus_i(turn), c = middle.plus_i(turn);
  }

  static UNPOOLX_INLINE void dft4(Complex& a, Complex& b, Complex& c, Complex& d) {
    const Complex s0 = a + c, d0 = a - c, s1 = b + d, d1 = b - d;
    a = s0 + s1, b = d0.minus_i(d1), c = s0 - s1, d = d0.plus_i(d1);
  }

  // As 3 and 8 share no factor, renumbering (Good and Thomas) needs no twiddles between them.
  static UNPOOLX_INLINE void dft24(Complex (&z)[kSide]) {
    constexpr T kRoot = T(0.70710678118654752440);
    Complex grid[3][8];
    UNPOOLX_UNROLL for (int row = 0; row < 3; ++row) {
      Complex v[8];
      UNPOOLX_UNROLL for (int n = 0; n < 8; ++n) v[n] = z[(8 * row + 3 * n) % kSide];
      dft4(v[0], v[2], v[4], v[6]);
      dft4(v[1], v[3], v[5], v[7]);
      const Complex first = v[3].minus_i(v[3]) * kRoot, third = v[7].plus_i(v[7]) * kRoot;
      Complex* out = grid[row];
      out[0] = v[0] + v[1], out[4] = v[0] - v[1];
      out[1] = v[2] + first, out[5] = v[2] - first;
      out[2] = v[4].minus_i(v[5]), out[6] = v[4].plus_i(v[5]);
      out[3] = v[6] - third, out[7] = v[6] + third;
    }
    UNPOOLX_UNROLL for (int k = 0; k < 8; ++k) {
      dft3(grid[0][k], grid[1][k], grid[2][k]);
      UNPOOLX_UNROLL for (int row = 0; row < 3; ++row) z[(16 * row + 9 * k) % kSide] = grid[row][k];
    }
  }

  // Two real rows go through one complex transform, and symmetry parts them again.
  static UNPOOLX_NOINLINE void rows_forward(const Vec<T>* upper, const Vec<T>* lower, Half& half,
                                            int y) {
    Complex z[kSide];
    UNPOOLX_UNROLL for (int x = 0; x < kSide; ++x) z[x] = {upper[x], lower[x]};
    dft24(z);
    UNPOOLX_UNROLL for (int k = 0; k < kHalf; ++k) {
      const Complex a = z[k], b = z[mirror(k)];
      half[k][y] = {a.re + b.re, a.im - b.im};
      half[k][y + 1] = {a.im + b.im, b.re - a.re};
    }
  }

  // The inverse transform is the forward one read backwards.
  static UNPOOLX_NOINLINE void rows_inverse(const Half& half, int y, Vec<T>* upper, Vec<T>* lower) {
    Complex z[kSide];
    UNPOOLX_UNROLL for (int k = 0; k < kHalf; ++k) {
      const Complex a = half[k][y], b = half[k][y + 1];
      z[mirror(k)] = {a.re + b.im, b.re - a.im};
      z[k] = a.plus_i(b);
    }
    dft24(z);
    UNPOOLX_UNROLL for (int x = 0; x < kSide; ++x) {
      upper[x] = z[mirror(x)].re, lower[x] = z[mirror(x)].im;
    }
  }

  // The first and last columns are real, so only half of their spectra is kept.
  static constexpr bool is_real(int column) { return column == 0 || column == kHalf - 1; }

  static UNPOOLX_NOINLINE void columns_forward(const Half& half, Planes<T> planes) {
    for (int column = 0; column < kHalf; ++column) {
      Complex z[kSide];
      UNPOOLX_UNROLL for (int y = 0; y < kSide; ++y) z[y] = half[column][y];
      dft24(z);
      UNPOOLX_UNROLL for (int k = 0; k < kSide; ++k) {
        if (k >= kHalf && is_real(column)) break;
        planes.put(0, z[k].re), planes.put(0, z[k].im, 1);
        planes.data += planes.stride;
      }
    }
  }

  static UNPOOLX_NOINLINE void columns_inverse(Planes<T> planes, Half& half) {
    for (int column = 0; column < kHalf; ++column) {
      Complex z[kSide];
      UNPOOLX_UNROLL for (int k = 0; k < kHalf; ++k) z[k] = {planes.get(k), planes.get(k, 1)};
      if (is_real(column)) {
        UNPOOLX_UNROLL for (int k = kHalf; k < kSide; ++k) z[k] = z[mirror(k)].conj();
      } else {
        UNPOOLX_UNROLL for (int k = kHalf; k < kSide; ++k) z[k] = {planes.get(k), planes.get(k, 1)};
      }
      planes.data += (is_real(column) ? kHalf : kSide) * planes.stride;
      dft24(z);
      UNPOOLX_UNROLL for (int y = 0; y < kSide; ++y) half[column][y] = z[mirror(y)];
    }
  }
};

}  // namespace unpoolx::conv
