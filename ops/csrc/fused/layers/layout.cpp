// Between channels-first and channels-last, a square of vectors at a time. torch's copy is slow
// for the few channels of an image or of logits.
#include "lookahead.h"
#include "square.h"

namespace unpoolx::layers {
namespace {

template <class T>
void transpose(const Map<T> map, T* planes, bool to_planes) {
  constexpr int64_t count = kLanes<T>, further = 2 * kBlockRows;
  const int64_t pixels = map.pixels();
  for_each_block(workers_for(map.size()), map.samples, pixels, [&](int, const Block& block) {
    Lookahead ahead(block, pixels, block.rows * padded<T>(map.channels));
    ahead.follow(map);
    for (int64_t c = 0; c < map.channels; c += count) {
      for (int64_t row = 0; row < block.rows; row += count) {
        const int64_t rows = std::min(count, block.rows - row);
        const int64_t channels = std::min(count, map.channels - c), first = block.first + row;
        const Rows<T> by_pixel{map.pixel(block.index + row) + c, map.channels};
        const Rows<T> by_channel{planes + (block.sample * map.channels + c) * pixels + first,
                                 pixels};
        ahead.advance(rows * count);
        for (int64_t i = 0; i < channels && first + further < pixels; ++i) {
          __builtin_prefetch(by_channel[i] + further);
        }
        if (to_planes) transpose_square(by_pixel, by_channel, rows, channels);
        else transpose_square(by_channel, by_pixel, channels, rows);
      }
    }
  });
}

}  // namespace

template <class T>
void LayoutKernels<T>::to_channels_last(T* planes, Map<T> map) {
  transpose(map, planes, false);
}

template <class T>
void LayoutKernels<T>::to_planes(Map<T> map, T* planes) {
  transpose(map, planes, true);
}

#define UNPOOLX_INSTANTIATE(T) template struct LayoutKernels<T>;
UNPOOLX_FOR_MAP_TYPES(UNPOOLX_INSTANTIATE)

}  // namespace unpoolx::layers
