// The norm and a 2x2 max pooling in one pass. Backward finds each maximum again from the input,
// which it has to read anyway.
#include "affine.h"

namespace unpoolx::layers {
namespace {

// The 2x2 windows of a block of pooled pixels. At odd edges they have fewer taps.
struct Windows {
  int64_t corners[kBlockRows];  // offsets into the input
  int taps[kBlockRows];         // a bit for each tap that is inside
  int64_t steps[4];             // from the corner to each tap

  template <class T>
  Windows(const Map<T>& x, const Block& block)
      : steps{0, x.channels, x.width * x.channels, (x.width + 1) * x.channels} {
    const int64_t pooled_width = (x.width + 1) / 2;
    int64_t top = block.first / pooled_width * 2, left = block.first % pooled_width * 2;
    for (int64_t row = 0; row < block.rows; ++row) {
      corners[row] = ((block.sample * x.height + top) * x.width + left) * x.channels;
      taps[row] = (left + 1 < x.width ? 0b1111 : 0b0101) & (top + 1 < x.height ? 0b1111 : 0b0011);
      if ((left += 2) >= x.width) left = 0, top += 2;
    }
  }

  UNPOOLX_INLINE bool has(int64_t row, int tap) const { return taps[row] >> tap & 1; }
};

// A window's maximum. As in torch, the first wins a tie and the last NaN wins over all.
template <class T>
struct Winner {
  Vec<T> value, centred, tap{};

  UNPOOLX_INLINE Winner(const Column<T>& column, const T* x, const Windows& windows, int64_t row) {
    x += windows.corners[row];
    centred = column.centred(x);
    value = column.activate(column.level(centred, 0));
    for (int next = 1; next < 4; ++next) {
      if (!windows.has(row, next)) continue;
      const Vec<T> next_centred = column.centred(x + windows.steps[next]);
      const Vec<T> next_value = column.activate(column.level(next_centred, 0));
      const auto wins = (next_value > value) | (next_value != next_value);
      value = wins ? next_value : value;
      centred = wins ? next_centred : centred;
      tap = wins ? splat<Real<T>>(next) : tap;
    }
  }
};

// Calls visit(worker, block, its windows, lookahead) for the blocks of `pooled`. A visit advances
// the lookahead by a vector of channels at a time.
template <class T, class Visit>
void sweep(int workers, const Map<T>& x, const Map<T>& pooled, const Map<T>& grad_x, Visit visit) {
  for_each_block(workers, pooled.samples, pooled.pixels(), [&](int worker, const Block& block) {
    Lookahead ahead(block, pooled.pixels(), padded<T>(x.channels));
    visit(worker, block, Windows(x, block), ahead.follow(x, 1).follow(pooled).follow(grad_x, 1));
  });
}

// Four switches to a byte. `taps` has room for the zeros that fill the last byte.
template <class T>
void pack_switches(T* __restrict taps, int64_t count, uint8_t* __restrict bytes) {
  std::fill_n(taps + count, 3, T(0));
  for (int64_t byte = 0; byte < (count + 3) / 4; ++byte) {
    const T* four = taps + 4 * byte;
    bytes[byte] = int(four[0] + 4 * four[1] + 16 * four[2] + 64 * four[3]);
  }
}

}  // namespace

template <class T>
void PoolKernels<T>::forward(Map<T> x, const Norm<T>& norm, Map<T> y, uint8_t* switches) {
  const int64_t channels = x.channels, sample_bytes = (y.pixels() * channels + 3) / 4;
  const Affine<T> affine(norm, channels);
  const int workers = workers_for(x.size());
  const auto scratch = tiles<Real<T>>(workers, 1, kBlockRows * channels + 3);
  sweep(workers, x, y, {},
        [&](int worker, const Block& block, const Windows& windows, Lookahead& ahead) {
          const Rows<T> values = rows_of(y, block.index);
          const Rows<Real<T>> taps{scratch[worker][0], channels};
          for (int64_t c = 0; c < channels; c += kLanes<T>) {
            ahead.advance(kLanes<T>);
            const Column<T> column(affine, c, block.sample, 0);
            for (int64_t row = 0; row < block.rows; ++row) {
              const Winner<T> winner(column, x.data + c, windows, row);
              column.lanes.store(values[row] + c, winner.value);
              column.lanes.store(taps[row] + c, winner.tap);
            }
          }
          pack_switches(taps.data, block.rows * channels,
                        switches + block.sample * sample_bytes + block.first * channels / 4);
        });
}

template <class T>
void PoolKernels<T>::backward(Map<T> grad, Map<T> x, const Norm<T>& norm, bool batch_statistics,
                              const NormGradients<T>& grads) {
  const int64_t channels = x.channels;
  const Affine<T> affine(norm, channels);
  const int workers = workers_for(x.size());

  const auto totals = GradientSums<T>::totals(workers, channels);
  sweep(workers, x, grad, {},
        [&](int worker, const Block& block, const Windows& windows, Lookahead& ahead) {
          const Rows<T> above = rows_of(grad, block.index);
          for (int64_t c = 0; c < channels; c += kLanes<T>) {
            ahead.advance(kLanes<T>);
            const Column<T> column(affine, c, block.sample, 0);
            GradientSums<T> sums;
            for (int64_t row = 0; row < block.rows; ++row) {
              const Vec<T> centred = Winner<T>(column, x.data + c, windows, row).centred;
              sums.add(column, column.lanes.load(above[row] + c), centred,
                       column.level(centred, 0));
            }
            sums.flush(column, totals[worker], c);
          }
        });
  const Tile<Real<T>> pull =
      GradientSums<T>::finish(totals, affine, x.samples * x.pixels(), batch_statistics, grads);

  sweep(workers, x, grad, grads.input,
        [&](int, const Block& block, const Windows& windows, Lookahead& ahead) {
          const Rows<T> above = rows_of(grad, block.index);
          for (int64_t c = 0; c < channels; c += kLanes<T>) {
            ahead.advance(kLanes<T>);
            const Column<T> column(affine, c, block.sample, 0);
            const InputGradient<T> input_gradient(pull, c);
            for (int64_t row = 0; row < block.rows; ++row) {
              const Winner<T> winner(column, x.data + c, windows, row);
              const Vec<T> through = column.activate_backward(column.lanes.load(above[row] + c),
                                                              column.level(winner.centred, 0));
              for (int tap = 0; tap < 4; ++tap) {
                if (!windows.has(row, tap)) continue;
                const int64_t at = windows.corners[row] + windows.steps[tap] + c;
                const Vec<T> share = winner.tap == Real<T>(tap) ? through : Vec<T>{};
                column.lanes.store(grads.input.data + at,
                                   input_gradient(column, share, column.centred(x.data + at)));
              }
            }
          }
        });
}

#define UNPOOLX_INSTANTIATE(T) template struct PoolKernels<T>;
UNPOOLX_FOR_MAP_TYPES(UNPOOLX_INSTANTIATE)

}  // namespace unpoolx::layers
