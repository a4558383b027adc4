// Sums over the rows of a dense (rows, columns) array of T, for the norms.

// Each column's mean and biased variance. Merging deviations from means keeps the variance from cancelling.
struct Moments {
  const T* x;
  W *mean, *variance;

  struct State {
    W count, mean, squares;
  };
  __device__ State empty() const { return {0, 0, 0}; }
  __device__ auto load(int64 at) const { return adjacent<PACK>(x + at); }
  __device__ State added(State state, const Pack<T, PACK>& pack, Turn turn) const {
    const W count = turn.seen + 1, item = pack.items[turn.lane], gap = item - state.mean;
    const W mean = fma(gap, 1 / count, state.mean);  // the lanes share this division
    return {count, mean, fma(gap, item - mean, state.squares)};
  }
  __device__ State merged(State a, State b) const {
    if (a.count == 0 || b.count == 0) return a.count == 0 ? b : a;
    const W count = a.count + b.count, gap = b.mean - a.mean, share = b.count / count;
    return {count, a.mean + gap * share, a.squares + b.squares + gap * gap * a.count * share};
  }
  __device__ void finish(int64 column, State state) const {
    mean[column] = state.mean;
    variance[column] = state.squares / state.count;
  }
};
#ifdef WANTS_moments
SWEEP_KERNEL(moments, Moments)
#endif

// The gradients of a norm's weight and bias. The statistics are of rows if BY_ROW is 1, and else of columns.
struct ParameterGradients {
  const T *grad, *x;
  const W *mean, *variance;
  W *of_weight, *of_bias;
  double eps;

  struct State {
    W weight, bias;
  };
  struct Loaded {
    Pack<T, PACK> grad, x;
  };
  __device__ W inverse(int64 set) const { return rsqrt(variance[set] + W(eps)); }
  __device__ State empty() const { return {0, 0}; }
  __device__ Loaded load(int64 at) const { return {adjacent<PACK>(grad + at), adjacent<PACK>(x + at)}; }
  __device__ State added(State state, const Loaded& packs, Turn turn) const {
    const W slope = packs.grad.items[turn.lane],
            spread = W(packs.x.items[turn.lane]) - mean[BY_ROW ? turn.step : turn.result];
    return {fma(slope, BY_ROW ? spread * inverse(turn.step) : spread, state.weight), state.bias + slope};
  }
  __device__ State merged(State a, State b) const { return {a.weight + b.weight, a.bias + b.bias}; }
  __device__ void finish(int64 column, State state) const {
    of_weight[column] = BY_ROW ? state.weight : state.weight * inverse(column);
    of_bias[column] = state.bias;
  }
};
#ifdef WANTS_parameter_gradients
SWEEP_KERNEL(parameter_gradients, ParameterGradients)
#endif
