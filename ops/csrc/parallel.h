// at::parallel_for, on torch's own threads whichever compiler builds us.
//
// That template is expanded here, so Clang's -fopenmp would make it call LLVM's runtime, while
// torch's Linux builds run on GCC's: two pools would fight for the cores, and ours would ignore
// torch.set_num_threads. So we make GCC's call ourselves. Intel's and LLVM's runtimes take it too.
#pragma once

#include <ATen/Parallel.h>

#include <algorithm>
#include <exception>
#include <mutex>

#if AT_PARALLEL_OPENMP && !defined(_OPENMP)

extern "C" {
void GOMP_parallel(void (*body)(void*), void* data, unsigned threads, unsigned flags);
int omp_get_num_threads();
int omp_get_thread_num();
}

namespace unpoolx {

template <class Work>
void parallel_for(int64_t begin, int64_t end, int64_t grain, const Work& work) {
  const int64_t items = end - begin;
  if (items <= 0) return;
  // get_num_threads also passes torch's setting on to the runtime, in a thread that is new to it.
  if (items <= grain || at::get_num_threads() == 1 || at::in_parallel_region()) {
    return work(begin, end);
  }
  std::exception_ptr error;
  std::once_flag first_error;
  auto share = [&] {
    const int64_t shares = std::min<int64_t>(omp_get_num_threads(), at::divup(items, grain));
    const int64_t size = at::divup(items, shares), start = begin + omp_get_thread_num() * size;
    try {
      if (start < end) work(start, std::min(end, start + size));
    } catch (...) {
      std::call_once(first_error, [&] { error = std::current_exception(); });
    }
  };
  GOMP_parallel([](void* call) { (*static_cast<decltype(share)*>(call))(); }, &share, 0, 0);
  if (error) std::rethrow_exception(error);
}

}  // namespace unpoolx

#else

namespace unpoolx {
using at::parallel_for;
}

#endif
