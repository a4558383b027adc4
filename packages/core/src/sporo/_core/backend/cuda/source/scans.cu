// Running sums or products along the middle axis of (outer, size, inner), in an order that depends on the shape alone.
// They are kept as TOTAL. JOIN is the operator, and EMPTY the result for no items.
struct Lines {
  int64 count, size, inner, from_end;

  __device__ int64 place(int64 line, int64 at) const {
    return (line / inner * size + (from_end ? size - 1 - at : at)) * inner + line % inner;
  }
};

// A thread takes a whole line.
extern "C" __global__ void scan_lines(Lines lines, const T* x, T* out) {
  const int64 line = thread_number(), step = lines.from_end ? -lines.inner : lines.inner;
  if (line >= lines.count) return;
  TOTAL total = EMPTY;
  for (int64 at = 0, place = lines.place(line, 0); at < lines.size; ++at, place += step) {
    total = total JOIN TOTAL(W(x[place]));
    out[place] = T(W(total));
  }
}

// Joins the values of a block's threads up to each, and gives that of all. The block has at most 32 warps.
__device__ inline TOTAL scan_block(TOTAL& value) {
  __shared__ TOTAL of_warps[32];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  for (int reach = 1; reach < 32; reach *= 2) {
    const TOTAL earlier = __shfl_sync(0xffffffff, value, lane >= reach ? lane - reach : lane);
    if (lane >= reach) value = earlier JOIN value;
  }
  if (lane == 31) of_warps[warp] = value;
  __syncthreads();
  TOTAL whole = EMPTY;
  for (int other = 0; other < int(blockDim.x) / 32; ++other) {
    if (other == warp) value = whole JOIN value;
    whole = whole JOIN of_warps[other];
  }
  __syncthreads();
  return whole;
}

// A block takes one of a line's `splits`, of `length` items. If there are several, a launch with no `out` comes first,
// and leaves their totals.
extern "C" __global__ void scan_splits(Lines lines, int64 splits, int64 length, const T* x, TOTAL* totals, T* out) {
  const int64 line = blockIdx.x / uint32(splits), split = blockIdx.x % uint32(splits);
  const int64 end = smaller(lines.size, (split + 1) * length);
  const int64 start = lines.place(line, 0), step = lines.from_end ? -lines.inner : lines.inner;
  TOTAL carry = out && threadIdx.x < split ? totals[line * splits + threadIdx.x] : TOTAL(EMPTY);
  if (out && split) carry = scan_block(carry);
  for (int64 first = split * length; first < end; first += blockDim.x) {
    const int64 at = first + threadIdx.x;
    TOTAL value = at < end ? TOTAL(W(x[start + at * step])) : TOTAL(EMPTY);
    const TOTAL whole = scan_block(value);
    if (out && at < end) out[start + at * step] = T(W(carry JOIN value));
    carry = carry JOIN whole;
  }
  if (!out && !threadIdx.x) totals[blockIdx.x] = carry;
}
