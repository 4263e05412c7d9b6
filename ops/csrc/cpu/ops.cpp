#include "binding.h"
#include "cpu/kernels.h"
#include "parallel.h"

namespace unpoolx::cpu {
namespace {

// Fewer cells than this are done sooner than another thread wakes.
constexpr int64_t kCellsPerThread = 1 << 15;

void run(const Job& job, at::Device) {
#ifdef UNPOOLX_FLOAT32_ONLY
  TORCH_CHECK_TYPE(job.type == Type::float32, "these kernels take float32 alone");
#endif
  const int64_t tasks = count_tasks(job);
  const int64_t cells_per_task = ceil_div(job.problem.batch * job.problem.sample_cells(), tasks);
  parallel_for(0, tasks, ceil_div(kCellsPerThread, cells_per_task),
               [&](int64_t begin, int64_t end) { run_tasks(job, begin, end); });
}

}  // namespace

#ifdef UNPOOLX_FLOAT32_ONLY
TORCH_LIBRARY(unpoolx_cpu, library) {
#else
TORCH_LIBRARY(unpoolx_cpu_all_types, library) {
#endif
  Binding<run>::define(library, c10::DispatchKey::CPU);
}

}  // namespace unpoolx::cpu
