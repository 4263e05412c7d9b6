// Finds the convolutions whose results are exact when summed directly, but not in tiles.
//
// Code may compare such results with ==: a partial convolution counts the known pixels of each
// window with a filter of ones, and looks for zeros. Learned filters give exact results only where
// their whole patch is zero. Both searches stop early, and read little of an ordinary layer.
#pragma once

#include <algorithm>
#include <cmath>

#include "kernels.h"

namespace unpoolx::conv {

// Whether a third or more of a kernel's taps are whole numbers or repeat another's magnitude, as
// those of counting, smoothing, differencing and masked kernels do. Learned taps all differ.
template <class T>
bool is_designed(const T* kernel, const Filters<T>& filters, int size) {
  T taps[kLargestKernel * kLargestKernel];
  int count = 0;
  for (int y = 0; y < size; ++y) {
    for (int x = 0; x < size; ++x) {
      const T tap = std::abs(kernel[y * filters.row + x * filters.column]);
      if (tap > std::floor(tap)) taps[count++] = tap;
    }
  }
  std::sort(taps, taps + count);
  return 3 * (std::unique(taps, taps + count) - taps) <= 2 * size * size;
}

// A filter is judged by its first and last kernel. One of zeros alone is exact in tiles too.
template <class T>
bool has_designed_filter(const Filters<T>& filters, int64_t outputs, int64_t inputs, int size) {
  for (int64_t output = 0; output < outputs; ++output) {
    const T* first = filters.data + output * filters.output;
    const T* last = first + (inputs - 1) * filters.input;
    if (!is_designed(first, filters, size) && !is_designed(last, filters, size)) continue;
    for (int64_t input = 0; input < inputs; ++input) {
      for (int tap = 0; tap < size * size; ++tap) {
        const int64_t place = tap / size * filters.row + tap % size * filters.column;
        if (first[input * filters.input + place] != 0) return true;
      }
    }
  }
  return false;
}

// Whether all channels are zero within `reach` of a cell. Padding is.
template <class T>
bool is_zero_around(const Strided<T>& map, int64_t sample, int64_t y, int64_t x, int reach) {
  const int64_t top = std::max<int64_t>(y - reach, 0), bottom = std::min(y + reach + 1, map.height);
  const int64_t left = std::max<int64_t>(x - reach, 0), right = std::min(x + reach + 1, map.width);
  for (int64_t channel = 0; channel < map.channels; ++channel) {
    const T* plane = map.data + sample * map.strides[0] + channel * map.strides[1];
    for (int64_t row = top; row < bottom; ++row) {
      for (int64_t column = left; column < right; ++column) {
        if (plane[row * map.strides[2] + column * map.strides[3]] != 0) return false;
      }
    }
  }
  return true;
}

// The patches of a size x size block of cells all hold its centre, so most need no look.
template <class T>
bool has_zero_patch(const Strided<T>& map, int64_t sample, int64_t top, int size) {
  const int halo = size / 2;
  const int64_t bottom = std::min(top + size, map.height);
  for (int64_t left = 0; left < map.width; left += size) {
    const int64_t right = std::min(left + size, map.width);
    const int64_t y = std::min(top + halo, bottom - 1), x = std::min(left + halo, right - 1);
    if (!is_zero_around(map, sample, y, x, 0)) continue;
    for (int64_t row = top; row < bottom; ++row) {
      for (int64_t column = left; column < right; ++column) {
        if (is_zero_around(map, sample, row, column, halo)) return true;
      }
    }
  }
  return false;
}

}  // namespace unpoolx::conv
