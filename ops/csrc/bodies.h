// One output element of each primitive, for any geometry, on either device. Each is a gather: it
// reads whatever bears on its element, and nothing else writes there.
#pragma once

#include <cmath>

#include "problem.h"

namespace unpoolx {

// Switch number `window` of `sample`, in the format that ops.Switches documents.
template <class I>
UNPOOLX_INLINE uint32_t read_switch(const Problem<I>& p, const uint8_t* switches, I sample,
                                    I window) {
  const I bit = window * p.bits;
  const uint8_t* bytes = switches + sample * p.sample_bytes() + (bit >> 3);
  if (p.bits <= 8) return (bytes[0] >> (bit & 7)) & ((1u << p.bits) - 1);
  const uint32_t low = bytes[0] | uint32_t{bytes[1]} << 8;
  return p.bits == 16 ? low : low | uint32_t{bytes[2]} << 16 | uint32_t{bytes[3]} << 24;
}

// Calls `f(cell, tap)` for the taps of a window that are not padding, in order.
template <class I, class F>
UNPOOLX_INLINE void for_each_tap(const Problem<I>& p, const Place<I>& at, F&& f) {
  const Range<I> ds = p.d.taps_inside(at.d), hs = p.h.taps_inside(at.h), ws = p.w.taps_inside(at.w);
  const I step = p.w.dilation * (p.channels_last ? p.channels : 1);
  for (I kd = ds.begin; kd < ds.end; ++kd) {
    for (I kh = hs.begin; kh < hs.end; ++kh) {
      const I first = p.cell({at.sample, at.channel, p.d.position(at.d, kd), p.h.position(at.h, kh),
                              p.w.position(at.w, 0)});
      const I row_tap = p.tap(kd, kh, 0);
      for (I kw = ws.begin; kw < ws.end; ++kw) f(first + kw * step, row_tap + kw);
    }
  }
}

// The first tap of a window that is not padding.
template <class I>
UNPOOLX_INLINE I first_tap(const Problem<I>& p, const Place<I>& at) {
  return p.tap(p.d.taps_inside(at.d).begin, p.h.taps_inside(at.h).begin,
               p.w.taps_inside(at.w).begin);
}

// Calls `f(window, tap)` for the windows of a sample that have a tap on `cell`, in order.
template <class I, class F>
UNPOOLX_INLINE void for_each_window_on(const Problem<I>& p, const Place<I>& cell, F&& f) {
  p.d.for_each_window_on(cell.d, [&](I d, I kd) {
    p.h.for_each_window_on(cell.h, [&](I h, I kh) {
      p.w.for_each_window_on(cell.w, [&](I w, I kw) {
        f(p.window({cell.sample, cell.channel, d, h, w}), p.tap(kd, kh, kw));
      });
    });
  });
}

// Whether a value replaces the best of the taps before it. As in PyTorch, the first of equal maxima
// wins, but the last of NaNs.
template <class W>
UNPOOLX_INLINE bool replaces(W value, W best) {
  return (value > best) | (value != value);
}

// What no value is below.
template <class W>
UNPOOLX_INLINE W lowest() {
  if constexpr (std::is_integral_v<W>) {
    return INT32_MIN;
  } else {
    return -INFINITY;
  }
}

template <class T>
struct Maximum {
  T value;
  uint32_t tap;
};

template <class T, class I>
UNPOOLX_INLINE Maximum<T> max_pool_one(const Problem<I>& p, const T* x, const Place<I>& window) {
  Wide<T> best = lowest<Wide<T>>();
  uint32_t best_tap = first_tap(p, window);
  for_each_tap(p, window, [&](I cell, I tap) {
    const Wide<T> value = x[cell];
    const bool take = replaces(value, best);
    best = take ? value : best;
    best_tap = take ? uint32_t(tap) : best_tap;
  });
  return {T(best), best_tap};
}

// Integer sums wrap, as torch's do.
template <class W>
UNPOOLX_INLINE W add(W a, W b) {
  if constexpr (std::is_integral_v<W>) {
    return W(uint32_t(a) + uint32_t(b));
  } else {
    return a + b;
  }
}

template <class T, class I>
UNPOOLX_INLINE T collect_one(const Problem<I>& p, const T* x, const uint8_t* switches,
                             const Place<I>& window) {
  if (switches == nullptr) {
    Wide<T> sum = 0;
    for_each_tap(p, window, [&](I cell, I) { sum = add<Wide<T>>(sum, x[cell]); });
    return T(sum);
  }
  const uint32_t tap = read_switch(p, switches, window.sample, p.window(window));
  if (tap >= uint32_t(p.taps())) return T(0);
  const uint32_t row = tap / uint32_t(p.w.kernel), kd = row / uint32_t(p.h.kernel);
  const Place<I> at{window.sample, window.channel, p.d.position(window.d, I(kd)),
                    p.h.position(window.h, I(row) - I(kd) * p.h.kernel),
                    p.w.position(window.w, I(tap) - I(row) * p.w.kernel)};
  return p.d.holds(at.d) && p.h.holds(at.h) && p.w.holds(at.w) ? x[p.cell(at)] : T(0);
}

template <class T, class I>
UNPOOLX_INLINE T spread_one(const Problem<I>& p, const T* values, const uint8_t* switches,
                            const Place<I>& cell) {
  Wide<T> sum = 0;
  for_each_window_on(p, cell, [&](I window, I tap) {
    if (switches == nullptr || read_switch(p, switches, cell.sample, window) == uint32_t(tap)) {
      sum = add<Wide<T>>(sum, values[cell.sample * p.sample_windows() + window]);
    }
  });
  return T(sum);
}

}  // namespace unpoolx
