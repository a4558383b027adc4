// Finishing sums that are in memory.
#include "simd/epilogue.h"

namespace sporo::simd::SPORO_ISA {
namespace {

template <DType kType, bool kWhole, int kVectors>
SPORO_INLINE void finish_piece(const Epilogue& epilogue, const Unfinished& job, int64_t row, int64_t first) {
  const int64_t offset = job.offsets ? job.offsets[row] : row * job.stride;
  const int lanes = kWhole ? kLanes : job.columns - first;
  const float* in = job.sums + row * job.sum_stride + first;
  Floats sums[1][kVectors];
  SPORO_UNROLL
  for (int j = 0; j < kVectors; ++j) sums[0][j] = load_column<kVectors, kWhole>(in, j, lanes);
  finish_tile_as<kType, kWhole>(epilogue, sums, job.out, &offset, job.column + first, lanes);
}

template <DType kType>
void finish_as(const Epilogue& given_epilogue, const Unfinished& given) {
  const Epilogue epilogue = given_epilogue;
  const Unfinished job = given;
  for (int64_t row = job.rows - 1; row >= 0; --row) {
    int64_t first = 0;
    for (; first + 4 * kLanes <= job.columns; first += 4 * kLanes)
      finish_piece<kType, true, 4>(epilogue, job, row, first);
    if (first + 2 * kLanes <= job.columns) finish_piece<kType, true, 2>(epilogue, job, row, first), first += 2 * kLanes;
    if (first + kLanes <= job.columns) finish_piece<kType, true, 1>(epilogue, job, row, first), first += kLanes;
    if (first < job.columns) finish_piece<kType, false, 1>(epilogue, job, row, first);
  }
}

}  // namespace

void finish(const Epilogue& epilogue, const Unfinished& job) {
  with_type(epilogue.type, [&](auto stored) { finish_as<stored.kType>(epilogue, job); });
}

void add_epilogue(Routines& routines) { routines.finish = finish; }

}  // namespace sporo::simd::SPORO_ISA
