// Reductions of items of type T, in type W. One of SUM, PROD, MAX and MIN is defined.
#if defined(SUM) || defined(PROD)
struct Total {
  const T* x;
  T* out;

  typedef W State;
#ifdef SUM
  __device__ State empty() const { return 0; }
  __device__ State merged(State a, State b) const { return a + b; }
#else
  __device__ State empty() const { return 1; }
  __device__ State merged(State a, State b) const { return a * b; }
#endif
  __device__ auto load(int64 at) const { return adjacent<PACK>(x + at); }
  __device__ State added(State state, const Pack<T, PACK>& pack, Turn turn) const {
    return merged(state, pack.items[turn.lane]);
  }
  __device__ void finish(int64 result, State state) const { out[result] = T(state); }
};
SWEEP_KERNEL(reduce, Total)

#else
// The first extreme, or the first NaN. Either result may be null.
struct Extreme {
  const T* x;
  T* out;
  int64* positions;

  struct State {
    W value;
    int64 position;  // negative while nothing has been seen
  };
  __device__ static bool beats(W a, W b) {
#ifdef MAX
    return a > b || (a != a && b == b);
#else
    return a < b || (a != a && b == b);
#endif
  }
  __device__ State empty() const { return {0, -1}; }
  __device__ auto load(int64 at) const { return adjacent<PACK>(x + at); }
  __device__ State added(State state, const Pack<T, PACK>& pack, Turn turn) const {
    const W value = pack.items[turn.lane];
    return !turn.seen || beats(value, state.value) ? State{value, turn.step} : state;
  }
  __device__ State merged(State a, State b) const {
    if (a.position < 0 || b.position < 0) return a.position < 0 ? b : a;
    return beats(b.value, a.value) || (!beats(a.value, b.value) && b.position < a.position) ? b : a;
  }
  __device__ void finish(int64 result, State state) const {
    if (out) out[result] = T(state.value);
    if (positions) positions[result] = state.position;
  }
};
SWEEP_KERNEL(reduce, Extreme)
#endif
