// Which body runs a job, and on which grid.
#pragma once

#include <algorithm>

#include "cuda/lanes.h"
#include "cuda/tiles.h"

namespace unpoolx::cuda {

// How many samples keep every index, bit number and position within `limit`, padding included.
inline int64_t samples_within(const Problem<int64_t>& p, int64_t limit) {
  int64_t cells = p.channels;
  for (const Axis<int64_t>& axis : {p.d, p.h, p.w}) {
    const int64_t reach = std::max(axis.size, axis.windows * axis.stride) + axis.span();
    if (reach > limit || cells > limit) return 0;
    cells *= axis.size + axis.padding;
  }
  if (p.sample_windows() > limit / p.bits) return 0;
  return limit / std::max({cells, p.sample_windows(), p.sample_bytes()});
}

// Whether the job is on 2x2 blocks, and every packet would be whole and aligned.
inline bool suits_tiles(const Job& job, int64_t element_bytes) {
  const Problem<int64_t>& p = job.problem;
  const auto halves = [&](const Axis<int64_t>& axis) {
    return axis.is_blocks() && axis.stride == 2 && axis.kernel == p.w.kernel &&
           (axis.windows == axis.size / 2 || axis.windows == (axis.size + 1) / 2);
  };
  const bool flat = p.d.size == 1 && p.d.windows == 1 && p.d.kernel == 1;
  const bool op_has_tiles = job.switches != nullptr ? p.w.kernel == 2 : job.op == Op::spread;
  const int64_t line_bytes = (p.channels_last ? p.channels : p.w.size) * element_bytes;
  return flat && halves(p.h) && halves(p.w) && op_has_tiles &&
         (line_bytes | uintptr_t(job.input) | uintptr_t(job.output)) % 16 == 0;
}

template <template <class, class> class General, template <class, bool> class Laned,
          template <class, bool> class Tiled, class T, class Launch>
void choose_body(const Job& job, bool wide, Launch& launch) {
  const auto start = [&](const auto& body) {
    launch(body, int(std::min<int64_t>(ceil_div<int64_t>(body.items(), kBlockSize), kMostBlocks)));
  };
  if (wide) return start(General<T, int64_t>(job));
  const auto in_layout = [&](auto channels_last) {
    using InLanes = Laned<T, decltype(channels_last)::value>;
    if (suits_tiles(job, sizeof(T))) return start(Tiled<T, decltype(channels_last)::value>(job));
    if constexpr (!std::is_void_v<InLanes>) {
      if (InLanes::suit(job)) return start(InLanes(job));
    }
    start(General<T, int32_t>(job));
  };
  job.problem.channels_last ? in_layout(std::true_type{}) : in_layout(std::false_type{});
}

// `count` of a job's samples, from `first`.
template <class T>
Job part_of(Job job, int64_t first, int64_t count) {
  const int64_t cells = first * job.problem.sample_cells(),
                windows = first * job.problem.sample_windows();
  job.input = static_cast<const T*>(job.input) + (job.op == Op::spread ? windows : cells);
  job.output = static_cast<T*>(job.output) + (job.op == Op::spread ? cells : windows);
  if (job.switches != nullptr) job.switches += first * job.problem.sample_bytes();
  job.problem.batch = count;
  return job;
}

// Calls `launch(body, blocks)` for the job: once, or for parts of the batch if that keeps indices
// within `limit`. Only a single sample past the limit takes the slower 64-bit indices.
template <class Launch>
void plan(const Job& job, Launch&& launch, int64_t limit = INT32_MAX / 2) {
  const int64_t batch = job.problem.batch, fit = samples_within(job.problem, limit);
  const bool wide = fit == 0;
  const auto in_parts = [&](auto zero, auto&& choose) {
    for (int64_t first = 0, step = wide ? batch : fit; first < batch; first += step) {
      choose(part_of<decltype(zero)>(job, first, std::min(step, batch - first)));
    }
  };
  if (job.op == Op::max_pool) {
    return with_type(job.type, [&](auto zero) {
      using T = decltype(zero);
      in_parts(zero, [&](const Job& part) {
        choose_body<MaxPool, MaxPoolLanesIfAny, MaxPoolTiles, T>(part, wide, launch);
      });
    });
  }
  with_signless_type(job.type, [&](auto zero) {
    using T = decltype(zero);
    in_parts(zero, [&](const Job& part) {
      job.op == Op::spread
          ? choose_body<Spread, SpreadLanes, SpreadTiles, T>(part, wide, launch)
          : choose_body<Collect, CollectLanes, CollectTiles, T>(part, wide, launch);
    });
  });
}

}  // namespace unpoolx::cuda
