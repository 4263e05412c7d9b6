#include "kernels.h"

#include <sys/mman.h>

#include <atomic>
#include <new>

#include "exact.h"
#include "fourier.h"
#include "layout.h"
#include "ties.h"
#include "tiled.h"
#include "winograd.h"

namespace unpoolx::conv {
namespace {

// Memory that a calling thread keeps between calls: faulting it in afresh would take longer than
// the convolution. It is mapped apart from the heap, which it would otherwise fragment.
class Workspace {
 public:
  ~Workspace() { release(); }

  void* reserve(size_t bytes) {
    if (bytes <= bytes_) return data_;
    release();
    bytes = round_up(bytes, kHugePage);
    void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED) throw std::bad_alloc();
#ifdef MADV_HUGEPAGE
    madvise(data, bytes, MADV_HUGEPAGE);  // a transform touches a page for each plane
#endif
    bytes_ = bytes;
    return data_ = data;
  }

 private:
  static constexpr size_t kHugePage = 2 << 20;

  void release() {
    if (data_) munmap(data_, bytes_);
    data_ = nullptr, bytes_ = 0;
  }

  void* data_ = nullptr;
  size_t bytes_ = 0;
};

thread_local Workspace workspace;

template <template <class> class Transform, class T>
void run_with(const Job<T>& job, Threads threads) {
  Tiled<Transform, T> tiled(job, threads);
  tiled.run(static_cast<Real<T>*>(workspace.reserve(tiled.workspace() * sizeof(Real<T>))));
}

}  // namespace

template <class T>
void Kernels<T>::run(const Job<T>& job, Threads threads) {
  (job.size == 3 ? run_with<Winograd, T> : run_with<Fourier, T>)(job, threads);
  if (!job.keep_ties) return;
  threads.run(job.input.batch, [&](int64_t begin, int64_t end) {
    for (int64_t n = begin; n < end; ++n) Ties<T>(job.input, n, job.size).restore(job.output, n);
  });
}

template <class T>
bool Kernels<T>::has_exact_results(const Strided<T>& input, const Filters<Real<T>>& filters,
                                   int64_t outputs, int size, Threads threads) {
  if (has_designed_filter(filters, outputs, input.channels, size)) return true;
  std::atomic<bool> found = false;
  const int64_t bands = ceil_div(input.height, size);
  threads.run(input.batch * bands, [&](int64_t begin, int64_t end) {
    for (int64_t band = begin; band < end && !found; ++band) {
      if (has_zero_patch(input, band / bands, band % bands * size, size)) found = true;
    }
  });
  return found;
}

template <class T>
void Kernels<T>::change_layout(const T* from, T* to, int64_t batch, int64_t channels, int64_t cells,
                               bool to_channels_last, Threads threads) {
  constexpr int64_t kRun = 256;  // cells, whose channels stay in the cache together
  const int64_t runs = ceil_div(cells, kRun);
  threads.run(batch * runs, [&](int64_t begin, int64_t end) {
    for (int64_t run = begin; run < end; ++run) {
      const int64_t sample = run / runs * channels * cells, first = run % runs * kRun;
      conv::change_layout(from + sample, to + sample, channels, cells, to_channels_last, first,
                          std::min(first + kRun, cells));
    }
  });
}

template <class T>
void Kernels<T>::taps_grad(const Map<T>& input, const Map<T>& grad, int64_t size, int64_t stride,
                           int64_t padding, Real<T>* sums, Threads threads) {
  const int64_t channels = input.channels, span = size * channels;
  threads.run(input.batch * input.height, [&](int64_t begin, int64_t end) {
    std::fill(sums + begin * size * span, sums + end * size * span, 0);
    for (int64_t row = begin; row < end; ++row) {
      const T* sample = grad.data + row / input.height * grad.height * grad.width * channels;
      const int64_t top = row % input.height * stride - padding;
      for (int64_t column = 0; column < input.width; ++column) {
        const T* values = input.data + (row * input.width + column) * channels;
        const int64_t left = column * stride - padding;
        for (int64_t y = std::max<int64_t>(top, 0); y < std::min(top + size, grad.height); ++y) {
          for (int64_t x = std::max<int64_t>(left, 0); x < std::min(left + size, grad.width); ++x) {
            Real<T>* __restrict sum = sums + (row * size + y - top) * span + (x - left) * channels;
            const T* cell = sample + (y * grad.width + x) * channels;
            for (int64_t c = 0; c < channels; ++c) sum[c] += values[c] * cell[c];
          }
        }
      }
    }
  });
}

#define UNPOOLX_INSTANTIATE(T) template struct Kernels<T>;
UNPOOLX_FOR_MAP_TYPES(UNPOOLX_INSTANTIATE)

}  // namespace unpoolx::conv
