// Turning lines of float32, float16 or bfloat16 into the words that the micro-kernel multiplies.
#include "simd/halves.h"

namespace sporo::simd::SPORO_ISA {
namespace {

// The block's rows in memory: its lines, or if it lies across them, one item of each line.
template <DType kType>
struct Rows {
  const Item<kType>* data;
  int64_t count, width, stride;

  explicit Rows(const LineBlock& block)
      : data(static_cast<const Item<kType>*>(block.in)),
        count(block.is_across ? block.depth : block.lines),
        width(block.is_across ? block.lines : block.depth),
        stride(block.stride) {}

  // Calls visit(column, count, read) for each kVectors vectors of the width. read(row, i) gives one, with zeros past
  // the end.
  template <int kVectors, class Visit>
  SPORO_INLINE void for_each_piece(const Visit& visit) const {
    int64_t j = 0;
    for (; j + kVectors * kLanes <= width; j += kVectors * kLanes) {
      visit(j, kVectors * kLanes,
            [&](int64_t row, int i = 0) { return load_as<kType>(data + row * stride + j + i * kLanes); });
    }
    if (j == width) return;
    visit(j, width - j, [&](int64_t row, int i = 0) {
      const int64_t left = width - j - i * kLanes;
      return left > 0 ? load_as<kType>(data + row * stride + j + i * kLanes, min<int64_t>(left, kLanes)) : Floats{};
    });
  }

  // The hardware does not prefetch across large strides.
  SPORO_INLINE void fetch_after(int64_t row) const {
    constexpr int64_t kRowsAhead = 16, kLongRow = 1024;
    const auto* start = reinterpret_cast<const char*>(data + (row + kRowsAhead) * stride);
    const int64_t bytes = width * sizeof *data;
    if (bytes >= kLongRow) return;
    for (int64_t i = 0; i < bytes + 32; i += 64) __builtin_prefetch(start + i);
  }
};

template <DType kType>
__attribute__((flatten)) void widen(const LineBlock block) {
  const Rows<kType> rows(block);
  for (int64_t row = 0; row < rows.count; ++row) {
    rows.fetch_after(row);
    float* out = block.words + row * block.word_stride;
    rows.template for_each_piece<1>([&](int64_t j, int count, auto read) { store_first(out + j, read(row), count); });
  }
}

void make_floats(const LineBlock& block) {
  with_type(block.type, [&](auto stored) { widen<stored.kType>(block); });
}

#if defined(SPORO_X86_VECTORS) || defined(__aarch64__)
// narrow(x, by_line, by_item) gives the low 16 bits for a vector of items. For an array that has an entry for each
// line, by_line gives the entries of those items, and by_item does so for an array that runs along a line.
template <DType kType, class Narrow>
SPORO_INLINE void join_neighbours(const LineBlock& block, const Narrow& narrow) {
  const Rows<kType> rows(block);
  const auto by_row = [](int64_t row) { return [=](const float* entries) { return splat(entries[row]); }; };
  const auto by_column = [](int64_t column) { return [=](const float* entries) { return load(entries + column); }; };
  for (int64_t row = 0; block.is_across && row < rows.count; row += 2) {
    float* out = block.words + row / 2 * block.word_stride;
    rows.fetch_after(row), rows.fetch_after(row + 1);
    rows.template for_each_piece<1>([&](int64_t j, int count, auto read) {
      const Bits first = narrow(read(row), by_column(j), by_row(row));
      const Bits second = row + 1 < rows.count ? narrow(read(row + 1), by_column(j), by_row(row + 1)) : Bits{};
      store_first(out + j, bit_cast<Floats>((first & 0xffff) | second << 16), count);
    });
  }
  for (int64_t row = 0; !block.is_across && row < rows.count; ++row) {
    float* out = block.words + row * block.word_stride;
    rows.template for_each_piece<2>([&](int64_t j, int count, auto read) {
      const auto narrowed = [&](int i) {
        return bit_cast<Halves>(narrow(read(row, i), by_row(row), by_column(j + i * kLanes)));
      };
      store_first(out + j / 2, bit_cast<Floats>(picked<2 * kLanes, 0, 4, 2>(narrowed(0), narrowed(1))),
                  (count + 1) / 2);
    });
  }
}
#endif

#if defined(__AVX512F__) || defined(__aarch64__)
__attribute__((flatten)) void make_pairs(const LineBlock& given) {
  const LineBlock block = given;
  with_type(block.type, [&](auto stored) {
    constexpr DType kType = decltype(stored)::kType;
    join_neighbours<kType>(block, [](Floats x, const auto&, const auto&) {
      return (kType == DType::bfloat16 ? bits_of(x) : rounded_words<Bits>(x)) >> 16;
    });
  });
}

int least_exponent(const uint16_t* halves, int64_t stride, int64_t rows, int64_t columns) {
  if (stride == columns) columns *= rows, rows = 1;
  uint16_t least = 0x7ffe;  // one less than the magnitude, so that a zero wraps to the largest
  for (int64_t row = 0; row < rows; ++row, halves += stride) {
    for (int64_t i = 0; i < columns; ++i) least = min<uint16_t>(least, (halves[i] & 0x7fff) - 1);
  }
  return (least + 1) >> 7;
}
#endif

#ifdef SPORO_X86_VECTORS
// Fixed offsets below a half, which are added before rounding. Many items far below one step would otherwise all round
// to zero, and their errors would add up. Multiples of the golden ratio spread the offsets evenly over every run, so
// those errors cancel better than random ones. An item that is a whole number of steps stays exact.
constexpr struct Dither {
  float offsets[kLongestShorts] = {};

  constexpr Dither() {
    uint32_t fraction = 0;
    for (float& offset : offsets) {
      fraction += 0x9e3779b9;
      offset = (static_cast<float>(fraction >> 24) - 127.5f) / 256;
    }
  }
} kDither;

// Sizes order as their bits do.
SPORO_INLINE Int32s larger_size(Int32s peak, Floats x) {
  const Int32s size = bit_cast<Int32s>(x) & INT32_MAX;
  return size > peak ? size : peak;
}

// Adds the square of what rounding to bfloat16 would change. A tie is as far from one neighbour as from the other.
template <DType kType>
SPORO_INLINE Floats with_loss(Floats losses, Floats x) {
  if constexpr (kType == DType::bfloat16) return losses;
  const Floats loss = x - bit_cast<Floats>((bits_of(x) + 0x8000) & 0xffff0000);
  return losses + loss * loss;
}

// Writes each line's measures, with its largest size in place of its step.
template <DType kType>
__attribute__((flatten)) void measure_along(const LineBlock block) {
  const Rows<kType> rows(block);
  for (int64_t line = 0; line < rows.count; ++line) {
    Int32s peak{};
    Floats squares[4] = {}, losses[2] = {};
    rows.template for_each_piece<4>([&](int64_t, int, auto read) {
      SPORO_UNROLL
      for (int i = 0; i < 4; ++i) {
        const Floats x = read(line, i);
        peak = larger_size(peak, x), squares[i] += x * x, losses[i % 2] = with_loss<kType>(losses[i % 2], x);
      }
    });
    block.measures.steps[line] = bit_cast<float>(fold_lanes(peak, [](auto a, auto b) { return a > b ? a : b; }));
    block.measures.squares[line] = sum_lanes((squares[0] + squares[1]) + (squares[2] + squares[3]));
    block.measures.losses[line] = sum_lanes(losses[0] + losses[1]);
  }
}

// The same for a block that lies across its lines. Its rows would push each other out of the cache, so they are also
// copied to the room, `width` apart.
template <DType kType>
__attribute__((flatten)) void measure_across(const LineBlock block, int64_t width) {
  constexpr int kTogether = 8;
  const Rows<kType> rows(block);
  for (int64_t first = 0; first < rows.count; first += kTogether) {
    const int64_t end = min(rows.count, first + kTogether);
    for (int64_t row = first; row < end; ++row) rows.fetch_after(row);
    rows.template for_each_piece<1>([&](int64_t j, int, auto read) {
      Int32s peak = bit_cast<Int32s>(load(block.measures.steps + j));
      Floats squares{}, losses = load(block.measures.losses + j);
      for (int64_t row = first; row < end; ++row) {
        const Floats x = read(row);
        store(block.room + row * width + j, x), peak = larger_size(peak, x), squares += x * x;
        losses = with_loss<kType>(losses, x);
      }
      store(block.measures.steps + j, peak),
          store(block.measures.squares + j, load(block.measures.squares + j) + squares);
      store(block.measures.losses + j, losses);
    });
  }
}

// A line's step is the least power of two that keeps each integer within 16 bits, and the line's length within 46,000.
// By the Cauchy-Schwarz inequality, the product of two such lines then fits 32 bits. A line whose squares are not
// finite gets NaN.
void choose_steps(const LineBlock block, int64_t width) {
  constexpr float kLostSquares = kLongestShorts * 0x1p-126f;  // by underflow, at most
  for (int64_t line = 0; line < width; ++line) {
    const float peak = block.measures.steps[line],
                squares = block.measures.squares[line] += peak > 0 ? kLostSquares : 0;
    const float by_peak = peak * (1.f / 32700), by_length = __builtin_sqrtf(squares) * (1.f / 46000);
    const uint32_t step = (bit_cast<uint32_t>(by_peak > by_length ? by_peak : by_length) + 0x7fffff) & 0x7f800000;
    block.measures.steps[line] = squares < kInfinity ? bit_cast<float>(step) : __builtin_nanf("");
  }
}

template <DType kType>
__attribute__((flatten)) void round_to_steps(const LineBlock block) {
  join_neighbours<kType>(block, [&](Floats x, const auto& by_line, const auto& by_item) {
    const Floats inverse = bit_cast<Floats>((254u << 23) - bits_of(by_line(block.measures.steps)));
    Bits integers;
    asm("vcvtps2dq %1, %0" : "=v"(integers) : "v"(x * inverse + by_item(kDither.offsets)));
    return integers;
  });
}

void make_shorts(const LineBlock& given) {
  LineBlock block = given;
  const int64_t width = (block.lines + kLanes - 1) / kLanes * kLanes;
  for (int64_t j = 0; j < width; j += kLanes) {
    const auto [steps, squares, losses] = block.measures;
    store(steps + j, Floats{}), store(squares + j, Floats{}), store(losses + j, Floats{});
  }
  with_type(block.type, [&](auto stored) {
    block.is_across ? measure_across<stored.kType>(block, width) : measure_along<stored.kType>(block);
  });
  choose_steps(block, width);
  if (block.is_across) block.in = block.room, block.type = DType::float32, block.stride = width;
  with_type(block.type, [&](auto stored) { round_to_steps<stored.kType>(block); });
}
#endif

}  // namespace

void add_words(Routines& routines) {
  routines.floats.make = make_floats;
#if defined(__AVX512F__) || defined(__aarch64__)
  routines.pairs.make = make_pairs, routines.least_exponent = least_exponent;
#endif
#ifdef SPORO_X86_VECTORS
  routines.shorts.make = make_shorts;
#endif
}

}  // namespace sporo::simd::SPORO_ISA
