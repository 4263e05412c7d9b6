// The norm of a widening 1x1 convolution z = x W, whose result is never stored.
//
// z's statistics follow from the mean m and covariance C of the narrow x: its mean is m W, and its
// variances are the diagonal of W' C W. Backward needs one pass over the wide maps, which leaves
// out the pull of the statistics, dz += q + p * (x - m) W. That is linear in x, so a narrow pass
// adds it: dx += W q + (x - m) W diag(p) W', and dW += n (m q' + C W diag(p)) over n pixels.
#include "affine.h"
#include "product.h"

namespace unpoolx::layers {
namespace {

// The weights as products of type T see them, so that the statistics are those of the result.
template <class T>
Tile<Real<T>> packed(const Weights<Real<T>>& weights) {
  Tile<Real<T>> matrix(weights.in, weights.out);
  pack(weights, 0, matrix.rows());
  for (int64_t i = 0; kPerLane<T> > 1 && i < weights.in; ++i) {
    for (int64_t o = 0; o < weights.out; o += kLanes<T>) {
      T rounded[kLanes<T>];
      store(rounded, load(matrix[i] + o));
      store(matrix[i] + o, load(rounded));
    }
  }
  return matrix;
}

template <class T>
Tile<Real<T>> as_factor(Tile<Real<T>> matrix, int64_t depth, int64_t columns) {
  make_factor<T>(matrix.rows(), depth, columns);
  return matrix;
}

template <class T>
Tile<T> product(const Tile<T>& left, int64_t rows, int64_t depth, const Tile<T>& right,
                int64_t columns) {
  Tile<T> result(rows, columns);
  Lookahead nothing(Block{}, 1, 1);
  multiply(left.rows(), rows, depth, right, columns, result.rows(), nothing);
  return result;
}

// to = from + offset, or to += from + offset
template <class From, class T>
UNPOOLX_APART void offset_rows(Rows<From> from, const Real<T>* offset, Rows<T> to, int64_t rows,
                               int64_t channels, bool accumulate) {
  for (int64_t c = 0; c < channels; c += kLanes<T>) {
    const Lanes<T> lanes(channels - c);
    const Vec<T> added = load(offset + c);
    for (int64_t row = 0; row < rows; ++row) {
      const Vec<T> value = lanes.load(from[row] + c) + added;
      if (accumulate) lanes.store(to[row] + c, value + lanes.load(to[row] + c));
      else store(to[row] + c, value);
    }
  }
}

template <class T>
struct Spread {
  Map<T> x;
  int workers;
  Tile<Real<T>> mean;

  explicit Spread(Map<T> x)
      : x(x),
        workers(workers_for(x.samples * x.pixels() * padded<T>(x.channels))),
        mean(2, x.channels) {
    NormKernels<T>::moments(x, mean[0], mean[1]);
    for (int64_t c = 0; c < x.channels; ++c) mean[1][c] = -mean[0][c];
  }

  // C W. On the way it calls visit(worker, block, its x - m, lookahead).
  template <class Visit>
  Tile<double> covariance_times(const Tile<Real<T>>& weights, int64_t wide, Visit visit) const {
    const int64_t narrow = x.channels, count = x.samples * x.pixels();
    const auto totals = tiles<double>(workers, narrow, narrow);
    Blocks blocks(workers, x.samples, x.pixels());
    parallel(workers, [&](int worker) {
      const Tile<T> centred(kBlockRows, narrow);
      const Tile<Real<T>> sums(narrow, narrow);
      const Correlation<T> correlation(narrow, narrow);
      const auto flush = [&] {
        for (int64_t i = 0; i < narrow; ++i) {
          for (int64_t j = 0; j < narrow; ++j) totals[worker][i][j] += sums[i][j], sums[i][j] = 0;
        }
      };
      int pending = 0;
      blocks.visit(worker, false, [&](const Block& block) {
        Lookahead ahead(block, x.pixels(), product_work<T>(block.rows, narrow, narrow));
        offset_rows(rows_of(x, block.index), mean[1], centred.rows(), block.rows, narrow, false);
        correlation.add(centred.rows(), centred.rows(), narrow, block.rows, sums.rows(),
                        ahead.follow(x));
        visit(worker, block, centred.rows(), ahead);
        if (++pending % 32 == 0) flush();
      });
      flush();
    });
    Tile<double> covariance(narrow, narrow), right(narrow, wide);
    for (int64_t i = 0; i < narrow; ++i) {
      for (const Tile<double>& total : totals) {
        for (int64_t j = 0; j < narrow; ++j) covariance[i][j] += total[i][j] / count;
      }
      std::copy_n(weights[i], wide, right[i]);
    }
    return product(covariance, narrow, narrow, right, wide);
  }
};

// Adds the pull of the batch's statistics to the gradients of x and W.
template <class T>
void add_pull(Map<T> x, const Tile<Real<T>>& weights, const Tile<Real<T>>& reversed,
              const Affine<T>& affine, const Tile<Real<T>>& pull, Map<T> grad_x,
              const Tile<Real<T>>& grad_weights) {
  const int64_t narrow = x.channels, wide = affine.channels, count = x.samples * x.pixels();
  Real<T>*q = pull[0], *p = pull[1];
  const Real<T>* scale = affine.table[Affine<T>::kScale];
  for (int64_t o = 0; o < wide; ++o) q[o] *= scale[o], p[o] *= scale[o];

  Tile<Real<T>> left(narrow + 1, wide);  // W diag(p), and q below it
  for (int64_t i = 0; i <= narrow; ++i) {
    for (int64_t o = 0; o < wide; ++o) left[i][o] = i < narrow ? weights[i][o] * p[o] : q[o];
  }
  const Tile<Real<T>> mixing = product(left, narrow + 1, wide, reversed, narrow);
  make_factor<T>(mixing.rows(), narrow, narrow);

  const Spread<T> spread(x);
  const auto mixed = tiles<Real<T>>(spread.workers, kBlockRows, narrow);
  const auto add = [&](int worker, const Block& block, Rows<T> centred, Lookahead& ahead) {
    const Rows<Real<T>> sums = mixed[worker].rows();
    multiply(centred, block.rows, narrow, mixing, narrow, sums, ahead);
    offset_rows(sums, mixing[narrow], rows_of(grad_x, block.index), block.rows, narrow, true);
  };
  const Tile<double> covariances = spread.covariance_times(weights, wide, add);
  for (int64_t i = 0; i < narrow; ++i) {
    const double mean = spread.mean[0][i];
    for (int64_t o = 0; o < wide; ++o) {
      grad_weights[i][o] += count * (mean * q[o] + covariances[i][o] * p[o]);
    }
  }
}

}  // namespace

template <class T>
void ExpansionKernels<T>::moments(Map<T> x, Weights<Real<T>> expansion, Real<T>* mean,
                                  Real<T>* variance) {
  const Tile<Real<T>> weights = packed<T>(expansion);
  const Spread<T> spread(x);
  const Tile<double> covariances =
      spread.covariance_times(weights, expansion.out, [](auto&&...) {});
  Tile<double> sums(2, expansion.out);
  for (int64_t i = 0; i < expansion.in; ++i) {
    const double narrow_mean = spread.mean[0][i];
    for (int64_t o = 0; o < expansion.out; ++o) {
      sums[0][o] += weights[i][o] * narrow_mean;
      sums[1][o] += weights[i][o] * covariances[i][o];
    }
  }
  for (int64_t o = 0; o < expansion.out; ++o) {
    mean[o] = sums[0][o];
    variance[o] = sums[1][o] < 0 ? 0 : sums[1][o];
  }
}

template <class T>
void ExpansionKernels<T>::backward(Map<T> grad, Map<T> x, Weights<Real<T>> expansion,
                                   const Norm<T>& norm, bool batch_statistics,
                                   const NormGradients<T>& grads) {
  const int64_t narrow = expansion.in, wide = expansion.out;
  const Affine<T> affine(norm, wide);
  const Tile<Real<T>> weights = packed<T>(expansion), reversed = packed<T>(expansion.reversed());
  const auto widening = as_factor<T>(weights, narrow, wide);
  const auto narrowing = as_factor<T>(reversed, wide, narrow);
  const int workers = workers_for(grad.size());
  const auto totals = GradientSums<T>::totals(workers, wide);
  auto weight_sums = tiles<Real<T>>(workers, narrow, wide);
  Blocks blocks(workers, x.samples, x.pixels());
  parallel(workers, [&](int worker) {
    const Tile<Real<T>> z(kBlockRows, wide), below(kBlockRows, narrow);
    const Rows<T> grad_z = overlay<T>(z.rows());
    const Correlation<T> correlation(narrow, wide);
    blocks.visit(worker, false, [&](const Block& block) {
      Lookahead ahead(block, x.pixels(),
                      product_work<T>(block.rows, 3 * narrow + kColumnWork, wide));
      ahead.follow(x).follow(grad).follow(norm.residual).follow(grads.residual).follow(grads.input);
      const Rows<T> input = rows_of(x, block.index);
      multiply(input, block.rows, narrow, widening, wide, z.rows(), ahead);
      add_gradient_sums<true>(affine, block, z.rows(), grad, grads.residual, totals[worker], ahead);
      correlation.add(input, grad_z, wide, block.rows, weight_sums[worker].rows(), ahead);
      multiply(grad_z, block.rows, wide, narrowing, narrow, below.rows(), ahead);
      copy_rows(below.rows(), rows_of(grads.input, block.index), block.rows, narrow, false);
    });
  });
  const Tile<Real<T>> pull =
      GradientSums<T>::finish(totals, affine, x.samples * x.pixels(), batch_statistics, grads);
  if (batch_statistics) add_pull(x, weights, reversed, affine, pull, grads.input, weight_sums[0]);
  unpack(added_up(weight_sums), 0, grads.expansion, 0);
}

#define UNPOOLX_INSTANTIATE(T) template struct ExpansionKernels<T>;
UNPOOLX_FOR_MAP_TYPES(UNPOOLX_INSTANTIATE)

}  // namespace unpoolx::layers
