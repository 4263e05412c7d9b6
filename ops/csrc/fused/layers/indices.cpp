// Between torch's int64 indices of a 2x2 pooling and its packed switches.
#include <algorithm>
#include <atomic>

#include "kernels.h"

namespace unpoolx::layers {
namespace {

constexpr int64_t kChunk = 4096;  // switches of one sample; whole bytes, and few for the cache

// Calls `visit(sample, first, count)` for each chunk.
template <class Visit>
void each_chunk(const Pooled& map, const Visit& visit) {
  const int64_t chunks = (map.size() + kChunk - 1) / kChunk, all = map.samples * chunks;
  const int workers = workers_for(map.samples * map.size());
  parallel(workers, [&](int worker) {
    for (int64_t chunk = all * worker / workers; chunk < all * (worker + 1) / workers; ++chunk) {
      const int64_t first = chunk % chunks * kChunk;
      visit(chunk / chunks, first, std::min(kChunk, map.size() - first));
    }
  });
}

// Calls `visit(start, stop, top, left, step)` for each line in memory of a chunk. The window of the
// chunk's cell `start` begins at (top, left), and each next one `step` further right.
template <class Visit>
void each_line(const Pooled& map, int64_t first, int64_t count, const Visit& visit) {
  const int64_t length = map.channels_last ? map.channels : map.columns;
  int64_t line = first / length, offset = first % length;
  for (int64_t start = 0; start < count; ++line, offset = 0) {
    const int64_t stop = std::min(count, start + length - offset);
    if (map.channels_last) {
      visit(start, stop, 2 * (line / map.columns), 2 * (line % map.columns), 0);
    } else {
      visit(start, stop, 2 * (line % map.rows), 2 * offset, 2);
    }
    start = stop;
  }
}

}  // namespace

bool Pooled::pack(const int64_t* indices, uint8_t* switches) const {
  std::atomic<bool> strays = false;
  const uint64_t pitch = width;
  each_chunk(*this, [&](int64_t sample, int64_t first, int64_t count) {
    const int64_t* __restrict from = indices + sample * size() + first;
    uint32_t taps[kChunk];
    uint64_t outside = 0;
    each_line(*this, first, count, [&](auto i, auto stop, auto top, auto left, auto step) {
      const uint64_t last_row = top + 1 == height;
      for (uint64_t x = left; i < stop; ++i, x += step) {
        const uint64_t distance = uint64_t(from[i]) - top * pitch - x;
        const uint64_t down = distance >= pitch, across = distance - (down ? pitch : 0);
        outside |= across >> 1 | (down & last_row) | uint64_t(x + across >= pitch);
        taps[i] = 2 * down + across;
      }
    });
    if (outside) strays = true;
    const int64_t used = (count + 3) / 4;
    std::fill(taps + count, taps + 4 * used, 0);
    uint8_t* __restrict to = switches + sample * bytes() + first / 4;
    for (int64_t i = 0; i < used; ++i) {
      to[i] = taps[4 * i] | taps[4 * i + 1] << 2 | taps[4 * i + 2] << 4 | taps[4 * i + 3] << 6;
    }
  });
  return !strays;
}

void Pooled::unpack(const uint8_t* switches, int64_t* indices) const {
  const int64_t pitch = width;
  each_chunk(*this, [&](int64_t sample, int64_t first, int64_t count) {
    const uint8_t* __restrict from = switches + sample * bytes() + first / 4;
    uint32_t taps[kChunk];
    for (int64_t i = 0; i < (count + 3) / 4; ++i) {
      for (int k = 0; k < 4; ++k) taps[4 * i + k] = from[i] >> 2 * k & 3;
    }
    int64_t* __restrict to = indices + sample * size() + first;
    each_line(*this, first, count, [&](auto i, auto stop, auto top, auto left, auto step) {
      for (int64_t corner = top * pitch + left; i < stop; ++i, corner += step) {
        to[i] = corner + (taps[i] & 1) + (pitch & -int64_t(taps[i] >> 1));
      }
    });
  });
}

}  // namespace unpoolx::layers
