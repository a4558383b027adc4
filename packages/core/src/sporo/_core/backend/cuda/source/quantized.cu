// Products of a few rows with weights of BITS bits. A block takes one row through one panel of 32 outputs: each lane
// has an output, and the WARPS warps share the blocks of inputs. docs/formats.md has the layout.
extern "C" __global__ void quantized_product(int64 rows, int64 k, int64 n, const T* x, const uint32* words,
                                             const BFloat16* scales, T* out) {
  __shared__ float sums[WARPS][32];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const int64 row = blockIdx.x % uint32(rows), panel = blockIdx.x / uint32(rows), blocks = (k + 31) / 32;
  float total = 0;
  for (int64 block = warp; block < blocks; block += WARPS) {
    uint32 packed[BITS];
#pragma unroll
    for (int at = 0; at < BITS; ++at) packed[at] = words[((panel * blocks + block) * BITS + at) * 32 + lane];
    const float own = block * 32 + lane < k ? float(x[row * k + block * 32 + lane]) : 0.0f;
    float sum = 0;
#pragma unroll
    for (int at = 0; at < 32; ++at) {
      const int place = at % (32 / BITS);
      const uint32 field = packed[at / (32 / BITS)] >> (place % 4 * 8 + place / 4 * 4) & ((1 << BITS) - 1);
      // The low bits of 2^23 count units, which spares the slow conversion.
      const float weight = __uint_as_float(0x4b000000 | field) - float((1 << 23) + (1 << (BITS - 1)));
      sum = fmaf(weight, __shfl_sync(0xffffffff, own, at), sum);
    }
    total = fmaf(sum, float(scales[(panel * blocks + block) * 32 + lane]), total);
  }
  sums[warp][lane] = total;
  __syncthreads();
  if (warp || panel * 32 + lane >= n) return;
  for (int other = 1; other < WARPS; ++other) total += sums[other][lane];
  out[row * n + panel * 32 + lane] = T(total);
}
