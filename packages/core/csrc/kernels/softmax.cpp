// Softmax and cross-entropy. The largest logit is always subtracted first and on its own: adding log(sum) to a huge
// one would round the logarithm away.
#include <cmath>

#include "kernels/float_format.h"
#include "kernels/indices.h"
#include "kernels/kernels.h"
#include "simd/dispatch.h"

namespace sporo {
namespace {

constexpr int64_t kIgnored = -1;
constexpr int64_t kShortRow = 32;  // items. Such rows are transposed, so that each has a lane of the vectors

double row_cycles(int64_t width) { return 100 + 3.0 * width; }

// Returns a checked copy, which no other thread can change.
const int64_t* check_labels(const Call& call, size_t position, int64_t rows, int64_t classes,
                            std::optional<int64_t> ignore_index) {
  int64_t* checked = call.shared<int64_t>();
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t label = call.at<const int64_t>(position)[row];
    if (label != ignore_index && (label < 0 || label >= classes)) outside_range("label", label, 0, classes);
    checked[row] = label == ignore_index ? kIgnored : label;
  }
  return checked;
}

// A kernel over arrays (outer, size, inner) that works along the middle axis. If `inner` is 1, `on_row` gets each
// line. Otherwise `on_columns` gets strips of lines that lie side by side. Short rows are transposed into such strips.
template <class OnRow>
Kernel plan_along(const FloatFormat& format, int64_t outer, int64_t size, int64_t inner, bool log, size_t inputs,
                  const OnRow& on_row, void (*on_columns)(const simd::SoftmaxColumns&)) {
  constexpr int64_t kStripItems = 8 << 10, kNarrowestStrip = 128;
  const Slot all = format.slot({outer, size, inner});
  Kernel kernel(std::vector<Slot>(inputs, all), {all});
  if (kernel.has_empty_outputs()) return kernel;
  const int64_t widest = std::clamp(kStripItems / size / 16 * 16, kNarrowestStrip, simd::kMaxSoftmaxColumns);
  const int64_t strip = std::min(inner, even_part(inner, widest, 16)), strips = ceil_div(inner, strip);
  const int64_t band = std::clamp<int64_t>(FloatFormat::kRoom / 2 / size, 1, std::min(outer, simd::kMaxSoftmaxColumns));
  const int64_t items = size * (inner == 1 ? band : strip);
  const Part<float> first_room(kernel.thread_scratch, {format.is_half() * items});
  const Part<float> second_room(kernel.thread_scratch, {format.is_half() * items});
  const bool turns = inner == 1 && size <= kShortRow;
  const Part<float> turned_room(kernel.thread_scratch, {2, turns * items});
  const int64_t tasks = inner == 1 ? ceil_div(outer, band) : outer * strips;
  kernel.body = [=, transpose = simd::routines().transpose](const Call& call) {
    call.parallel_each(tasks, inner == 1 ? band * row_cycles(size) : row_cycles(items), [&](int64_t task, int thread) {
      const int64_t column = task % strips * strip;
      const Piece piece =
          inner == 1 ? Piece{task * items, std::min(band, outer - task * band), size, size}
                     : Piece{task / strips * size * inner + column, size, std::min(strip, inner - column), inner};
      float* room = first_room.in(call.local<char>(thread));
      const float* x = format.read(call.buffers[0], piece, room);
      const float* y = inputs > 1 ? format.read(call.buffers[1], piece, second_room.in(call.local<char>(thread))) : x;
      float* out = format.target(call.buffers[inputs], piece, room);
      if (inner > 1) {
        on_columns({x, y, out, size, piece.width, format.stride(piece), log});
      } else if (turns) {
        float* turned = turned_room.in(call.local<char>(thread));
        transpose(x, size, turned, piece.rows, piece.rows, size);
        if (inputs > 1) transpose(y, size, turned + items, piece.rows, piece.rows, size);
        on_columns({turned, turned + items, turned, size, piece.rows, piece.rows, log});
        transpose(turned, piece.rows, out, size, size, piece.rows);
      } else {
        for (int64_t at = 0; at < piece.rows * size; at += size) on_row(x + at, y + at, out + at);
      }
      format.write(call.buffers[inputs], piece, room);
    });
  };
  return kernel;
}

// Calls visit(first row, count, their softmax) for bands of short rows of logits. Each row has become a column there.
template <class Visit>
void for_each_band(const Call& call, const simd::Routines& routines, const float* logits, int64_t rows, int64_t classes,
                   bool log, const Visit& visit) {
  constexpr int64_t kBand = 128;
  call.parallel_each(ceil_div(rows, kBand), row_cycles(kBand * classes), [&](int64_t band, int) {
    alignas(64) float turned[kShortRow * kBand];
    const int64_t first = band * kBand, count = std::min(kBand, rows - first);
    routines.transpose(logits + first * classes, classes, turned, count, count, classes);
    routines.columns.softmax({turned, turned, turned, classes, count, count, log});
    visit(first, count, turned);
  });
}

}  // namespace

Kernel plan_softmax(int64_t outer, int64_t size, bool log, int64_t inner, const std::string& dtype) {
  const simd::Routines& routines = simd::routines();
  const auto on_row = [=, &routines](const float* x, const float*, float* out) {
    const auto [max, sum] = routines.exponentials(x, size, log ? nullptr : out);
    if (log) return routines.shift_and_scale(x, size, max, 1, std::log(sum), out);
    routines.shift_and_scale(out, size, 0, 1 / sum, 0, out);
  };
  return plan_along(FloatFormat(dtype), outer, size, inner, log, /*inputs=*/1, on_row, routines.columns.softmax);
}

Kernel plan_softmax_grad(int64_t outer, int64_t size, bool log, int64_t inner, const std::string& dtype) {
  const simd::Routines& routines = simd::routines();
  const auto on_row = [=, &routines](const float* grad, const float* y, float* out) {
    routines.softmax_grad(grad, y, size, log, out);
  };
  return plan_along(FloatFormat(dtype), outer, size, inner, log, /*inputs=*/2, on_row, routines.columns.softmax_grad);
}

Kernel plan_cross_entropy(int64_t rows, int64_t classes, std::optional<int64_t> ignore_index) {
  Kernel kernel({slot_of<float>({rows, classes}), slot_of<int64_t>({rows})}, {slot_of<float>({rows})});
  kernel.can_fail = true;
  kernel.shared_scratch = slot_of<int64_t>({rows}).bytes;
  kernel.body = [=, &routines = simd::routines()](const Call& call) {
    const int64_t* labels = check_labels(call, 1, rows, classes, ignore_index);
    if (classes <= kShortRow) {
      const auto pick = [&](int64_t first, int64_t count, const float* logs) {
        float* losses = call.at<float>(2) + first;
        for (int64_t i = 0; i < count; ++i) {
          losses[i] = labels[first + i] == kIgnored ? 0 : 0 - logs[labels[first + i] * count + i];
        }
      };
      return for_each_band(call, routines, call.at<const float>(0), rows, classes, /*log=*/true, pick);
    }
    call.parallel_each(rows, row_cycles(classes), [&](int64_t row, int) {
      const float* logits = call.at<const float>(0) + row * classes;
      float& loss = call.at<float>(2)[row];
      if (labels[row] == kIgnored) return void(loss = 0);
      const auto [max, sum] = routines.exponentials(logits, classes, nullptr);
      loss = std::log(sum) - (double{logits[labels[row]]} - max);
    });
  };
  return kernel;
}

Kernel plan_cross_entropy_grad(int64_t rows, int64_t classes, std::optional<int64_t> ignore_index) {
  const Slot logits = slot_of<float>({rows, classes});
  Kernel kernel({slot_of<float>({rows}), logits, slot_of<int64_t>({rows})}, {logits});
  kernel.can_fail = true;
  kernel.shared_scratch = slot_of<int64_t>({rows}).bytes;
  kernel.body = [=, &routines = simd::routines()](const Call& call) {
    const int64_t* labels = check_labels(call, 2, rows, classes, ignore_index);
    if (classes <= kShortRow) {
      const auto scale = [&](int64_t first, int64_t count, float* chances) {
        for (int64_t i = 0; i < count; ++i) {
          if (labels[first + i] != kIgnored) chances[labels[first + i] * count + i] -= 1;
        }
        const float* grads = call.at<const float>(0) + first;
        for (float* line = chances; line < chances + classes * count; line += count) {
          for (int64_t i = 0; i < count; ++i) line[i] *= grads[i];
        }
        float* out = call.at<float>(3) + first * classes;
        routines.transpose(chances, count, out, classes, classes, count);
        for (int64_t i = 0; i < count; ++i) {
          if (labels[first + i] == kIgnored) std::fill_n(out + i * classes, classes, 0.f);
        }
      };
      return for_each_band(call, routines, call.at<const float>(1), rows, classes, /*log=*/false, scale);
    }
    call.parallel_each(rows, row_cycles(classes), [&](int64_t row, int) {
      float* out = call.at<float>(3) + row * classes;
      if (labels[row] == kIgnored) return void(std::fill_n(out, classes, 0.f));
      const float grad = call.at<const float>(0)[row];
      const double sum = routines.exponentials(call.at<const float>(1) + row * classes, classes, out).sum;
      const float at_label = grad * (out[labels[row]] / sum - 1);
      routines.shift_and_scale(out, classes, 0, grad / sum, 0, out);
      out[labels[row]] = at_label;
    });
  };
  return kernel;
}

}  // namespace sporo
