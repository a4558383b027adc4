// The larger operand, which is often a layer's weight, is read once and where it lies. Only the smaller one is packed.
#include "kernels/narrow_matmul.h"

#include <atomic>

#include "kernels/panels.h"
#include "kernels/shorts_errors.h"
#include "runtime/machine.h"

namespace sporo {
namespace {

// The rows of A or the columns of B. Each line has k items, `step` apart.
struct Lines {
  int slot;
  int64_t count, stride, step;
  BlockMaker make_block;
};

Range part_of(int64_t total, int64_t each, int64_t index) {
  return {index * each, std::min(each, total - index * each)};
}

// What both methods know of the job, and how they store their sums.
class NarrowMatmul {
 public:
  NarrowMatmul(const MatmulShape& shape, const Epilogue& epilogue)
      : format_(shape.format),
        epilogue_(epilogue),
        b_is_larger_(shape.m < shape.n),
        m_(shape.m),
        k_(shape.k),
        n_(shape.n),
        count_(product(shape.batch)),
        batch_(merge_axes(zip_axes(shape.batch, shape.a_strides, shape.b_strides))) {
    // The stride of an axis of one item is arbitrary. Calling it 1 opens the fast paths.
    const size_t rank = shape.batch.size();
    const Lines a{0, m_, m_ > 1 ? shape.a_strides[rank] : 1, k_ > 1 ? shape.a_strides[rank + 1] : 1, shape.blocks[0]};
    const Lines b{1, n_, n_ > 1 ? shape.b_strides[rank + 1] : 1, k_ > 1 ? shape.b_strides[rank] : 1, shape.blocks[1]};
    large_ = b_is_larger_ ? b : a, small_ = b_is_larger_ ? a : b;
  }

  bool has_few_rows() const {
    const bool fills_vectors = is_along_lines() || (large_.stride == 1 && large_.count >= routines_.lanes);
    return small_.count <= std::max<int64_t>(routines_.lanes / 2, 4) && fills_vectors;
  }

 protected:
  bool is_along_lines() const { return large_.step == 1 && k_ >= routines_.lanes; }

  void* start_of(const Call& call, const Lines& lines, int64_t item, int64_t line, int64_t k) const {
    const Odometer place(batch_.data(), static_cast<int>(batch_.size()), item);
    const int64_t offset = (lines.slot ? place.target : place.source) + line * lines.stride + k * lines.step;
    return format_.at(call.buffers[lines.slot], offset);
  }

  // Copies `depth` items of some lines to dense rows.
  void copy(const Lines& lines, const void* start, int64_t count, int64_t depth, void* out) const {
    routines_.move({start, out, format_.item_size(), count, depth, lines.stride, lines.step, depth, 1,
                    lines.stride == 1 && count > 1});
  }

  // `sums` is dense, with a row for each of the large lines or else of the small. `room` is as large.
  // Returns the piece of the result that it stored.
  Piece finish(const Call& call, const simd::Epilogue& steps, int64_t item, Range large, Range small,
               bool has_large_rows, float* sums, float* room) const {
    const Range rows = b_is_larger_ ? small : large, columns = b_is_larger_ ? large : small;
    if (has_large_rows == b_is_larger_ && small.size > 1) {
      routines_.transpose(sums, rows.size, room, columns.size, columns.size, rows.size);
      sums = room;
    }
    const Piece piece{(item * m_ + rows.begin) * n_ + columns.begin, rows.size, columns.size, n_};
    epilogue_.finish(call, steps, piece, sums, columns.size);
    return piece;
  }

  const simd::Routines& routines_ = simd::routines();
  FloatFormat format_;
  Epilogue epilogue_;
  bool b_is_larger_;
  int64_t m_, k_, n_, count_;
  std::vector<Axis> batch_;  // the source is A, the target B
  Lines large_, small_;
};

// The speed is that of the memory. The few lines are widened, and the many only in registers.
class WithFewRows : NarrowMatmul {
 public:
  WithFewRows(Kernel& kernel, const NarrowMatmul& job)
      : NarrowMatmul(job),
        depth_(even_part(k_, 4096, 64)),  // which keeps each chain of additions short
        halves_(kernel.thread_scratch, {small_.count, depth_}),
        floats_(kernel.thread_scratch, {small_.count, depth_}),
        sums_(kernel.thread_scratch, {small_.count, std::min(kMostLines, large_.count)}),
        room_(kernel.thread_scratch, {small_.count, std::min(kMostLines, large_.count)}) {}

  void operator()(const Call& call) const {
    const simd::Epilogue steps = epilogue_.prepare(call);
    // Across the lines, a task's runs of memory are only as long as it is wide.
    const int64_t unit = is_along_lines() ? 16 : round_up(ceil_div(large_.count, call.threads), 32);
    const int64_t units = ceil_div(large_.count, unit);
    const double cycles = std::min(unit, large_.count) * (k_ + 32.0) * (small_.count + 2) / routines_.lanes;
    call.parallel_for(count_ * units, cycles, [&](int64_t begin, int64_t end, int thread) {
      for (int64_t item = begin / units; item * units < end; ++item) {
        const int64_t last = std::min((end - item * units) * unit, large_.count);
        for (int64_t line = std::max<int64_t>(begin - item * units, 0) * unit; line < last; line += kMostLines) {
          run(call, steps, item, {line, std::min(kMostLines, last - line)}, call.local<char>(thread));
        }
      }
    });
    epilogue_.sequel().run_on_all(call);
  }

 private:
  static constexpr int64_t kMostLines = 2048;

  // The few lines, as dense rows.
  const float* widen(const void* start, int64_t depth, char* scratch) const {
    if (small_.step == 1) return format_.read(start, {0, small_.count, depth, small_.stride}, floats_.in(scratch));
    copy(small_, start, small_.count, depth, halves_.in(scratch));
    return format_.read(halves_.in(scratch), {0, small_.count, depth, depth}, floats_.in(scratch));
  }

  void run(const Call& call, const simd::Epilogue& steps, int64_t item, Range lines, char* scratch) const {
    const simd::HalfLoops& loops = format_.type() == DType::bfloat16 ? routines_.bfloat16_rows : routines_.float16_rows;
    float *sums = sums_.in(scratch), *room = room_.in(scratch);
    for (int64_t k = 0; k < k_; k += depth_) {
      const int64_t depth = std::min(depth_, k_ - k);
      const float* floats = widen(start_of(call, small_, item, 0, k), depth, scratch);
      const auto* halves = static_cast<const uint16_t*>(start_of(call, large_, item, lines.begin, k));
      (is_along_lines() ? loops.along_lines
                        : loops.across_lines)({floats, halves, small_.count, lines.size, depth,
                                               is_along_lines() ? large_.stride : large_.step, k ? room : sums});
      for (int64_t i = 0; k && i < small_.count * lines.size; ++i) sums[i] += room[i];
    }
    finish(call, steps, item, lines, {0, small_.count}, /*has_large_rows=*/false, sums, room);
  }

  int64_t depth_;
  Part<uint16_t> halves_;
  Part<float> floats_, sums_, room_;
};

enum class Word { floats, pairs, shorts };

int64_t items_in(Word word) { return word == Word::floats ? 1 : 2; }

// The micro-kernel runs on words. A task is a strip of the large lines with a group of the small ones. No task depends
// on the thread count.
//
// A task whose pairs or shorts would be too inexact stores nothing, and sets its mark. Floats then do the marked tasks.
class InTiles : NarrowMatmul {
 public:
  // Reserves the marks. Copies for each kind of word share them.
  InTiles(Kernel& kernel, const NarrowMatmul& job, int64_t per_word) : NarrowMatmul(job) {
    const Panels panels(routines_, std::min(ceil_div(k_, per_word), kMaxDepth), small_.count);
    const int64_t most_panels =
        std::clamp<int64_t>(cache_floats() / 2 / panels.stride(), 2, kLargestGroup / panels.width);
    group_ = panels.width * even_part(panels.count, most_panels);
    groups_ = ceil_div(small_.count, group_), strips_ = ceil_div(large_.count, kStrip);
    marks_ = {kernel.shared_scratch, {count_, groups_, strips_}};
  }

  InTiles with_words(Kernel& kernel, Word word) const {
    InTiles method = *this;
    method.reserve(kernel, word);
    return method;
  }

  bool follows_each_task() const { return epilogue_.sequel().takes_pieces(b_is_larger_ ? strips_ == 1 : groups_ == 1); }

  // Says whether it marked any task.
  bool operator()(const Call& call, bool only_marked) const {
    const simd::Epilogue steps = epilogue_.prepare(call);
    call.parallel_each(count_ * stretches_ * panels_.count, panels_.stride() / 2.0,
                       [&](int64_t task, int thread) { pack(call, task, call.local<char>(thread)); });
    uint8_t* marks = marks_.in(call.shared_scratch);
    std::atomic<bool> has_marks = false;
    const double cycles = product_cycles(routines_, kStrip, ceil_div(k_, per_word_), group_);
    call.parallel_each(count_ * groups_ * strips_, cycles, [&](int64_t task, int thread) {
      if (only_marked && !marks[task]) return;
      const Range group = part_of(small_.count, group_, task / strips_ % groups_);
      marks[task] = !run(call, steps, task / strips_ / groups_, strip_at(task % strips_), group, thread);
      if (marks[task]) has_marks = true;
    });
    return has_marks;
  }

 private:
  static constexpr int64_t kStrip = 48, kLeastStrip = 16, kLargestGroup = 1024;

  // Some lines over one stretch of the summed axis.
  struct Words {
    simd::Matrix matrix;  // a row for each line
    int64_t lines, length;
  };

  void reserve(Kernel& kernel, Word word) {
    word_ = word, per_word_ = items_in(word);
    loops_ = word == Word::floats ? routines_.floats : word == Word::pairs ? routines_.pairs : routines_.shorts;
    depth_ = even_part(k_, word == Word::shorts ? simd::kLongestShorts : kMaxDepth * per_word_, 32);
    stretches_ = ceil_div(k_, depth_);
    panels_ = {routines_, depth_ / per_word_ + 1, small_.count};
    const int64_t lines = std::max(kStrip, panels_.width);
    packed_ = {kernel.shared_scratch, {count_, stretches_, panels_.count, panels_.stride()}};
    for (auto* each : {&copied_, &widened_, &words_}) *each = {kernel.thread_scratch, {lines, depth_}};
    sums_ = {kernel.thread_scratch, {kStrip, group_}}, room_ = {kernel.thread_scratch, {kStrip, group_}};
    if (word == Word::pairs) exponents_ = {kernel.shared_scratch, {count_, stretches_, panels_.count}};
    if (word != Word::shorts) return;
    small_measures_ = {kernel.shared_scratch, {3, count_, stretches_, panels_.count, panels_.width}};
    errors_ = {kernel.thread_scratch, {std::max(kStrip, group_)}};
  }

  // The last strip takes lines from the one before it if need be, since a few sums say little of their row's norm.
  Range strip_at(int64_t index) const {
    const auto begin = [&](int64_t at) {
      return at == strips_ ? large_.count : std::min(at * kStrip, std::max<int64_t>(large_.count - kLeastStrip, 0));
    };
    return {begin(index), begin(index + 1) - begin(index)};
  }

  // In whichever order takes least work. Shorts also fill in `measures`.
  Words as_words(const Call& call, const Lines& lines, int64_t item, Range chosen, Range terms,
                 simd::LineMeasures measures, char* scratch) const {
    const int64_t count = chosen.size, depth = terms.size, length = ceil_div(depth, per_word_);
    const bool is_across = lines.stride == 1 && lines.step != 1;
    const bool is_copied = lines.make_block || (!is_across && lines.step != 1);
    void* start = is_copied ? copied_.in(scratch) : start_of(call, lines, item, chosen.begin, terms.begin);
    const int64_t stride = is_across ? (is_copied ? count : lines.step) : (is_copied ? depth : lines.stride);
    if (lines.make_block) {
      lines.make_block(call.buffers[lines.slot], item, is_across ? terms : chosen, is_across ? chosen : terms, start);
    } else if (is_copied) {
      copy(lines, start_of(call, lines, item, chosen.begin, terms.begin), count, depth, start);
    }
    const bool is_paired = word_ == Word::pairs && format_.type() == DType::bfloat16 && !is_across &&
                           (stride | depth | reinterpret_cast<uintptr_t>(start) / 2) % 2 == 0;
    if (is_paired) return {{static_cast<const float*>(start), stride / 2, 1}, count, length};
    float* words = words_.in(scratch);
    const int64_t width = is_across ? count : length;
    loops_.make({start, format_.type(), count, depth, is_across, stride, words, width, measures, widened_.in(scratch)});
    return {is_across ? simd::Matrix{words, 1, width} : simd::Matrix{words, width, 1}, count, length};
  }

  int least_exponent(const Words& words) const {
    const auto* halves = reinterpret_cast<const uint16_t*>(words.matrix.data);
    if (words.matrix.column_stride != 1) return routines_.least_exponent(halves, 0, 1, 2 * words.lines * words.length);
    return routines_.least_exponent(halves, 2 * words.matrix.row_stride, words.lines, 2 * words.length);
  }

  // Pairs take subnormal numbers for zero. No sum is one if every term is a multiple of 2^-126, and a bfloat16 has 7
  // bits after its point.
  bool may_be_subnormal(const Call& call, const Words& strip, int64_t panel, int64_t columns) const {
    const int* exponents = exponents_.in(call.shared_scratch) + panel;
    const int a = least_exponent(strip), b = *std::min_element(exponents, exponents + ceil_div(columns, panels_.width));
    return !a || !b || (a - 127 - 7) + (b - 127 - 7) < -126;
  }

  // Those of the small lines from a panel on. Only shorts have any.
  simd::LineMeasures small_measures(const Call& call, int64_t panel) const {
    if (word_ != Word::shorts) return {};
    const int64_t lines = count_ * stretches_ * panels_.count * panels_.width;
    float* first = small_measures_.in(call.shared_scratch) + panel * panels_.width;
    return {first, first + lines, first + 2 * lines};
  }

  // The sum of the squares of each row of the result.
  const float* row_squares(const float* sums, int64_t strip, int64_t group, float* squares) const {
    const simd::Reducer sum_squares = routines_.term_reducer(simd::Term::square, DType::float32);
    sum_squares(b_is_larger_ ? simd::Columns{sums, squares, strip, group, group, 1, 0}
                             : simd::Columns{sums, squares, group, 1, 1, strip, group});
    return squares;
  }

  void pack(const Call& call, int64_t panel, char* scratch) const {
    const Range lines = part_of(small_.count, panels_.width, panel % panels_.count);
    const Range terms = part_of(k_, depth_, panel / panels_.count % stretches_);
    const int64_t item = panel / panels_.count / stretches_;
    const Words words = as_words(call, small_, item, lines, terms, small_measures(call, panel), scratch);
    if (word_ == Word::pairs) exponents_.in(call.shared_scratch)[panel] = least_exponent(words);
    routines_.pack({words.matrix.data, words.matrix.column_stride, words.matrix.row_stride}, words.length, lines.size,
                   packed_.in(call.shared_scratch) + panel * panels_.stride(), panels_.width);
  }

  // Says whether it stored its sums.
  bool run(const Call& call, const simd::Epilogue& epilogue, int64_t item, Range strip, Range group, int thread) const {
    char* scratch = call.local<char>(thread);
    const simd::Segment whole{0, 0};
    alignas(64) float steps[kStrip], squares[kStrip], losses[kStrip];
    const simd::LineMeasures measures{steps, squares, losses};
    float *sums = sums_.in(scratch), *room = room_.in(scratch);
    const int64_t checked_rows = word_ != Word::shorts ? 0 : b_is_larger_ ? group.size : strip.size;
    ShortsErrors errors(errors_.in(scratch), checked_rows);
    simd::Product product{};
    product.segments = &whole, product.segment_count = 1;
    product.rows = strip.size, product.columns = product.c_row_stride = group.size, product.c = sums;
    for (int64_t stretch = 0; stretch < stretches_; ++stretch) {
      const Range terms = part_of(k_, depth_, stretch);
      const Words words = as_words(call, large_, item, strip, terms, measures, scratch);
      const int64_t panel = (item * stretches_ + stretch) * panels_.count + group.begin / panels_.width;
      if (word_ == Word::pairs && may_be_subnormal(call, words, panel, group.size)) return false;
      if (word_ == Word::shorts) {
        const MeasuredLines large{strip.size, measures}, small{group.size, small_measures(call, panel)};
        if (!errors.add(b_is_larger_ ? small : large, b_is_larger_ ? large : small, terms.size)) return false;
        product.row_steps = steps, product.column_steps = small.measures.steps;
      }
      product.a = words.matrix.data, product.a_row_stride = words.matrix.row_stride;
      product.a_step = words.matrix.column_stride, product.length = words.length, product.accumulate = stretch > 0;
      panels_.use_in(product, packed_.in(call.shared_scratch) + panel * panels_.stride());
      if (large_.step == 1 && !large_.make_block) fetch_next(call, item, strip, terms, product);
      loops_.multiply(product);
    }
    if (word_ == Word::shorts && !errors.are_small(row_squares(sums, strip.size, group.size, room))) return false;
    const Piece piece = finish(call, epilogue, item, strip, group, /*has_large_rows=*/true, sums, room);
    if (follows_each_task()) epilogue_.sequel().run(call, piece, thread);
    return true;
  }

  // The next stretch of the large operand comes into the cache while this one is multiplied.
  void fetch_next(const Call& call, int64_t item, Range strip, Range terms, simd::Product& product) const {
    const bool is_last = terms.begin + terms.size == k_;
    for (int half = 0; half < 2; ++half) {
      const int64_t line = strip.begin + is_last * kStrip + half * kStrip / 2,
                    k = is_last ? 0 : terms.begin + terms.size;
      const Piece piece{0, kStrip / 2, std::min(depth_, k_), large_.stride};
      product.upcoming[half] = format_.upcoming(start_of(call, large_, item, line, k), piece);
    }
  }

  int64_t group_, groups_, strips_;  // a group has so many lines
  Part<uint8_t> marks_;
  Word word_ = Word::floats;
  simd::WordLoops loops_{};
  int64_t per_word_ = 1, depth_ = 0, stretches_ = 0;  // the summed axis is taken in stretches of so many items
  Panels panels_{routines_, 1, 1};
  Part<float> packed_, small_measures_, copied_, widened_, words_, sums_, room_;
  Part<int> exponents_;
  Part<ShortsErrors::Row> errors_;
};

// Pairs of bfloat16 are exact, so they need no permission. Of coarse words, shorts are the finer.
Word choose_word(DType type, bool is_coarse) {
  const simd::Routines& routines = simd::routines();
  if (type == DType::bfloat16 && routines.pairs.multiply) return Word::pairs;
  return !is_coarse ? Word::floats : routines.shorts.multiply ? Word::shorts : Word::pairs;
}

}  // namespace

bool gains_by_coarseness(int64_t m, int64_t k, int64_t n) {
  const simd::Routines& routines = simd::routines();
  return (routines.shorts.multiply || routines.pairs.multiply) && std::min({m, k, n}) >= 32;
}

std::function<void(const Call&)> narrow_matmul(Kernel& kernel, const MatmulShape& shape, const Epilogue& epilogue,
                                               bool is_coarse) {
  const NarrowMatmul job(shape, epilogue);
  if (job.has_few_rows()) return WithFewRows(kernel, job);
  const Word word = choose_word(shape.format.type(), is_coarse);
  const InTiles tiles(kernel, job, items_in(word));
  Kernel twin = kernel;
  const InTiles first = tiles.with_words(kernel, word), mending = tiles.with_words(twin, Word::floats);
  kernel.share_scratch(twin);
  return [=](const Call& call) {
    if (first(call, /*only_marked=*/false)) mending(call, /*only_marked=*/true);
    if (!first.follows_each_task()) epilogue.sequel().run_on_all(call);
  };
}

}  // namespace sporo
