// Every kernel works through blocks of pixels that fit the first-level cache. Where pixels are
// summed, each worker has a fixed run of blocks, so the thread count decides every bit of a result.
#pragma once

#include <vector>

#include "kernels.h"
#include "simd.h"

namespace unpoolx::layers {

// A multiple of the products' tile heights, and of 4, which starts switches on a whole byte.
constexpr int64_t kBlockRows = 48;

// Consecutive pixels of one sample.
struct Block {
  int64_t sample;
  int64_t first;  // counted within the sample
  int64_t index;  // of the same pixel, counted within the batch
  int64_t rows;
};

// Hands each worker a run of consecutive blocks.
class Blocks {
 public:
  Blocks(int workers, int64_t samples, int64_t pixels)
      : pixels_(pixels), per_sample_((pixels + kBlockRows - 1) / kBlockRows), runs_(workers) {
    for (int worker = 0; worker < workers; ++worker) {
      runs_[worker].next = samples * per_sample_ * worker / workers;
      runs_[worker].end = samples * per_sample_ * (worker + 1) / workers;
    }
  }

  // With `helping`, the worker then takes what is left of the others' runs.
  template <class Visit>
  UNPOOLX_INLINE void visit(int worker, bool helping, Visit visit) {
    for (size_t turn = 0; turn < (helping ? runs_.size() : 1); ++turn) {
      Run& run = runs_[(worker + turn) % runs_.size()];
      for (int64_t at; (at = __atomic_fetch_add(&run.next, 1, __ATOMIC_RELAXED)) < run.end;) {
        const int64_t sample = at / per_sample_, first = at % per_sample_ * kBlockRows;
        visit(
            Block{sample, first, sample * pixels_ + first, std::min(kBlockRows, pixels_ - first)});
      }
    }
  }

 private:
  struct alignas(128) Run {
    int64_t next, end;
  };
  int64_t pixels_, per_sample_;
  std::vector<Run> runs_;
};

// Calls visit(worker, block) for every block, always from the same worker.
template <class Visit>
void for_each_block(int workers, int64_t samples, int64_t pixels, Visit visit) {
  Blocks blocks(workers, samples, pixels);
  parallel(workers, [&](int worker) {
    blocks.visit(worker, false, [&](const Block& block) { visit(worker, block); });
  });
}

// A matrix with a pixel in each row.
template <class T>
struct Rows {
  T* data;
  int64_t stride;

  T* operator[](int64_t row) const { return data + row * stride; }
  Rows from(int64_t row) const { return {(*this)[row], stride}; }
};

template <class T>
Rows<T> rows_of(const Map<T>& map, int64_t index) {
  return {map.pixel(index), map.channels};
}

// The same rows, as room for values of a type that is no wider.
template <class T, class Wider>
Rows<T> overlay(Rows<Wider> rows) {
  return {reinterpret_cast<T*>(rows.data), rows.stride * int64_t(sizeof(Wider) / sizeof(T))};
}

// A zeroed matrix whose rows are aligned, and padded to a vector's count of lanes.
template <class T>
class Tile {
 public:
  Tile() = default;
  Tile(int64_t rows, int64_t columns) : stride_(padded<T>(columns)) {
    const size_t lines = (rows * stride_ * sizeof(T) + 63) / 64;
    lines_.reserve(lines + kUnusedLines);
    lines_.resize(lines);
  }

  Tile& operator+=(const Tile& other) {
    T *to = (T*)lines_.data(), *from = (T*)other.lines_.data();
    for (size_t i = 0; i < lines_.size() * 64 / sizeof(T); ++i) to[i] += from[i];
    return *this;
  }

  Rows<T> rows() const { return {(T*)lines_.data(), stride_}; }
  T* operator[](int64_t row) const { return rows()[row]; }

 private:
  // A core fetches ahead past a tile's end, and must not take lines that another is writing.
  static constexpr size_t kUnusedLines = 256;
  struct alignas(64) Line {
    unsigned char bytes[64];
  };
  int64_t stride_ = 0;
  std::vector<Line> lines_;
};

// One for each worker, made by it, and so in its core's cache.
template <class T>
std::vector<Tile<T>> tiles(int workers, int64_t rows, int64_t columns) {
  std::vector<Tile<T>> all(workers);
  parallel(workers, [&](int worker) { all[worker] = Tile<T>(rows, columns); });
  return all;
}

// Adds the workers' tiles onto the first.
template <class T>
const Tile<T>& added_up(std::vector<Tile<T>>& parts) {
  for (size_t worker = 1; worker < parts.size(); ++worker) parts[0] += parts[worker];
  return parts[0];
}

template <class T>
UNPOOLX_APART void copy_rows(Rows<Real<T>> from, Rows<T> to, int64_t rows, int64_t channels,
                             bool accumulate) {
  for (int64_t c = 0; c < channels; c += kLanes<T>) {
    const Lanes<T> lanes(channels - c);
    for (int64_t row = 0; row < rows; ++row) {
      const Vec<T> value = load(from[row] + c);
      lanes.store(to[row] + c, accumulate ? value + lanes.load(to[row] + c) : value);
    }
  }
}

}  // namespace unpoolx::layers
