// Reducing the middle axis of (outer, size, inner), in an order that depends on the shape alone.
//
// A Rule has a `State`, and says what the empty one is, how to load a pack, how an item of that is added, how two
// states merge, and what to do with the last. A pack is of PACK results or, if IS_FLAT says that `inner` is 1, of PACK
// steps. A long axis is cut into splits, whose states a second launch merges.
struct Sweep {
  int64 outer, size, inner;
  int64 along;  // the threads of a block that share one result: a power of two
  int64 splits;
};

// Which item is being added.
struct Turn {
  int lane, seen;  // in its pack, and how many items its state has had
  int64 step, result;
};

// Merges `along` rows of `width` states into the first row. All threads of the block must come.
template <class Rule>
__device__ inline void merge_rows(const Rule& rule, typename Rule::State* states, int along, int width) {
  __syncthreads();
  for (int half = along / 2 * width; half >= width; half /= 2) {
    for (int at = threadIdx.x; at < half; at += blockDim.x) states[at] = rule.merged(states[at], states[at + half]);
    __syncthreads();
  }
}

template <class Rule>
__device__ inline void sweep(const Rule& rule, Sweep shape, typename Rule::State* partial) {
  typedef typename Rule::State State;
  constexpr int kSteps = IS_FLAT ? PACK : 1, kResults = PACK / kSteps;  // in a pack
  constexpr int kAhead = sizeof(rule.load(0)) > 16 ? 2 : 4;             // loads that are made before any is used
  __shared__ State states[256 * kResults];
  // Neighbouring threads read neighbouring packs.
  const int along = shape.along, across = blockDim.x / along, width = across * kResults;
  const int row = IS_FLAT ? threadIdx.x % along : threadIdx.x / across;
  const int column = (IS_FLAT ? threadIdx.x / along : threadIdx.x % across) * kResults;
  const unsigned splits = shape.splits, split = blockIdx.x % splits;
  const int64 results = shape.outer * shape.inner, first = int64(blockIdx.x / splits) * width, result = first + column;
  State own[PACK];
  EACH_LANE own[lane] = rule.empty();
  if (result < results) {
    const int64 chunk = (shape.size / kSteps + splits - 1) / splits * kSteps, jump = along * kSteps;
    const int64 stop = smaller(shape.size, (split + 1) * chunk), inner = IS_FLAT ? 1 : shape.inner;
    const int64 start = result / inner * shape.size * inner + result % inner;
    int64 step = split * chunk + row * kSteps;
    int seen = 0;
    const auto add = [&](const auto& pack) {
      EACH_LANE own[lane] = rule.added(own[lane], pack, {lane, seen, step + lane % kSteps, result + lane % kResults});
      step += jump, ++seen;
    };
    while (step + (kAhead - 1) * jump < stop) {
      decltype(rule.load(0)) packs[kAhead];
#pragma unroll
      for (int at = 0; at < kAhead; ++at) packs[at] = rule.load(start + (step + at * jump) * inner);
#pragma unroll
      for (int at = 0; at < kAhead; ++at) add(packs[at]);
    }
#pragma unroll 1
    while (step < stop) add(rule.load(start + step * inner));
  }
  EACH_LANE if (lane >= kResults) own[0] = rule.merged(own[0], own[lane]);
  EACH_LANE if (lane < kResults) states[row * width + column + lane] = own[lane];
  merge_rows(rule, states, along, width);
  for (int at = threadIdx.x; at < width && first + at < results; at += blockDim.x) {
    if (splits > 1) {
      partial[(first + at) * splits + split] = states[at];
    } else {
      rule.finish(first + at, states[at]);
    }
  }
}

// `partial` is (outer, size): the states of each result's splits.
template <class Rule>
__device__ inline void merge_splits(const Rule& rule, Sweep shape, const typename Rule::State* partial) {
  __shared__ typename Rule::State states[256];
  const int along = shape.along, width = blockDim.x / along, row = threadIdx.x % along, column = threadIdx.x / along;
  const int64 result = int64(blockIdx.x) * width + column;
  auto state = rule.empty();
  for (int64 split = row; result < shape.outer && split < shape.size; split += along) {
    state = rule.merged(state, partial[result * shape.size + split]);
  }
  states[row * width + column] = state;
  merge_rows(rule, states, along, width);
  if (row == 0 && result < shape.outer) rule.finish(result, states[column]);
}

// A Rule's fields are the kernel's operands, so it arrives as one argument.
// The bounds leave room for four blocks on a multiprocessor.
#define SWEEP_KERNEL(name, Rule)                                                                              \
  extern "C" __global__ void __launch_bounds__(256, 4) name(Rule rule, Sweep shape, Rule::State* partial) { \
    sweep(rule, shape, partial);                                                                            \
  }                                                                                                         \
  extern "C" __global__ void name##_of_splits(Rule rule, Sweep shape, const Rule::State* partial) {         \
    merge_splits(rule, shape, partial);                                                                     \
  }
