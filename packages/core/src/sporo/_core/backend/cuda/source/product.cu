// Products of dense integer matrices, which cuBLAS lacks. Unsigned arithmetic wraps as the result's type would.
extern "C" __global__ void product(int64 count, int64 m, int64 k, int64 n, const T* a, const T* b, T* out) {
  const int64 at = thread_number();
  if (at >= count) return;
  a += at / n * k;
  b += at / n / m * k * n + at % n;
  uint64 total = 0;
  for (int64 i = 0; i < k; ++i) total += uint64(a[i]) * uint64(b[i * n]);
  out[at] = T(total);
}
