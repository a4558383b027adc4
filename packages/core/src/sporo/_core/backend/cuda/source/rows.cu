// Kernels on dense rows of T, in type W. One warp takes a short row, and a whole block a long one. A row is read more
// than once, but from the cache. A thread writes only the items that it alone reads, so a result may be the memory of
// an operand.
struct Rows {
  int64 count, width, threads;  // for each row: a block's, or 32

  __device__ int64 number() const { return threads == 32 ? thread_number() / 32 : blockIdx.x; }
  __device__ int member() const { return threads == 32 ? threadIdx.x % 32 : threadIdx.x; }
  __device__ bool is_spare() const { return number() >= count; }

  template <class Item>
  __device__ Item* of(Item* all) const {
    return all + number() * width;
  }

  // Calls visit(column, the item of each row there), for this thread's columns.
  template <class Visit, class... Items>
  __device__ void each(Visit visit, const Items*... rows) const {
    each_pack([&](int64 column, const auto&... packs) { EACH_LANE visit(column + lane, W(packs.items[lane])...); },
              rows...);
  }

  // The same, and stores what it gives.
  template <class Make, class... Items>
  __device__ void fill(T* out, Make make, const Items*... rows) const {
    each_pack(
        [&](int64 column, const auto&... packs) {
          Pack<T, PACK> made;
          EACH_LANE made.items[lane] = T(make(column + lane, W(packs.items[lane])...));
          store(out + column, made);
        },
        rows...);
  }

  // Every thread of the row gets the same answer.
  template <class Merge>
  __device__ W merged(W value, Merge merge) const {
    __shared__ W of_warps[32];
    for (int gap = 16; gap; gap /= 2) value = merge(value, __shfl_xor_sync(0xffffffff, value, gap));
    if (threads == 32) return value;
    __syncthreads();  // an earlier call may still be reading
    if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = value;
    __syncthreads();
    value = of_warps[0];
    for (unsigned warp = 1; warp < blockDim.x / 32; ++warp) value = merge(value, of_warps[warp]);
    return value;
  }

  __device__ W sum(W value) const {
    return merged(value, [](W a, W b) { return a + b; });
  }

 private:
  template <class Visit, class... Items>
  __device__ void each_pack(Visit visit, const Items*... rows) const {
    const int64 jump = threads * PACK;
    int64 column = member() * PACK;
#pragma unroll 1
    for (; column + jump < width; column += 2 * jump) {  // two loads are under way at once
      [&](const auto... early) {
        [&](const auto... late) { visit(column, early...), visit(column + jump, late...); }(
            adjacent<PACK>(rows + column + jump)...);
      }(adjacent<PACK>(rows + column)...);
    }
    if (column < width) visit(column, adjacent<PACK>(rows + column)...);
  }
};

struct Exponentials {
  W shift, total;  // the largest item, and the sum of exp(item - shift)

  __device__ Exponentials(const Rows& rows, const T* x) : shift(-W(__uint_as_float(0x7f800000))), total(0) {
    rows.each([&](int64, W item) { shift = fmax(shift, item); }, x);  // a NaN shows in the total
    shift = rows.merged(shift, [](W a, W b) { return fmax(a, b); });
    rows.each([&](int64, W item) { total += exp(item - shift); }, x);
    total = rows.sum(total);
  }
};

#ifdef WANTS_softmax
extern "C" __global__ void softmax(Rows rows, int64 is_log, const T* x, T* out) {
  if (rows.is_spare()) return;
  const Exponentials row(rows, rows.of(x));
  const W log_total = log(row.total), share = 1 / row.total;
  const auto result = [&](int64, W item) {
    return is_log ? item - row.shift - log_total : exp(item - row.shift) * share;
  };
  rows.fill(rows.of(out), result, rows.of(x));
}
#endif

#ifdef WANTS_softmax_grad
extern "C" __global__ void softmax_grad(Rows rows, int64 is_log, const T* grad, const T* y, T* out) {
  if (rows.is_spare()) return;
  W total = 0;
  rows.each([&](int64, W slope, W item) { total += is_log ? slope : slope * item; }, rows.of(grad), rows.of(y));
  total = rows.sum(total);
  const auto result = [&](int64, W slope, W item) {
    return is_log ? slope - exp(item) * total : item * (slope - total);
  };
  rows.fill(rows.of(out), result, rows.of(grad), rows.of(y));
}
#endif

struct Labels {
  const int64* labels;
  int64 has_ignored, ignored;

  __device__ bool ignores(int64 label) const { return has_ignored && label == ignored; }
};

// Losses and their gradients are of type Loss.
#ifdef WANTS_cross_entropy
extern "C" __global__ void cross_entropy(Rows rows, Labels labels, const T* logits, Loss* losses, Failure* failure,
                                         int64 ticket) {
  if (rows.is_spare()) return;
  const int64 label = labels.labels[rows.number()];
  if (labels.ignores(label) || label < 0 || label >= rows.width) {
    if (!labels.ignores(label)) report(failure, ticket, label);
    losses[rows.number()] = Loss(W(0));
    return;
  }
  const Exponentials row(rows, rows.of(logits));
  if (rows.member() == 0) losses[rows.number()] = Loss(log(row.total) - (W(rows.of(logits)[label]) - row.shift));
}
#endif

// The forward pass has checked the labels, and this kernel only compares them.
#ifdef WANTS_cross_entropy_grad
extern "C" __global__ void cross_entropy_grad(Rows rows, Labels labels, const Loss* grad, const T* logits, T* out) {
  if (rows.is_spare()) return;
  const int64 label = labels.labels[rows.number()];
  if (labels.ignores(label)) return rows.fill(rows.of(out), [](int64) { return W(0); });
  const Exponentials row(rows, rows.of(logits));
  const W slope = grad[rows.number()], share = 1 / row.total;
  const auto result = [&](int64 column, W item) { return (exp(item - row.shift) * share - (column == label)) * slope; };
  rows.fill(rows.of(out), result, rows.of(logits));
}
#endif

#ifdef WANTS_layer_norm
// Unless it `centres`, the mean is taken for zero, as in RMS norm.
extern "C" __global__ void layer_norm(Rows rows, double eps, int64 centres, const T* x, const W* weight, const W* bias,
                                      T* y, W* means, W* variances) {
  if (rows.is_spare()) return;
  x = rows.of(x);
  const W origin = centres ? W(x[0]) : 0;  // measuring from the first item keeps a large common offset out of the sums
  W offset = 0, squares = 0;
  if (centres) {
    rows.each([&](int64, W item) { offset += item - origin; }, x);
    offset = rows.sum(offset) / rows.width;
  }
  rows.each([&](int64, W item) { squares = fma(item - origin - offset, item - origin - offset, squares); }, x);
  const W variance = rows.sum(squares) / rows.width, scale = rsqrt(variance + W(eps));
  const auto result = [&](int64, W item, W gain, W shift) {
    return fma((item - origin - offset) * scale, gain, shift);
  };
  rows.fill(rows.of(y), result, x, weight, bias);
  if (rows.member() == 0) {
    means[rows.number()] = origin + offset;
    variances[rows.number()] = variance;
  }
}
#endif

#ifdef WANTS_layer_norm_grad
extern "C" __global__ void layer_norm_grad(Rows rows, double eps, int64 centres, const T* grad, const T* x,
                                           const W* means, const W* variances, const W* weight, T* out) {
  if (rows.is_spare()) return;
  const W mean = means[rows.number()], scale = rsqrt(variances[rows.number()] + W(eps));
  W plain = 0, weighted = 0;
  const auto add = [&](int64, W slope, W item, W gain) {
    plain += slope * gain;
    weighted = fma(slope * gain, item - mean, weighted);
  };
  rows.each(add, rows.of(grad), rows.of(x), weight);
  plain = centres ? rows.sum(plain) / rows.width : 0;
  weighted = rows.sum(weighted) / rows.width * scale * scale;
  const auto result = [&](int64, W slope, W item, W gain) {
    return (slope * gain - plain - (item - mean) * weighted) * scale;
  };
  rows.fill(rows.of(out), result, rows.of(grad), rows.of(x), weight);
}
#endif
