// Philox4x32-10, with the CPU's use of it: item i is word i % 4 for the counter (i / 4, draw) and the key `seed`.
template <class Result, class Make>
__device__ inline void draw(int64 count, const uint64* state, Result* out, Make make) {
  const int64 block = thread_number();
  if (block * 4 >= count) return;
  unsigned words[4] = {unsigned(block), unsigned(block >> 32), unsigned(state[1]), unsigned(state[1] >> 32)};
  unsigned low_key = state[0], high_key = state[0] >> 32;
#pragma unroll
  for (int round = 0; round < 10; ++round, low_key += 0x9E3779B9, high_key += 0xBB67AE85) {
    const uint64 first = uint64(words[0]) * 0xD2511F53, second = uint64(words[2]) * 0xCD9E8D57;
    words[0] = unsigned(second >> 32) ^ words[1] ^ low_key;
    words[1] = second;
    words[2] = unsigned(first >> 32) ^ words[3] ^ high_key;
    words[3] = first;
  }
#pragma unroll
  for (int word = 0; word < 4; ++word) {
    if (block * 4 + word < count) out[block * 4 + word] = make((words[word] >> 8) * 0x1p-24f);
  }
}

extern "C" __global__ void uniform(int64 count, const uint64* state, float* out) {
  draw(count, state, out, [](float x) { return x; });
}

extern "C" __global__ void mask(int64 count, double chance, const uint64* state, bool* out) {
  const float limit = chance;
  draw(count, state, out, [=](float x) { return x < limit; });
}
