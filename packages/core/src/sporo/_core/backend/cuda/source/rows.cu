// Kernels in which one block, of whole warps, works on one dense row of T, in type W. A thread writes only the items
// that it alone reads, so a result may be the memory of an operand.
#define EACH_COLUMN for (int64 column = threadIdx.x, at = blockIdx.x * width + column; column < width; \
                         column += blockDim.x, at += blockDim.x)

// Every thread gets the same answer.
template <class Merge>
__device__ inline W over_block(W value, Merge merge) {
  __shared__ W of_warps[32];
  for (int distance = 16; distance; distance /= 2) value = merge(value, __shfl_xor_sync(0xffffffff, value, distance));
  if (blockDim.x == 32) return value;
  __syncthreads();  // an earlier call may still be reading
  if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = value;
  __syncthreads();
  value = of_warps[0];
  for (unsigned warp = 1; warp < blockDim.x / 32; ++warp) value = merge(value, of_warps[warp]);
  return value;
}

__device__ inline W block_sum(W value) {
  return over_block(value, [](W a, W b) { return a + b; });
}

struct Exponentials {
  W shift, total;  // the largest item, and the sum of exp(item - shift)
};

__device__ inline Exponentials exponentials(int64 width, const T* x) {
  W shift = -W(__uint_as_float(0x7f800000)), total = 0;
  EACH_COLUMN shift = larger(shift, W(x[at]));
  shift = over_block(shift, [](W a, W b) { return larger(a, b); });
  EACH_COLUMN total += exp(W(x[at]) - shift);
  return {shift, block_sum(total)};
}

extern "C" __global__ void softmax(int64 width, int64 is_log, const T* x, T* out) {
  const Exponentials row = exponentials(width, x);
  const W log_total = log(row.total);
  EACH_COLUMN {
    const W shifted = W(x[at]) - row.shift;
    out[at] = T(is_log ? shifted - log_total : exp(shifted) / row.total);
  }
}

extern "C" __global__ void softmax_grad(int64 width, int64 is_log, const T* grad, const T* y, T* out) {
  W total = 0;
  EACH_COLUMN total += is_log ? W(grad[at]) : W(grad[at]) * W(y[at]);
  total = block_sum(total);
  EACH_COLUMN out[at] = T(is_log ? W(grad[at]) - exp(W(y[at])) * total : W(y[at]) * (W(grad[at]) - total));
}

struct Labels {
  const int64* labels;
  int64 has_ignored, ignored;

  __device__ int64 of_row() const { return labels[blockIdx.x]; }
  __device__ bool is_ignored() const { return has_ignored && of_row() == ignored; }
};

extern "C" __global__ void cross_entropy(int64 width, Labels labels, const T* logits, T* losses, Failure* failure,
                                         int64 ticket) {
  const int64 label = labels.of_row();
  if (labels.is_ignored() || label < 0 || label >= width) {
    if (!labels.is_ignored()) report(failure, ticket, label);
    losses[blockIdx.x] = T(W(0));
    return;
  }
  const Exponentials row = exponentials(width, logits);
  if (threadIdx.x == 0) losses[blockIdx.x] = T(log(row.total) - (W(logits[blockIdx.x * width + label]) - row.shift));
}

// The forward pass has checked the labels, and this kernel only compares them.
extern "C" __global__ void cross_entropy_grad(int64 width, Labels labels, const T* grad, const T* logits, T* out) {
  if (labels.is_ignored()) {
    EACH_COLUMN out[at] = T(W(0));
    return;
  }
  const Exponentials row = exponentials(width, logits);
  const int64 label = labels.of_row();
  EACH_COLUMN out[at] = T((exp(W(logits[at]) - row.shift) / row.total - (column == label)) * W(grad[blockIdx.x]));
}

extern "C" __global__ void layer_norm(int64 width, double eps, const T* x, const W* weight, const W* bias, T* y,
                                      W* means, W* variances) {
  // Measuring from the first item keeps a large common offset out of the sums.
  const W origin = x[blockIdx.x * width];
  W offset = 0, squares = 0;
  EACH_COLUMN offset += W(x[at]) - origin;
  offset = block_sum(offset) / width;
  EACH_COLUMN {
    const W spread = W(x[at]) - origin - offset;
    squares += spread * spread;
  }
  const W variance = block_sum(squares) / width, scale = rsqrt(variance + W(eps));
  EACH_COLUMN y[at] = T((W(x[at]) - origin - offset) * scale * weight[column] + bias[column]);
  if (threadIdx.x == 0) {
    means[blockIdx.x] = origin + offset;
    variances[blockIdx.x] = variance;
  }
}

extern "C" __global__ void layer_norm_grad(int64 width, double eps, const T* grad, const T* x, const W* means,
                                           const W* variances, const W* weight, T* out) {
  const W mean = means[blockIdx.x], scale = rsqrt(variances[blockIdx.x] + W(eps));
  W plain = 0, weighted = 0;
  EACH_COLUMN {
    const W scaled = W(grad[at]) * weight[column];
    plain += scaled;
    weighted += scaled * (W(x[at]) - mean) * scale;
  }
  plain = block_sum(plain) / width;
  weighted = block_sum(weighted) / width;
  EACH_COLUMN out[at] = T((W(grad[at]) * weight[column] - plain - (W(x[at]) - mean) * scale * weighted) * scale);
}
