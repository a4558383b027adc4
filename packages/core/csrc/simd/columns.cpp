// Softmax along an axis that is not the last, weighted sums of rows, sampling at points, and the steps of CTC.
#include "simd/math.h"

namespace sporo::simd::SPORO_ISA {
namespace {

constexpr int64_t kStretch = 32;  // so many terms are added in float32, and those sums in double

// Calls each(column, read, write) for every vector of a row. read(row) loads it, and write(row, vector) stores it.
template <class Each>
SPORO_INLINE void for_each_vector(int64_t width, const Each& each) {
  int64_t j = 0;
  for (; j + kLanes <= width; j += kLanes) {
    each(j, [=](const float* row) { return load(row + j); }, [=](float* row, Floats x) { store(row + j, x); });
  }
  if (j == width) return;
  each(
      j, [=](const float* row) { return load_first(row + j, width - j); },
      [=](float* row, Floats x) { store_first(row + j, x, width - j); });
}

// Sets `sums` to each column's sum of term(offset of the row, column, read, write).
template <class Term>
SPORO_INLINE void sum_columns(const SoftmaxColumns& job, float* sums, const Term& term) {
  alignas(64) double totals[kMaxSoftmaxColumns];
  const bool is_long = job.rows > kStretch;
  for (int64_t first = 0; first < job.rows; first += kStretch) {
    for (int64_t j = 0; j < job.width; j += kLanes) store(sums + j, Floats{});
    for (int64_t row = first; row < min(job.rows, first + kStretch); ++row) {
      for_each_vector(job.width, [&](int64_t j, const auto& read, const auto& write) {
        store(sums + j, load(sums + j) + term(row * job.stride, j, read, write));
      });
    }
    for (int64_t j = 0; is_long && j < job.width; ++j) sums[j] = totals[j] = (first ? totals[j] : 0) + sums[j];
  }
}

__attribute__((flatten)) void softmax(const SoftmaxColumns& given) {
  const SoftmaxColumns job = given;  // a copy that the stores cannot alias
  alignas(64) float largest[kMaxSoftmaxColumns], sums[kMaxSoftmaxColumns];
  for (int64_t j = 0; j < job.width; j += kLanes) store(largest + j, splat(-kInfinity));
  for (int64_t row = 0; row < job.rows; ++row) {
    for_each_vector(job.width, [&](int64_t j, const auto& read, const auto&) {
      const Floats x = read(job.x + row * job.stride), so_far = load(largest + j);
      store(largest + j, x > so_far ? x : so_far);  // a NaN is lost here, but it reaches the sum
    });
  }
  sum_columns(job, sums, [&](int64_t at, int64_t j, const auto& read, const auto& write) {
    const Floats weights = exp(read(job.x + at) - load(largest + j));
    if (!job.log) write(job.out + at, weights);
    return weights;
  });
  for (int64_t j = 0; j < job.width; j += kLanes) store(sums + j, job.log ? log(load(sums + j)) : 1 / load(sums + j));
  for (int64_t row = 0, at = 0; row < job.rows; ++row, at += job.stride) {
    for_each_vector(job.width, [&](int64_t j, const auto& read, const auto& write) {
      write(job.out + at,
            job.log ? (read(job.x + at) - load(largest + j)) - load(sums + j) : read(job.out + at) * load(sums + j));
    });
  }
}

__attribute__((flatten)) void softmax_grad(const SoftmaxColumns& given) {
  const SoftmaxColumns job = given;
  alignas(64) float sums[kMaxSoftmaxColumns];
  sum_columns(job, sums, [&](int64_t at, int64_t, const auto& read, const auto&) {
    return job.log ? read(job.x + at) : read(job.x + at) * read(job.y + at);
  });
  for (int64_t row = 0, at = 0; row < job.rows; ++row, at += job.stride) {
    for_each_vector(job.width, [&](int64_t j, const auto& read, const auto& write) {
      const Floats grad = read(job.x + at), y = read(job.y + at), sum = load(sums + j);
      write(job.out + at, job.log ? grad - exp(y) * sum : y * (grad - sum));
    });
  }
}

// The weighted sum of read(row) over some taps. `Wide` has as many doubles as `Narrow` has floats.
template <class Narrow, class Wide, class Read>
SPORO_INLINE Narrow weighted_sum(const Tap* tap, const Tap* end, const Read& read) {
  const auto stretch = [&](const Tap* stop) {
    Narrow sum{};
    for (; tap < stop; ++tap) sum += read(tap->row) * tap->weight;
    return sum;
  };
  if (end - tap <= kStretch) return stretch(end);
  Wide total{};
  while (tap < end) total += __builtin_convertvector(stretch(tap + min<int64_t>(kStretch, end - tap)), Wide);
  return __builtin_convertvector(total, Narrow);
}

__attribute__((flatten)) void blend(const BlendedRows& given) {
  const BlendedRows job = given;
  for (int64_t j = 0; j < job.count; ++j) {
    const Tap *first = job.taps + job.starts[j], *end = job.taps + job.starts[j + 1];
    if (job.width == 1) {
      using Four = Vector<float, 4>;
      job.out[j] = weighted_sum<Four, Vector<double, 4>>(first, end, [&](int64_t row) { return Four{job.in[row]}; })[0];
      continue;
    }
    for_each_vector(job.width, [&](int64_t, const auto& read, const auto& write) {
      const auto row_of = [&](int64_t row) { return read(job.in + row * job.width); };
      write(job.out + j * job.width, weighted_sum<Floats, Vector<double, kLanes>>(first, end, row_of));
    });
  }
}

// The pixels around a vector of points. Bit i of a corner's number says whether it is the later one along axis i.
template <int kRank>
struct Corners {
  static constexpr int kCount = 1 << kRank;
  int32_t pixels[kCount][kLanes];  // negative outside the image
  float weights[kCount][kLanes];
  Floats shares[kRank][2];

  SPORO_INLINE Corners(const Points& points, int64_t first, int count) {
    Int32s starts[kRank];
    for (int axis = 0; axis < kRank; ++axis) {
      const Floats given = load_first(points.positions[axis] + first, count);
      const Floats position = ((given > -2) & (given < points.sizes[axis] + 1.f)) ? given : splat(-2.f);
      const Int32s whole = __builtin_convertvector(position, Int32s);
      starts[axis] = __builtin_convertvector(whole, Floats) > position ? whole - 1 : whole;
      shares[axis][1] = position - __builtin_convertvector(starts[axis], Floats), shares[axis][0] = 1 - shares[axis][1];
    }
    SPORO_UNROLL
    for (int corner = 0; corner < kCount; ++corner) {
      Bits pixel{}, outside{};
      for (int axis = 0; axis < kRank; ++axis) {
        const Bits place = bit_cast<Bits>(starts[axis] + (corner >> axis & 1));
        const uint32_t size = points.sizes[axis];
        pixel = pixel * size + place, outside |= place | (size - 1 - place);
      }
      store(pixels[corner], pixel | (outside & 1u << 31));
      store(weights[corner], weight(corner, /*but=*/-1));
    }
  }

  // The product of a corner's shares, along all axes but one.
  SPORO_INLINE Floats weight(int corner, int but) const {
    Floats product = splat(1.f);
    for (int axis = 0; axis < kRank; ++axis) product *= axis == but ? splat(1.f) : shares[axis][corner >> axis & 1];
    return product;
  }
};

// Calls visit(corners, first point, count) for each vector of points.
template <class Visit>
SPORO_INLINE void for_each_corners(const Points& points, const Visit& visit) {
  for (int64_t first = 0; first < points.count; first += kLanes) {
    const int count = min<int64_t>(kLanes, points.count - first);
    points.rank == 2 ? visit(Corners<2>(points, first, count), first, count)
                     : visit(Corners<3>(points, first, count), first, count);
  }
}

// A vector of a pixel's channels, or zeros outside the image. No branch depends on which.
template <class Read>
SPORO_INLINE Floats read_pixel(const Read& read, const float* image, int64_t channels, int32_t pixel) {
  const int32_t is_inside = ~(pixel >> 31);
  return bit_cast<Floats>(bit_cast<Int32s>(read(image + (pixel & is_inside) * channels)) & is_inside);
}

__attribute__((flatten)) void sample(const Points& points, const float* image, float* out) {
  const int64_t channels = points.channels;
  for_each_corners(points, [&](const auto& corners, int64_t first, int count) {
    for (int i = 0; i < count; ++i) {
      for_each_vector(channels, [&](int64_t, const auto& read, const auto& write) {
        Floats sum{};
        SPORO_UNROLL
        for (int corner = 0; corner < corners.kCount; ++corner) {
          sum += read_pixel(read, image, channels, corners.pixels[corner][i]) * corners.weights[corner][i];
        }
        write(out + (first + i) * channels, sum);
      });
    }
  });
}

__attribute__((flatten)) void sample_grad(const Points& points, const float* grads, int64_t width, float* image) {
  const int64_t channels = points.channels, whole = width - width % kLanes;
  for_each_corners(points, [&](const auto& corners, int64_t first, int count) {
    for (int i = 0; i < count; ++i) {
      const float* grad = grads + (first + i) * channels;
      for (int corner = 0; corner < corners.kCount; ++corner) {
        if (corners.pixels[corner][i] < 0) continue;
        float* pixel = image + corners.pixels[corner][i] * channels;
        const float weight = corners.weights[corner][i];
        for (int64_t j = 0; j < whole; j += kLanes) store(pixel + j, load(pixel + j) + load(grad + j) * weight);
        for (int64_t j = whole; j < width; ++j)
          pixel[j] += grad[j] * weight;  // a partial store would stall the next point
      }
    }
  });
}

__attribute__((flatten)) void sample_slopes(const Points& points, const float* grads, const float* image,
                                            float* const* slopes) {
  const int64_t channels = points.channels;
  for_each_corners(points, [&](const auto& corners, int64_t first, int count) {
    float products[8][kLanes] = {};  // of each point's gradient and each of its corners
    for (int i = 0; i < count; ++i) {
      SPORO_UNROLL
      for (int corner = 0; corner < corners.kCount; ++corner) {
        Floats sum{};
        for_each_vector(channels, [&](int64_t, const auto& read, const auto&) {
          sum += read_pixel(read, image, channels, corners.pixels[corner][i]) * read(grads + (first + i) * channels);
        });
        products[corner][i] = sum_lanes(sum);
      }
    }
    for (int axis = 0; 1 << axis < corners.kCount; ++axis) {
      Floats slope{};
      for (int corner = 0; corner < corners.kCount; ++corner) {
        if (corner >> axis & 1)
          slope += (load(products[corner]) - load(products[corner ^ 1 << axis])) * corners.weight(corner, axis);
      }
      store_first(slopes[axis] + first, slope, count);
    }
  });
}

// The three ways to reach some places, as exp(variable - top), where `top` is the largest of the three variables.
struct Ways {
  Floats top, stay, move, skip;

  SPORO_INLINE Ways(const AlignmentStep& step, int64_t j) {
    const Floats here = load(step.before + j), last = load(step.before + j - 1);
    const Floats earlier = load(step.may_skip + j) > 0 ? load(step.before + j - 2) : splat(kNever);
    top = maximum(maximum(here, last), earlier);
    stay = weight(here), move = weight(last), skip = weight(earlier);
  }
  SPORO_INLINE Floats total() const { return stay + move + skip; }

 private:
  // One that is next to nothing becomes zero, since subnormal numbers are slow.
  SPORO_INLINE Floats weight(Floats variable) const {
    const Floats gap = variable - top;
    return gap < -60 ? Floats{} : exp(at_least(gap, -60));
  }
};

__attribute__((flatten)) void align(const AlignmentStep& step, const float* emitted, float* after) {
  for_each_vector(step.width, [&](int64_t j, const auto& read, const auto& write) {
    const Ways ways(step, j);
    write(after, ways.top + log(ways.total()) + read(emitted));
  });
}

__attribute__((flatten)) void align_grad(const AlignmentStep& step, const float* grad, float* shares, int64_t stride) {
  for_each_vector(step.width, [&](int64_t j, const auto& read, const auto& write) {
    const Ways ways(step, j);
    const Floats each = magnitude(read(grad)) < 0x1p-100f ? Floats{} : read(grad) / ways.total();
    write(shares, each * ways.stay);
    write(shares + stride, each * ways.move);
    write(shares + 2 * stride, load(step.may_skip + j) > 0 ? each * ways.skip : Floats{});
  });
}

}  // namespace

void add_columns(Routines& routines) {
  routines.columns = {softmax, softmax_grad, blend, sample, sample_grad, sample_slopes, align, align_grad};
}

}  // namespace sporo::simd::SPORO_ISA
