// Weighted cross-entropy of logits in either layout, a vector of pixels at a time.
#include "lookahead.h"
#include "square.h"

namespace unpoolx::layers {
namespace {

using V = Vec<float>;
typedef uint32_t Bits __attribute__((vector_size(kVectorBytes)));

// exp(x) for x <= 0, as 2^n * exp(r) with |r| <= ln(2) / 2, where Taylor's series is short.
UNPOOLX_INLINE V exp_of_negative(V x) {
  const V rounder = splat(0x1.8p23f + 127);  // leaves n's biased exponent in the lowest bits
  const V shifted = fma(x, splat(1.44269504f), rounder), n = shifted - rounder;
  const V r = fma(n, splat(2.12194440e-4f), fma(n, splat(-0.693359375f), x));  // ln(2) in two parts
  V series = splat(1.0f / 5040);
  for (float term : {1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1.0f, 1.0f}) {
    series = fma(series, r, splat(term));
  }
  return x < -87 ? V{} : series * (V)((Bits)shifted << 23);
}

// log(x) for x >= 1, as n ln(2) + 2 artanh(s) with |s| < 0.18. NaN stays NaN.
UNPOOLX_INLINE V log_of_sum(V x) {
  const Bits n = ((Bits)x - (Bits)splat(0.70710678f)) >> 23;
  const V mantissa = (V)((Bits)x - (n << 23)), s = (mantissa - 1) / (mantissa + 1);
  V series = splat(2.0f / 9);
  for (float term : {2.0f / 7, 2.0f / 5, 2.0f / 3, 2.0f}) series = fma(series, s * s, splat(term));
  return x == x ? fma(__builtin_convertvector(n, V), splat(0.693147181f), series * s) : x;
}

// One vector of pixels, whose classes pass through the rows of a tile.
template <class T>
struct Pixels {
  const CrossEntropy<T>& loss;
  int64_t index, count;  // in the batch
  int64_t offset;        // of the first one's logit for class 0
  Rows<float> tile;

  Pixels(const CrossEntropy<T>& loss, const Block& block, int64_t row, Rows<float> tile)
      : loss(loss),
        index(block.index + row),
        count(std::min(kLanes<float>, block.rows - row)),
        offset(loss.channels_last ? index * loss.logits.channels
                                  : block.sample * loss.logits.channels * loss.logits.pixels() +
                                        block.first + row),
        tile(tile) {}

  // Copies from a map that is laid out as the logits are into the tile, or (`kBack`) back.
  template <bool kBack>
  UNPOOLX_INLINE void copy(T* map) const {
    const int64_t classes = loss.logits.channels;
    if (loss.channels_last) {
      for (int64_t c = 0; c < classes; c += kLanes<float>) {
        const Rows<T> pixels{map + offset + c, classes};
        const int64_t some = std::min(kLanes<float>, classes - c);
        if (kBack) transpose_square(tile.from(c), pixels, some, count);
        else transpose_square(pixels, tile.from(c), count, some);
      }
      return;
    }
    const Rows<T> planes{map + offset, loss.logits.pixels()};
    const Lanes<T> lanes(count);
    for (int64_t c = 0; c < classes; ++c) {
      __builtin_prefetch(planes[c] + 2 * kBlockRows);  // too many streams for the hardware
      if (kBack) lanes.store(planes[c], load(tile[c]));
      else store(tile[c], lanes.load(planes[c]));
    }
  }
};

struct Softmax {
  V truth, weight;  // the label, or -1 if it is not scored, and that class's weight
  V behind{};       // how far its logit is from the largest
  V sum{};

  // Leaves each class's exp(logit - largest) in the tile.
  template <class T>
  UNPOOLX_INLINE explicit Softmax(const Pixels<T>& pixels) {
    const CrossEntropy<T>& loss = pixels.loss;
    const Rows<float> tile = pixels.tile;
    float truths[kLanes<float>], weights[kLanes<float>];
    for (int lane = 0; lane < kLanes<float>; ++lane) {
      const int64_t label = lane < pixels.count ? loss.labels[pixels.index + lane] : loss.ignored;
      truths[lane] = label == loss.ignored ? -1 : label;
      weights[lane] = label == loss.ignored ? 0 : loss.weights[label];
    }
    pixels.template copy<false>(loss.logits.data);
    V peak = load(tile[0]);
    for (int64_t c = 1; c < loss.logits.channels; ++c) {
      peak = load(tile[c]) > peak ? load(tile[c]) : peak;
    }
    truth = load(truths), weight = load(weights);
    for (int64_t c = 0; c < loss.logits.channels; ++c) {
      const V gap = load(tile[c]) - peak, term = exp_of_negative(gap);
      behind = truth == float(c) ? -gap : behind;
      store(tile[c], term);
      sum += term;
    }
  }
};

// Calls visit(worker, pixels, their softmax) for each vector of pixels. A visit may write `out`.
template <class T, class Visit>
void sweep(const CrossEntropy<T>& loss, int workers, Map<T> out, Visit visit) {
  const Map<T> logits = loss.logits;
  const auto scratch = tiles<float>(workers, logits.channels, kLanes<float>);
  for_each_block(workers, logits.samples, logits.pixels(), [&](int worker, const Block& block) {
    Lookahead ahead(block, logits.pixels(), block.rows);
    if (loss.channels_last) ahead.follow(logits).follow(out);
    for (int64_t row = 0; row < block.rows; row += kLanes<float>) {
      ahead.advance(kLanes<float>);
      const Pixels<T> pixels(loss, block, row, scratch[worker].rows());
      visit(worker, pixels, Softmax(pixels));
    }
  });
}

}  // namespace

const int64_t* find_bad_label(const int64_t* labels, int64_t count, int64_t classes,
                              int64_t ignored) {
  const auto is_bad = [&](int64_t label) {
    return (uint64_t(label) >= uint64_t(classes)) & (label != ignored);
  };
  // Counting, unlike searching, goes a vector at a time.
  if (!std::count_if(labels, labels + count, is_bad)) return nullptr;
  return std::find_if(labels, labels + count, is_bad);
}

template <class T>
double CrossEntropy<T>::sum() const {
  const int workers = workers_for(logits.size());
  const auto totals = tiles<double>(workers, 1, kLanes<float>);
  sweep(*this, workers, {}, [&](int worker, const Pixels<T>&, const Softmax& softmax) {
    const V entropy = softmax.behind + log_of_sum(softmax.sum);
    const V terms = softmax.truth < 0 ? V{} : softmax.weight * entropy;
    double* total = totals[worker][0];
    for (int lane = 0; lane < kLanes<float>; ++lane) total[lane] += terms[lane];
  });
  double total = 0;
  for (const Tile<double>& part : totals) {
    for (int lane = 0; lane < kLanes<float>; ++lane) total += part[0][lane];
  }
  return total;
}

template <class T>
void CrossEntropy<T>::gradient(float scale, T* out) const {
  Map<T> result = logits;
  result.data = out;
  const auto write = [&](int, const Pixels<T>& pixels, const Softmax& softmax) {
    const V factor = softmax.truth < 0 ? V{} : softmax.weight * scale, share = factor / softmax.sum;
    for (int64_t c = 0; c < logits.channels; ++c) {
      float* term = pixels.tile[c];
      store(term, fma(load(term), share, softmax.truth == float(c) ? -factor : V{}));
    }
    pixels.template copy<true>(out);
  };
  sweep(*this, workers_for(logits.size()), result, write);
}

template struct CrossEntropy<float>;
#if defined(__AVX512BF16__)
template struct CrossEntropy<BFloat16>;
#endif

}  // namespace unpoolx::layers
