// Reducing the middle axis of (outer, size, inner), in an order that depends on the shape alone.
//
// A Rule has a `State`, and says what the empty one is, what an item's is, how two merge, and what to do with the last.
// A long axis is cut into splits, whose states a second launch merges.
struct Sweep {
  int64 outer, size, inner;
  int64 along;   // the threads of a block that share one result: a power of two
  int64 splits;
};

template <class Rule>
__device__ inline void sweep(const Rule& rule, Sweep shape, const typename Rule::State* earlier,
                             typename Rule::State* partial) {
  typedef typename Rule::State State;
  __shared__ State states[256];
  // Neighbouring threads read neighbouring items.
  const int along = shape.along, across = blockDim.x / along, gap = shape.inner == 1 ? 1 : across;
  const int lane = threadIdx.x / gap % along, which = shape.inner == 1 ? threadIdx.x / along : threadIdx.x % across;
  const int64 results = shape.outer * shape.inner, split = blockIdx.x % shape.splits;
  const int64 result = blockIdx.x / shape.splits * across + which;
  State state = rule.empty();
  if (result < results) {
    const int64 chunk = (shape.size + shape.splits - 1) / shape.splits;
    const int64 stop = smaller(shape.size, (split + 1) * chunk);
    const int64 first = result / shape.inner * shape.size * shape.inner + result % shape.inner;
    for (int64 step = split * chunk + lane; step < stop; step += along) {
      state = rule.merged(state, earlier ? earlier[step * results + result]
                                         : rule.item(first + step * shape.inner, step, result));
    }
  }
  for (int half = along / 2; half; half /= 2) {
    if (lane >= half && lane < 2 * half) states[threadIdx.x] = state;
    __syncthreads();
    if (lane < half) state = rule.merged(state, states[threadIdx.x + half * gap]);
  }
  if (lane != 0 || result >= results) return;
  if (shape.splits > 1) {
    partial[split * results + result] = state;
  } else {
    rule.finish(result, state);
  }
}

// A Rule's fields are the kernel's operands, so it arrives as one argument.
#define SWEEP_KERNEL(name, Rule)                                                                          \
  extern "C" __global__ void name(Rule rule, Sweep shape, const Rule::State* earlier, Rule::State* partial) { \
    sweep(rule, shape, earlier, partial);                                                                 \
  }
