// The passes of batch, group and layer normalization. This file is compiled without contraction: the backward pass
// must find the same values, and so the same ReLU mask, as the forward pass.
#include "simd/vector.h"

namespace sporo::simd::SPORO_ISA {
namespace {

// Sums walk down several rows at once, which the hardware's prefetcher cannot follow.
SPORO_INLINE int64_t rows_ahead(const NormBlock& block) { return 512 / block.width + 1; }

SPORO_INLINE void fetch_row(const float* row, int64_t width) {
  for (int64_t j = 0; j < width; j += kGranule) __builtin_prefetch(row + j);
}

SPORO_INLINE double sum_doubles(Vector<double> vector) {
  Vector<double, 2> pairs[kLanes / 4];
  store(pairs, vector);
  for (int i = 1; i < kLanes / 4; ++i) pairs[0] += pairs[i];
  return pairs[0][0] + pairs[0][1];
}

void sum_moments_of_rows(const NormBlock block, double* __restrict first, double* __restrict second) {
  using Doubles = Vector<double>;
  const int tail = block.width % kLanes;
  const int64_t whole = block.width - tail;
  for (int64_t row = 0; row < block.rows; ++row) {
    const float *x = block.x + row * block.stride, pivot = block.mean[row];
    Doubles distances[2] = {}, squares[2] = {};
    const auto add = [&](Floats items) {
      Doubles halves[2];
      store(halves, __builtin_convertvector(items, Vector<double, kLanes>));
      for (int i = 0; i < 2; ++i) {
        const Doubles distance = halves[i] - double{pivot};
        distances[i] += distance, squares[i] += distance * distance;
      }
    };
    for (int64_t j = 0; j < whole; j += kLanes) add(load(x + j));
    if (tail) add(first_lanes(tail) ? load_first(x + whole, tail) : splat(pivot));
    first[row] += sum_doubles(distances[0] + distances[1]), second[row] += sum_doubles(squares[0] + squares[1]);
  }
}

// The compiler vectorises these loops.
void sum_moments(const NormBlock& block, double* __restrict first, double* __restrict second) {
  if (block.is_by_row) return sum_moments_of_rows(block, first, second);
  const int64_t stride = block.stride, width = block.width;
  const float *x = block.x, *pivots = block.mean;
  const int64_t ahead = rows_ahead(block) + 4;
  int64_t row = 0;
  for (; row + 4 <= block.rows; row += 4) {
    for (int64_t i = 0; i < 4; ++i) fetch_row(x + (row + i + ahead) * stride, width);
    for (int64_t j = 0, i = row * stride; j < width; ++j, ++i) {
      const double pivot = pivots[j], a = x[i] - pivot, b = x[i + stride] - pivot;
      const double c = x[i + 2 * stride] - pivot, d = x[i + 3 * stride] - pivot;
      first[j] += (a + b) + (c + d);
      second[j] += (a * a + b * b) + (c * c + d * d);
    }
  }
  for (; row < block.rows; ++row) {
    for (int64_t j = 0; j < width; ++j) {
      const double distance = x[row * stride + j] - double{pivots[j]};
      first[j] += distance, second[j] += distance * distance;
    }
  }
}

// The gradient before the activation, whose input is computed again.
template <Activation kActivation, class V>
SPORO_INLINE V unmasked(V grad, V centred, V scale, V shift) {
  if constexpr (kActivation == Activation::none) return grad;
  const V y = centred * scale + shift, positive = y > 0 ? grad : V{};
  return kActivation == Activation::relu ? positive : y < 6 ? positive : V{};
}

// Calls each(read, write) for every vector of a row. read(pointer) loads it, and write(pointer, vector) stores.
template <class Each>
SPORO_INLINE void for_each_vector(int64_t width, const Each& each) {
  int64_t j = 0;
  for (; j + kLanes <= width; j += kLanes) {
    each([=](const float* row) { return load(row + j); }, [=](float* row, Floats x) { store(row + j, x); });
  }
  if (j == width) return;
  each([=](const float* row) { return load_first(row + j, width - j); },
       [=](float* row, Floats x) { store_first(row + j, x, width - j); });
}

// The sum of term(read) over a row. Stretches of it are added in float32, and their sums in double.
template <class Term>
SPORO_INLINE double row_sum(int64_t width, const Term& term) {
  constexpr int64_t kChains = 4, kStretch = 16 * kChains * kLanes;
  double total = 0;
  for (int64_t j = 0; j < width;) {
    const int64_t end = min(width, j + kStretch);
    Floats sums[kChains] = {};
    for (; j + kChains * kLanes <= end; j += kChains * kLanes) {
      SPORO_UNROLL
      for (int k = 0; k < kChains; ++k) sums[k] += term([=](const float* row) { return load(row + j + k * kLanes); });
    }
    for (; j < end; j += kLanes) {
      const int lanes = min<int64_t>(kLanes, end - j);
      sums[0] += first_lanes(lanes) ? term([=](const float* row) { return load_first(row + j, lanes); }) : Floats{};
    }
    total += sum_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
  }
  return total;
}

// Calls each(offset of a row, read, write, coefficient) for every vector of a block. coefficient(pointer) loads one.
template <class Each>
SPORO_INLINE void for_each_vector(const NormBlock& block, const Each& each) {
  for (int64_t row = 0, i = 0; row < block.rows; ++row, i += block.stride) {
    if (block.is_by_row) {
      for_each_vector(block.width, [&](const auto& read, const auto& write) {
        each(i, read, write, [=](const float* by_row) { return splat(by_row[row]); });
      });
    } else {
      for_each_vector(block.width, [&](const auto& read, const auto& write) { each(i, read, write, read); });
    }
  }
}

template <Activation kActivation>
SPORO_INLINE void sum_gradients_of_rows(const NormBlock& block, double* first, double* second) {
  for (int64_t row = 0, i = 0; row < block.rows; ++row, i += block.stride) {
    const Floats mean = splat(block.mean[row]), scale = splat(block.scale[row]), shift = splat(block.shift[row]);
    const auto centred = [&](const auto& read) { return read(block.x + i) - mean; };
    const auto grad = [&](const auto& read) {
      return unmasked<kActivation>(read(block.other + i), centred(read), scale, shift);
    };
    second[row] += row_sum(block.width, [&](const auto& read) { return grad(read) * centred(read); });
    first[row] += row_sum(block.width, grad);
  }
}

// A few rows are added in float32, and those sums in double.
template <Activation kActivation>
__attribute__((flatten)) void sum_gradients_as(const NormBlock block, double* __restrict first,
                                               double* __restrict second) {
  if (block.is_by_row) return sum_gradients_of_rows<kActivation>(block, first, second);
  constexpr int64_t kRows = 16;
  alignas(64) float plain[kMaxNormWidth], weighted[kMaxNormWidth];
  for (int64_t j = 0; j < block.width; ++j) plain[j] = weighted[j] = 0;
  for (int64_t row = 1, i = 0; row <= block.rows; ++row, i += block.stride) {
    for_each_vector(block.width, [&](const auto& read, const auto& write) {
      const Floats centred = read(block.x + i) - read(block.mean);
      const Floats grad = unmasked<kActivation>(read(block.other + i), centred, read(block.scale), read(block.shift));
      write(plain, read(plain) + grad), write(weighted, read(weighted) + grad * centred);
    });
    if (row % kRows && row < block.rows) continue;
    for (int64_t j = 0; j < block.width; ++j)
      first[j] += plain[j], second[j] += weighted[j], plain[j] = weighted[j] = 0;
  }
}

template <Activation kActivation>
__attribute__((flatten)) void normalize_as(const NormBlock block) {
  for_each_vector(block, [&](int64_t i, const auto& read, const auto& write, const auto& coefficient) {
    Floats y = (read(block.x + i) - coefficient(block.mean)) * coefficient(block.scale) + coefficient(block.shift);
    if (block.other) y += read(block.other + i);
    if (kActivation != Activation::none) y = relu(y);
    write(block.out + i, kActivation == Activation::relu6 ? at_most_six(y) : y);
  });
}

template <Activation kActivation>
__attribute__((flatten)) void normalize_grad_as(const NormBlock block) {
  for_each_vector(block, [&](int64_t i, const auto& read, const auto& write, const auto& coefficient) {
    const Floats centred = read(block.x + i) - coefficient(block.mean), scale = coefficient(block.scale);
    const Floats grad = unmasked<kActivation>(read(block.other + i), centred, scale, coefficient(block.shift));
    write(block.out + i, (grad * scale - coefficient(block.offset)) - centred * coefficient(block.slope));
  });
}

#define SPORO_FOR_ACTIVATION(function, block)                          \
  (block.activation == Activation::none   ? function<Activation::none> \
   : block.activation == Activation::relu ? function<Activation::relu> \
                                          : function<Activation::relu6>)

void sum_gradients(const NormBlock& block, double* first, double* second) {
  SPORO_FOR_ACTIVATION(sum_gradients_as, block)(block, first, second);
}
void normalize(const NormBlock& block) { SPORO_FOR_ACTIVATION(normalize_as, block)(block); }
void normalize_grad(const NormBlock& block) { SPORO_FOR_ACTIVATION(normalize_grad_as, block)(block); }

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
