#include "bodies.h"
#include "cpu/collect_firsts.h"
#include "cpu/walks.h"

namespace unpoolx::cpu {
namespace {

// Keeps the tap that the switch names.
template <class T>
struct Pick : Reducer<T> {
  using S = Simd<T>;
  using Reducer<T>::result, Reducer<T>::job;
  SwitchReader<T> switches;
  typename S::Ints taps{};

  Pick(const Job& job, Range<Index> rows) : Reducer<T>(job, rows), switches(job) {}

  UNPOOLX_INLINE void begin(Index bit, typename S::Ints) {
    result = typename S::Values{};
    taps = switches.at(bit);
  }

  template <class... Mask>
  UNPOOLX_INLINE void see(typename S::Values values, Index tap, Mask... inside) {
    result = ((taps == typename S::Int(tap)) & ... & inside) ? values : result;
  }

  UNPOOLX_INLINE void one(const Place<Index>& window) {
    this->output.push(collect_one(job.problem, this->x(), job.switches, window));
  }
};

template <class T>
struct Sum : Reducer<T> {
  using S = Simd<T>;
  using Reducer<T>::Reducer, Reducer<T>::result;

  UNPOOLX_INLINE void begin(Index, typename S::Ints) { result = typename S::Values{}; }

  template <class... Mask>
  UNPOOLX_INLINE void see(typename S::Values values, Index, Mask... inside) {
    ((values = inside ? values : typename S::Values{}), ...);
    result = S::add(result, values);
  }

  UNPOOLX_INLINE void one(const Place<Index>& window) {
    this->output.push(collect_one<T>(this->job.problem, this->x(), nullptr, window));
  }
};

// A walk for Pick alone, on contiguous rows: the switches are the order of a permutation, which
// takes all the taps of a row of the input at once.
template <class T>
struct Permute : Walk<T> {
  using S = Simd<T>;
  using Int = typename S::Int;
  using Walk<T>::w, Walk<T>::x, Walk<T>::bits;
  Index group;

  explicit Permute(const Job& job) : Walk<T>(job), group(windows_in_two_vectors<T>(w)) {}

  // It takes two loads for each row of taps, where Lookup takes one for each window.
  static bool suits(const Problem<Index>& p) {
    const Index windows = std::min(windows_in_two_vectors<T>(p.w), p.w.windows);
    return S::permutes_well && fits_lanes(p.w) && p.w.dilation == 1 &&
           windows > std::max<Index>(2 * p.d.kernel * p.h.kernel, 4);
  }

  UNPOOLX_INLINE void walk(const Run& run, Pick<T>& pick) const {
    const auto steps = S::iota() * Int(w.stride);
    pick.output.keep_in_cache();
    run.for_each_row([&](Index cell, Index bit) UNPOOLX_LAMBDA {
      for (Index window = 0; window < w.windows; window += group) {
        const Index position = w.position(window, 0);
        const auto taps = pick.switches.at(bit + window * bits);
        typename S::Values picked{};
        typename S::Ints offsets{};  // of the picked cells, from `position`
        for (const Source* source = run.first; source != run.last; ++source) {
          const Index first = cell + source->cell + position;
          const auto column = taps - Int(source->tap), order = steps + column;
          const auto hit = S::below(column, w.kernel);
          picked = hit ? S::permute(x.looking_ahead(first), x.at(first + S::lanes), order) : picked;
          offsets = hit ? order : offsets;
        }
        pick.result = S::below(offsets + Int(position), w.size) ? picked : typename S::Values{};
        pick.end(std::min(group, w.windows - window));
      }
    });
  }
};

// Writes `count` cells to `output`, each by `cell_at(i, switch)`. Switches are at most 8 bits.
template <class T, class F>
UNPOOLX_INLINE void look_up(const SwitchReader<T>& switches, Index bit, Index count, T* output,
                            F&& cell_at) {
  const Index bits = switches.bits(), mask = (1 << bits) - 1;
  Index i = 0;
  for (; i + 8 <= count; bit += 8 * bits) {
    uint64_t word = switches.word_at(bit);
#pragma GCC unroll 8
    for (int n = 0; n < 8; ++n, ++i, word >>= bits) output[i] = cell_at(i, word & mask);
  }
  for (uint64_t word = switches.word_at(bit); i < count; ++i, word >>= bits) {
    output[i] = cell_at(i, word & mask);
  }
}

// A walk for Pick alone, which reads only the cell that each switch names, through a table.
template <class T>
struct Lookup : Walk<T> {
  using Walk<T>::w, Walk<T>::bits, Walk<T>::channels;
  // By switch: its cell, from the window's tap 0 and negative if there is none; and its tap along
  // W.
  std::vector<Index> cells, columns;
  Index taps;

  explicit Lookup(const Job& job)
      : Walk<T>(job), cells(1 << bits, -1), columns(1 << bits), taps(job.problem.taps()) {}

  UNPOOLX_INLINE void walk(const Run& run, Pick<T>& pick) {
    if (run.new_sources) {
      std::fill_n(cells.begin(), taps, -1);
      for (const Source* source = run.first; source != run.last; ++source) {
        for (Index tap = 0; tap < w.kernel; ++tap) {
          cells[source->tap + tap] = source->cell + tap * w.dilation * channels;
          columns[source->tap + tap] = tap;
        }
      }
    }
    const Range<Index> whole = w.whole_windows();
    run.for_each_row([&](Index cell, Index bit) UNPOOLX_LAMBDA {
      T* const output = pick.output.take(w.windows * channels);
      for (Index window = 0; window < w.windows;) {
        const Index first = cell + w.position(window, 0) * channels, start = window * channels;
        if (window < whole.begin || window >= whole.end) {
          for (Index c = 0; c < channels; ++c) {
            const Index tap = pick.switches.word_at(bit + (start + c) * bits) & ((1 << bits) - 1);
            const bool inside = cells[tap] >= 0 && w.holds(w.position(window, columns[tap]));
            output[start + c] = inside ? pick.x()[first + c + cells[tap]] : T(0);
          }
          ++window;
        } else if (channels == 1) {
          line(pick.switches, bit + start * bits, whole.end - window, output + start, pick.x(),
               first, w.stride);
          window = whole.end;
        } else {
          line(pick.switches, bit + start * bits, channels, output + start, pick.x(), first, 1);
          ++window;
        }
      }
    });
  }

  // Windows without padding along W, whose taps 0 are `step` apart.
  __attribute__((noinline)) void line(const SwitchReader<T>& switches, Index bit, Index count,
                                      T* output, const T* x, Index first, Index step) const {
    const Index* const table = cells.data();
    look_up(switches, bit, count, output, [&](Index i, Index tap) UNPOOLX_LAMBDA {
      return UNPOOLX_LIKELY(table[tap] >= 0) ? x[first + i * step + table[tap]] : T(0);
    });
  }
};

// Many small contiguous planes, whose rows are too short to pay for finding their windows: one
// table holds the cell of every switch of every window. `rows` are whole planes.
template <class T>
__attribute__((noinline)) void pick_by_planes(const Job& job, Range<Index> rows) {
  const Problem<Index> p = job.problem;
  const Index windows = p.plane_windows(), height = p.d.windows * p.h.windows, bits = p.bits;
  std::vector<int32_t> cells(windows << bits, -1);
  for (Index i = 0; i < windows; ++i) {
    const Index row = i / p.w.windows;
    for_each_tap(p, {0, 0, row / p.h.windows, row % p.h.windows, i % p.w.windows},
                 [&](Index cell, Index tap) { cells[(i << bits) + tap] = cell; });
  }
  const SwitchReader<T> switches(job);
  for (Index plane = rows.begin / height; plane < rows.end / height; ++plane) {
    const T* const x = static_cast<const T*>(job.input) + plane * p.plane_cells();
    const int32_t* table = cells.data();
    look_up(switches, switches.bit_of(plane / p.channels, plane % p.channels * windows), windows,
            static_cast<T*>(job.output) + plane * windows, [&](Index, Index tap) UNPOOLX_LAMBDA {
              const int32_t cell = std::exchange(table, table + (1 << bits))[tap];
              return UNPOOLX_LIKELY(cell >= 0) ? x[cell] : T(0);
            });
  }
}

// The same for windows without padding and of no more taps than lanes. A vector of windows runs on
// from row to row, and permutes its cells out of the stretch of the plane that lies under it.
template <class T>
__attribute__((noinline)) void permute_by_planes(const Job& job, Range<Index> rows) {
  using S = Simd<T>;
  const Problem<Index> p = job.problem;
  const Index windows = p.plane_windows(), height = p.d.windows * p.h.windows;
  auto tap_cells = S::all(-p.plane_cells());  // a switch past its window lies before every stretch
  for_each_tap(p, {}, [&](Index cell, Index tap) { tap_cells[tap] = cell; });

  struct Stretch {
    typename S::Ints starts;  // of the windows, from `first`
    Index first, length;
  };
  std::vector<Stretch> stretches(ceil_div<Index>(windows, S::lanes));
  for (Index i = 0; i < windows; ++i) {
    const Index row = i / p.w.windows;
    const Index cell = p.cell({0, 0, row / p.h.windows * p.d.stride, row % p.h.windows * p.h.stride,
                               i % p.w.windows * p.w.stride});
    Stretch& stretch = stretches[i / S::lanes];
    if (i % S::lanes == 0) stretch.first = cell;
    stretch.starts[i % S::lanes] = cell - stretch.first;
    stretch.length = cell - stretch.first + tap_cells[p.taps() - 1] + 1;
  }

  const Reader<T> x(job.input, p.batch * p.sample_cells());
  const SwitchReader<T> switches(job);
  Writer<T> output(job, rows);
  output.keep_in_cache();
  for (Index plane = rows.begin / height; plane < rows.end / height; ++plane) {
    Index bit = switches.bit_of(plane / p.channels, plane % p.channels * windows), left = windows;
    for (const Stretch& stretch : stretches) {
      const Index first = plane * p.plane_cells() + stretch.first;
      auto cells = stretch.starts + S::permute(tap_cells, switches.at(bit));
      typename S::Values picked{};
      for (Index at = first, end = first + stretch.length; at < end; at += 2 * S::lanes) {
        picked = cells >= 0 ? S::permute(x.at(at), x.at(at + S::lanes), cells) : picked;
        cells -= 2 * S::lanes;
      }
      output.push(picked, std::min<Index>(left, S::lanes));
      bit += S::lanes * switches.bits(), left -= S::lanes;
    }
  }
  output.finish();
}

bool all_whole(const Axis<Index>& axis) {
  return axis.padding == 0 && axis.whole_windows().end == axis.windows;
}

bool all_whole(const Problem<Index>& p) {
  return all_whole(p.d) && all_whole(p.h) && all_whole(p.w);
}

template <class T>
void sum_rows(const Job& job, Range<Index> rows) {
  const Problem<Index>& p = job.problem;
  if (p.taps() == 1 && all_whole(p)) {
    if (p.channels_last) return copy_first_pixels<T>(job, rows);
    if (fits_lanes(p.w) && (Simd<T>::permutes_well || !Pairs<T>::suits(p.w))) {
      return copy_first_cells<T>(stacked(job), rows);
    }
  }
  reduce<T>(job, rows, Sum<T>(job, rows));
}

template <class T>
void pick_rows(const Job& job, Range<Index> rows) {
  using S = Simd<T>;
  const Problem<Index>& p = job.problem;
  if (rows.begin == rows.end) return;
  if (p.bits > 8) return reduce_rows<OneByOne<T>>(job, rows, Pick<T>(job, rows));
  // Looking at every tap to keep one pays only in small windows.
  const bool few_taps = p.taps() < S::lanes || p.taps() <= 4;
  if (p.channels_last) {
    if (few_taps) return reduce_rows<AlongChannels<T>>(job, rows, Pick<T>(job, rows));
    return reduce_rows<Lookup<T>>(job, rows, Pick<T>(job, rows));
  }

  const Range<Index> planes = Rows::of_output(job).many_planes_in(rows);
  const auto by_planes = [&](auto kernel) {
    pick_rows<T>(job, {rows.begin, planes.begin});
    kernel(job, planes);
    pick_rows<T>(job, {planes.end, rows.end});
  };
  const bool small_planes = planes.begin < planes.end && p.plane_windows() << p.bits <= 1 << 13;
  if (small_planes && S::permutes_well && p.plane_cells() <= 1 << 10 && 1 << p.bits <= S::lanes &&
      few_taps && all_whole(p)) {
    return by_planes(permute_by_planes<T>);
  }
  if (few_taps && fits_lanes(p.w) && Pairs<T>::suits(p.w) && 2 * p.w.windows > S::lanes) {
    return reduce_rows<Pairs<T>>(job, rows, Pick<T>(job, rows));
  }
  if (small_planes && p.plane_cells() <= INT32_MAX) return by_planes(pick_by_planes<T>);
  if (Permute<T>::suits(p)) return reduce_rows<Permute<T>>(job, rows, Pick<T>(job, rows));
  reduce_rows<Lookup<T>>(job, rows, Pick<T>(job, rows));
}

}  // namespace

void collect(const Job& job, Range<Index> rows) {
  with_signless_type(job.type, [&](auto zero) {
    using T = decltype(zero);
    job.switches ? pick_rows<T>(job, rows) : sum_rows<T>(job, rows);
  });
}

}  // namespace unpoolx::cpu
