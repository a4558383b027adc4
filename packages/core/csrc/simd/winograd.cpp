// Winograd's transforms, a vector of channels at a time, and the small products between them.
//
// Along one axis, out = A^T (G weight * B^T in). F(4,3) interpolates at 0, +-a, +-b and infinity, and F(2,3) at 0, +-1
// and infinity. The weight's gradient is G^T (A grad * B^T in).
#include "simd/epilogue.h"
#include "simd/prefetch.h"

namespace sporo::simd::SPORO_ISA {
namespace {

// These points lose less precision than the usual 1 and 2, and their powers are still exact.
constexpr float kA = 0.625f, kB = 1.5f, kA2 = kA * kA, kB2 = kB * kB, kA3 = kA2 * kA, kB3 = kB2 * kB;
constexpr float kOverZero = 1 / (kA2 * kB2), kOverA = 1 / (2 * kA2 * (kA2 - kB2)), kOverB = 1 / (2 * kB2 * (kB2 - kA2));

template <int kTile>
struct InputRule {  // B^T
  static constexpr int kIn = kTile + 2, kOut = kTile + 2;
  static SPORO_INLINE void apply(const Floats* d, Floats* r) {
    if constexpr (kTile == 2) {
      r[0] = d[0] - d[2], r[1] = d[1] + d[2], r[2] = d[2] - d[1], r[3] = d[3] - d[1];
    } else {
      const Floats even_a = d[4] - kB2 * d[2], odd_a = d[3] - kB2 * d[1];
      const Floats even_b = d[4] - kA2 * d[2], odd_b = d[3] - kA2 * d[1];
      r[0] = even_a - kA2 * (d[2] - kB2 * d[0]);
      r[1] = even_a + kA * odd_a, r[2] = even_a - kA * odd_a;
      r[3] = even_b + kB * odd_b, r[4] = even_b - kB * odd_b;
      r[5] = (d[5] - kB2 * d[3]) - kA2 * odd_a;
    }
  }
};

template <int kTile>
struct WeightRule {  // G
  static constexpr int kIn = 3, kOut = kTile + 2;
  static SPORO_INLINE void apply(const Floats* g, Floats* r) {
    if constexpr (kTile == 2) {
      const Floats even = 0.5f * (g[0] + g[2]);
      r[0] = g[0], r[1] = even + 0.5f * g[1], r[2] = even - 0.5f * g[1], r[3] = g[2];
    } else {
      const Floats even_a = kOverA * (g[0] + kA2 * g[2]), even_b = kOverB * (g[0] + kB2 * g[2]);
      r[0] = kOverZero * g[0], r[5] = g[2];
      r[1] = even_a + kOverA * kA * g[1], r[2] = even_a - kOverA * kA * g[1];
      r[3] = even_b + kOverB * kB * g[1], r[4] = even_b - kOverB * kB * g[1];
    }
  }
};

template <int kTile>
struct OutputRule {  // A^T
  static constexpr int kIn = kTile + 2, kOut = kTile;
  static SPORO_INLINE void apply(const Floats* m, Floats* r) {
    const Floats even_a = m[1] + m[2], odd_a = m[1] - m[2];
    if constexpr (kTile == 2) {
      r[0] = m[0] + even_a, r[1] = odd_a + m[3];
    } else {
      const Floats even_b = m[3] + m[4], odd_b = m[3] - m[4];
      r[0] = m[0] + even_a + even_b, r[1] = kA * odd_a + kB * odd_b;
      r[2] = kA2 * even_a + kB2 * even_b, r[3] = m[5] + kA3 * odd_a + kB3 * odd_b;
    }
  }
};

template <int kTile>
struct OutputGradRule {  // A
  static constexpr int kIn = kTile, kOut = kTile + 2;
  static SPORO_INLINE void apply(const Floats* y, Floats* r) {
    r[0] = y[0], r[kTile + 1] = y[kTile - 1];
    if constexpr (kTile == 2) {
      r[1] = y[0] + y[1], r[2] = y[0] - y[1];
    } else {
      const Floats even_a = y[0] + kA2 * y[2], odd_a = y[1] + kA2 * y[3];
      const Floats even_b = y[0] + kB2 * y[2], odd_b = y[1] + kB2 * y[3];
      r[1] = even_a + kA * odd_a, r[2] = even_a - kA * odd_a;
      r[3] = even_b + kB * odd_b, r[4] = even_b - kB * odd_b;
    }
  }
};

template <int kTile>
struct WeightGradRule {  // G^T
  static constexpr int kIn = kTile + 2, kOut = 3;
  static SPORO_INLINE void apply(const Floats* m, Floats* r) {
    if constexpr (kTile == 2) {
      const Floats even = 0.5f * (m[1] + m[2]);
      r[0] = m[0] + even, r[1] = 0.5f * (m[1] - m[2]), r[2] = even + m[3];
    } else {
      const Floats even_a = m[1] + m[2], even_b = m[3] + m[4];
      r[0] = kOverZero * m[0] + kOverA * even_a + kOverB * even_b;
      r[1] = kOverA * kA * (m[1] - m[2]) + kOverB * kB * (m[3] - m[4]);
      r[2] = m[5] + kOverA * kA2 * even_a + kOverB * kB2 * even_b;
    }
  }
};

// Applies a rule along both axes. read(i, j) gives an item, and write(i, row) takes a row of results.
template <class Rule, class Read, class Write>
SPORO_INLINE void transform(const Read& read, const Write& write) {
  Floats half[Rule::kOut][Rule::kIn], in[Rule::kIn], out[Rule::kOut];
  SPORO_UNROLL
  for (int j = 0; j < Rule::kIn; ++j) {
    SPORO_UNROLL
    for (int i = 0; i < Rule::kIn; ++i) in[i] = read(i, j);
    Rule::apply(in, out);
    SPORO_UNROLL
    for (int i = 0; i < Rule::kOut; ++i) half[i][j] = out[i];
  }
  SPORO_UNROLL
  for (int i = 0; i < Rule::kOut; ++i) {
    Rule::apply(half[i], out);
    write(i, out);
  }
}

// Stops the compiler from keeping a separate address, on the stack, for every plane.
template <class T>
SPORO_INLINE T* opaque(T* pointer) {
  asm("" : "+r"(pointer));
  return pointer;
}

template <class Rule, class Read>
SPORO_INLINE void to_planes(const Read& read, float* plane, int64_t plane_stride) {
  transform<Rule>(
      read, [&](int, const Floats* row) __attribute__((always_inline)) {
        SPORO_UNROLL
        for (int j = 0; j < Rule::kOut; ++j, plane = opaque(plane + plane_stride)) store(plane, row[j]);
      });
}

template <class Rule, class Write>
SPORO_INLINE void from_planes(const float* planes, int64_t plane_stride, const Write& write) {
  const float* plane = nullptr;
  const auto read = [&](int i, int j) __attribute__((always_inline)) {
    plane = opaque(i == 0 ? opaque(planes) + j * plane_stride : plane + Rule::kIn * plane_stride);
    return load(plane);
  };
  transform<Rule>(read, write);
}

template <class Rule, DType kType>
void transform_tiles_of(const Tiles& tiles, const Item<kType>* image, const Planes& given) {
  constexpr int64_t kPiece = 256;  // channels
  alignas(64) static constexpr Item<kType> kZeros[kPiece] = {};
  const Planes planes = given;
  for (int64_t index = 0; index < tiles.count; ++index) {
    const TilePlace place = tiles.places[index];
    for (int64_t first = 0; first < tiles.channels; first += kPiece) {
      const Item<kType>* pixels[Rule::kIn][Rule::kIn];
      for (int i = 0; i < Rule::kIn; ++i) {
        const int64_t row = place.offset + first + i * tiles.row_step;
        const int right = i >= place.top && i < place.bottom ? place.right : 0;
        SPORO_UNROLL
        for (int j = 0; j < Rule::kIn; ++j) {
          pixels[i][j] = j >= place.left && j < right ? image + (row + j * tiles.column_step) : kZeros;
        }
      }
      const int64_t count = min(kPiece, tiles.channels - first);
      for (int64_t channel = 0; channel < count; channel += kLanes) {
        const uint64_t position = first + channel;
        float* out =
            planes.data + index * planes.row_stride + position / kGranule * planes.granule_stride + position % kGranule;
        const auto* at = opaque(pixels);
        if (channel + kLanes <= count) {
          to_planes<Rule>([&](int i, int j) { return load_as<kType>(at[i][j] + channel); }, out, planes.plane_stride);
          continue;
        }
        Floats ends[Rule::kIn * Rule::kIn];
#pragma GCC unroll 1
        for (int i = 0; i < Rule::kIn * Rule::kIn; ++i) {
          ends[i] = load_as<kType>(at[i / Rule::kIn][i % Rule::kIn] + channel, count - channel);
        }
        to_planes<Rule>([&](int i, int j) { return ends[i * Rule::kIn + j]; }, out, planes.plane_stride);
      }
    }
  }
}

template <class Rule>
void transform_tiles(const Tiles& tiles, const void* image, const Planes& planes) {
  with_type(tiles.type, [&](auto stored) {
    transform_tiles_of<Rule, stored.kType>(tiles, static_cast<const Item<stored.kType>*>(image), planes);
  });
}

template <int kTile>
void transform_weights(const float* taps, int64_t tap_step, int64_t rows, int64_t columns, const Planes& given) {
  const Planes planes = given;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; column += kLanes) {
      const float* in = taps + row * 9 * kPanelWidth + column;
      to_planes<WeightRule<kTile>>([&](int i, int j) { return load(in + (3 * i + j) * tap_step); },
                                   planes.data + row * kPanelWidth + column, planes.plane_stride);
    }
  }
}

SPORO_INLINE Int32s magnitudes(Floats values) { return bit_cast<Int32s>(values) & INT32_MAX; }
SPORO_INLINE Int32s larger(Int32s a, Int32s b) { return a > b ? a : b; }

SPORO_INLINE Magnitude largest_lane(Int32s vector) {
  return fold_lanes(vector, [](auto a, auto b) { return a > b ? a : b; });
}

// Every product that must cancel in a tile's results shows in one of five planes. Their sum is about a result's size.
template <int kTile>
SPORO_INLINE Floats witness(const float* planes, int64_t plane_stride) {
  constexpr int kLast = kTile + 1;
  const auto plane = [&](int i, int j) { return load(opaque(planes) + (i * (kTile + 2) + j) * plane_stride); };
  return 0.25f * ((plane(1, 1) + plane(0, 1)) + 0.875f * (plane(1, 0) + plane(kLast, 1)) + 0.75f * plane(1, kLast));
}

// The pixels at which every channel is far below the tile's largest term, or all of them if that is not finite.
template <int kTile>
SPORO_INLINE uint16_t swamped_pixels(const Floats (&results)[kTile][kTile][SPORO_TILE_VECTORS], int64_t vectors,
                                     Int32s largest) {
  Int32s sizes[kTile * kTile], sound{};
  SPORO_UNROLL
  for (int at = 0; at < kTile * kTile; ++at) {
    const Floats* channels = results[at / kTile][at % kTile];
    sizes[at] = magnitudes(channels[0]);
    SPORO_UNROLL
    for (int vector = 1; vector < SPORO_TILE_VECTORS; ++vector) {
      sizes[at] = larger(sizes[at], magnitudes(channels[vector < vectors ? vector : 0]));
    }
    largest = larger(largest, sizes[at]);
  }
  const Magnitude peak = largest_lane(largest);
  if (peak >= kInfinite) return UINT16_MAX;
  SPORO_UNROLL
  for (int at = kTile * kTile - 1; at >= 0; --at) {
    sound = (sound << (at % kTile == kTile - 1 ? 5 - kTile : 1)) - (sizes[at] > peak - kSwamping);
  }
  const int32_t pixels = kTile == 4 ? 0xffff : 0x33;
  return pixels & ~fold_lanes(sound, [](auto a, auto b) { return a | b; });
}

template <int kTile>
void restore_output(const Planes& planes, const Tiles& given, const Epilogue& given_epilogue, void* image,
                    uint16_t* swamped) {
  const Tiles tiles = given;
  const Epilogue epilogue = given_epilogue;
  const int64_t vectors = (tiles.channels + kLanes - 1) / kLanes;
  for (int64_t index = 0; index < tiles.count; ++index) {
    const TilePlace place = tiles.places[index];
    Floats results[kTile][kTile][SPORO_TILE_VECTORS];
    Int32s largest{};
    for (int64_t vector = 0; vector == 0 || vector < vectors; ++vector) {
      const float* sums = planes.data + index * kPanelWidth + vector * kLanes;
      largest = larger(largest, magnitudes(witness<kTile>(sums, planes.plane_stride)));
      from_planes<OutputRule<kTile>>(
          sums, planes.plane_stride, [&](int i, const Floats* row) __attribute__((always_inline)) {
            SPORO_UNROLL
            for (int j = 0; j < kTile; ++j) results[i][j][vector] = row[j];
          });
    }
    swamped[index] = swamped_pixels<kTile>(results, vectors, largest);
    for (int i = 0; i < place.bottom; ++i) {
      int64_t offsets[kTile];
      SPORO_UNROLL
      for (int j = 0; j < kTile; ++j) {
        offsets[j] = place.offset + i * tiles.row_step + (j < place.right ? j : 0) * tiles.column_step;
      }
      if (tiles.channels == kPanelWidth) {
        Floats sums[kTile][SPORO_TILE_VECTORS];
        SPORO_UNROLL
        for (int j = 0; j < kTile; ++j) {
          SPORO_UNROLL
          for (int vector = 0; vector < SPORO_TILE_VECTORS; ++vector) sums[j][vector] = results[i][j][vector];
        }
        finish_tile<true>(epilogue, sums, image, offsets, 0, kLanes);
        continue;
      }
      for (int64_t column = 0; column < tiles.channels; column += kLanes) {
        Floats sums[kTile][1];
        SPORO_UNROLL
        for (int j = 0; j < kTile; ++j) sums[j][0] = results[i][j][column / kLanes];
        if (column + kLanes <= tiles.channels) {
          finish_tile<true>(epilogue, sums, image, offsets, column, kLanes);
        } else {
          finish_tile<false>(epilogue, sums, image, offsets, column, tiles.channels - column);
        }
      }
    }
  }
}

template <int kTile>
void restore_weights(const Planes& given, int64_t rows, int64_t columns, bool accumulate, float* taps,
                     float* witnesses) {
  const Planes planes = given;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; column += kLanes) {
      const int64_t filter = row * kPanelWidth + column;
      const Floats terms = witness<kTile>(planes.data + filter, planes.plane_stride);
      store(witnesses + filter, accumulate ? load(witnesses + filter) + terms : terms);
      from_planes<WeightGradRule<kTile>>(
          planes.data + filter, planes.plane_stride, [&](int i, const Floats* sums) __attribute__((always_inline)) {
            SPORO_UNROLL
            for (int j = 0; j < 3; ++j) {
              float* out = taps + (9 * row + 3 * i + j) * kPanelWidth + column;
              store(out, accumulate ? load(out) + sums[j] : sums[j]);
            }
          });
    }
  }
}

void raise_weight_peaks(const float* taps, int64_t rows, int64_t columns, Magnitude* peaks) {
  for (int64_t column = 0; column < columns; column += kLanes) {
    Int32s largest[9];
    SPORO_UNROLL
    for (int tap = 0; tap < 9; ++tap) largest[tap] = load(peaks + tap * kPanelWidth + column);
    for (int64_t row = 0; row < rows; ++row) {
      Magnitude* of_class = peaks + (9 + row % kRowClasses) * kPanelWidth + column;
      Int32s of_filter = load(of_class);
      SPORO_UNROLL
      for (int tap = 0; tap < 9; ++tap) {
        const Int32s size = magnitudes(load(taps + (9 * row + tap) * kPanelWidth + column));
        largest[tap] = larger(largest[tap], size), of_filter = larger(of_filter, size);
      }
      store(of_class, of_filter);
    }
    SPORO_UNROLL
    for (int tap = 0; tap < 9; ++tap) store(peaks + tap * kPanelWidth + column, largest[tap]);
  }
}

int64_t survey_filters(const float* taps, const float* witnesses, int64_t rows, int64_t columns, Magnitude* row_peaks,
                       Magnitude* column_peaks) {
  Int32s swamped{};
  for (int64_t column = 0; column < columns; column += kLanes) store(column_peaks + column, Int32s{});
  for (int64_t row = 0; row < rows; ++row) {
    Int32s row_peak{};
    for (int64_t column = 0; column < columns; column += kLanes) {
      Int32s sizes[9], peak = magnitudes(load(witnesses + row * kPanelWidth + column));
      SPORO_UNROLL
      for (int tap = 0; tap < 9; ++tap) {
        sizes[tap] = magnitudes(load(taps + (9 * row + tap) * kPanelWidth + column));
        peak = larger(peak, sizes[tap]);
      }
      SPORO_UNROLL
      for (int tap = 0; tap < 9; ++tap) swamped -= sizes[tap] < peak - kSwamping;
      row_peak = larger(row_peak, peak);
      store(column_peaks + column, larger(load(column_peaks + column), peak));
    }
    row_peaks[row] = largest_lane(row_peak);
  }
  int64_t total = 0;
  for (int lane = 0; lane < kLanes; ++lane) total += swamped[lane];
  return total;
}

// With every stride a constant, this costs less to enter and leave than the general micro-kernel.
template <bool kTransposed, int kRows, int kVectors>
SPORO_INLINE void plane_tile(const PlaneProducts& job, const float* a, const float* b, float* c) {
  constexpr int64_t kRowStride = kTransposed ? 1 : kGranule, kStep = kTransposed ? kGranule : 1;
  Floats sums[kRows][kVectors];
  SPORO_FOR_TILE(i, j) sums[i][j] = Floats{};
  const int64_t stretch = kTransposed ? job.depth : kGranule;
  for (int64_t left = job.depth; left > 0; left -= stretch, a += job.a.granule_stride) {
    const float *in = a, *end = a + min(left, stretch) * kStep;
    const auto step = [&]() __attribute__((always_inline)) {
      Floats b_row[kVectors];
      SPORO_UNROLL
      for (int j = 0; j < kVectors; ++j) b_row[j] = load(b + j * kLanes);
      SPORO_FOR_TILE(i, j) sums[i][j] += b_row[j] * splat(in[i * kRowStride]);
      in += kStep, b += kPanelWidth;
    };
    while (kRows > 4 && end - in >= 4 * kStep) step(), step(), step(), step();
    while (in != end) step();
  }
  if (job.accumulate) SPORO_FOR_TILE(i, j) sums[i][j] += load(c + i * kPanelWidth + j * kLanes);
  SPORO_FOR_TILE(i, j) store(c + i * kPanelWidth + j * kLanes, sums[i][j]);
}

template <bool kTransposed, int kVectors = SPORO_TILE_VECTORS>
void multiply_planes(const PlaneProducts& given) {
  if constexpr (kVectors > 1) {
    if (given.columns <= (kVectors - 1) * kLanes) return multiply_planes<kTransposed, kVectors - 1>(given);
  }
  const PlaneProducts job = given;
  Prefetcher prefetcher(job.upcoming, job.planes * ((job.rows + 5) / 6));
  for (int64_t plane = 0; plane < job.planes; ++plane) {
    const float* b = job.b.data + plane * job.b.plane_stride;
    for (int64_t row = 0, rows; row < job.rows; row += rows) {
      const float* a = job.a.data + plane * job.a.plane_stride + row * (kTransposed ? 1 : kGranule);
      float* c = job.c.data + plane * job.c.plane_stride + row * kPanelWidth;
      prefetcher.advance();
      rows = next_height(job.rows - row);
      if (rows == 3) rows = 2;
      if (rows == 6) plane_tile<kTransposed, 6, kVectors>(job, a, b, c);
      if (rows == 5) plane_tile<kTransposed, 5, kVectors>(job, a, b, c);
      if (rows == 4) plane_tile<kTransposed, 4, kVectors>(job, a, b, c);
      if (rows == 2) plane_tile<kTransposed, 2, kVectors>(job, a, b, c);
      if (rows == 1) plane_tile<kTransposed, 1, kVectors>(job, a, b, c);
    }
  }
}

template <int kTile>
constexpr WinogradTransforms kTransforms = {transform_tiles<InputRule<kTile>>, transform_tiles<OutputGradRule<kTile>>,
                                            transform_weights<kTile>, restore_output<kTile>, restore_weights<kTile>};

}  // namespace

void add_winograd(Routines& routines) {
  routines.winograd_2 = kTransforms<2>;
  routines.winograd_4 = kTransforms<4>;
  routines.multiply_planes = multiply_planes<false>;
  routines.multiply_transposed_planes = multiply_planes<true>;
  routines.raise_weight_peaks = raise_weight_peaks;
  routines.survey_filters = survey_filters;
}

}  // namespace sporo::simd::SPORO_ISA
