// The passes of batch, group and layer normalization. This file is compiled without contraction: the backward pass
// must find the same values, and so the same ReLU mask, as the forward pass.
#include "simd/elementary.h"
#include "simd/halves.h"

namespace sporo::simd::SPORO_ISA {
namespace {

// The arrays of a block, as what they hold.
template <DType kStored>
struct Arrays {
  static constexpr DType kType = kStored;
  const Item<kType>*x, *other;
  Item<kType>* out;
};

template <class Visit>
SPORO_INLINE void with_arrays(const NormBlock& block, const Visit& visit) {
  with_type(block.type, [&](auto stored) {
    using T = typename decltype(stored)::Item;
    visit(Arrays<stored.kType>{static_cast<const T*>(block.x), static_cast<const T*>(block.other),
                               static_cast<T*>(block.out)});
  });
}

// Reads and writes one vector of any row, which holds floats or halves of this type.
template <DType kType, bool kWhole>
struct Place {
  int64_t first;
  int count;

  template <class T>
  static constexpr DType kTypeOf = sizeof(T) == sizeof(float) ? DType::float32 : kType;

  template <class T>
  SPORO_INLINE Floats operator()(const T* row) const {
    return kWhole ? load_as<kTypeOf<T>>(row + first) : load_as<kTypeOf<T>>(row + first, count);
  }
  template <class T>
  SPORO_INLINE void operator()(T* row, Floats x) const {
    kWhole ? store_as<kTypeOf<T>>(row + first, x) : store_as<kTypeOf<T>>(row + first, x, count);
  }
};

// Calls each(read, write) for every vector of a row. read(pointer) loads it, and write(pointer, vector) stores.
template <DType kType = DType::float32, class Each>
SPORO_INLINE void for_each_vector(int64_t width, const Each& each) {
  Place<kType, true> whole{0, kLanes};
  for (; whole.first + kLanes <= width; whole.first += kLanes) each(whole, whole);
  const Place<kType, false> last{whole.first, static_cast<int>(width - whole.first)};
  if (last.count) each(last, last);
}

SPORO_INLINE double sum_doubles(Vector<double> vector) {
  Vector<double, 2> pairs[kLanes / 4];
  store(pairs, vector);
  for (int i = 1; i < kLanes / 4; ++i) pairs[0] += pairs[i];
  return pairs[0][0] + pairs[0][1];
}

template <DType kType>
SPORO_INLINE void sum_moments_of_rows(const NormBlock& block, const Item<kType>* x, double* first, double* second) {
  for (int64_t row = 0; row < block.rows; ++row, x += block.stride) {
    const float pivot = block.mean[row];
    Float64s distances[2] = {}, squares[2] = {};
    for_each_vector<kType>(block.width, [&](const auto& read, const auto&) {
      const Floats items = first_lanes(read.count) ? read(x) : splat(pivot);
      const Float64s low = widened<0>(items) - double{pivot}, high = widened<kLanes / 2>(items) - double{pivot};
      distances[0] += low, squares[0] += low * low, distances[1] += high, squares[1] += high * high;
    });
    first[row] += sum_doubles(distances[0] + distances[1]), second[row] += sum_doubles(squares[0] + squares[1]);
  }
}

// Adds kRows rows to the sums, which are filled up to a whole vector.
template <DType kType, int kRows>
SPORO_INLINE void add_moments(const NormBlock& block, const Item<kType>* x, double* first, double* second) {
  for_each_vector<kType>(block.width, [&](const auto& read, const auto&) {
    const Floats pivots = read(block.mean);
    Floats items[kRows];
    for (int i = 0; i < kRows; ++i) items[i] = read(x + i * block.stride);
    const auto add = [&](int64_t at, auto half_of) {
      Float64s d[4] = {};
      for (int i = 0; i < kRows; ++i) d[i] = half_of(items[i]) - half_of(pivots);
      store(first + at, load(first + at) + ((d[0] + d[1]) + (d[2] + d[3])));
      store(second + at, load(second + at) + ((d[0] * d[0] + d[1] * d[1]) + (d[2] * d[2] + d[3] * d[3])));
    };
    add(read.first, widened<0>), add(read.first + kLanes / 2, widened<kLanes / 2>);
  });
}

__attribute__((flatten)) void sum_moments(const NormBlock& given, double* first, double* second) {
  const NormBlock block = given;
  with_arrays(block, [&](auto arrays) {
    if (block.is_by_row) return sum_moments_of_rows<arrays.kType>(block, arrays.x, first, second);
    // Sums walk down several rows at once, which the hardware's prefetcher cannot follow.
    const int64_t ahead = (512 / block.width + 5) * block.stride, line = 64 / sizeof *arrays.x;
    int64_t row = 0;
    for (; row + 4 <= block.rows; row += 4) {
      for (int64_t i = row; i < row + 4; ++i) {
        for (int64_t j = 0; j < block.width; j += line) __builtin_prefetch(arrays.x + i * block.stride + ahead + j);
      }
      add_moments<arrays.kType, 4>(block, arrays.x + row * block.stride, first, second);
    }
    for (; row < block.rows; ++row) add_moments<arrays.kType, 1>(block, arrays.x + row * block.stride, first, second);
  });
}

// The gradient before the activation, whose input is computed again. The limits are what rounds to 0 and to 6.
template <Activation kActivation, DType kType>
SPORO_INLINE Floats unmasked(Floats grad, Floats centred, Floats scale, Floats shift) {
  if constexpr (kActivation == Activation::none) return grad;
  constexpr float kZero = kType == DType::float16 ? 0x1p-25f : kType == DType::bfloat16 ? 0x1p-134f : 0;
  constexpr float kSix = kType == DType::float16 ? 6 - 0x1p-9f : kType == DType::bfloat16 ? 6 - 0x1p-6f : 6;
  const Floats y = centred * scale + shift, positive = y > kZero ? grad : Floats{};
  return kActivation == Activation::relu ? positive : y < kSix ? positive : Floats{};
}

// The sum of term(read) over a row. Stretches of it are added in float32, and their sums in double.
template <DType kType = DType::float32, class Term>
SPORO_INLINE double row_sum(int64_t width, const Term& term) {
  constexpr int64_t kChains = 4, kStretch = 16 * kChains * kLanes;
  double total = 0;
  for (int64_t j = 0; j < width;) {
    const int64_t end = min(width, j + kStretch);
    Floats sums[kChains] = {};
    for (; j + kChains * kLanes <= end; j += kChains * kLanes) {
      SPORO_UNROLL
      for (int k = 0; k < kChains; ++k) sums[k] += term(Place<kType, true>{j + k * kLanes, kLanes});
    }
    for (; j < end; j += kLanes) {
      const int lanes = min<int64_t>(kLanes, end - j);
      sums[0] += first_lanes(lanes) ? term(Place<kType, false>{j, lanes}) : Floats{};
    }
    total += sum_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
  }
  return total;
}

// Calls each(offset of a row, read, write, coefficient) for every vector of a block. coefficient(pointer) loads one.
template <DType kType, class Each>
SPORO_INLINE void for_each_vector(const NormBlock& block, const Each& each) {
  for (int64_t row = 0, i = 0; row < block.rows; ++row, i += block.stride) {
    if (block.is_by_row) {
      for_each_vector<kType>(block.width, [&](const auto& read, const auto& write) {
        each(i, read, write, [=](const float* by_row) { return splat(by_row[row]); });
      });
    } else {
      for_each_vector<kType>(block.width, [&](const auto& read, const auto& write) { each(i, read, write, read); });
    }
  }
}

template <Activation kActivation, DType kType>
SPORO_INLINE void sum_gradients_of_rows(const NormBlock& block, Arrays<kType> arrays, double* first, double* second) {
  for (int64_t row = 0, i = 0; row < block.rows; ++row, i += block.stride) {
    const Floats mean = splat(block.mean[row]), scale = splat(block.scale[row]), shift = splat(block.shift[row]);
    const auto centred = [&](const auto& read) { return read(arrays.x + i) - mean; };
    const auto grad = [&](const auto& read) {
      return unmasked<kActivation, kType>(read(arrays.other + i), centred(read), scale, shift);
    };
    second[row] += row_sum<kType>(block.width, [&](const auto& read) { return grad(read) * centred(read); });
    first[row] += row_sum<kType>(block.width, grad);
  }
}

// A few rows are added in float32, and those sums in double.
template <Activation kActivation, DType kType>
__attribute__((flatten)) void sum_gradients_as(const NormBlock block, Arrays<kType> arrays, double* __restrict first,
                                               double* __restrict second) {
  if (block.is_by_row) return sum_gradients_of_rows<kActivation>(block, arrays, first, second);
  constexpr int64_t kRows = 16;
  alignas(64) float plain[kMaxNormWidth], weighted[kMaxNormWidth];
  for (int64_t j = 0; j < block.width; ++j) plain[j] = weighted[j] = 0;
  for (int64_t row = 1, i = 0; row <= block.rows; ++row, i += block.stride) {
    for_each_vector<kType>(block.width, [&](const auto& read, const auto& write) {
      const Floats centred = read(arrays.x + i) - read(block.mean);
      const Floats grad =
          unmasked<kActivation, kType>(read(arrays.other + i), centred, read(block.scale), read(block.shift));
      write(plain, read(plain) + grad), write(weighted, read(weighted) + grad * centred);
    });
    if (row % kRows && row < block.rows) continue;
    for (int64_t j = 0; j < block.width; ++j)
      first[j] += plain[j], second[j] += weighted[j], plain[j] = weighted[j] = 0;
  }
}

template <Activation kActivation, DType kType>
__attribute__((flatten)) void normalize_as(const NormBlock block, Arrays<kType> arrays) {
  for_each_vector<kType>(block, [&](int64_t i, const auto& read, const auto& write, const auto& coefficient) {
    Floats y = (read(arrays.x + i) - coefficient(block.mean)) * coefficient(block.scale) + coefficient(block.shift);
    if (arrays.other) y = rounded<kType>(y) + read(arrays.other + i);
    if (kActivation != Activation::none) y = relu(y);
    write(arrays.out + i, kActivation == Activation::relu6 ? at_most_six(y) : y);
  });
}

template <Activation kActivation, DType kType>
__attribute__((flatten)) void normalize_grad_as(const NormBlock block, Arrays<kType> arrays) {
  for_each_vector<kType>(block, [&](int64_t i, const auto& read, const auto& write, const auto& coefficient) {
    const Floats centred = read(arrays.x + i) - coefficient(block.mean), scale = coefficient(block.scale);
    const Floats grad = unmasked<kActivation, kType>(read(arrays.other + i), centred, scale, coefficient(block.shift));
    write(arrays.out + i, (grad * scale - coefficient(block.offset)) - centred * coefficient(block.slope));
  });
}

#define SPORO_FOR_BLOCK(function, ...)                                                                 \
  with_arrays(block, [&](auto arrays) {                                                                \
    (block.activation == Activation::none   ? function<Activation::none, arrays.kType>                 \
     : block.activation == Activation::relu ? function<Activation::relu, arrays.kType>                 \
                                            : function<Activation::relu6, arrays.kType>)(__VA_ARGS__); \
  })

void sum_gradients(const NormBlock& block, double* first, double* second) {
  SPORO_FOR_BLOCK(sum_gradients_as, block, arrays, first, second);
}
void normalize(const NormBlock& block) { SPORO_FOR_BLOCK(normalize_as, block, arrays); }
void normalize_grad(const NormBlock& block) { SPORO_FOR_BLOCK(normalize_grad_as, block, arrays); }

template <class Term>
SPORO_INLINE double row_mean(int64_t width, const Term& term) {
  return row_sum(width, term) / width;
}

// One pass over a few rows at a time lets their long chains of dependent steps overlap.
constexpr int64_t kRowsTogether = 4;

__attribute__((flatten)) void normalize_rows(const NormRows& given, const float* bias) {
  const NormRows job = given;
  for (int64_t first = 0; first < job.rows; first += kRowsTogether) {
    const int64_t end = min(job.rows, first + kRowsTogether);
    float guesses[kRowsTogether], scales[kRowsTogether];
    for (int64_t row = first; row < end; ++row) {
      const float* x = job.x + row * job.width;
      guesses[row - first] = job.centres ? row_mean(job.width, [&](const auto& read) { return read(x); }) : 0;
    }
    for (int64_t row = first; row < end; ++row) {
      // The mean distance from the first estimate corrects its rounding.
      const float *x = job.x + row * job.width, guess = guesses[row - first];
      const double error = job.centres ? row_mean(job.width, [&](const auto& read) { return read(x) - guess; }) : 0;
      const double square =
          row_mean(job.width, [&](const auto& read) { return (read(x) - guess) * (read(x) - guess); });
      job.mean[row] = guess + error, job.variance[row] = maximum(square - error * error, 0.0);
      scales[row - first] = 1 / __builtin_sqrtf(job.variance[row] + job.epsilon);
    }
    for (int64_t row = first; row < end; ++row) {
      const float mean = job.mean[row], scale = scales[row - first];
      for_each_vector(job.width, [&](const auto& read, const auto& write) {
        write(job.out + row * job.width,
              (read(job.x + row * job.width) - mean) * scale * read(job.weight) + read(bias));
      });
    }
  }
}

__attribute__((flatten)) void normalize_rows_grad(const NormRows& given, const float* grads, float* weight_sums,
                                                  float* bias_sums) {
  const NormRows job = given;
  for (int64_t first = 0; first < job.rows; first += kRowsTogether) {
    const int64_t end = min(job.rows, first + kRowsTogether);
    float scales[kRowsTogether], offsets[kRowsTogether], slopes[kRowsTogether];
    for (int64_t row = first; row < end; ++row) {
      const float *x = job.x + row * job.width, *grad = grads + row * job.width, mean = job.mean[row];
      const float scale = scales[row - first] = 1 / __builtin_sqrtf(job.variance[row] + job.epsilon);
      offsets[row - first] =
          job.centres ? row_mean(job.width, [&](const auto& read) { return read(grad) * read(job.weight); }) : 0;
      slopes[row - first] = scale * row_mean(job.width, [&](const auto& read) {
                              return read(grad) * read(job.weight) * (read(x) - mean);
                            });
    }
    for (int64_t row = first; row < end; ++row) {
      const float mean = job.mean[row], scale = scales[row - first], offset = offsets[row - first],
                  slope = slopes[row - first];
      for_each_vector(job.width, [&](const auto& read, const auto& write) {
        const Floats grad = read(grads + row * job.width), normal = (read(job.x + row * job.width) - mean) * scale;
        write(job.out + row * job.width, (grad * read(job.weight) - offset - normal * slope) * scale);
        write(weight_sums, read(weight_sums) + grad * normal);
        write(bias_sums, read(bias_sums) + grad);
      });
    }
  }
}

}  // namespace

void add_normalization(Routines& routines) {
  routines.sum_moments = sum_moments;
  routines.sum_gradients = sum_gradients;
  routines.normalize = normalize;
  routines.normalize_grad = normalize_grad;
  routines.normalize_rows = normalize_rows;
  routines.normalize_rows_grad = normalize_rows_grad;
}

}  // namespace sporo::simd::SPORO_ISA
