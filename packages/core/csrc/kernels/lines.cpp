#include "kernels/lines.h"

#include "kernels/dtype.h"
#include "simd/dispatch.h"

namespace sporo {
namespace {

constexpr size_t kMostBuffers = 4;
constexpr int64_t kStripWidth = 16;  // neighbouring lines share cache lines, so they are copied together
constexpr int64_t kFewLines = 4, kLongCycles = 1 << 19;

// out[j][i] = in[i][j]
template <class T>
void transpose(const char* in, int64_t in_stride, char* out, int64_t out_stride, int64_t rows, int64_t columns) {
  for (int64_t first = 0; first < std::max(rows, columns); first += kStripWidth) {
    const int64_t top = rows > columns ? first : 0, bottom = rows > columns ? std::min(rows, top + kStripWidth) : rows;
    const int64_t left = first - top, right = rows > columns ? columns : std::min(columns, left + kStripWidth);
    for (int64_t j = left; j < right; ++j) {
      for (int64_t i = top; i < bottom; ++i) {
        reinterpret_cast<T*>(out)[j * out_stride + i] = reinterpret_cast<const T*>(in)[i * in_stride + j];
      }
    }
  }
}

using Transpose = std::function<void(const char*, int64_t, char*, int64_t, int64_t, int64_t)>;

Transpose transpose_of(int64_t item_size) {
  if (item_size != 4) return with_item_type(item_size, [](auto item) { return &transpose<decltype(item)>; });
  return [vectors = simd::routines().transpose](const char* in, int64_t in_stride, char* out, auto... sizes) {
    vectors(reinterpret_cast<const float*>(in), in_stride, reinterpret_cast<float*>(out), sizes...);
  };
}

struct Operand {
  Line line;
  Part<char> strip;
  Transpose copy;
};

}  // namespace

Kernel plan_lines(int64_t outer, int64_t inner, const std::vector<Line>& inputs, const std::vector<Line>& outputs,
                  int64_t scratch_bytes, double cycles, std::function<void(const Call&)> work) {
  const int64_t width = std::min(inner, kStripWidth), strips = ceil_div(inner, kStripWidth);
  std::vector<Slot> slots[2];
  std::vector<Operand> operands;
  for (const std::vector<Line>* lines : {&inputs, &outputs}) {
    for (const Line& line : *lines) {
      slots[lines == &outputs].push_back(slot_of(line.item_size, {outer, line.length, inner}));
      operands.push_back({line, Part<char>(scratch_bytes, {inner > 1 ? width : 0, line.length, line.item_size}),
                          transpose_of(line.item_size)});
    }
  }
  Kernel kernel(slots[0], slots[1]);
  if (kernel.has_empty_outputs()) return kernel;
  const bool takes_turns = outer * strips == 1 || (outer * strips < kFewLines && cycles > kLongCycles);
  (takes_turns ? kernel.shared_scratch : kernel.thread_scratch) = scratch_bytes;

  const auto run_strip = [=, input_count = inputs.size()](const Call& call, int64_t task, char* scratch, int threads) {
    const int64_t slab = inner > 1 ? task / strips : task, column = (task - slab * strips) * width;
    const int64_t columns = std::min(width, inner - column);
    char* starts[kMostBuffers];
    void* lines[kMostBuffers];
    for (size_t i = 0; i < operands.size(); ++i) {
      const auto& [line, strip, copy] = operands[i];
      lines[i] = starts[i] = call.at<char>(i) + (slab * line.length * inner + column) * line.item_size;
      if (inner > 1 && i < input_count) copy(starts[i], inner, strip.in(scratch), line.length, line.length, columns);
    }
    for (int64_t j = 0; j < columns; ++j) {
      for (size_t i = 0; inner > 1 && i < operands.size(); ++i) {
        lines[i] = operands[i].strip.in(scratch) + j * operands[i].line.length * operands[i].line.item_size;
      }
      work({lines, scratch, nullptr, 0, threads});
    }
    for (size_t i = input_count; inner > 1 && i < operands.size(); ++i) {
      const auto& [line, strip, copy] = operands[i];
      copy(strip.in(scratch), line.length, starts[i], inner, columns, line.length);
    }
  };
  kernel.body = [=](const Call& call) {
    if (takes_turns) {
      for (int64_t task = 0; task < outer * strips; ++task) run_strip(call, task, call.shared_scratch, call.threads);
    } else {
      call.parallel_each(outer * strips, cycles * width,
                         [&](int64_t task, int thread) { run_strip(call, task, call.local<char>(thread), 1); });
    }
  };
  return kernel;
}

}  // namespace sporo
