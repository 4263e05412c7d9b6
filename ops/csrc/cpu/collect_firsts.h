// collect without switches from windows of one cell, which zero_pool has: a strided copy.
#pragma once

#include "cpu/streams.h"

namespace unpoolx::cpu {

// Calls `f(cell, step)` with where each row of windows starts, and the step to the next.
template <class F>
UNPOOLX_INLINE void for_each_row_start(const Job& job, Range<Index> rows, F&& f) {
  const Problem<Index> p = job.problem;
  const Index step = std::min(p.h.stride, p.h.size) * p.w.size * (p.channels_last ? p.channels : 1);
  Rows::of_output(job).for_each_slice(rows, [&](Place<Index> at, Index end) UNPOOLX_LAMBDA {
    Index cell = p.cell({at.sample, at.channel, at.d * p.d.stride, at.h * p.h.stride, 0});
    for (Index h = at.h; h < end; ++h, cell += step) f(cell, step);
  });
}

// Contiguous.
template <class T>
__attribute__((noinline)) void copy_first_cells(const Job& job, Range<Index> rows) {
  using S = Simd<T>;
  const Axis<Index> w = job.problem.w;
  const Index group = windows_in_two_vectors<T>(w);
  const auto order = S::iota() * typename S::Int(w.stride);
  const Reader<T> x(job.input, job.problem.batch * job.problem.sample_cells());
  Writer<T> output(job, rows);
  const bool skips_rows = job.problem.h.stride > 1;
  if (group < S::lanes) output.keep_in_cache();
  for_each_row_start(job, rows, [&](Index start, Index step) UNPOOLX_LAMBDA {
    for (Index window = 0; window < w.windows; window += group) {
      const Index cell = start + window * w.stride;
      if (skips_rows) x.prefetch_two(cell + 4 * step);  // the hardware does not foresee that
      output.push(S::permute(x.at(cell), x.at(cell + S::lanes), order),
                  std::min(group, w.windows - window));
    }
  });
  output.finish();
}

// Channels-last.
template <class T>
__attribute__((noinline)) void copy_first_pixels(const Job& job, Range<Index> rows) {
  const Axis<Index> w = job.problem.w;
  const Index channels = job.problem.channels;
  const T* const x = static_cast<const T*>(job.input);
  T* output = static_cast<T*>(job.output) + rows.begin * w.windows * channels;
  for_each_row_start(job, rows, [&](Index start, Index) UNPOOLX_LAMBDA {
    for (Index window = 0; window < w.windows; ++window, output += channels) {
      copy_short(x + start + window * w.stride * channels, channels, output);
    }
  });
}

}  // namespace unpoolx::cpu
