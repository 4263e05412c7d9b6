// The bodies for any geometry that take several channels at once. Finding a window's cells costs
// more than moving them, and is the same in every channel.
#pragma once

#include "cuda/packet.h"
#include "cuda/threads.h"

namespace unpoolx::cuda {

// An item is one place in neighbouring channels, its lanes: a packet if channels are last.
template <class T, bool channels_last>
struct Lanes : Tensors<T, int> {
  static constexpr int kLanes = channels_last ? 16 / sizeof(T) : 8;
  using Values = Packet<T, kLanes>;
  int cell_step, window_step;  // from one lane to the next

  explicit Lanes(const Job& job)
      : Tensors<T, int>(job),
        cell_step(this->p.plane_cells()),
        window_step(this->p.plane_windows()) {
    this->per_sample = this->p.sample_windows() / kLanes;
    this->channels = this->p.channels / kLanes;
  }

  static bool suit(const Job& job) {
    const bool aligned = (uintptr_t(job.input) | uintptr_t(job.output)) % 16 == 0;
    const int bits = job.problem.bits;
    return job.problem.channels % kLanes == 0 && bits <= 8 &&
           (!channels_last || (aligned && kLanes * bits % 8 == 0));
  }

  // The problem, with what the compiler may take as known.
  UNPOOLX_INLINE Problem<int> problem() const {
    Problem<int> p = this->p;
    p.channels_last = channels_last;
    return p;
  }

  // Where the first lane of an item lies.
  UNPOOLX_INLINE Place<int> place(int item) const {
    int i = this->per_sample.split(item);
    const int group = channels_last ? this->channels.split(i) : 0;
    const int w = this->width.split(i), h = this->height.split(i), d = this->depth.split(i);
    return {item, (group + i) * kLanes, d, h, w};
  }

  UNPOOLX_INLINE Values load(int first, int step) const {
    if constexpr (channels_last) {
      return Values::load(this->input + first);
    } else {
      Values values;
      UNPOOLX_UNROLL
      for (int i = 0; i < kLanes; ++i) values.at[i] = this->input[first + i * step];
      return values;
    }
  }

  template <class Number>
  UNPOOLX_INLINE void store(const Number (&numbers)[kLanes], int first, int step) const {
    Values values;
    UNPOOLX_UNROLL
    for (int i = 0; i < kLanes; ++i) values.at[i] = T(numbers[i]);
    if constexpr (channels_last) {
      values.store(this->output + first);
    } else {
      UNPOOLX_UNROLL
      for (int i = 0; i < kLanes; ++i) this->output[first + i * step] = values.at[i];
    }
  }

  // The switch of a lane, given the window of the first.
  UNPOOLX_INLINE int switch_of(int sample, int window, int lane) const {
    const int bits = this->p.bits;
    const int bit = (window + (channels_last ? lane : lane * window_step)) * bits;
    const uint8_t byte = this->switches[sample * this->p.sample_bytes() + (bit >> 3)];
    return byte >> (bit & 7) & ((1 << bits) - 1);
  }
};

// Only with channels last do an item's switches fill whole bytes.
template <class T>
struct MaxPoolLanes : Lanes<T, true> {
  using Base = Lanes<T, true>;
  using Base::Base, Base::kLanes;

  UNPOOLX_INLINE void operator()(int item) const {
    const Problem<int> p = this->problem();
    const Place<int> at = this->place(item);
    Wide<T> best[kLanes];
    int taps[kLanes];
    UNPOOLX_UNROLL
    for (int i = 0; i < kLanes; ++i) best[i] = lowest<Wide<T>>(), taps[i] = first_tap(p, at);
    for_each_tap(p, at, [&](int cell, int tap) {
      const auto values = this->load(cell, 1);
      UNPOOLX_UNROLL
      for (int i = 0; i < kLanes; ++i) {
        const Wide<T> value = values.at[i];
        if (replaces(value, best[i])) best[i] = value, taps[i] = tap;
      }
    });
    this->store(best, item * kLanes, 1);

    uint8_t* bytes = this->switches + at.sample * p.sample_bytes() + (p.window(at) * p.bits >> 3);
    int byte = 0;
    UNPOOLX_UNROLL
    for (int i = 0; i < kLanes; ++i) {
      const int bit = i * p.bits;
      byte |= taps[i] << (bit & 7);
      if (((bit + p.bits) & 7) == 0) bytes[bit >> 3] = uint8_t(byte), byte = 0;
    }
  }
};

template <class T, bool channels_last>
using MaxPoolLanesIfAny = std::conditional_t<channels_last, MaxPoolLanes<T>, void>;

template <class T, bool channels_last>
struct CollectLanes : Lanes<T, channels_last> {
  using Base = Lanes<T, channels_last>;
  using Base::kLanes;
  Divisor<int> kernel_height, kernel_width;

  explicit CollectLanes(const Job& job)
      : Base(job), kernel_height(this->p.h.kernel), kernel_width(this->p.w.kernel) {}

  UNPOOLX_INLINE void operator()(int item) const {
    const Problem<int> p = this->problem();
    const Place<int> at = this->place(item);
    const int window = p.window(at), result = at.sample * p.sample_windows() + window;
    if (this->switches == nullptr) {
      Wide<T> sums[kLanes] = {};
      for_each_tap(p, at, [&](int cell, int) {
        const auto values = this->load(cell, this->cell_step);
        UNPOOLX_UNROLL
        for (int i = 0; i < kLanes; ++i) sums[i] = add<Wide<T>>(sums[i], values.at[i]);
      });
      return this->store(sums, result, this->window_step);
    }
    T picked[kLanes];
    UNPOOLX_UNROLL
    for (int i = 0; i < kLanes; ++i) {
      int kd = this->switch_of(at.sample, window, i);
      const int kw = kernel_width.split(kd), kh = kernel_height.split(kd);
      const bool is_tap = kd < p.d.kernel;
      const Place<int> cell{at.sample, at.channel + i, p.d.position(at.d, is_tap ? kd : 0),
                            p.h.position(at.h, kh), p.w.position(at.w, kw)};
      const bool inside = is_tap & p.d.holds(cell.d) & p.h.holds(cell.h) & p.w.holds(cell.w);
      picked[i] = inside ? this->input[p.cell(cell)] : T(0);
    }
    this->store(picked, result, this->window_step);
  }
};

template <class T, bool channels_last>
struct SpreadLanes : Lanes<T, channels_last> {
  using Base = Lanes<T, channels_last>;
  using Base::kLanes;

  explicit SpreadLanes(const Job& job) : Base(job) {
    const Problem<int>& p = this->p;
    this->per_sample = p.sample_cells() / kLanes;
    this->depth = p.d.size, this->height = p.h.size, this->width = p.w.size;
  }

  UNPOOLX_INLINE void operator()(int item) const {
    const Problem<int> p = this->problem();
    const Place<int> at = this->place(item);
    Wide<T> sums[kLanes] = {};
    for_each_window_on(p, at, [&](int window, int tap) {
      const auto values = this->load(at.sample * p.sample_windows() + window, this->window_step);
      UNPOOLX_UNROLL
      for (int i = 0; i < kLanes; ++i) {
        if (this->switches == nullptr || this->switch_of(at.sample, window, i) == tap) {
          sums[i] = add<Wide<T>>(sums[i], values.at[i]);
        }
      }
    });
    this->store(sums, p.cell(at), this->cell_step);
  }
};

}  // namespace unpoolx::cuda
