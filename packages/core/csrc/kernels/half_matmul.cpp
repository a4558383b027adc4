// Products of float16 or bfloat16 matrices. The larger operand, which is usually a layer's weight, is read once and
// where it lies. Only the smaller one is packed.
#include "kernels/float_format.h"
#include "kernels/panels.h"
#include "runtime/machine.h"

namespace sporo {
namespace {

// The rows of A or the columns of B. Each line has k items, `step` apart.
struct Lines {
  int slot;
  int64_t count, stride, step;
};

struct Range {
  int64_t begin, size;
};

Range part_of(int64_t total, int64_t each, int64_t index) {
  return {index * each, std::min(each, total - index * each)};
}

// What both methods know of the job, and how they store their sums.
class HalfMatmul {
 public:
  HalfMatmul(const Ints& batch, int64_t m, int64_t k, int64_t n, const Ints& a_strides, const Ints& b_strides,
             bool has_bias, const std::string& dtype)
      : format_(dtype),
        is_bfloat16_(dtype == "bfloat16"),
        has_bias_(has_bias),
        b_is_larger_(m < n),
        m_(m),
        k_(k),
        n_(n),
        count_(product(batch)),
        batch_(merge_axes(zip_axes(batch, a_strides, b_strides))) {
    // The stride of an axis of one item is arbitrary. Calling it 1 opens the fast paths.
    const size_t rank = batch.size();
    const Lines a{0, m, m > 1 ? a_strides[rank] : 1, k > 1 ? a_strides[rank + 1] : 1};
    const Lines b{1, n, n > 1 ? b_strides[rank + 1] : 1, k > 1 ? b_strides[rank] : 1};
    large_ = b_is_larger_ ? b : a, small_ = b_is_larger_ ? a : b;
  }

  bool has_few_rows() const {
    const bool fills_vectors = is_along_lines() || (large_.stride == 1 && large_.count >= routines_.lanes);
    return k_ > 0 && small_.count <= std::max<int64_t>(routines_.lanes / 2, 4) && fills_vectors;
  }

 protected:
  bool is_along_lines() const { return large_.step == 1 && k_ >= routines_.lanes; }

  const uint16_t* start_of(const Call& call, const Lines& lines, int64_t item, int64_t line, int64_t k) const {
    const Odometer place(batch_.data(), static_cast<int>(batch_.size()), item);
    const int64_t offset = (lines.slot ? place.target : place.source) + line * lines.stride + k * lines.step;
    return call.at<const uint16_t>(lines.slot) + offset;
  }

  // Copies `depth` items of some lines to rows that are `width` apart.
  void copy(const Lines& lines, const uint16_t* start, int64_t count, int64_t depth, uint16_t* out,
            int64_t width) const {
    routines_.move({start, out, 2, count, depth, lines.stride, lines.step, width, 1, lines.stride == 1 && count > 1});
  }

  // Widens them to dense rows.
  const float* widen(const Lines& lines, const uint16_t* start, int64_t count, int64_t depth, uint16_t* halves,
                     float* out) const {
    if (lines.step == 1) return format_.read(start, {0, count, depth, lines.stride}, out);
    copy(lines, start, count, depth, halves, depth);
    return format_.read(halves, {0, count, depth, depth}, out);
  }

  // `sums` is dense, with a row for each of the large lines or else of the small. `room` is as large.
  void finish(const Call& call, int64_t item, Range large, Range small, bool has_large_rows, float* sums,
              float* room) const {
    const Range rows = b_is_larger_ ? small : large, columns = b_is_larger_ ? large : small;
    if (has_large_rows == b_is_larger_ && small.size > 1) {
      routines_.transpose(sums, rows.size, room, columns.size, columns.size, rows.size);
      std::swap(sums, room);
    }
    if (has_bias_) {
      const float* bias = format_.read(call.at<void>(2), {columns.begin, 1, columns.size, n_}, room);
      for (int64_t row = 0; row < rows.size; ++row) {
        for (int64_t j = 0; j < columns.size; ++j) sums[row * columns.size + j] += bias[j];
      }
    }
    const Piece piece{(item * m_ + rows.begin) * n_ + columns.begin, rows.size, columns.size, n_};
    format_.write(call.at<void>(2 + has_bias_), piece, sums);
  }

  const simd::Routines& routines_ = simd::routines();
  FloatFormat format_;
  bool is_bfloat16_, has_bias_, b_is_larger_;
  int64_t m_, k_, n_, count_;
  std::vector<Axis> batch_;  // the source is A, the target B
  Lines large_, small_;
};

// The speed is that of the memory. The few lines are widened, and the many only in registers.
class WithFewRows : HalfMatmul {
 public:
  WithFewRows(Kernel& kernel, const HalfMatmul& job)
      : HalfMatmul(job),
        depth_(even_part(k_, 4096, 64)),  // which keeps each chain of additions short
        halves_(kernel.thread_scratch, {small_.count, depth_}),
        floats_(kernel.thread_scratch, {small_.count, depth_}),
        sums_(kernel.thread_scratch, {small_.count, std::min(kMostLines, large_.count)}),
        room_(kernel.thread_scratch, {small_.count, std::min(kMostLines, large_.count)}) {}

  void operator()(const Call& call) const {
    // Across the lines, a task's runs of memory are only as long as it is wide.
    const int64_t unit = is_along_lines() ? 16 : round_up(ceil_div(large_.count, call.threads), 32);
    const int64_t units = ceil_div(large_.count, unit);
    const double cycles = std::min(unit, large_.count) * (k_ + 32.0) * (small_.count + 2) / routines_.lanes;
    call.parallel_for(count_ * units, cycles, [&](int64_t begin, int64_t end, int thread) {
      for (int64_t item = begin / units; item * units < end; ++item) {
        const int64_t last = std::min((end - item * units) * unit, large_.count);
        for (int64_t line = std::max<int64_t>(begin - item * units, 0) * unit; line < last; line += kMostLines) {
          run(call, item, {line, std::min(kMostLines, last - line)}, call.local<char>(thread));
        }
      }
    });
  }

 private:
  static constexpr int64_t kMostLines = 2048;

  void run(const Call& call, int64_t item, Range lines, char* scratch) const {
    const simd::HalfLoops& loops = is_bfloat16_ ? routines_.bfloat16_rows : routines_.float16_rows;
    float *sums = sums_.in(scratch), *room = room_.in(scratch);
    for (int64_t k = 0; k < k_; k += depth_) {
      const int64_t depth = std::min(depth_, k_ - k);
      const float* floats = widen(small_, start_of(call, small_, item, 0, k), small_.count, depth, halves_.in(scratch),
                                  floats_.in(scratch));
      (is_along_lines() ? loops.along_lines : loops.across_lines)(
          {floats, start_of(call, large_, item, lines.begin, k), small_.count, lines.size, depth,
           is_along_lines() ? large_.stride : large_.step, k ? room : sums});
      for (int64_t i = 0; k && i < small_.count * lines.size; ++i) sums[i] += room[i];
    }
    finish(call, item, lines, {0, small_.count}, /*has_large_rows=*/false, sums, room);
  }

  int64_t depth_;
  Part<uint16_t> halves_;
  Part<float> floats_, sums_, room_;
};

// The micro-kernel runs on words, each a widened half or a pair of bfloat16. No task depends on the thread count.
class InTiles : HalfMatmul {
 public:
  InTiles(Kernel& kernel, const HalfMatmul& job)
      : HalfMatmul(job),
        per_word_(is_bfloat16_ && routines_.multiply_pairs ? 2 : 1),
        words_(even_part(ceil_div(k_, per_word_), kMaxDepth, 16)),
        stretches_(ceil_div(k_, words_ * per_word_)),
        panels_(routines_, words_ + 1, small_.count),
        group_(even_part(panels_.count, std::clamp<int64_t>(cache_floats() / 2 / panels_.stride(), 1, 16))),
        packed_(kernel.shared_scratch, {count_, stretches_, panels_.count, panels_.stride()}),
        exponents_(kernel.shared_scratch, {count_, stretches_, panels_.count}),
        halves_(kernel.thread_scratch, {std::max(kStrip, panels_.width), words_ * per_word_}),
        floats_(kernel.thread_scratch, {std::max(kStrip, panels_.width), words_}),
        sums_(kernel.thread_scratch, {kStrip, group_ * panels_.width}),
        room_(kernel.thread_scratch, {kStrip, group_ * panels_.width}) {}

  void operator()(const Call& call) const {
    call.parallel_each(count_ * stretches_ * panels_.count, panels_.stride() / 2.0,
                       [&](int64_t task, int thread) { pack(call, task, call.local<char>(thread)); });
    const int64_t groups = ceil_div(panels_.count, group_), strips = ceil_div(large_.count, kStrip);
    const double cycles = product_cycles(routines_, kStrip, stretches_ * words_, group_ * panels_.width);
    call.parallel_each(count_ * groups * strips, cycles, [&](int64_t task, int thread) {
      run(call, task / strips / groups, part_of(large_.count, kStrip, task % strips), task / strips % groups * group_,
          call.local<char>(thread));
    });
  }

 private:
  static constexpr int64_t kStrip = 48;

  // Some lines as the rows of a matrix of words, in whichever order takes least work.
  simd::Matrix as_words(const Lines& lines, const uint16_t* start, int64_t count, int64_t depth, char* scratch) const {
    float* floats = floats_.in(scratch);
    uint16_t* halves = halves_.in(scratch);
    const bool is_across = lines.stride == 1 && lines.step != 1;
    if (per_word_ == 1) {
      if (is_across) return {format_.read(start, {0, depth, count, lines.step}, floats), 1, count};
      return {widen(lines, start, count, depth, halves, floats), depth, 1};
    }
    if (is_across) return routines_.pair_rows(start, lines.step, depth, count, floats), simd::Matrix{floats, 1, count};
    const bool is_paired = lines.step == 1 && (lines.stride | depth | reinterpret_cast<uintptr_t>(start) / 2) % 2 == 0;
    if (is_paired) return {reinterpret_cast<const float*>(start), lines.stride / 2, 1};
    const int64_t width = round_up(depth, 2);
    for (int64_t line = 0; line < count; ++line) halves[line * width + width - 1] = 0;
    copy(lines, start, count, depth, halves, width);
    return {reinterpret_cast<const float*>(halves), width / 2, 1};
  }

  int least_exponent(simd::Matrix words, int64_t rows, int64_t columns) const {
    if (per_word_ == 1) return 0;
    const auto* halves = reinterpret_cast<const uint16_t*>(words.data);
    if (words.column_stride != 1) return routines_.least_exponent(halves, 0, 1, 2 * rows * columns);
    return routines_.least_exponent(halves, 2 * words.row_stride, rows, 2 * columns);
  }

  // No sum of pairs is subnormal if every term is a multiple of 2^-126. A bfloat16 has 7 bits after its point.
  decltype(simd::Routines::multiply) multiply_for(int a, int b) const {
    if (per_word_ == 1) return routines_.multiply;
    return a && b && (a - 127 - 7) + (b - 127 - 7) >= -126 ? routines_.multiply_pairs : routines_.multiply_tiny_pairs;
  }

  void pack(const Call& call, int64_t task, char* scratch) const {
    const int64_t item = task / panels_.count / stretches_;
    const Range lines = part_of(small_.count, panels_.width, task % panels_.count);
    const Range terms = part_of(k_, words_ * per_word_, task / panels_.count % stretches_);
    const uint16_t* start = start_of(call, small_, item, lines.begin, terms.begin);
    const simd::Matrix words = as_words(small_, start, lines.size, terms.size, scratch);
    const int64_t depth = ceil_div(terms.size, per_word_);
    exponents_.in(call.shared_scratch)[task] = least_exponent(words, lines.size, depth);
    routines_.pack({words.data, words.column_stride, words.row_stride}, depth, lines.size,
                   packed_.in(call.shared_scratch) + task * panels_.stride(), panels_.width);
  }

  void run(const Call& call, int64_t item, Range strip, int64_t first_panel, char* scratch) const {
    const Range lines = part_of(small_.count, group_ * panels_.width, first_panel / group_);
    const simd::Segment whole{0, 0};
    simd::Product product{};
    product.segments = &whole, product.segment_count = 1;
    product.rows = strip.size, product.columns = product.c_row_stride = lines.size, product.c = sums_.in(scratch);
    if (!stretches_) std::fill_n(product.c, strip.size * lines.size, 0);
    for (int64_t stretch = 0; stretch < stretches_; ++stretch) {
      const Range terms = part_of(k_, words_ * per_word_, stretch);
      const uint16_t* start = start_of(call, large_, item, strip.begin, terms.begin);
      const simd::Matrix words = as_words(large_, start, strip.size, terms.size, scratch);
      const int64_t panel = (item * stretches_ + stretch) * panels_.count + first_panel;
      product.a = words.data, product.a_row_stride = words.row_stride, product.a_step = words.column_stride;
      product.length = ceil_div(terms.size, per_word_), product.accumulate = stretch > 0;
      panels_.use_in(product, packed_.in(call.shared_scratch) + panel * panels_.stride());
      fetch_next(product, stretch + 1 < stretches_ ? start + terms.size : start - terms.begin + kStrip * large_.stride);
      const int* exponents = exponents_.in(call.shared_scratch) + panel;
      const int least = *std::min_element(exponents, exponents + ceil_div(lines.size, panels_.width));
      multiply_for(least, least_exponent(words, strip.size, product.length))(product);
    }
    finish(call, item, strip, lines, /*has_large_rows=*/true, product.c, room_.in(scratch));
  }

  // The next stretch of the large operand comes into the cache while this one is multiplied.
  void fetch_next(simd::Product& product, const uint16_t* start) const {
    for (int half = 0; half < 2 && large_.step == 1; ++half, start += kStrip / 2 * large_.stride) {
      product.upcoming[half] = {reinterpret_cast<const float*>(start), nullptr, large_.stride / 2, kStrip / 2,
                                words_ * per_word_ / 2};
    }
  }

  int64_t per_word_, words_, stretches_;  // the summed axis is taken in stretches of so many words
  Panels panels_;
  int64_t group_;  // panels that a task takes
  Part<float> packed_;
  Part<int> exponents_;
  Part<uint16_t> halves_;
  Part<float> floats_, sums_, room_;
};

}  // namespace

Kernel plan_half_matmul(const Ints& batch, int64_t m, int64_t k, int64_t n, const Ints& a_strides,
                        const Ints& b_strides, bool has_bias, const std::string& dtype) {
  require(dtype == "float16" || dtype == "bfloat16", "this product takes float16 or bfloat16");
  Kernel kernel({operand_slot<uint16_t>(batch, m, k, a_strides), operand_slot<uint16_t>(batch, k, n, b_strides)},
                {slot_of<uint16_t>({product(batch), m, n})});
  if (has_bias) kernel.add_input(slot_of<uint16_t>({n}));
  if (kernel.has_empty_outputs()) return kernel;
  const HalfMatmul job(batch, m, k, n, a_strides, b_strides, has_bias, dtype);
  if (job.has_few_rows()) {
    kernel.body = WithFewRows(kernel, job);
  } else {
    kernel.body = InTiles(kernel, job);
  }
  return kernel;
}

}  // namespace sporo
