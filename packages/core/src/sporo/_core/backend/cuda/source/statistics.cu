// Sums over the rows of a dense (rows, columns) array of T, for the norms.

// Each column's mean and biased variance. Merging deviations from means keeps the variance from cancelling.
struct Moments {
  const T* x;
  W *mean, *variance;

  struct State {
    W count, mean, squares;
  };
  __device__ State empty() const { return {0, 0, 0}; }
  __device__ State item(int64 at, int64, int64) const { return {1, W(x[at]), 0}; }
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
SWEEP_KERNEL(moments, Moments)

// The gradients of a norm's weight and bias. The statistics are of rows in a layer norm, and else of columns.
struct ParameterGradients {
  const T *grad, *x;
  const W *mean, *variance;
  W *of_weight, *of_bias;
  int64 is_by_row;
  double eps;

  struct State {
    W weight, bias;
  };
  __device__ State empty() const { return {0, 0}; }
  __device__ State item(int64 at, int64 row, int64 column) const {
    const int64 set = is_by_row ? row : column;
    return {W(grad[at]) * (W(x[at]) - mean[set]) * rsqrt(variance[set] + W(eps)), W(grad[at])};
  }
  __device__ State merged(State a, State b) const { return {a.weight + b.weight, a.bias + b.bias}; }
  __device__ void finish(int64 column, State state) const {
    of_weight[column] = state.weight;
    of_bias[column] = state.bias;
  }
};
SWEEP_KERNEL(parameter_gradients, ParameterGradients)
