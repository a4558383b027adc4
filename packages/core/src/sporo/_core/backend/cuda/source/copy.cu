// Copies a strided region of RANK axes, in units of BYTES. Strides may be zero or negative.
typedef Pack<unsigned char, BYTES> Unit;

struct Region {
  int64 sizes[RANK], source_strides[RANK], target_strides[RANK];

  // Moves both pointers to the item with this number, among those that the first kAxes axes span.
  template <int kAxes>
  __device__ void seek(Index number, const Unit*& source, Unit*& target) const {
#pragma unroll
    for (int axis = kAxes - 1; axis >= 0; --axis) {
      const int64 place = axis ? number % Index(sizes[axis]) : number;
      number /= Index(sizes[axis]);
      source += place * source_strides[axis];
      target += place * target_strides[axis];
    }
  }
};

#ifdef WANTS_copy
extern "C" __global__ void copy(int64 count, Region region, const Unit* source, Unit* target) {
  if (thread_number() >= count) return;
  region.seek<RANK>(thread_number(), source, target);
  *target = *source;
}
#endif

#ifdef WANTS_transpose
// The source's items lie together along the last axis, and the target's along the one before. A block of 256 threads
// turns a tile round in shared memory, so that both are walked in their own order.
extern "C" __global__ void transpose(Region region, const Unit* source, Unit* target) {
  __shared__ Unit tile[32][33];  // the spare column spreads a column over the banks
  const Index rows = region.sizes[RANK - 2], columns = region.sizes[RANK - 1];
  const unsigned down = (rows + 31) / 32, across = (columns + 31) / 32;
  const Index top = Index(blockIdx.x / across % down) * 32, left = Index(blockIdx.x % across) * 32;
  region.seek<RANK - 2>(blockIdx.x / across / down, source, target);
  const int near = threadIdx.x % 32;
#pragma unroll
  for (int turn = 0; turn < 4; ++turn) {
    const int far = threadIdx.x / 32 + 8 * turn;
    if (top + far < rows && left + near < columns) {
      tile[far][near] = source[int64(top + far) * region.source_strides[RANK - 2] + left + near];
    }
  }
  __syncthreads();
#pragma unroll
  for (int turn = 0; turn < 4; ++turn) {
    const int far = threadIdx.x / 32 + 8 * turn;
    if (top + near < rows && left + far < columns) {
      target[int64(left + far) * region.target_strides[RANK - 1] + top + near] = tile[near][far];
    }
  }
}
#endif
