// How a convolution of any stride, dilation and direction walks over its maps.
#pragma once

#include "affine.h"
#include "product.h"

namespace unpoolx::layers {

// Along one axis, result[start + i * step] sums source[i * source_step + tap.shift] over the taps.
struct Axis {
  struct Tap {
    int64_t index, shift;
  };
  int64_t count, start, step, source_step;
  std::vector<Tap> taps;
};

// A convolution covers its result in one go. Its adjoint, which is a transposed convolution, takes
// one go for each phase of the stride, with only the taps that meet that phase.
inline std::vector<Axis> phases(int64_t size, int64_t kernel, const Sliding& sliding, int axis,
                                bool adjoint) {
  const int64_t stride = sliding.stride[axis], step = adjoint ? stride : 1;
  std::vector<Axis> all;
  for (int64_t start = 0; start < step; ++start) {
    Axis phase{(size - start + step - 1) / step, start, step, adjoint ? 1 : stride, {}};
    for (int64_t tap = 0; tap < kernel; ++tap) {
      const int64_t reach = tap * sliding.dilation[axis] - sliding.padding[axis];
      if (!adjoint) {
        phase.taps.push_back({tap, reach});
      } else if ((start - reach) % stride == 0) {
        phase.taps.push_back({tap, (start - reach) / stride});
      }
    }
    all.push_back(phase);
  }
  return all;
}

// What one tap reads for some rows of a block that lie in one line of the result.
template <class T>
struct TapLine {
  int64_t first, begin, end, last;  // of the rows from first to last, those from begin to end...
  Rows<T> pixels;                   // ...read these, and the others read padding
};

// One phase of each axis: a lattice of result pixels that all use the same taps.
template <class T>
struct Pass {
  Map<T> source, result;
  const Axis &y, &x;
  int64_t taps, depth;
  Tile<Real<T>> weights;  // a row for each channel of each tap

  Pass(Map<T> source, Map<T> result, const Axis& y, const Axis& x, const Weights<Real<T>>& all)
      : source(source),
        result(result),
        y(y),
        x(x),
        taps(y.taps.size() * x.taps.size()),
        depth(taps * source.channels),
        weights(depth, result.channels) {
    for_each_tap(all,
                 [&](int64_t row, int64_t offset) { pack(all, offset, weights.rows().from(row)); });
  }

  int64_t pixels() const { return y.count * x.count; }

  // Calls visit(the tap's place in the depth, its offset in `layout`).
  template <class Visit>
  void for_each_tap(const Weights<Real<T>>& layout, Visit visit) const {
    int64_t place = 0;
    for (const Axis::Tap& down : y.taps) {
      for (const Axis::Tap& across : x.taps) {
        visit(place, down.index * layout.y_stride + across.index * layout.x_stride);
        place += source.channels;
      }
    }
  }

  // Calls visit(first row, rows, lattice y, lattice x) for each line that the block touches.
  template <class Visit>
  UNPOOLX_INLINE void for_each_line(const Block& block, Visit visit) const {
    int64_t line = block.first / x.count, place = block.first % x.count;
    for (int64_t row = 0; row < block.rows; ++line, place = 0) {
      const int64_t rows = std::min(block.rows - row, x.count - place);
      visit(row, rows, line, place);
      row += rows;
    }
  }

  // Calls visit(tap, TapLine), for each line with its taps in order.
  template <class Visit>
  UNPOOLX_INLINE void for_each_tap_line(const Block& block, Visit visit) const {
    if (is_pointwise()) {
      return visit(0, TapLine<T>{0, 0, block.rows, block.rows, rows_of(source, block.index)});
    }
    for_each_line(block, [&](int64_t row, int64_t rows, int64_t line, int64_t place) {
      const int64_t step = x.source_step;
      int64_t tap = 0;
      for (const Axis::Tap& down : y.taps) {
        const int64_t top = line * y.source_step + down.shift;
        for (const Axis::Tap& across : x.taps) {
          const int64_t left = place * step + across.shift;
          int64_t begin = 0, end = 0 <= top && top < source.height ? rows : 0;
          while (begin < end && left + begin * step < 0) ++begin;
          while (begin < end && left + (end - 1) * step >= source.width) --end;
          const int64_t index = (block.sample * source.height + top) * source.width + left;
          T* start = begin < end ? source.pixel(index + begin * step) : nullptr;
          const Rows<T> pixels{start, step * source.channels};
          visit(tap++, TapLine<T>{row, row + begin, row + end, row + rows, pixels});
        }
      }
    });
  }

  // Calls visit(first row, rows, pixel index) for each run of pixels `x.step` apart in the result.
  template <class Visit>
  UNPOOLX_INLINE void for_each_run(const Block& block, Visit visit) const {
    if (y.step == 1 && x.step == 1) return visit(0, block.rows, block.index);
    for_each_line(block, [&](int64_t row, int64_t rows, int64_t line, int64_t place) {
      const int64_t top = block.sample * result.height + y.start + line * y.step;
      visit(row, rows, top * result.width + x.start + place * x.step);
    });
  }

  // The run at `index` of a map that is shaped like the result.
  Rows<T> run(const Map<T>& map, int64_t index) const {
    return {map.pixel(index), map.channels * x.step};
  }

  // Whether each pixel of the lattice reads just its own of the source, as in a 1x1 convolution.
  bool is_pointwise() const {
    const auto same = [](const Axis& axis, int64_t size) {
      return axis.taps[0].shift == 0 && axis.source_step == 1 && axis.count == size;
    };
    return taps == 1 && same(y, source.height) && same(x, source.width);
  }
};

// All the passes of a convolution. They take turns at each block, while its pixels are in cache.
template <class T>
struct Passes {
  std::vector<Axis> downs, acrosses;
  std::vector<Pass<T>> all;  // the first has the most pixels
  int64_t pixel_work = 0, most_taps = 0, lines_below = 0;
  int workers;

  Passes(Map<T> source, Map<T> result, Weights<Real<T>> weights, const Sliding& sliding,
         bool adjoint)
      : downs(phases(result.height, weights.height, sliding, 0, adjoint)),
        acrosses(phases(result.width, weights.width, sliding, 1, adjoint)) {
    // Weights come from far away, and packing reads them in an order that hides none of the wait.
    const int64_t count = weights.in * weights.out * weights.height * weights.width;
    for (int64_t at = 0; at < count; at += 64 / sizeof(Real<T>))
      __builtin_prefetch(weights.data + at);
    for (const Axis& y : downs) {
      for (const Axis::Tap& tap : y.taps) lines_below = std::max(lines_below, tap.shift);
      for (const Axis& x : acrosses) {
        const Pass<T>& pass = all.emplace_back(source, result, y, x, weights);
        pixel_work += product_work<T>(1, pass.depth, result.channels);
        most_taps = std::max(most_taps, pass.taps);
      }
    }
    workers = workers_for(result.samples * all[0].pixels() * pixel_work);
  }

  Blocks blocks() const { return Blocks(workers, all[0].result.samples, all[0].pixels()); }

  // Calls visit(pass number, its part of the block, lookahead). A visit makes `products` products,
  // and goes through `beside`, which is shaped like the result.
  template <class Visit>
  UNPOOLX_INLINE void take_turns(const Block& block, Map<T> beside, int products,
                                 Visit visit) const {
    const Pass<T>& first = all[0];
    Lookahead ahead(block, first.pixels(), block.rows * pixel_work * products);
    ahead.follow(first.source, lines_below);
    ahead.follow(first.result, first.y.step - 1);
    if (beside.data != first.result.data) ahead.follow(beside, first.y.step - 1);
    for (size_t number = 0; number < all.size(); ++number) {
      const int64_t pixels = all[number].pixels();
      const Block part{block.sample, block.first, block.sample * pixels + block.first,
                       std::min(block.rows, pixels - block.first)};
      if (part.rows > 0) visit(number, part, ahead);
    }
  }
};

}  // namespace unpoolx::layers
