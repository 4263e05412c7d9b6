// What the norm does to one vector of channels, forward and backward.
#pragma once

#include <cmath>

#include "lookahead.h"

namespace unpoolx::layers {

// What a vector of the norm's work takes, counted in a product's vector multiplications.
constexpr int64_t kColumnWork = 4;

// A norm's numbers for each channel, worked out afresh in every call so that none can be stale.
// The mean is kept apart from the shift, so that a constant channel stays exact under a tiny eps.
template <class T>
struct Affine {
  enum { kMean, kInverseDeviation, kScale, kShift, kSlope, kCount };

  Norm<T> norm;
  int64_t channels;
  int64_t period;  // the norm's own channels, which repeat where several pixels count as one
  Tile<Real<T>> table;

  // `offset` is added to the input first: a convolution's bias.
  Affine(const Norm<T>& norm, int64_t channels, const Real<T>* offset = nullptr,
         int64_t repeats = 1)
      : norm(norm),
        channels(channels * repeats),
        period(channels),
        table(kCount, channels * repeats) {
    for (const Real<T>* numbers : {norm.mean, norm.variance, norm.weight, norm.bias, norm.slope}) {
      for (int64_t c = 0; numbers && c < channels; c += 64 / sizeof(*numbers))
        __builtin_prefetch(numbers + c);
    }
    for (int64_t c = 0; c < channels; ++c) {
      const double inverse = norm.mean ? 1 / std::sqrt(norm.variance[c] + norm.eps) : 1;
      table[kMean][c] = (norm.mean ? norm.mean[c] : 0) - (offset ? offset[c] : 0);
      table[kInverseDeviation][c] = inverse;
      table[kScale][c] = norm.mean ? inverse * norm.weight[c] : 1;
      table[kShift][c] = norm.mean ? norm.bias[c] : 0;
      table[kSlope][c] = norm.slope ? norm.slope[c] : 1;
    }
    for (int kind = 0; kind < kCount; ++kind) {
      for (int64_t c = period; c < this->channels; ++c) table[kind][c] = table[kind][c - period];
    }
  }
};

// One vector of channels of one sample, with its numbers in registers.
template <class T>
struct Column {
  using V = Vec<T>;
  using Mask = decltype(V{} < V{});

  Lanes<T> lanes, residual_lanes;
  V mean, scale, shift, slope, keep;
  Mask leaks;  // all ones, or zero for ReLU
  Rows<T> residual;

  Column() = default;

  // Row 0 is the batch's pixel `index`.
  UNPOOLX_INLINE Column(const Affine<T>& affine, int64_t c, int64_t sample, int64_t index)
      : lanes(affine.channels - c),
        residual_lanes(affine.norm.residual.channels - c),
        mean(load(affine.table[Affine<T>::kMean] + c)),
        scale(load(affine.table[Affine<T>::kScale] + c)),
        shift(load(affine.table[Affine<T>::kShift] + c)),
        slope(load(affine.table[Affine<T>::kSlope] + c)),
        keep(affine.norm.keep ? lanes.load(affine.norm.keep + sample * affine.channels + c)
                              : splat<Real<T>>(1)),
        leaks(splat<Real<T>>(affine.norm.relu) == 0),
        residual{residual_lanes.any() ? affine.norm.residual.pixel(index) + c : nullptr,
                 affine.norm.residual.channels} {}

  template <class X>
  UNPOOLX_INLINE V centred(const X* x) const {
    return lanes.load(x) - mean;
  }

  // What the activation is given.
  UNPOOLX_INLINE V level(V centred, int64_t row) const {
    const V added = residual.data ? residual_lanes.load(residual[row]) : V{};
    return fma(fma(centred, scale, shift), keep, added);
  }

  // No activation is a slope of 1. ReLU is not a slope of 0, which would turn -inf into NaN.
  UNPOOLX_INLINE V activate(V level) const {
    return level <= 0 ? (V)((Mask)(level * slope) & leaks) : level;
  }

  UNPOOLX_INLINE V activate_backward(V grad, V level) const {
    return level <= 0 ? (V)((Mask)(grad * slope) & leaks) : grad;
  }
};

// The sums over pixels that backward needs. A block's stay in registers, and the totals in double.
template <class T>
struct GradientSums {
  using V = Vec<T>;
  enum { kPlain, kCentred, kSlope, kCount };

  V plain{}, centred{}, slope{};

  // Takes the gradient of a pixel's output, and returns that of its level.
  UNPOOLX_INLINE V add(const Column<T>& column, V grad, V x_centred, V level) {
    const V through = column.activate_backward(grad, level);
    plain += through;
    centred = fma(through, x_centred, centred);
    slope = fma(level <= 0 ? level : V{}, grad, slope);
    return through;
  }

  UNPOOLX_INLINE void flush(const Column<T>& column, const Tile<double>& totals, int64_t c) const {
    const V sums[kCount] = {plain * column.keep, centred * column.keep, slope};
    for (int kind = 0; kind < kCount; ++kind) {
      double* total = totals[kind] + c;
      for (int lane = 0; lane < kLanes<T>; ++lane) total[lane] += sums[kind][lane];
    }
  }

  static std::vector<Tile<double>> totals(int workers, int64_t channels) {
    return tiles<double>(workers, kCount, padded<T>(channels));
  }

  // Writes the parameters' gradients, and returns the table for `InputGradient`.
  static Tile<Real<T>> finish(const std::vector<Tile<double>>& totals, const Affine<T>& affine,
                              int64_t count, bool batch_statistics, const NormGradients<T>& grads) {
    Tile<Real<T>> pull(2, affine.channels);
    for (int64_t c = 0; c < affine.period; ++c) {
      double sums[kCount] = {};
      for (const Tile<double>& total : totals) {
        for (int64_t at = c; at < affine.channels; at += affine.period) {
          for (int kind = 0; kind < kCount; ++kind) sums[kind] += total[kind][at];
        }
      }
      const double inverse = affine.table[Affine<T>::kInverseDeviation][c];
      grads.bias[c] = sums[kPlain];
      grads.weight[c] = sums[kCentred] * inverse;
      grads.slope[c] = sums[kSlope];
      for (int64_t at = c; batch_statistics && at < affine.channels; at += affine.period) {
        pull[0][at] = -sums[kPlain] / count;
        pull[1][at] = -sums[kCentred] * inverse * inverse / count;
      }
    }
    return pull;
  }
};

// Backward's first pass. The gradient of the levels goes to `grad_residual`, if there is one.
// With `kOverwrite`, x gives way to its gradient, short of the pull of the batch's statistics,
// which `overlay<T>(x)` then reads.
template <bool kOverwrite, class T, class X>
UNPOOLX_APART void add_gradient_sums(const Affine<T>& affine, const Block block, Rows<X> x,
                                     const Map<T>& grad, const Map<T>& grad_residual,
                                     const Tile<double>& totals, Lookahead& ahead) {
  const Rows<T> above = rows_of(grad, block.index), beside = rows_of(grad_residual, block.index);
  for (int64_t c = 0; c < affine.channels; c += kLanes<T>) {
    ahead.advance(block.rows * kColumnWork);
    const Column<T> column(affine, c, block.sample, block.index);
    const Vec<T> gain = column.keep * column.scale;
    GradientSums<T> sums;
    for (int64_t row = 0; row < block.rows; ++row) {
      const Vec<T> centred = column.centred(x[row] + c), own = column.lanes.load(above[row] + c);
      const Vec<T> through = sums.add(column, own, centred, column.level(centred, row));
      if (beside.data) column.lanes.store(beside[row] + c, through);
      if (kOverwrite) store(overlay<T>(x)[row] + c, through * gain);
    }
    sums.flush(column, totals, c);
  }
}

// The input's gradient: its own share, and what it is pulled by through the mean and variance.
template <class T>
struct InputGradient {
  Vec<T> by_mean, by_variance;

  UNPOOLX_INLINE InputGradient(const Tile<Real<T>>& pull, int64_t c)
      : by_mean(load(pull[0] + c)), by_variance(load(pull[1] + c)) {}

  UNPOOLX_INLINE Vec<T> operator()(const Column<T>& column, Vec<T> through, Vec<T> centred) const {
    return fma(through, column.keep, fma(centred, by_variance, by_mean)) * column.scale;
  }
};

}  // namespace unpoolx::layers
