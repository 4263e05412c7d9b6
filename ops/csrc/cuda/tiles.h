// The bodies for 2x2 blocks, which reach the large tensor 16 bytes at a time.
#pragma once

#include "cuda/packet.h"
#include "cuda/threads.h"

namespace unpoolx::cuda {

// A tile is the windows under 16 bytes of a row: neighbours along W or, if channels are last, the
// same window in neighbouring channels.
template <class T, bool channels_last>
struct Tiles : Tensors<T, int> {
  using Tensors<T, int>::Tensors;
  static constexpr int kCells = 16 / sizeof(T);
  static constexpr int kWindows = channels_last ? kCells : kCells / 2;
  static constexpr int kPackets = channels_last ? 4 : 2;
  using Cells = Packet<T, kCells>;
  using Values = Packet<T, kWindows>;

  // Tensors::place and Problem::cell, without the axes and the layout that a tile cannot have.
  UNPOOLX_INLINE Place<int> place(int sample, int i) const {
    const int channel = channels_last ? this->channels.split(i) : 0, w = this->width.split(i);
    if (channels_last) return {sample, channel, 0, i, w};
    const int h = this->height.split(i);
    return {sample, i, 0, h, w};
  }

  UNPOOLX_INLINE int index(const Place<int>& at, int rows, int columns) const {
    const int count = this->p.channels;
    return channels_last ? ((at.sample * rows + at.h) * columns + at.w) * count + at.channel
                         : ((at.sample * count + at.channel) * rows + at.h) * columns + at.w;
  }

  // Which of a tile's packets holds a tap of its window `i`, and where in it.
  static UNPOOLX_INLINE int packet_of(int tap) { return channels_last ? tap : tap / 2; }
  static UNPOOLX_INLINE int lane_of(int i, int tap) { return channels_last ? i : 2 * i + tap % 2; }

  // The first cell of a packet of the block at `at`, or -1 if it lies outside.
  UNPOOLX_INLINE int first_cell(Place<int> at, int packet) const {
    at.h = 2 * at.h + (channels_last ? packet / 2 : packet);
    at.w = 2 * at.w + (channels_last ? packet % 2 : 0);
    const int rows = this->p.h.size, columns = this->p.w.size;
    return at.h < rows && at.w < columns ? index(at, rows, columns) : -1;
  }

  // Calls `f(i, tap, value)` for the cells of a tile's windows, tap by tap.
  template <class F>
  UNPOOLX_INLINE void for_each_cell(int sample, int window, F&& f) const {
    const Place<int> at = place(sample, window);
    Cells packets[kPackets] = {};
    bool inside[kPackets];
    UNPOOLX_UNROLL
    for (int packet = 0; packet < kPackets; ++packet) {
      const int cell = first_cell(at, packet);
      inside[packet] = cell >= 0;
      if (inside[packet]) packets[packet] = Cells::load(this->input + cell);
    }
    UNPOOLX_UNROLL
    for (int tap = 0; tap < 4; ++tap) {
      UNPOOLX_UNROLL
      for (int i = 0; i < kWindows; ++i) {
        if (inside[packet_of(tap)]) f(i, tap, packets[packet_of(tap)].at[lane_of(i, tap)]);
      }
    }
  }

  // A tile's switches, from the lowest bits.
  UNPOOLX_INLINE uint32_t read_switches(int sample, int window) const {
    const uint8_t* bytes = this->switches + sample * this->p.sample_bytes() + window / 4;
    uint32_t taps = 0;
    UNPOOLX_UNROLL
    for (int i = 0; 4 * i < kWindows; ++i) taps |= uint32_t{bytes[i]} << (8 * i);
    return taps >> (window % 4 * 2);
  }
};

// An item is as many tiles as fill whole switch bytes.
template <class T, bool channels_last>
struct MaxPoolTiles : Tiles<T, channels_last> {
  using Base = Tiles<T, channels_last>;
  static constexpr int kWindows = Base::kWindows, kPerItem = kWindows < 4 ? 4 : kWindows;

  explicit MaxPoolTiles(const Job& job) : Base(job) {
    this->per_sample = ceil_div(this->p.sample_windows(), kPerItem);
  }

  UNPOOLX_INLINE void operator()(int item) const {
    const Problem<int>& p = this->p;
    int sample = item;
    const int first = this->per_sample.split(sample) * kPerItem;
    uint32_t taps = 0;
    UNPOOLX_UNROLL
    for (int tile = 0; tile < kPerItem; tile += kWindows) {
      if (first + tile >= p.sample_windows()) break;
      typename Base::Values best{};
      this->for_each_cell(sample, first + tile, [&](int i, int tap, T value) {
        if (tap > 0 && !replaces<Wide<T>>(value, best.at[i])) return;
        best.at[i] = value;
        taps = (taps & ~(3u << 2 * (tile + i))) | uint32_t(tap) << 2 * (tile + i);
      });
      best.store(this->output + sample * p.sample_windows() + first + tile);
    }
    uint8_t* bytes = this->switches + sample * p.sample_bytes() + first / 4;
    UNPOOLX_UNROLL
    for (int i = 0; i < kPerItem / 4; ++i) bytes[i] = uint8_t(taps >> (8 * i));
  }
};

template <class T, bool channels_last>
struct CollectTiles : Tiles<T, channels_last> {
  using Base = Tiles<T, channels_last>;

  explicit CollectTiles(const Job& job) : Base(job) {
    this->per_sample = this->p.sample_windows() / Base::kWindows;
  }

  UNPOOLX_INLINE void operator()(int item) const {
    int sample = item;
    const int window = this->per_sample.split(sample) * Base::kWindows;
    const uint32_t taps = this->read_switches(sample, window);
    typename Base::Values picked{};
    this->for_each_cell(sample, window, [&](int i, int tap, T value) {
      if ((taps >> 2 * i & 3) == uint32_t(tap)) picked.at[i] = value;
    });
    picked.store(this->output + item * Base::kWindows);
  }
};

// An item is a tile of blocks. An odd last row or column may be a block with no window on it.
template <class T, bool channels_last>
struct SpreadTiles : Tiles<T, channels_last> {
  using Base = Tiles<T, channels_last>;

  explicit SpreadTiles(const Job& job) : Base(job) {
    const int rows = ceil_div(this->p.h.size, 2), columns = ceil_div(this->p.w.size, 2);
    this->per_sample = this->p.channels * rows * columns / Base::kWindows;
    this->height = rows, this->width = columns;
  }

  UNPOOLX_INLINE void operator()(int item) const {
    const Problem<int>& p = this->p;
    int sample = item;
    const int block = this->per_sample.split(sample) * Base::kWindows;
    const Place<int> at = this->place(sample, block);
    typename Base::Values values{};
    uint32_t taps = 0;  // without switches, zero_unpool's one tap is tap 0
    if (at.h < p.h.windows && at.w < p.w.windows) {
      const int window = this->index(at, p.h.windows, p.w.windows);
      values = Base::Values::load(this->input + window);
      if (this->switches != nullptr) {
        taps = this->read_switches(sample, window - sample * p.sample_windows());
      }
    }
    const bool every_tap = this->switches == nullptr && p.w.kernel == 2;
    typename Base::Cells packets[Base::kPackets];
    UNPOOLX_UNROLL
    for (int tap = 0; tap < 4; ++tap) {
      UNPOOLX_UNROLL
      for (int i = 0; i < Base::kWindows; ++i) {
        const bool chosen = every_tap || (taps >> 2 * i & 3) == uint32_t(tap);
        packets[Base::packet_of(tap)].at[Base::lane_of(i, tap)] = chosen ? values.at[i] : T(0);
      }
    }
    UNPOOLX_UNROLL
    for (int packet = 0; packet < Base::kPackets; ++packet) {
      const int cell = this->first_cell(at, packet);
      if (cell >= 0) packets[packet].store(this->output + cell);
    }
  }
};

}  // namespace unpoolx::cuda
