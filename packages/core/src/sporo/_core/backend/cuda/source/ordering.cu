// Sorting the middle axis of (outer, size, inner), or finding its first items. An item becomes a word of its key and
// its position, so the order is stable. A block sorts WORDS of them, in segments whose width is a power of two.
__device__ inline uint32 key_of(float x) {
  const uint32 bits = __float_as_uint(x + 0.0f);  // the two zeros are one
  return x != x ? 0xffffffff : bits >> 31 ? ~bits : bits | 0x80000000;
}
__device__ inline uint32 key_of(int64 x) { return uint32(x - LOWEST); }

struct Round {
  int64 lines, size, inner, descending;
  int64 count, width, kept;  // the words of a line, those of a segment, and how many of a segment's go on
};

// The first round reads x, and the others `earlier`. The last, whose lines are one segment, has no `later`.
extern "C" __global__ void sort_segments(Round round, const T* x, const uint64* earlier, uint64* later, T* values,
                                         POSITION* positions) {
  __shared__ uint64 words[WORDS];
  const int width = round.width;
  const int64 segments = (round.count + width - 1) / width, first = blockIdx.x * int64(WORDS / width);
  const auto in_line = [&](int64 line, int64 size, int64 at) {
    return (line / round.inner * size + at) * round.inner + line % round.inner;
  };
  for (int at = threadIdx.x; at < WORDS; at += blockDim.x) {
    const int64 segment = first + at / width, line = segment / segments, item = segment % segments * width + at % width;
    if (line >= round.lines || item >= round.count) {
      words[at] = ~0ull;
    } else if (earlier) {
      words[at] = earlier[line * round.count + item];
    } else {
      const uint32 key = key_of(W(x[in_line(line, round.size, item)]));
      words[at] = uint64(round.descending ? ~key : key) << 32 | item;
    }
  }
  // A bitonic network in which every exchange puts the smaller word first: a merge starts by mirroring its halves.
  for (int run = 1; run < width; run *= 2) {
    for (int gap = run; gap; gap /= 2) {
      __syncthreads();
      for (int pair = threadIdx.x; pair < WORDS / 2; pair += blockDim.x) {
        const int low = 2 * pair - (pair & (gap - 1)), high = low ^ (gap == run ? 2 * run - 1 : gap);
        const uint64 a = words[low], b = words[high];
        if (b < a) words[low] = b, words[high] = a;
      }
    }
  }
  __syncthreads();
  for (int at = threadIdx.x; at < WORDS; at += blockDim.x) {
    const int64 segment = first + at / width, rank = at % width;
    if (segment >= round.lines * segments || rank >= round.kept) continue;
    if (later) {
      later[segment * round.kept + rank] = words[at];
      continue;
    }
    const int64 position = uint32(words[at]), place = in_line(segment, round.kept, rank);
    positions[place] = position;
    if (values) values[place] = x[in_line(segment, round.size, position)];
  }
}
