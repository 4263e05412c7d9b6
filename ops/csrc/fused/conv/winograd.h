// Winograd's F(4x4, 3x3): 36 products for 16 outputs of a 3x3 kernel, in place of 144.
#pragma once

#include "planes.h"

namespace unpoolx::conv {

template <class Stored>
struct Winograd {
  using Operand = Stored;
  using T = Real<Stored>;
  static constexpr int kSide = 6;
  static constexpr int kParts = 1;
  static constexpr int kPlanes = kSide * kSide;
  static constexpr T kScale = 1;

  template <Role role, class Read>
  static UNPOOLX_INLINE void to_planes(int, const Read& read, FactorPlanes<Operand> planes) {
    constexpr int kExtent = extent(role);
    Vec<T> rows[kExtent][kSide], in[kSide], out[kSide];
    for (int y = 0; y < kExtent; ++y) {
      read(y, kExtent, in);
      expand<role>(in, rows[y]);
    }
    for (int x = 0; x < kSide; ++x) {
      UNPOOLX_UNROLL for (int y = 0; y < kExtent; ++y) in[y] = rows[y][x];
      expand<role>(in, out);
      UNPOOLX_UNROLL for (int y = 0; y < kSide; ++y) planes.put(x * kSide + y, out[y]);
    }
  }

  template <Role role, class Write>
  static UNPOOLX_INLINE void from_planes(Planes<T> planes, int, const Write& write) {
    Vec<T> rows[4][kSide], in[kSide], upper[4], lower[4];
    for (int x = 0; x < kSide; ++x) {
      UNPOOLX_UNROLL for (int y = 0; y < kSide; ++y) in[y] = planes.get(x * kSide + y);
      contract<role>(in, upper);
      UNPOOLX_UNROLL for (int y = 0; y < 4; ++y) rows[y][x] = upper[y];
    }
    for (int y = 0; y < 4; y += 2) {
      contract<role>(rows[y], upper);
      contract<role>(rows[y + 1], lower);
      write(y, extent(role), upper, lower);
    }
  }

 private:
  // The polynomials are evaluated at 0, p, -p, q, -q and infinity. Points on either side of 1
  // round less than the customary 1 and 2.
  static constexpr T p = 0.625, q = 1.5, pp = p * p, qq = q * q;
  // The denominators of Lagrange's formula, which go with the filter.
  static constexpr T at_0 = 1 / (pp * qq), at_p = 1 / (2 * pp * (pp - qq)),
                     at_q = 1 / (2 * qq * (qq - pp));

  static constexpr int extent(Role role) {
    return role == Role::kInput ? 6 : role == Role::kOutput ? 4 : 3;
  }

  template <Role role>
  static UNPOOLX_INLINE void expand(const Vec<T>* d, Vec<T>* out) {
    Vec<T> even_p, odd_p, even_q, odd_q;
    if constexpr (role == Role::kInput) {
      out[0] = d[4] - (pp + qq) * d[2] + (pp * qq) * d[0];
      out[5] = d[5] - (pp + qq) * d[3] + (pp * qq) * d[1];
      even_p = d[4] - qq * d[2], odd_p = d[3] - qq * d[1];
      even_q = d[4] - pp * d[2], odd_q = d[3] - pp * d[1];
    } else if constexpr (role == Role::kOutput) {
      out[0] = d[0], out[5] = d[3];
      even_p = d[0] + pp * d[2], odd_p = d[1] + pp * d[3];
      even_q = d[0] + qq * d[2], odd_q = d[1] + qq * d[3];
    } else {
      out[0] = at_0 * d[0], out[5] = d[2];
      even_p = at_p * (d[0] + pp * d[2]), odd_p = at_p * d[1];
      even_q = at_q * (d[0] + qq * d[2]), odd_q = at_q * d[1];
    }
    out[1] = even_p + p * odd_p, out[2] = even_p - p * odd_p;
    out[3] = even_q + q * odd_q, out[4] = even_q - q * odd_q;
  }

  // The transpose of `expand`.
  template <Role role>
  static UNPOOLX_INLINE void contract(const Vec<T>* m, Vec<T>* out) {
    const Vec<T> even_p = m[1] + m[2], odd_p = m[1] - m[2];
    const Vec<T> even_q = m[3] + m[4], odd_q = m[3] - m[4];
    if constexpr (role == Role::kOutput) {
      out[0] = m[0] + even_p + even_q;
      out[1] = p * odd_p + q * odd_q;
      out[2] = pp * even_p + qq * even_q;
      out[3] = m[5] + (pp * p) * odd_p + (qq * q) * odd_q;
    } else {
      out[0] = at_0 * m[0] + at_p * even_p + at_q * even_q;
      out[1] = (at_p * p) * odd_p + (at_q * q) * odd_q;
      out[2] = m[5] + (at_p * pp) * even_p + (at_q * qq) * even_q;
      out[3] = Vec<T>{};
    }
  }
};

}  // namespace unpoolx::conv
