#include "kernels/epilogue.h"
#include "kernels/panels.h"
#include "runtime/machine.h"
#include "simd/dispatch.h"

namespace sporo {
namespace {

using simd::kGranule;

struct Range {
  int64_t begin, size;
};

// Part `index` of `parts` nearly equal ones, which are cut at multiples of `unit`.
Range share(int64_t total, int64_t unit, int64_t parts, int64_t index) {
  const int64_t units = ceil_div(total, unit), each = units / parts, extra = units % parts;
  const int64_t begin = (index * each + std::min(index, extra)) * unit;
  return {begin, std::min(total - begin, (each + (index < extra)) * unit)};
}

void sum_integers(const simd::Columns& job) {
  const auto* in = static_cast<const uint32_t*>(job.in);
  auto* out = static_cast<uint32_t*>(job.out);
  std::fill_n(out, job.columns, 0);
  for (int64_t row = 0; row < job.size; ++row) {
    for (int64_t j = 0; j < job.columns; ++j) out[j] += in[row * job.row_stride + j];
  }
}

// A task is one block of one result over one split of k. Splits follow from the shapes alone and blocks do not
// affect the order of any sum, so only the blocks adapt to the thread count.
class Matmul {
 public:
  Matmul(Kernel& kernel, const Ints& batch, int64_t m, int64_t k, int64_t n, const Ints& a_strides,
         const Ints& b_strides, const Epilogue& epilogue, bool has_integers)
      : m_(m),
        k_(k),
        n_(n),
        count_(product(batch)),
        size_(count_ * m * n),
        epilogue_(epilogue),
        has_integers_(has_integers) {
    const size_t rank = batch.size();
    // The stride of an axis of one item is arbitrary. Calling it 1 opens the fast paths.
    a_ = {nullptr, m > 1 ? a_strides[rank] : 1, k > 1 ? a_strides[rank + 1] : 1};
    b_ = {nullptr, k > 1 ? b_strides[rank] : 1, n > 1 ? b_strides[rank + 1] : 1};
    batch_ = merge_axes(zip_axes(batch, a_strides, b_strides));
    absorb_shared_batch();
    if (n_ == 1 && m_ > 1) swap_operands();
    const bool has_dense_sums = a_.column_stride == 1 && b_.row_stride == 1;
    dots_ = m_ <= 3 && k >= 2 * routines_.lanes && has_dense_sums;

    split_depth_ = even_part(k, std::max<int64_t>(size_ <= 8192 ? 1024 : 16384, k / 256 + 1), 16);
    splits_ = ceil_div(k, split_depth_);
    finishes_late_ = splits_ > 1 || dots_ || swapped_;
    if (splits_ > 1) partials_ = {kernel.shared_scratch, {splits_, size_}};

    // A tall A is dear to read again, so a block then takes more of B than the second-level cache holds.
    const bool is_tall = m_ >= 4 * kStripRows;
    const int64_t most_depth = (is_tall ? kMaxDepth * 4 / 3 : kMaxDepth) / (a_.column_stride > 1 ? 2 : 1);
    depth_ = even_part(std::min(k, split_depth_), most_depth, 8);
    const int64_t panel = depth_ * routines_.panel_width;
    most_panels_ = std::min(cache_floats() * (is_tall ? 4 : 1) / 2 / panel, ceil_div(n_, routines_.panel_width));
    piece_ = std::max<int64_t>(cache_floats() / (is_tall ? 4 : 2) / panel, 1) * routines_.panel_width;
    if (dots_) return;
    packed_b_ = {kernel.thread_scratch, {most_panels_, depth_ + 1, routines_.panel_width}};
    packed_a_ = {kernel.thread_scratch, {kStripRows, depth_ + 1}};
  }

  void operator()(const Call& call) const {
    float* out = epilogue_.output(call);
    const simd::Epilogue steps = epilogue_.prepare(call);
    float* results = splits_ > 1 ? partials_.in(call.shared_scratch) : out;
    const double cycles = count_ * product_cycles(routines_, m_ + 4, k_, n_);
    const auto [row_blocks, column_blocks] = choose_blocks(call.threads, cycles);
    const int64_t blocks = row_blocks * column_blocks, tasks = splits_ * count_ * blocks;
    call.parallel_each(
        tasks, cycles / tasks, [&, row_blocks = row_blocks, column_blocks = column_blocks](int64_t task, int thread) {
          const int64_t result = task / blocks, k = result / count_ * split_depth_;
          const Range rows = share(m_, kRowUnit, row_blocks, task % blocks / column_blocks);
          const Range columns = share(n_, routines_.panel_width, column_blocks, task % column_blocks);
          const Odometer item(batch_.data(), static_cast<int>(batch_.size()), result % count_);
          Block block{a_,          b_,        results + (result * m_ + rows.begin) * n_ + columns.begin,
                      {},          rows.size, std::min(split_depth_, k_ - k),
                      columns.size};
          block.a.data =
              call.at<const float>(swapped_) + item.source + rows.begin * a_.row_stride + k * a_.column_stride;
          block.b.data =
              call.at<const float>(!swapped_) + item.target + k * b_.row_stride + columns.begin * b_.column_stride;
          if (!finishes_late_) block.epilogue = moved(steps, columns.begin, block.c - out);
          dots_ ? run_dots(block) : run_tiles(block, call.local<char>(thread));
        });
    if (splits_ > 1 || (finishes_late_ && !epilogue_.is_empty())) finish(call, steps, results, out);
  }

 private:
  static constexpr int64_t kRowUnit = 12;

  struct Block {
    simd::Matrix a, b;
    float* c;
    simd::Epilogue epilogue;
    int64_t rows, depth, columns;
  };

  // Matrices that follow each other and share B are one tall matrix.
  void absorb_shared_batch() {
    const Axis last = batch_.back();
    if (last.target != 0 || (m_ > 1 && last.source != m_ * a_.row_stride)) return;
    if (m_ == 1) a_.row_stride = last.source;
    m_ *= last.size;
    count_ /= last.size;
    batch_.pop_back();
  }

  // A column of results has the same memory as its transpose, and a row fills the vectors.
  void swap_operands() {
    const simd::Matrix a = a_;
    a_ = {nullptr, b_.column_stride, b_.row_stride};
    b_ = {nullptr, a.column_stride, a.row_stride};
    for (Axis& axis : batch_) std::swap(axis.source, axis.target);
    std::swap(m_, n_);
    swapped_ = true;
  }

  // Every block packs its own operands, so blocks are as few as the threads allow.
  std::pair<int64_t, int64_t> choose_blocks(int threads, double cycles) const {
    constexpr double kCyclesPerBlock = 200e3, kFewestCycles = 6e3;
    const int64_t panels = ceil_div(n_, routines_.panel_width), strips = ceil_div(m_, kRowUnit);
    const int64_t rounds = static_cast<int64_t>(std::clamp(cycles / kCyclesPerBlock / threads, 1.0, 4.0));
    const int64_t wanted =
        threads == 1 ? 1 : static_cast<int64_t>(std::min<double>(rounds * threads, cycles / kFewestCycles));
    const double aspect = a_.column_stride > 1 ? 2
                          : piece_ < most_panels_ * routines_.panel_width
                              ? 1
                              : 0.25;  // transposing an operand again is the dearest
    int64_t rows = 1, columns = ceil_div(panels, most_panels_);
    for (;;) {
      const int64_t tasks = splits_ * count_ * rows * columns;
      const bool even = tasks % threads == 0 || wanted < threads || tasks >= 4 * threads;
      if ((tasks >= wanted && even) || (rows == strips && columns == panels)) return {rows, columns};
      const bool cut_columns = rows == strips || (columns < panels && n_ / columns >= aspect * (m_ / rows));
      ++(cut_columns ? columns : rows);
    }
  }

  void run_dots(const Block& block) const {
    const auto dot_rows = has_integers_ ? routines_.dot_integer_rows : routines_.dot_rows;
    for (int64_t i = 0; i < block.rows; ++i) {
      dot_rows(block.b.data, block.b.column_stride, block.columns, block.a.data + i * block.a.row_stride, block.depth,
               block.c + i * n_);
    }
  }

  void run_tiles(const Block& block, char* scratch) const {
    const simd::Matrix &a = block.a, &b = block.b;
    // A copy pays only if it is read several times.
    const bool packs_a = a.column_stride > 1 && a.row_stride == 1 && block.columns > 2 * routines_.panel_width;
    const bool packs_b = b.column_stride != 1 || block.columns % routines_.lanes || block.rows > kRowUnit;
    const simd::Segment whole{0, 0};
    simd::Product product{};
    product.segments = &whole, product.segment_count = 1, product.c_row_stride = n_;
    product.a_row_stride = a.row_stride, product.a_step = packs_a ? kGranule : a.column_stride;
    for (int64_t k = 0; k < block.depth; k += depth_) {
      const int64_t depth = product.length = std::min(depth_, block.depth - k);
      product.accumulate = k > 0, product.epilogue = k + depth == block.depth ? block.epilogue : simd::Epilogue{};
      product.b = b.data + k * b.row_stride;
      product.b_row_stride = b.row_stride, product.b_panel_stride = routines_.panel_width;
      if (packs_b) {
        const Panels panels(routines_, depth | 1, block.columns);
        panels.pack(routines_, {product.b, b.row_stride, b.column_stride}, depth, block.columns, packed_b_.in(scratch));
        panels.use_in(product, packed_b_.in(scratch));
      }
      const int64_t strip = packs_a ? kStripRows : even_part(block.rows, kStripRows, 6);
      for (int64_t row = 0; row < block.rows; row += strip) {
        product.rows = std::min(strip, block.rows - row);
        product.a = a.data + row * a.row_stride + k * a.column_stride;
        if (packs_a) {
          routines_.gather({product.a, nullptr, a.column_stride, depth, product.rows, packed_a_.in(scratch), kGranule,
                            (depth | 1) * kGranule});
          product.a = packed_a_.in(scratch);
        }
        run_strip(product, block, row, packs_a);
      }
    }
  }

  // A strip of A stays in the second-level cache while the pieces of B pass through it.
  void run_strip(const simd::Product& strip, const Block& block, int64_t first_row, bool in_granules) const {
    simd::Product product = strip;
    for (int64_t column = 0; column < block.columns; column += piece_) {
      product.columns = std::min(piece_, block.columns - column);
      product.b = strip.b + column / routines_.panel_width * strip.b_panel_stride;
      for (int64_t row = 0; row < strip.rows; row += product.rows) {
        const int64_t item = (first_row + row) * n_ + column;
        product.rows = in_granules ? std::min(kGranule, strip.rows - row) : strip.rows;
        product.a = strip.a + row * (strip.length | 1);
        product.c = block.c + item, product.epilogue = moved(strip.epilogue, column, item);
        (has_integers_ ? routines_.multiply_integers : routines_.multiply)(product);
      }
    }
  }

  // Adds up the splits, and applies the epilogue if the tiles could not.
  void finish(const Call& call, const simd::Epilogue& steps, const float* results, float* out) const {
    constexpr int64_t kWidth = 256;
    const simd::Reducer sum = has_integers_
                                  ? sum_integers
                                  : routines_.reducer(simd::Reduction::sum, simd::DType::float32, simd::DType::float32);
    call.parallel_each(ceil_div(size_, kWidth), kWidth * (splits_ + 4) / 4.0, [&](int64_t strip, int) {
      const int64_t begin = strip * kWidth, end = std::min(size_, begin + kWidth);
      if (splits_ > 1) sum({results + begin, out + begin, splits_, end - begin, size_, 1, 0});
      if (!epilogue_.is_empty()) epilogue_.apply(call, steps, begin, end);
    });
  }

  const simd::Routines& routines_ = simd::routines();
  int64_t m_, k_, n_, count_, size_;
  Epilogue epilogue_;
  bool has_integers_, swapped_ = false, dots_, finishes_late_;
  simd::Matrix a_, b_;
  std::vector<Axis> batch_;  // the source is A, the target B
  int64_t splits_, split_depth_, depth_, most_panels_, piece_;
  Part<float> partials_, packed_a_, packed_b_;
};

}  // namespace

Kernel plan_matmul(const Ints& batch, int64_t m, int64_t k, int64_t n, const Ints& a_strides, const Ints& b_strides,
                   const EpilogueSteps& steps, const std::string& dtype) {
  const bool has_integers = is_integer_product(dtype, steps);
  Kernel kernel({operand_slot<float>(batch, m, k, a_strides), operand_slot<float>(batch, k, n, b_strides)},
                {slot_of<float>({product(batch), m, n})});
  const Epilogue epilogue(kernel, steps, n);
  if (kernel.has_empty_outputs()) return kernel;
  if (k == 0) {
    kernel.body = epilogue.of_zeros(product(batch) * m);
  } else {
    kernel.body = Matmul(kernel, batch, m, k, n, a_strides, b_strides, epilogue, has_integers);
  }
  return kernel;
}

}  // namespace sporo
