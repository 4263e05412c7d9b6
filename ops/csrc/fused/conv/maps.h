// Reading and writing tiles of channels-last maps, which may be stored pooled.
#pragma once

#include <algorithm>

#include "kernels.h"
#include "simd.h"

namespace unpoolx::conv {

// One vector of channels in a tile, whose corner may lie outside the map.
template <class T>
class Window {
 public:
  // The next tile is `step` cells to the right. It is fetched meanwhile or, where a whole tile is
  // too much for the cache, only the next channels are.
  Window(const Map<T>& map, int64_t sample, int64_t top, int64_t left, int64_t channel, int step)
      : map_(map), top_(top), left_(left), channel_(channel) {
    const int64_t size = map.rows * map.columns * map.channels;
    data_ = map.data + sample * size;
    readable_ = (map.batch - sample) * size;
    switch_bytes_ = ceil_div(size, 4);
    switches_ = map.fill == Fill::kSwitch ? map.switches + sample * switch_bytes_ : nullptr;
    lanes_ = std::min<int64_t>(kLanes<T>, map.channels - channel);
    const int64_t next_tile = (map.fill == Fill::kNone ? step : step / 2) * map.channels;
    const bool more_channels = channel + kLine<T> < map.channels;
    ahead_ = step < kLargeStep ? next_tile : more_channels ? kLine<T> : next_tile - channel;
  }

  // Cells outside the map are zero. Lanes past the last channel hold anything.
  UNPOOLX_INLINE void read(int row, int count, Vec<T>* cells) const {
    const int64_t y = top_ + row, pitch = map_.channels;
    const int64_t first = (y * map_.width + left_) * pitch + channel_;
    if (map_.fill != Fill::kNone) return read_pooled(y, count, cells);
    if (y < 0 || y >= map_.height || left_ < 0 || left_ + count > map_.width ||
        first + (count - 1) * pitch + kLanes<T> > readable_) {
      return read_edge(y, count, cells);
    }
    const T* at = data_ + first;
    for (int x = 0; x < count; ++x, at += pitch) {
      prefetch(at, ahead_);
      cells[x] = load(at);
    }
  }

  // Writes `finish(cell)` for two rows, of which the first is even, as is `count`.
  template <class Finish>
  UNPOOLX_INLINE void write(int row, int count, const Vec<T>* upper, const Vec<T>* lower,
                            const Finish& finish) const {
    const int64_t y = top_ + row, pitch = map_.channels, ahead = ahead_;
    const int inside = std::min<int64_t>(count, map_.width - left_);
    if (map_.fill != Fill::kNone) return write_pooled(y, inside, upper, lower);
    const int rows = std::min<int64_t>(2, map_.height - y), lanes = lanes_;
    for (int dy = 0; dy < rows; ++dy) {
      T* at = data_ + ((y + dy) * map_.width + left_) * pitch + channel_;
      for (int x = 0; x < inside; ++x, at += pitch) {
        prefetch(at, ahead);
        put(at, finish((dy ? lower : upper)[x]), lanes);
      }
    }
  }

 private:
  using Int = typename Simd<Real<T>>::Int;
  static constexpr int kLargeStep = 8;

  UNPOOLX_INLINE Vec<T> get(int64_t index) const {
    prefetch(data_ + index, ahead_);
    return index + kLanes<T> <= readable_ ? load(data_ + index) : get_last(index);
  }

  UNPOOLX_NOINLINE Vec<T> get_last(int64_t index) const {
    T values[kLanes<T>] = {};
    std::memcpy(values, data_ + index, lanes_ * sizeof(T));
    return load(values);
  }

  static UNPOOLX_INLINE void put(T* at, Vec<T> value, int lanes) {
    if (lanes == kLanes<T>) return store(at, value);
    T values[kLanes<T>];
    store(values, value);
    UNPOOLX_UNROLL for (int lane = 0; lane < kLanes<T> - 1; ++lane) {
      if (lane == lanes) break;
      at[lane] = values[lane];
    }
  }

  // The switches of the values from `index` on, one in each lane.
  UNPOOLX_INLINE Bits<T> taps(int64_t index) const {
    if (!switches_) return Bits<T>{};
    const int64_t byte = index >> 2;
    uint64_t word = 0;
    if (byte + 8 <= switch_bytes_) {
      std::memcpy(&word, switches_ + byte, 8);
    } else {
      for (int64_t i = switch_bytes_ - 1; i >= byte; --i) word = word << 8 | switches_[i];
    }
    Bits<T> shifts = {};
    UNPOOLX_UNROLL for (int lane = 0; lane < kLanes<T>; ++lane) shifts[lane] = 2 * lane;
    return (Bits<T>{} + Int(word >> 2 * (index & 3))) >> shifts & 3;
  }

  // `value` in the lanes that fill cell `tap` of their block.
  UNPOOLX_INLINE Vec<T> at_tap(Vec<T> value, Bits<T> taps, Int tap) const {
    return map_.fill == Fill::kNearest ? value : where<T>(taps == tap, value);
  }

  UNPOOLX_NOINLINE void read_edge(int64_t y, int count, Vec<T>* cells) const {
    for (int64_t x = left_; x < left_ + count; ++x) {
      const bool inside = y >= 0 && y < map_.height && x >= 0 && x < map_.width;
      *cells++ = inside ? get((y * map_.width + x) * map_.channels + channel_) : Vec<T>{};
    }
  }

  UNPOOLX_NOINLINE void read_pooled(int64_t y, int count, Vec<T>* __restrict cells) const {
    const bool inside = y >= 0 && y < std::min(map_.height, 2 * map_.rows);
    const int64_t end = left_ + count;
    const int64_t last = inside ? std::min({end, map_.width, 2 * map_.columns}) : 0;
    const int tap = 2 * (y & 1);
    int64_t x = left_;
    for (; x < std::min<int64_t>(0, end); ++x) *cells++ = Vec<T>{};
    int64_t index = ((y >> 1) * map_.columns + (x >> 1)) * map_.channels + channel_;
    for (; x < last; index += map_.channels) {
      const Vec<T> value = get(index);
      const Bits<T> where_to = taps(index);
      if (!(x & 1)) *cells++ = at_tap(value, where_to, tap), ++x;
      if (x < last) *cells++ = at_tap(value, where_to, tap + 1), ++x;
    }
    for (; x < end; ++x) *cells++ = Vec<T>{};
  }

  UNPOOLX_NOINLINE void write_pooled(int64_t y, int count, const Vec<T>* upper,
                                     const Vec<T>* lower) const {
    if (y >= 2 * map_.rows) return;
    const bool has_lower = y + 1 < map_.height;
    const int last = std::min<int64_t>(count, 2 * map_.columns - left_);
    int64_t index = (y / 2 * map_.columns + left_ / 2) * map_.channels + channel_;
    for (int x = 0; x < last; x += 2, index += map_.channels) {
      const Bits<T> from = taps(index);
      Vec<T> sum = at_tap(upper[x], from, 0);
      if (x + 1 < last) sum += at_tap(upper[x + 1], from, 1);
      if (has_lower) sum += at_tap(lower[x], from, 2);
      if (has_lower && x + 1 < last) sum += at_tap(lower[x + 1], from, 3);
      prefetch(data_ + index, ahead_);
      put(data_ + index, sum, lanes_);
    }
  }

  const Map<T>& map_;
  int64_t top_, left_, channel_;
  T* data_;
  const uint8_t* switches_;
  int64_t readable_, switch_bytes_, ahead_;
  int lanes_;
};

}  // namespace unpoolx::conv
