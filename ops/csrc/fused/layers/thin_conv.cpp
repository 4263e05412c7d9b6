// Convolutions whose weights fit the cache: strided, dilated, asymmetric or transposed.
// Forward reads the input where it lies, through a table of pointers, and applies the norm to the
// sums. Backward gathers the windows of the output's gradient into a tile, from which it gets both
// gradients.
#include "passes.h"

namespace unpoolx::layers {
namespace {

// Where each row of a block reads each tap, and where it is written.
template <class T>
struct Pointers {
  std::vector<const T*> inputs;  // taps x kBlockRows
  T* outputs[kBlockRows];
  std::vector<T> zeros;

  Pointers(int64_t taps, int64_t channels) : zeros(padded<T>(channels)) {
    // Rows past the end of a short block are summed too, so each must always point somewhere.
    inputs.assign(taps * kBlockRows, zeros.data());
  }

  Rows<T> nothing() const { return {const_cast<T*>(zeros.data()), 0}; }

  UNPOOLX_APART void aim(const Pass<T>& pass, const Block block) {
    const T* padding = zeros.data();
    pass.for_each_tap_line(block, [&](int64_t tap, const TapLine<T> line) {
      const T** to = &inputs[tap * kBlockRows];
      for (int64_t row = line.first; row < line.begin; ++row) to[row] = padding;
      for (int64_t row = line.begin; row < line.end; ++row) to[row] = line.pixels[row - line.begin];
      for (int64_t row = line.end; row < line.last; ++row) to[row] = padding;
    });
    pass.for_each_run(block, [&](int64_t first, int64_t rows, int64_t index) {
      const Rows<T> run = pass.run(pass.result, index);
      for (int64_t row = 0; row < rows; ++row) outputs[first + row] = run[row];
    });
  }
};

// With one vector of outputs, each multiplication would need a load of its own. So two steps of
// the depth go at a time, in neighbouring lanes, which are added at the end.
template <class T>
bool takes_two_steps(const Map<T>& x, const Map<T>& y) {
  return sizeof(T) <= 4 && y.channels <= kLanes<T> && x.channels % (2 * kPerLane<T>) == 0;
}

// Lays out each tap's weights as the products read them.
template <class T>
void lay_out(const Pass<T>& pass) {
  const Rows<Real<T>> weights = pass.weights.rows();
  const int64_t channels = pass.source.channels;
  for (int64_t tap = 0; tap < pass.depth; tap += channels) {
    make_factor<T>(weights.from(tap), channels, pass.result.channels);
    if (!takes_two_steps(pass.source, pass.result)) continue;
    for (int64_t k = tap; k < tap + channels / kPerLane<T>; k += 2) {
      const Vec<T> even = load(weights[k]), odd = load(weights[k + 1]);
      store(weights[k], interleave<0>(even, odd));
      store(weights[k + 1], interleave<1>(even, odd));
    }
  }
}

template <class T, int kRows, int kVectors, bool kTwoSteps = false>
UNPOOLX_APART void convolve_strip(const Pass<T>& pass, const Pointers<T>& pointers,
                                  const Affine<T>& affine, const Block block, int64_t c,
                                  Lookahead& ahead) {
  static_assert(kBlockRows % kRows == 0);
  constexpr int kColumns = kTwoSteps ? 1 : kVectors;
  const int64_t channels = pass.source.channels, taps = pass.taps;
  const Rows<Real<T>> weights = pass.weights.rows();
  const T* padding = pointers.zeros.data();
  Column<T> columns[kColumns];
  for (int v = 0; v < kColumns; ++v) {
    columns[v] = Column<T>(affine, c + v * kLanes<T>, block.sample, block.index);
    columns[v].shift -= columns[v].mean * columns[v].scale;
  }
  for (int64_t row = 0; row < block.rows; row += kRows) {
    ahead.advance(kRows * kColumns * pass.depth);
    Sums<T, kRows, kVectors> sums;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const T* const* table = pointers.inputs.data() + tap * kBlockRows + row;
      // With a dilation of 16, a third of the taps lie in the padding.
      if (std::all_of(table, table + kRows, [&](const T* at) { return at == padding; })) continue;
      Real<T>* right = weights[tap * channels] + c;
      if constexpr (kTwoSteps) {
#pragma GCC unroll 2
        for (int64_t k = 0; k < channels; k += 2 * kPerLane<T>, right += 2 * weights.stride) {
          sums.add([&](int r) { return splat_two_lanes(table[r] + k); }, right);
        }
      } else {
        sums.add_all([&](int r) { return table[r]; }, kPerLane<T>, {right, weights.stride},
                     channels);
      }
    }
    const int64_t rows = block.rows - row;
#pragma GCC unroll 4
    for (int v = 0; v < kColumns; ++v) {
      const Column<T> column = columns[v];
      const Rows<T> residual =
          column.residual.data ? column.residual.from(row) : pointers.nothing();
#pragma GCC unroll 12
      for (int r = 0; r < kRows; ++r) {
        if (r >= rows) break;
        Vec<T> sum = sums.values[r][v];
        if constexpr (kTwoSteps) sum = add_pairs(sum, sums.values[r][kVectors - 1]);
        const Vec<T> level = fma(fma(sum, column.scale, column.shift), column.keep,
                                 column.residual_lanes.load(residual[r]));
        column.lanes.store(pointers.outputs[row + r] + c + v * kLanes<T>, column.activate(level));
      }
    }
  }
}

template <class T>
void convolve_block(const Pass<T>& pass, const Pointers<T>& pointers, const Affine<T>& affine,
                    const Block& block, Lookahead& ahead) {
  if constexpr (sizeof(T) <= 4) {
    if (takes_two_steps(pass.source, pass.result)) {
      const auto strip = 2 * affine.channels > kLanes<T>
                             ? convolve_strip<T, kTwoVectorRows, 2, true>
                             : convolve_strip<T, 8, 1, true>;
      return strip(pass, pointers, affine, block, 0, ahead);
    }
  }
  for_each_strip<T>(affine.channels, [&](auto rows, auto vectors, int64_t c) {
    convolve_strip<T, rows(), vectors()>(pass, pointers, affine, block, c, ahead);
  });
}

// Whole vectors are stored, so a tap spills into the next one, and the last into spare columns.
template <class T>
UNPOOLX_APART void gather(const TapLine<T> line, int64_t channels, Rows<T> to) {
  for (int64_t c = 0; c < channels; c += kLanes<T>) {
    const Lanes<T> lanes(channels - c);
    for (int64_t row = line.first; row < line.begin; ++row) store(to[row] + c, Vec<T>{});
#pragma GCC unroll 4
    for (int64_t row = line.begin; row < line.end; ++row) {
      lanes.copy(line.pixels[row - line.begin] + c, to[row] + c);
    }
    for (int64_t row = line.end; row < line.last; ++row) store(to[row] + c, Vec<T>{});
  }
}

// The block's windows, in rows of whole vectors: in `tile`, unless the source is that already.
template <class T>
Rows<T> windows_of(const Pass<T>& pass, const Block& block, Rows<T> tile) {
  const int64_t channels = pass.source.channels;
  if (pass.is_pointwise() && channels % kLanes<T> == 0) return rows_of(pass.source, block.index);
  pass.for_each_tap_line(block, [&](int64_t tap, const TapLine<T>& line) {
    gather<T>(line, channels, {tile.data + tap * channels, tile.stride});
  });
  return tile;
}

}  // namespace

template <class T>
void ConvKernels<T>::forward(Map<T> x, Weights<Real<T>> weights, const Real<T>* bias,
                             const Sliding& sliding, const Norm<T>& norm, Map<T> y) {
  const Affine<T> affine(norm, y.channels, bias);
  const Passes<T> passes(x, y, weights, sliding, sliding.transposed);
  for (const Pass<T>& pass : passes.all) lay_out(pass);
  Blocks blocks = passes.blocks();
  parallel(passes.workers, [&](int worker) {
    Pointers<T> pointers(passes.most_taps, x.channels);
    const auto convolve = [&](size_t number, const Block& block, Lookahead& ahead) {
      const Pass<T>& pass = passes.all[number];
      pointers.aim(pass, block);
      convolve_block(pass, pointers, affine, block, ahead);
    };
    blocks.visit(worker, true,
                 [&](const Block& block) { passes.take_turns(block, norm.residual, 1, convolve); });
  });
}

template <class T>
void ConvKernels<T>::backward(Map<T> grad, Map<T> x, Weights<Real<T>> weights,
                              const Sliding& sliding, Map<T> grad_x, bool accumulate,
                              Weights<Real<T>> grad_weights) {
  Map<T> result = x;
  result.data = grad_x.data;
  const Passes<T> passes(grad, result, weights.reversed(), sliding, !sliding.transposed);
  std::vector<std::vector<Tile<Real<T>>>> weight_sums;
  for (const Pass<T>& pass : passes.all) {
    make_factor<T>(pass.weights.rows(), pass.depth, x.channels);
    weight_sums.push_back(tiles<Real<T>>(passes.workers, x.channels, pass.depth));
  }
  Blocks blocks = passes.blocks();
  parallel(passes.workers, [&](int worker) {
    const int64_t spare = padded<T>(grad.channels) - grad.channels;
    const Tile<T> tile(kBlockRows, passes.most_taps * grad.channels + spare);
    const Tile<Real<T>> sums(kBlockRows, x.channels);
    const Correlation<T> correlation(x.channels, passes.most_taps * grad.channels);
    const auto pass_down = [&](size_t number, const Block& block, Lookahead& ahead) {
      const Pass<T>& pass = passes.all[number];
      const Rows<T> windows = windows_of(pass, block, tile.rows());
      if (result.data) {
        multiply(windows, block.rows, pass.depth, pass.weights, x.channels, sums.rows(), ahead);
      }
      pass.for_each_run(block, [&](int64_t row, int64_t rows, int64_t index) {
        correlation.add(pass.run(x, index), windows.from(row), pass.depth, rows,
                        weight_sums[number][worker].rows(), ahead);
        if (!result.data) return;
        copy_rows(sums.rows().from(row), pass.run(result, index), rows, x.channels, accumulate);
      });
    };
    blocks.visit(worker, false, [&](const Block& block) {
      passes.take_turns(block, x, result.data ? 2 : 1, pass_down);
    });
  });
  for (size_t number = 0; number < passes.all.size(); ++number) {
    const Tile<Real<T>>& sums = added_up(weight_sums[number]);
    passes.all[number].for_each_tap(grad_weights, [&](int64_t column, int64_t offset) {
      unpack(sums, column, grad_weights, offset);
    });
  }
}

#define UNPOOLX_INSTANTIATE(T) template struct ConvKernels<T>;
UNPOOLX_FOR_MAP_TYPES(UNPOOLX_INSTANTIATE)

}  // namespace unpoolx::layers
