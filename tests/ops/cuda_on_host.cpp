// Runs the CUDA kernels' own plan and thread bodies on the host, a thread at a time in shuffled
// order.
#include <numeric>
#include <random>
#include <vector>

#include "cuda/plan.h"

using namespace unpoolx;

// As HostGrid in test_cuda.py.
struct Grid {
  int32_t limit;          // of indices: small tensors then take the ways of huge ones
  int32_t most_blocks;    // as if there were more items than the largest grid has threads
  int32_t block, thread;  // run this thread alone, unless `block` is negative
  int32_t blocks, tiled, lanes, launches;  // set to what the plan chose
};

extern "C" void run_on_host(int op, int type, const int64_t* batch_channels_geometry, int dims,
                            int channels_last, const void* input, void* output, uint8_t* switches,
                            Grid* grid) {
  const int64_t* numbers = batch_channels_geometry;
  const Job job{
      Op(op), Type(type), make_problem(numbers[0], numbers[1], numbers + 2, dims, channels_last),
      input,  output,     switches};
  std::vector<int> threads;
  const auto choose_threads = [&](int blocks) {
    grid->blocks = std::min(blocks, grid->most_blocks);
    if (grid->block >= 0) return threads.assign(1, grid->block * cuda::kBlockSize + grid->thread);
    threads.resize(grid->blocks * cuda::kBlockSize);
    std::iota(threads.begin(), threads.end(), 0);
    std::shuffle(threads.begin(), threads.end(), std::mt19937(0));
  };
  const auto launch = [&](const auto& body, int blocks) {
    ++grid->launches;
    grid->tiled = requires { body.kPackets; };
    grid->lanes = requires { body.kLanes; };
    choose_threads(blocks);
    for (int thread : threads) {
      cuda::run_thread(body, body.items(), thread / cuda::kBlockSize, thread % cuda::kBlockSize,
                       grid->blocks);
    }
  };
  grid->launches = 0;
  cuda::plan(job, launch, grid->limit);
}

extern "C" int samples_a_launch(const int64_t* numbers, int dims) {
  const auto problem = make_problem(numbers[0], numbers[1], numbers + 2, dims, false);
  return cuda::samples_within(problem, INT32_MAX / 2);
}

extern "C" int quotient(int n, int divisor) {
  cuda::Divisor<int32_t>(divisor).split(n);
  return n;
}
