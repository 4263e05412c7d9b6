// Convolution in tiles: transform them, multiply matrices plane by plane, and transform back.
//
// Tiles go through in groups small enough for the cache. Where the transformed filters are small,
// each thread takes its own share of the tiles, and never waits for another. Where they are large,
// a group is long and its threads share one copy of everything: they split the transforms by tile
// and the products by plane. Where they outweigh all the tiles, as in a network's deepest layers,
// the roles change: the tiles are one group, and the filters go through in slices of outputs.
// In each case the order of every sum is fixed.
#pragma once

#include "gemm.h"
#include "kernels.h"
#include "maps.h"
#include "planes.h"

namespace unpoolx::conv {

// Threads work apart if the transformed filters, and all threads' copies of their gradient, are at
// most this large.
constexpr int64_t kApartBytes = 16 << 20, kCopiesBytes = 128 << 20;
// A slice of the transformed filters has about this much for each thread, and stays in the cache.
constexpr int64_t kSliceBytes = 2 << 20;

template <template <class> class TransformOf, class Stored>
class Tiled {
  using Transform = TransformOf<Stored>;
  using Operand = typename Transform::Operand;
  using T = Real<Stored>;
  static constexpr int kPair = kPerLane<Operand>;  // steps of a product's depth in each number
  static constexpr int kParts = Transform::kParts, kPlanes = Transform::kPlanes;
  static constexpr int kWidth = kPanel<T, kParts>;
  // Enough tiles to repay reading the transformed filters, which every group does.
  static constexpr int64_t kGroup = 48 * kPair / kParts;
  static constexpr int64_t kRowsAhead = 4;  // of the filters, fetched while one is transformed

 public:
  Tiled(const Job<Stored>& job, Threads threads)
      : job_(job),
        threads_(threads),
        inputs_(job.input.channels),
        step_(Transform::kSide - job.size + 1),
        across_(ceil_div(job.input.width, step_)),
        down_(ceil_div(job.input.height, step_)),
        tiles_(job.input.batch * across_ * down_) {
    const int64_t rows = job.filters_grad.data ? inputs_ : in_pairs(inputs_);
    const int64_t bytes = kPlanes * filter_matrices(rows, job.outputs).plane * sizeof(T);
    const int64_t slices = ceil_div(bytes, threads.count * kSliceBytes);
    const bool sliced = slices > 1 && 4 * tiles_ <= job.outputs;
    const bool apart = !sliced && bytes <= kApartBytes && threads.count * bytes <= kCopiesBytes &&
                       tiles_ >= threads.count * kGroup / 2;
    slice_ = sliced ? round_up(ceil_div(job.outputs, slices), kWidth) : job.outputs;
    shares_ = apart ? threads.count : 1;
    const int64_t tiles = ceil_div(tiles_, shares_);
    const int64_t most = apart ? kGroup : kPair * std::max<int64_t>(48, 4 * threads.count);
    const int64_t groups = sliced ? 1 : ceil_div(tiles, most);
    group_ = std::min(tiles, round_up(ceil_div(tiles, groups), kRows));
    first_.in = tile_matrices(group_, in_pairs(inputs_));
    first_.out = tile_matrices(group_, slice_);
    if (job.output.data) filters_ = filter_matrices(in_pairs(inputs_), slice_);
    if (job.filters_grad.data) first_.grads = filter_matrices(inputs_, slice_);
    if (job.filters_grad.data && kPair > 1)
      first_.tile_pairs = tile_matrices(in_pairs(group_), inputs_);
  }

  // How many numbers `run` needs as its workspace, which starts on a cache line.
  int64_t workspace() const { return kPlanes * filters_.plane + shares_ * share_size(); }

  void run(T* workspace) {
    for (Matrices<T>* m : {&filters_, &first_.in, &first_.tile_pairs, &first_.out, &first_.grads}) {
      m->data = workspace;
      workspace += kPlanes * m->plane;
    }
    if (kPair == 1) first_.tile_pairs = first_.in;
    for (int64_t first = 0; first < job_.outputs; first += slice_) {
      outputs_ = {first, std::min(slice_, job_.outputs - first)};
      run_slice();
    }
  }

 private:
  struct Channels {
    int64_t first, count;
  };

  // Some of the tiles in the group that starts at tile `first`.
  struct Rows {
    int64_t first, begin, end;
  };

  // What a share of the tiles has to itself.
  struct Buffers {
    Matrices<T> in, out, grads;
    Matrices<T> tile_pairs;  // `in` for the filters' gradient, which sums over tiles
  };

  static constexpr int64_t in_pairs(int64_t count) { return ceil_div(count, kPair); }

  void run_slice() const {
    if (job_.output.data) {
      threads_.run(filter_rows(), [&](int64_t begin, int64_t end) { load_filters(begin, end); });
    }
    if (shares_ == 1) {
      run_share(0, threads_);
    } else {
      const Threads alone{1, [](int64_t count, const Work& work) { work(0, count); }};
      threads_.run(shares_, [&](int64_t begin, int64_t end) {
        for (int64_t share = begin; share < end; ++share) run_share(share, alone);
      });
    }
    if (job_.filters_grad.data) {
      threads_.run(filter_rows(), [&](int64_t begin, int64_t end) { store_grads(begin, end); });
    }
  }

  int64_t share_size() const {
    const int64_t again = kPair > 1 ? first_.tile_pairs.plane : 0;
    return kPlanes * (first_.in.plane + again + first_.out.plane + first_.grads.plane);
  }

  void run_share(int64_t share, Threads threads) const {
    Buffers own = first_;
    for (Matrices<T>* m : {&own.in, &own.tile_pairs, &own.out, &own.grads}) {
      m->data += share * share_size();
    }
    const bool convolve = job_.output.data, differentiate = job_.filters_grad.data;
    const int64_t start = tiles_ * share / shares_, stop = tiles_ * (share + 1) / shares_;
    for (int64_t first = start; first < stop; first += group_) {
      const int64_t count = std::min(group_, stop - first);
      threads.run(in_pairs(count), [&](int64_t begin, int64_t end) {
        const Rows rows{first, kPair * begin, std::min(kPair * end, count)};
        if (outputs_.first == 0) {
          load_tiles<Role::kInput>(job_.input, rows, convolve ? own.in : Matrices<T>{},
                                   differentiate ? own.tile_pairs : Matrices<T>{});
        }
        if (differentiate) load_tiles<Role::kOutput>(job_.output_grad, rows, {}, own.out);
      });
      // The output takes the place of its gradient, plane by plane.
      const int64_t columns = outputs_.count;
      const Factor<T> by_tile{own.in, own.in.row, 1},
          by_input{own.tile_pairs, 1, own.tile_pairs.row};
      const Product<Operand, kParts> grads{by_input,        own.out, own.grads,    inputs_,
                                           in_pairs(count), columns, first > start};
      const Product<Operand, kParts> output{by_tile,           filters_, own.out, count,
                                            in_pairs(inputs_), columns,  false};
      threads.run(kPlanes, [&](int64_t begin, int64_t end) {
        for (int64_t plane = begin; plane < end; ++plane) {
          if (differentiate) grads(plane);
          if (convolve) output(plane);
        }
      });
      if (!convolve) continue;
      threads.run(count,
                  [&](int64_t begin, int64_t end) { store_tiles(own.out, {first, begin, end}); });
    }
  }

  // An odd number of cache lines, so that a stride of it reaches every set of the cache.
  static int64_t staggered(int64_t count) { return (ceil_div(count, kLine<T>) | 1) * kLine<T>; }

  // A row for each tile of a group, a column for each channel.
  Matrices<T> tile_matrices(int64_t tiles, int64_t channels) const {
    int64_t row = round_up(channels, kLanes<T>);
    if (row * sizeof(T) % 1024 == 0) row = staggered(row);
    const int64_t imag = staggered(tiles * row), plane = staggered(kParts * imag);
    return {nullptr, plane, row, kWidth, imag, plane};
  }

  // A row for each input channel, a column for each output channel; one panel after another.
  Matrices<T> filter_matrices(int64_t inputs, int64_t outputs) const {
    const int64_t width = std::min<int64_t>(kWidth, round_up(outputs, kLanes<T>));
    const int64_t panel = inputs * kParts * width;
    const int64_t plane = staggered(ceil_div(outputs, kWidth) * panel);
    return {nullptr, plane, kParts * width, panel, width, panel};
  }

  int64_t filter_rows() const { return ceil_div(outputs_.count, kWidth) * in_pairs(inputs_); }

  static Planes<T> planes(const Matrices<T>& m, int64_t row, int64_t column) {
    if (!m.data) return {};
    return {m.data + column / kWidth * m.panel + row * m.row + column % kWidth, m.plane, m.imag};
  }

  // Calls `visit(row, column, window)` for each vector of channels in some tiles of a group.
  template <class Visit>
  UNPOOLX_INLINE void each_window(const Map<Stored>& map, Channels channels, int halo, Rows rows,
                                  const Visit& visit) const {
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const int64_t tile = rows.first + row, sample = tile / (across_ * down_);
      const int64_t top = tile / across_ % down_ * step_, left = tile % across_ * step_;
      for (int64_t column = 0; column < channels.count; column += kLanes<T>) {
        const int64_t channel = channels.first + column;
        visit(row, column, Window<Stored>(map, sample, top - halo, left - halo, channel, step_));
      }
    }
  }

  template <Role role>
  UNPOOLX_NOINLINE void load_tiles(const Map<Stored>& map, Rows rows,
                                   const Matrices<T> along_channels,
                                   const Matrices<T> along_tiles) const {
    const int halo = role == Role::kInput ? job_.size / 2 : 0;
    const Channels channels = role == Role::kInput ? Channels{0, inputs_} : outputs_;
    const auto visit = [&](int64_t row, int64_t column, Window<Stored> window) {
      const auto read = [&](int y, int count, Vec<T>* cells) { window.read(y, count, cells); };
      const FactorPlanes<Operand> to(planes(along_channels, row, column / kPair),
                                     planes(along_tiles, row / kPair, column), row,
                                     channels.count - column);
      Transform::template to_planes<role>(step_ + 2 * halo, read, to);
    };
    each_window(map, channels, halo, rows, visit);
  }

  UNPOOLX_NOINLINE void store_tiles(const Matrices<T>& from, Rows rows) const {
    const bool relu = job_.relu;
    const auto visit = [&](int64_t row, int64_t column, Window<Stored> window) {
      const int64_t channel = outputs_.first + column;
      Vec<T> bias = {};
      if (job_.bias) bias = gather(job_.bias + channel, 1, job_.outputs - channel);
      const auto finish = [bias, relu](Vec<T> cell) {
        cell += bias;
        return relu ? where<T>(~(cell < 0), cell) : cell;  // NaN stays NaN
      };
      const auto write = [&](int y, int count, const Vec<T>* upper, const Vec<T>* lower) {
        window.write(y, count, upper, lower, finish);
      };
      Transform::template from_planes<Role::kOutput>(planes(from, row, column), step_, write);
    };
    each_window(job_.output, outputs_, 0, rows, visit);
  }

  static UNPOOLX_INLINE Vec<T> gather(const T* from, int64_t stride, int64_t lanes) {
    if (stride == 1 && lanes >= kLanes<T>) return load(from);
    Vec<T> value = {};
    if (lanes >= kLanes<T>) {
      UNPOOLX_UNROLL for (int lane = 0; lane < kLanes<T>; ++lane) value[lane] = from[lane * stride];
    } else {
      for (int lane = 0; lane < lanes; ++lane) value[lane] = from[lane * stride];
    }
    return value;
  }

  // Calls `visit(input, output, lanes)` for each vector of filters in some rows of the panels.
  template <class Visit>
  UNPOOLX_INLINE void each_filter(int64_t begin, int64_t end, const Visit& visit) const {
    const int64_t rows = in_pairs(inputs_);
    for (int64_t row = begin; row < end; ++row) {
      const int64_t first = row / rows * kWidth, last = std::min(first + kWidth, outputs_.count);
      const int64_t top = row % rows * kPair;
      for (int64_t input = top; input < std::min(top + kPair, inputs_); ++input) {
        for (int64_t output = first; output < last; output += kLanes<T>) {
          visit(input, output, std::min<int64_t>(kLanes<T>, last - output));
        }
      }
    }
  }

  UNPOOLX_NOINLINE void load_filters(int64_t begin, int64_t end) const {
    const Filters<T> f = job_.filters;
    each_filter(begin, end, [&](int64_t input, int64_t output, int64_t lanes) {
      const T* corner = f.data + input * f.input + (outputs_.first + output) * f.output;
      const auto read = [&](int y, int count, Vec<T>* cells) {
        for (int x = 0; x < count; ++x) {
          const T* at = corner + y * f.row + x * f.column;
          prefetch(at, kRowsAhead * f.input);
          cells[x] = Transform::kScale * gather(at, f.output, lanes);
        }
      };
      const FactorPlanes<Operand> to({}, planes(filters_, input / kPair, output), input, lanes);
      Transform::template to_planes<Role::kFilter>(job_.size, read, to);
    });
  }

  UNPOOLX_NOINLINE void store_grads(int64_t begin, int64_t end) const {
    const Filters<T> f = job_.filters_grad;
    each_filter(begin, end, [&](int64_t input, int64_t output, int64_t lanes) {
      T* corner = f.data + input * f.input + (outputs_.first + output) * f.output;
      const auto write = [&](int y, int count, const Vec<T>* upper, const Vec<T>* lower) {
        for (int dy = 0; dy < std::min(2, count - y); ++dy) {
          for (int x = 0; x < count; ++x) {
            const Vec<T> cell = Transform::kScale * (dy ? lower : upper)[x];
            T* at = corner + (y + dy) * f.row + x * f.column;
            prefetch(at, kRowsAhead * f.input);
            if (f.output == 1 && lanes == kLanes<T>) {
              store(at, cell);
            } else {
              for (int lane = 0; lane < lanes; ++lane) at[lane * f.output] = cell[lane];
            }
          }
        }
      };
      const Planes<T> from = planes(first_.grads, input, output);
      for (int64_t share = 1; share < shares_; ++share) {
        const Planes<T> other{from.data + share * share_size(), from.stride, from.imag};
        for (int plane = 0; plane < kPlanes; ++plane) {
          for (int part = 0; part < kParts; ++part) {
            from.put(plane, from.get(plane, part) + other.get(plane, part), part);
          }
        }
      }
      Transform::template from_planes<Role::kFilter>(from, job_.size, write);
    });
  }

  const Job<Stored>& job_;
  const Threads threads_;
  const int64_t inputs_;
  const int step_;  // the side of an output tile; even, so a 2x2 block lies in one tile
  const int64_t across_, down_, tiles_;
  int64_t shares_, group_, slice_;
  Channels outputs_;  // the slice in hand
  Matrices<T> filters_;
  Buffers first_;  // the other shares' follow, `share_size()` apart
};

}  // namespace unpoolx::conv
