// Reductions, as loops that the compiler vectorises without reordering anything.
#include "simd/elementary.h"
#include "simd/halves.h"

#define SPORO_AS_VECTORS _Pragma("GCC unroll 1")  // a short loop that is unrolled first is seldom vectorised well

namespace sporo::simd::SPORO_ISA {
namespace {

// Items that are widened as they are read.
struct Bfloat16 {
  uint16_t bits;
  SPORO_INLINE operator float() const { return bit_cast<float>(uint32_t{bits} << 16); }
};
struct Truth {
  uint8_t byte;
  SPORO_INLINE operator uint16_t() const { return min<uint8_t>(byte, 1); }
};

#ifdef SPORO_X86_VECTORS
// The compiler would not turn a loop over these into vectors, so it also reads a vector of itself.
struct Float16 {
  uint16_t bits;
  SPORO_INLINE operator float() const {
    Vector<float, 4> wide;
    asm("vcvtph2ps %1, %0" : "=v"(wide) : "v"(Vector<uint16_t, 8>{bits}));
    return wide[0];
  }
  SPORO_INLINE Floats vector() const { return load_as<DType::float16>(&bits); }
};
#else
struct Float16;
#endif
template <class T>
constexpr bool kReadsVectors = __is_same(T, Float16);

// An item that is read as its term.
template <Term kTerm, class T, class Wide>
struct TermOf {
  T item;
  SPORO_INLINE operator Wide() const {
    const Wide x = item;
    if constexpr (kTerm == Term::square) return x * x;
    if constexpr (kTerm == Term::number) return x == x ? x : 0;
    return sizeof x == 4 ? __builtin_fabsf(static_cast<float>(x)) : static_cast<Wide>(__builtin_fabs(x));
  }
};

template <Reduction kKind, class T>
SPORO_INLINE T combine(T a, T b) {
  if constexpr (kKind == Reduction::sum) return a + b;
  if constexpr (kKind == Reduction::prod) return a * b;
  if constexpr (kKind == Reduction::max) return maximum(a, b);
  if constexpr (kKind == Reduction::min) return minimum(a, b);
}

template <class T, int kCount, class Join>
SPORO_INLINE T combine_lanes(Vector<T, kCount> lanes, const Join& join) {
  if constexpr (kCount == 2) {
    return join(lanes[0], lanes[1]);
  } else {
    Vector<T, kCount / 2> halves[2];
    store(halves, lanes);
    return combine_lanes<T, kCount / 2>(join(halves[0], halves[1]), join);
  }
}

template <Reduction kKind, class T, int kCount>
SPORO_INLINE T combine_lanes(Vector<T, kCount> lanes) {
  return combine_lanes<T, kCount>(lanes, [](auto a, auto b) { return combine<kKind>(a, b); });
}

// The number of each lane.
template <class T>
struct Counting {
  T numbers[SPORO_VECTOR_BYTES / sizeof(T)] = {};
  constexpr Counting() {
    for (unsigned j = 0; j < SPORO_VECTOR_BYTES / sizeof(T); ++j) numbers[j] = j;
  }
};
template <class T>
constexpr Counting<T> kCounting;

// A row of at least kVectors vectors of totals. They are few enough to stay in registers.
template <Reduction kKind, int kVectors, class Total, class T>
SPORO_INLINE Total reduce_in_lanes(const T* in, int64_t size) {
  constexpr int kItems = SPORO_VECTOR_BYTES / sizeof(Total), kWidth = kVectors * kItems;
  struct Block {
    Vector<Total> vectors[kVectors];
  };
  const auto read = [](const T* items) __attribute__((always_inline)) {
    Total wide[kWidth];
    if constexpr (kReadsVectors<T>) {
      SPORO_UNROLL
      for (int j = 0; j < kWidth; j += kItems) store(wide + j, items[j].vector());
    } else {
      SPORO_AS_VECTORS
      for (int j = 0; j < kWidth; ++j) wide[j] = items[j];
    }
    Block block;
    SPORO_UNROLL
    for (int i = 0; i < kVectors; ++i) block.vectors[i] = load(wide + i * kItems);
    return block;
  };
  Block totals = read(in);
  int64_t done = kWidth;
  for (; done + kWidth <= size; done += kWidth) {
    const Block next = read(in + done);
    SPORO_UNROLL
    for (int i = 0; i < kVectors; ++i) totals.vectors[i] = combine<kKind>(totals.vectors[i], next.vectors[i]);
  }
  if (done < size) {  // the last block overlaps the one before it
    const Block next = read(in + size - kWidth);
    const Vector<Total> lane = load(kCounting<Total>.numbers);
    SPORO_UNROLL
    for (int i = 0; i < kVectors; ++i) {
      const auto is_new = lane + static_cast<Total>(i * kItems) >= static_cast<Total>(done + kWidth - size);
      totals.vectors[i] = is_new ? combine<kKind>(totals.vectors[i], next.vectors[i]) : totals.vectors[i];
    }
  }
  SPORO_UNROLL
  for (int i = 1; i < kVectors; ++i) totals.vectors[0] = combine<kKind>(totals.vectors[0], totals.vectors[i]);
  return combine_lanes<kKind, Total, kItems>(totals.vectors[0]);
}

// The extreme of at least a vector of items. A NaN is looked for apart, so that each link of the chain is short.
template <Reduction kKind, class T>
SPORO_INLINE T extreme_of_row(const T* in, int64_t size) {
  constexpr int kItems = SPORO_VECTOR_BYTES / sizeof(T);
  const auto better = [](auto a, auto b) { return (kKind == Reduction::max ? a > b : a < b) ? a : b; };
  constexpr bool kHasNan = T(0.5) != 0;
  Vector<T> best = load(in + size - kItems), sizes{};
  if constexpr (kHasNan) sizes = magnitude(best);
  const auto take = [&](Vector<T> a, Vector<T> b) {
    best = better(best, better(a, b));
    if constexpr (kHasNan) sizes += magnitude(a) + magnitude(b);
  };
  int64_t done = 0;
  for (; done + 2 * kItems < size; done += 2 * kItems) take(load(in + done), load(in + done + kItems));
  take(load(in + min(done, size - kItems)), best);
  if constexpr (kHasNan) {
    if (any_lane(sizes != sizes)) return __builtin_nanf("");
  }
  return combine_lanes<T, kItems>(best, better);
}

template <Reduction kKind, class Total, class T>
SPORO_INLINE Total reduce_row(const T* in, int64_t size) {
  constexpr int kItems = SPORO_VECTOR_BYTES / sizeof(Total);
  if constexpr (kKind == Reduction::max || kKind == Reduction::min) {
    if (size >= kItems) return extreme_of_row<kKind>(in, size);
  }
  constexpr int kFewest = sizeof(Total) / sizeof(T);  // less than a whole vector of items is widened through memory
  if (size >= 4 * kItems) return reduce_in_lanes<kKind, 4, Total>(in, size);
  if (size >= kFewest * kItems) return reduce_in_lanes<kKind, kFewest, Total>(in, size);
  Total total = in[0];
  for (int64_t i = 1; i < size; ++i) total = combine<kKind, Total>(total, in[i]);
  return total;
}

template <Reduction kKind, class T, class Total>
__attribute__((noinline)) void accumulate(Total* __restrict totals, const T* in, int64_t rows, int64_t stride,
                                          int64_t width) {
  for (; rows >= 4; rows -= 4, in += 4 * stride) {
    int64_t j = 0;
    if constexpr (kReadsVectors<T>) {
      for (; j + kLanes <= width; j += kLanes) {
        const Floats first = combine<kKind>(in[j].vector(), in[j + stride].vector());
        const Floats second = combine<kKind>(in[j + 2 * stride].vector(), in[j + 3 * stride].vector());
        store(totals + j, combine<kKind>(load(totals + j), combine<kKind>(first, second)));
      }
    }
    for (; j < width; ++j) {
      const Total first = combine<kKind, Total>(in[j], in[j + stride]);
      const Total second = combine<kKind, Total>(in[j + 2 * stride], in[j + 3 * stride]);
      totals[j] = combine<kKind>(totals[j], combine<kKind>(first, second));
    }
  }
  for (; rows > 0; --rows, in += stride) {
    for (int64_t j = 0; j < width; ++j) totals[j] = combine<kKind, Total>(totals[j], in[j]);
  }
}

// Narrow rows that touch are read so many at a time, as one wide row. It is a power of two.
SPORO_INLINE int64_t fold_of(const Columns& job) {
  int64_t fold = 1;
  while (job.row_stride == job.columns && job.columns * fold < kNarrowColumns && fold * 8 <= job.size) fold *= 2;
  return fold;
}

// A few rows, whose totals stay in registers. The last strip overlaps the one before it, and so is read first.
constexpr int kFewRows = 16, kStrip = 32;
template <Reduction kKind, class Total, class T, class Result>
SPORO_INLINE void reduce_few_rows(const Columns& job, const T* in, Result* out) {
  const int64_t rows = job.size, stride = job.row_stride, last = job.columns - kStrip;
  const auto strip = [=](const T* items, Result* results) __attribute__((always_inline)) {
    Total totals[kStrip];
    SPORO_AS_VECTORS
    for (int j = 0; j < kStrip; ++j) totals[j] = items[j];
    for (int64_t i = 1; i < rows; ++i) {
      SPORO_AS_VECTORS
      for (int j = 0; j < kStrip; ++j) totals[j] = combine<kKind, Total>(totals[j], items[i * stride + j]);
    }
    SPORO_AS_VECTORS
    for (int j = 0; j < kStrip; ++j) results[j] = static_cast<Result>(totals[j]);
  };
  Result end[kStrip];
  strip(in + last, end);
  for (int64_t first = 0; first < last; first += kStrip) strip(in + first, out + first);
  __builtin_memcpy(out + last, end, sizeof end);
}

template <Reduction kKind, class T, class Total = T, class Result = T>
void reduce(const Columns& job) {
  if (job.row_stride == 1) {
    const int64_t size = job.size, stride = job.repeat_stride;
    const T* in = static_cast<const T*>(job.in);
    for (Result *out = static_cast<Result*>(job.out), *end = out + job.repeats; out < end; ++out, in += stride) {
      *out = static_cast<Result>(reduce_row<kKind, Total>(in, size));
    }
    return;
  }
  const int64_t fold = fold_of(job), width = job.columns * fold, rows = job.size / fold;
  for (int64_t repeat = 0; repeat < job.repeats; ++repeat) {
    const T* in = static_cast<const T*>(job.in) + repeat * job.repeat_stride;
    Result* out = static_cast<Result*>(job.out) + repeat * job.columns;
    if (job.size <= kFewRows && job.columns >= kStrip && !kReadsVectors<T>) {
      reduce_few_rows<kKind, Total>(job, in, out);
      continue;
    }
    alignas(64) Total totals[kMaxReducedColumns];
    for (int64_t j = 0; j < width; ++j) totals[j] = in[j];
    accumulate<kKind>(totals, in + fold * job.row_stride, rows - 1, fold * job.row_stride, width);
    if (job.size % fold) accumulate<kKind>(totals, in + rows * width, 1, 0, job.size % fold * job.columns);
    for (int64_t half = width / 2; half >= job.columns; half /= 2) accumulate<kKind>(totals, totals + half, 1, 0, half);
    for (int64_t j = 0; j < job.columns; ++j) out[j] = static_cast<Result>(totals[j]);
  }
}

// The first position of `best`, which is in the row, or of a NaN.
template <class T>
SPORO_INLINE int64_t find_in_row(const T* in, int64_t size, T best) {
  constexpr int kItems = SPORO_VECTOR_BYTES / sizeof(T);
  using Places = decltype(Vector<T>{} == Vector<T>{});
  using Place = decltype(+Places{}[0]);
  if (size < kItems) {
    int64_t found = 0;
    for (int64_t i = size - 1; i >= 0; --i) found += (i - found) & -int64_t{(in[i] == best) | (in[i] != in[i])};
    return found;
  }
  const Places lane = load(kCounting<Place>.numbers);
  Places found = Places{} + static_cast<Place>(size);
  for (int64_t end = size; end > 0; end -= kItems) {  // from the end, with no branch to mispredict
    const Place first = end < kItems ? 0 : end - kItems;
    const Vector<T> items = load(in + first);
    found = best != best ? (items != items ? lane + first : found) : (items == best ? lane + first : found);
  }
  return combine_lanes<Reduction::min, Place, kItems>(found);
}

template <Reduction kKind, class T, class Place>
void locate(const Columns& job) {
  const int64_t size = job.size, columns = job.columns, fold = size >= 256 ? fold_of(job) : 1;
  const auto holds = [](T earlier, T later) {
    return (kKind == Reduction::max ? later <= earlier : later >= earlier) | (earlier != earlier);
  };
  for (int64_t repeat = 0; repeat < job.repeats; ++repeat) {
    const T* in = static_cast<const T*>(job.in) + repeat * job.repeat_stride;
    T* out = static_cast<T*>(job.out) + repeat * columns;
    int64_t* positions = job.positions + repeat * columns;
    if (job.row_stride == 1) {
      *positions = find_in_row(in, size, reduce_row<kKind, T>(in, size));
      *out = in[*positions];
      continue;
    }
    alignas(64) T best[kMaxReducedColumns];
    alignas(64) Place places[kMaxReducedColumns];
    for (int64_t j = 0; j < columns * fold; ++j) best[j] = in[j], places[j] = 0;
    for (Place i = fold; i < size; i += fold) {
      for (int64_t j = 0, width = columns * min(fold, size - i); j < width; ++j) {
        const T x = in[i * job.row_stride + j], old = best[j];
        const Place place = places[j];
        const bool stays = holds(old, x);
        best[j] = stays ? old : x, places[j] = (place & -Place{stays}) | (i & (Place{stays} - 1));
      }
    }
    for (int64_t j = 0; j < columns; ++j) out[j] = best[j], positions[j] = places[j];
    for (int64_t row = 1; row < fold; ++row) {
      for (int64_t j = 0; j < columns; ++j) {
        const T x = best[row * columns + j];
        const int64_t place = places[row * columns + j] + row;
        if (place < positions[j] ? holds(x, out[j]) : !holds(out[j], x)) out[j] = x, positions[j] = place;
      }
    }
  }
}

// Sums and products are kept in double, or wrap as unsigned integers. The totals of narrow items cannot overflow or
// drift, since a job has at most kMaxReducedRows rows.
template <Reduction kKind>
Reducer arithmetic_reducer(DType from, DType to) {
  if (from == DType::float32) return reduce<kKind, float, double>;
  if (from == DType::float64) return reduce<kKind, double>;
  if (from == DType::int64) return reduce<kKind, uint64_t>;
  if constexpr (kKind == Reduction::sum) {
    if (from == DType::bfloat16) return reduce<kKind, Bfloat16, float, float>;
#ifdef SPORO_X86_VECTORS
    if (from == DType::float16) return reduce<kKind, Float16, float, float>;
#endif
    if (to != DType::int64) return nullptr;
    if (from == DType::int32) return reduce<kKind, int32_t, int64_t, int64_t>;
    if (from == DType::uint8) return reduce<kKind, uint8_t, uint32_t, int64_t>;
    if (from == DType::boolean) return reduce<kKind, Truth, uint16_t, int64_t>;
  }
  return nullptr;
}

template <Reduction kKind>
Reducer extreme_reducer(DType type) {
  if (type == DType::float32) return reduce<kKind, float>;
  if (type == DType::float64) return reduce<kKind, double>;
  if (type == DType::int64) return reduce<kKind, int64_t>;
  if (type == DType::int32) return reduce<kKind, int32_t>;
  return type == DType::boolean || type == DType::uint8 ? reduce<kKind, uint8_t> : nullptr;
}

Reducer reducer(Reduction kind, DType from, DType to) {
  if (kind == Reduction::sum) return arithmetic_reducer<Reduction::sum>(from, to);
  if (kind == Reduction::prod) return arithmetic_reducer<Reduction::prod>(from, to);
  if (from != to) return nullptr;
  return kind == Reduction::max ? extreme_reducer<Reduction::max>(to) : extreme_reducer<Reduction::min>(to);
}

template <Reduction kKind>
Reducer locator_of(DType type) {
  if (type == DType::float32) return locate<kKind, float, int32_t>;
  if (type == DType::float64) return locate<kKind, double, int64_t>;
  if (type == DType::int32) return locate<kKind, int32_t, int32_t>;
  return type == DType::int64 ? locate<kKind, int64_t, int64_t> : nullptr;
}

Reducer locator(Reduction kind, DType type) {
  return kind == Reduction::max ? locator_of<Reduction::max>(type) : locator_of<Reduction::min>(type);
}

template <Term kTerm>
Reducer term_reducer_of(DType type) {
  if (type == DType::float32) return reduce<Reduction::sum, TermOf<kTerm, float, float>, double, float>;
  if (type == DType::float64) return reduce<Reduction::sum, TermOf<kTerm, double, double>, double, double>;
  return type == DType::bfloat16 ? reduce<Reduction::sum, TermOf<kTerm, Bfloat16, float>, float, float> : nullptr;
}

Reducer term_reducer(Term term, DType type) {
  if (term == Term::square) return term_reducer_of<Term::square>(type);
  return term == Term::number ? term_reducer_of<Term::number>(type) : term_reducer_of<Term::magnitude>(type);
}

template <Term kTerm, class T>
SPORO_INLINE Vector<T> term_of(Vector<T> x) {
  return kTerm == Term::square ? x * x : exp(x);
}

// The terms of a row. Its items have one centre for all, or one each. It may write a whole vector past its end.
template <Term kTerm, bool kHasOneCentre, class T>
SPORO_INLINE void write_row_of_terms(const T* in, const T* centres, int64_t count, T* out) {
  constexpr int kItems = SPORO_VECTOR_BYTES / sizeof(T);
  const Vector<T> centre = splat(*centres);
  int64_t j = 0;
  for (; j + kItems <= count; j += kItems) {
    store(out + j, term_of<kTerm, T>(load(in + j) - (kHasOneCentre ? centre : load(centres + j))));
  }
  const auto rest = [&](const T* items) {
    return bit_cast<Vector<T>>(load_first(reinterpret_cast<const float*>(items + j), (count - j) * sizeof(T) / 4));
  };
  if (j < count) store(out + j, term_of<kTerm, T>(rest(in) - (kHasOneCentre ? centre : rest(centres))));
}

template <Term kTerm, class T>
void write_terms(const Columns& job, const void* all_centres) {
  T* out = static_cast<T*>(job.out);
  const bool is_one_row = job.row_stride == 1;
  const int64_t rows = is_one_row ? 1 : job.size, count = is_one_row ? job.size : job.columns;
  for (int64_t repeat = 0; repeat < job.repeats; ++repeat) {
    const T* centres = static_cast<const T*>(all_centres) + repeat * job.columns;
    for (int64_t row = 0; row < rows; ++row, out += count) {
      const T* in = static_cast<const T*>(job.in) + repeat * job.repeat_stride + row * job.row_stride;
      if (is_one_row) {
        write_row_of_terms<kTerm, true>(in, centres, count, out);
      } else {
        write_row_of_terms<kTerm, false>(in, centres, count, out);
      }
    }
  }
}

template <class T>
TermWriter term_writer_of(Term term) {
  return term == Term::square ? write_terms<Term::square, T> : write_terms<Term::exponential, T>;
}

TermWriter term_writer(Term term, DType type) {
  return type == DType::float32 ? term_writer_of<float>(term) : term_writer_of<double>(term);
}

}  // namespace

void add_reductions(Routines& routines) {
  routines.reducer = reducer;
  routines.locator = locator;
  routines.term_reducer = term_reducer;
  routines.term_writer = term_writer;
}

}  // namespace sporo::simd::SPORO_ISA
