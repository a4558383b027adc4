// Kernels that check and follow int64 indices. Those that move data see x as (outer, size, inner) units of BYTES.
typedef Pack<unsigned char, BYTES> Unit;

__device__ inline int64 wrapped(int64 index, int64 size) { return index < 0 ? index + size : index; }

// Indices in [lowest, size) go to `out`, if there is one, as indices in [0, size).
extern "C" __global__ void check_indices(int64 count, int64 lowest, int64 size, const int64* indices, int64* out,
                                         Failure* failure, int64 ticket) {
  const int64 at = thread_number();
  if (at >= count) return;
  const int64 index = indices[at];
  const bool is_valid = index >= lowest && index < size;
  if (!is_valid) report(failure, ticket, index);
  if (out) out[at] = is_valid ? wrapped(index, size) : 0;
}

extern "C" __global__ void count_up(int64 count, int64* out) {
  if (const int64 at = thread_number(); at < count) out[at] = at;
}

extern "C" __global__ void require(int64 count, const bool* conditions, bool* out, Failure* failure, int64 ticket) {
  const int64 at = thread_number();
  if (at >= count) return;
  if (!conditions[at]) report(failure, ticket, 0);
  out[at] = conditions[at];
}

struct Places {
  int64 total, size, inner, count;  // the units that move, and the number of indices

  __device__ int64 turn(int64 at) const { return at / inner % count; }
  __device__ int64 in_x(int64 at, int64 index) const { return (at / inner / count * size + index) * inner + at % inner; }
};

// The kernels below run after `check_indices`, and do nothing once anything has failed.
extern "C" __global__ void take(Places places, const Unit* x, const int64* indices, Unit* out, const Failure* failure) {
  const int64 at = thread_number();
  if (at >= places.total || failure->ticket) return;
  out[at] = x[places.in_x(at, wrapped(indices[places.turn(at)], places.size))];
}

// Of the updates that set one entry, the last must win. So the entry first learns its last turn.
extern "C" __global__ void clear_turns(Places places, const int64* indices, uint64* turns, const Failure* failure) {
  const int64 at = thread_number();
  if (at < places.count && !failure->ticket) turns[wrapped(indices[at], places.size)] = 0;
}

extern "C" __global__ void find_turns(Places places, const int64* indices, uint64* turns, const Failure* failure) {
  const int64 at = thread_number();
  if (at < places.count && !failure->ticket) atomicMax(&turns[wrapped(indices[at], places.size)], uint64(at));
}

extern "C" __global__ void put(Places places, const int64* indices, const uint64* turns, const Unit* updates, Unit* x,
                               const Failure* failure) {
  const int64 at = thread_number();
  if (at >= places.total || failure->ticket) return;
  const int64 turn = places.turn(at), index = wrapped(indices[turn], places.size);
  if (turns[index] == uint64(turn)) x[places.in_x(at, index)] = updates[at];
}

#ifdef T
extern "C" __global__ void add(Places places, const int64* indices, const T* updates, T* x, const Failure* failure) {
  const int64 at = thread_number();
  if (at >= places.total || failure->ticket) return;
  atomicAdd(&x[places.in_x(at, wrapped(indices[places.turn(at)], places.size))], updates[at]);
}

// One thread makes all the sums of a column, so that their order is fixed.
extern "C" __global__ void add_in_order(Places places, const int64* indices, const T* updates, T* x,
                                        const Failure* failure) {
  const int64 column = thread_number();
  if (column >= places.total / places.count || failure->ticket) return;
  int64 at = column / places.inner * places.count * places.inner + column % places.inner;
  for (int64 turn = 0; turn < places.count; ++turn, at += places.inner) {
    x[places.in_x(at, wrapped(indices[turn], places.size))] += updates[at];
  }
}
#endif
