// Copies a strided region of RANK axes, in units of BYTES. Strides may be zero or negative.
typedef Pack<unsigned char, BYTES> Unit;

struct Region {
  int64 sizes[RANK], source_strides[RANK], target_strides[RANK];
};

extern "C" __global__ void copy(int64 count, Region region, const Unit* source, Unit* target) {
  int64 rest = thread_number();
  if (rest >= count) return;
#pragma unroll
  for (int axis = RANK - 1; axis >= 0; --axis) {
    const int64 place = axis ? rest % region.sizes[axis] : rest;
    rest /= region.sizes[axis];
    source += place * region.source_strides[axis];
    target += place * region.target_strides[axis];
  }
  *target = *source;
}
