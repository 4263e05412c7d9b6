// BatchNorm, channel dropout, a residual and an activation: two passes each way.
#include "affine.h"

namespace unpoolx::layers {
namespace {

template <class T>
int workers_of(const Map<T>& x) {
  return workers_for(x.samples * x.pixels() * padded<T>(x.channels));
}

// How many pixels of a thin map count as one, so that they fill a vector.
template <class T>
int64_t pixels_in_a_vector(const Map<T>& x, const Norm<T>& norm = {}) {
  const int64_t count = kLanes<T> / x.channels;
  return count > 1 && x.pixels() % count == 0 && !norm.keep && !norm.residual.data ? count : 1;
}

template <class T>
Map<T> joined(const Map<T>& x, int64_t count) {
  return count == 1 ? x : Map<T>{x.data, x.samples, 1, x.pixels() / count, x.channels * count};
}

// Calls visit(worker, block, its rows of x, lookahead). A visit goes through `others` too.
template <class T, class Visit>
void sweep(int workers, const Map<T>& x, std::initializer_list<Map<T>> others, Visit visit) {
  for_each_block(workers, x.samples, x.pixels(), [&](int worker, const Block& block) {
    Lookahead ahead(block, x.pixels(),
                    block.rows * kColumnWork * padded<T>(x.channels) / kLanes<T>);
    ahead.follow(x);
    for (const Map<T>& map : others) ahead.follow(map);
    visit(worker, block, rows_of(x, block.index), ahead);
  });
}

// Chan's update of a mean and a sum of squared deviations by those of a further group, which is
// `share` of the two together.
UNPOOLX_INLINE void merge(double& mean, double& squares, double count, double share,
                          double group_mean, double group_squares) {
  const double step = group_mean - mean;
  mean += step * share;
  squares += group_squares + step * step * (count * share);
}

// A block is summed about its first pixel, so nothing cancels however large the mean is.
template <class T>
UNPOOLX_APART void add_moments(Rows<T> x, int64_t rows, int64_t channels,
                               const Tile<double>& moments, Lookahead& ahead) {
  const double count = moments[2][0], share = rows / (count + rows), per_row = 1.0 / rows;
  moments[2][0] += rows;
  for (int64_t c = 0; c < channels; c += kLanes<T>) {
    ahead.advance(rows * kColumnWork);
    const Lanes<T> lanes(channels - c);
    const Vec<T> pivot = lanes.load(x[0] + c);
    Vec<T> sum{}, squares{};
    // Two rows at a time wait half as long for the sums. The pivot's own row adds nothing.
    for (int64_t row = rows % 2; row < rows; row += 2) {
      const Vec<T> first = lanes.load(x[row] + c) - pivot,
                   second = lanes.load(x[row + 1] + c) - pivot;
      sum += first + second;
      squares += fma(first, first, second * second);
    }
    const Vec<T> parts[3] = {pivot, sum, squares};
    double *means = moments[0] + c, *all_squares = moments[1] + c;
#pragma omp simd
    for (int lane = 0; lane < kLanes<T>; ++lane) {
      const double offset = parts[1][lane] * per_row;
      merge(means[lane], all_squares[lane], count, share, parts[0][lane] + offset,
            parts[2][lane] - parts[1][lane] * offset);
    }
  }
}

template <class T>
UNPOOLX_APART void normalise(const Affine<T>& affine, const Block block, Rows<T> x, Rows<T> y,
                             Lookahead& ahead) {
  for (int64_t c = 0; c < affine.channels; c += kLanes<T>) {
    ahead.advance(block.rows * kColumnWork);
    const Column<T> column(affine, c, block.sample, block.index);
    for (int64_t row = 0; row < block.rows; ++row) {
      const Vec<T> level = column.level(column.centred(x[row] + c), row);
      column.lanes.store(y[row] + c, column.activate(level));
    }
  }
}

// Backward's second pass. With a residual, `above` is the levels' gradient that the first left.
template <class T>
UNPOOLX_APART void write_input_gradient(const Affine<T>& affine, const Tile<Real<T>>& pull,
                                        const Block block, Rows<T> x, Rows<T> above, Rows<T> below,
                                        Lookahead& ahead) {
  const bool of_levels = affine.norm.residual.data;
  for (int64_t c = 0; c < affine.channels; c += kLanes<T>) {
    ahead.advance(block.rows * kColumnWork);
    const Column<T> column(affine, c, block.sample, block.index);
    const InputGradient<T> input_gradient(pull, c);
    for (int64_t row = 0; row < block.rows; ++row) {
      const Vec<T> centred = column.centred(x[row] + c);
      Vec<T> through = column.lanes.load(above[row] + c);
      if (!of_levels) through = column.activate_backward(through, column.level(centred, row));
      column.lanes.store(below[row] + c, input_gradient(column, through, centred));
    }
  }
}

}  // namespace

template <class T>
void NormKernels<T>::moments(Map<T> x, Real<T>* mean, Real<T>* variance) {
  const int64_t channels = x.channels;
  x = joined(x, pixels_in_a_vector(x));
  const int workers = workers_of(x);
  // The rows are the means, the squared deviations and the count.
  const auto parts = tiles<double>(workers, 3, padded<T>(x.channels));
  sweep(workers, x, {}, [&](int worker, const Block& block, Rows<T> rows, Lookahead& ahead) {
    add_moments(rows, block.rows, x.channels, parts[worker], ahead);
  });
  for (int64_t c = 0; c < channels; ++c) {
    double average = 0, squares = 0, count = 0;
    for (const Tile<double>& part : parts) {
      const double added = part[2][0];
      for (int64_t at = c; added > 0 && at < x.channels; at += channels, count += added) {
        merge(average, squares, count, added / (count + added), part[0][at], part[1][at]);
      }
    }
    mean[c] = average;
    variance[c] = squares < 0 ? 0 : squares / count;
  }
}

template <class T>
void NormKernels<T>::forward(Map<T> x, const Norm<T>& norm, Map<T> y) {
  const int64_t repeats = pixels_in_a_vector(x, norm);
  const Affine<T> affine(norm, y.channels, nullptr, repeats);
  x = joined(x, repeats), y = joined(y, repeats);
  const auto apply = [&](int, const Block& block, Rows<T> rows, Lookahead& ahead) {
    normalise(affine, block, rows, rows_of(y, block.index), ahead);
  };
  sweep(workers_of(x), x, {norm.residual, y}, apply);
}

template <class T>
void NormKernels<T>::backward(Map<T> grad, Map<T> x, const Norm<T>& norm, bool batch_statistics,
                              const NormGradients<T>& grads) {
  const int64_t repeats = pixels_in_a_vector(x, norm), count = x.samples * x.pixels();
  const Affine<T> affine(norm, x.channels, nullptr, repeats);
  const Map<T> grad_x = joined(grads.input, repeats);
  x = joined(x, repeats), grad = joined(grad, repeats);
  const int workers = workers_of(x);

  const auto totals = GradientSums<T>::totals(workers, x.channels);
  const auto sum = [&](int worker, const Block& block, Rows<T> rows, Lookahead& ahead) {
    add_gradient_sums<false>(affine, block, rows, grad, grads.residual, totals[worker], ahead);
  };
  sweep(workers, x, {grad, norm.residual, grads.residual}, sum);
  const Tile<Real<T>> pull =
      GradientSums<T>::finish(totals, affine, count, batch_statistics, grads);

  const Map<T> above = norm.residual.data ? grads.residual : grad;
  const auto pass_down = [&](int, const Block& block, Rows<T> rows, Lookahead& ahead) {
    write_input_gradient(affine, pull, block, rows, rows_of(above, block.index),
                         rows_of(grad_x, block.index), ahead);
  };
  sweep(workers, x, {above, grad_x}, pass_down);
}

#define UNPOOLX_INSTANTIATE(T) template struct NormKernels<T>;
UNPOOLX_FOR_MAP_TYPES(UNPOOLX_INSTANTIATE)

}  // namespace unpoolx::layers
