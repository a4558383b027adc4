#include "kernels/epilogue.h"
#include "kernels/narrow_matmul.h"
#include "kernels/panels.h"
#include "kernels/partial_sums.h"
#include "runtime/machine.h"
#include "simd/dispatch.h"

namespace sporo {
namespace {

using simd::kGranule;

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
  Matmul(Kernel& kernel, const MatmulShape& shape, const Epilogue& epilogue, bool has_integers, bool sums_rows)
      : m_(shape.m),
        k_(shape.k),
        n_(shape.n),
        count_(product(shape.batch)),
        size_(count_ * m_ * n_),
        epilogue_(epilogue),
        has_integers_(has_integers),
        sums_rows_(sums_rows) {
    const auto& [format, batch, m, k, n, a_strides, b_strides, blocks] = shape;
    const size_t rank = batch.size();
    // The stride of an axis of one item is arbitrary. Calling it 1 opens the fast paths.
    a_ = {nullptr, m > 1 ? a_strides[rank] : 1, k > 1 ? a_strides[rank + 1] : 1};
    b_ = {nullptr, k > 1 ? b_strides[rank] : 1, n > 1 ? b_strides[rank + 1] : 1};
    batch_ = merge_axes(zip_axes(batch, a_strides, b_strides));
    absorb_shared_batch();
    if (n_ == 1 && m_ > 1 && !sums_rows) swap_operands();
    const bool has_dense_sums = a_.column_stride == 1 && b_.row_stride == 1;
    dots_ = m_ <= 3 && k >= 2 * routines_.lanes && has_dense_sums && !sums_rows;

    split_depth_ = even_part(k, std::max<int64_t>(size_ <= 8192 ? 1024 : 16384, k / 256 + 1), 16);
    splits_ = ceil_div(k, split_depth_);
    finishes_late_ = splits_ > 1 || dots_ || swapped_;
    if (splits_ > 1) partials_ = {kernel.shared_scratch, {splits_, size_}};
    if (sums_rows) row_sums_ = {kernel.shared_scratch, {splits_, m_}}, row_sums_slot_ = kernel.slots.size() - 1;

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
    auto* out = static_cast<float*>(epilogue_.output(call));
    const simd::Epilogue steps = epilogue_.prepare(call);
    float* results = splits_ > 1 ? partials_.in(call.shared_scratch) : out;
    const double cycles = count_ * product_cycles(routines_, m_ + 4, k_, n_);
    const auto [row_blocks, column_blocks] = choose_blocks(call.threads, cycles);
    const int64_t blocks = row_blocks * column_blocks, tasks = splits_ * count_ * blocks;
    const bool follows_blocks = !finishes_late_ && epilogue_.sequel().takes_pieces(column_blocks == 1);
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
          if (sums_rows_ && columns.begin == 0)
            block.row_sums = row_sums_.in(call.shared_scratch) + result * m_ + rows.begin;
          if (dots_) return run_dots(block);
          run_tiles(block, call.local<char>(thread), [&](int64_t row, int64_t height) {
            if (follows_blocks)
              epilogue_.sequel().run(call, {block.c - out + row * n_, height, block.columns, n_}, thread);
          });
        });
    if (splits_ > 1 || (finishes_late_ && !epilogue_.is_empty())) finish(call, steps, results, out);
    if (!follows_blocks) epilogue_.sequel().run_on_all(call);
    if (!sums_rows_) return;
    add_up(call, routines_, row_sums_.in(call.shared_scratch), splits_, m_);
    std::copy_n(row_sums_.in(call.shared_scratch), m_, call.at<float>(row_sums_slot_));
  }

 private:
  static constexpr int64_t kRowUnit = 12;

  struct Block {
    simd::Matrix a, b;
    float* c;
    simd::Epilogue epilogue;
    int64_t rows, depth, columns;
    float* row_sums = nullptr;  // of A, if this block gives them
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

  // Calls finished(first row, rows) for each strip that it has stored.
  template <class Finished>
  void run_tiles(const Block& block, char* scratch, const Finished& finished) const {
    const simd::Matrix &a = block.a, &b = block.b;
    // A copy pays only if it is read several times.
    const bool packs_a =
        block.row_sums || (a.column_stride > 1 && a.row_stride == 1 && block.columns > 2 * routines_.panel_width);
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
          // The hardware cannot foresee the next strip, whose pieces are a whole row of memory apart.
          const bool is_last = row + strip >= block.rows;
          const float* next = is_last ? a.data + (k + depth) * a.column_stride : product.a + strip;
          product.upcoming[0] = {next, nullptr, a.column_stride, depth, strip};
          product.a = packed_a_.in(scratch);
        }
        if (block.row_sums) add_row_sums(product, block.row_sums + row);
        run_strip(product, block, row, packs_a);
        if (k + depth == block.depth) finished(row, product.rows);
      }
    }
  }

  // Of a strip of A that is packed in granules.
  void add_row_sums(const simd::Product& strip, float* totals) const {
    const simd::Reducer sum = routines_.reducer(simd::Reduction::sum, DType::float32, DType::float32);
    for (int64_t row = 0; row < strip.rows; row += kGranule) {
      const int64_t count = std::min(kGranule, strip.rows - row);
      float sums[kGranule];
      sum({strip.a + row * (strip.length | 1), sums, strip.length, count, kGranule, 1, 0});
      for (int64_t i = 0; i < count; ++i) totals[row + i] = strip.accumulate ? totals[row + i] + sums[i] : sums[i];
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
        if (in_granules) {  // each granule fetches its share of the next strip, once
          simd::Upcoming& share = product.upcoming[0] = strip.upcoming[0];
          share.data += row, share.length = kGranule, share.count *= column == 0;
        }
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
      if (!epilogue_.is_empty()) epilogue_.finish_in_place(call, steps, begin, end);
    });
  }

  const simd::Routines& routines_ = simd::routines();
  int64_t m_, k_, n_, count_, size_;
  Epilogue epilogue_;
  bool has_integers_, sums_rows_, swapped_ = false, dots_, finishes_late_;
  simd::Matrix a_, b_;
  std::vector<Axis> batch_;  // the source is A, the target B
  int64_t splits_, split_depth_, depth_, most_panels_, piece_;
  Part<float> partials_, packed_a_, packed_b_, row_sums_;
  size_t row_sums_slot_ = 0;
};

Slot operand_slot(const FloatFormat& format, Ints batch, int64_t rows, int64_t columns, const Ints& strides) {
  batch.insert(batch.end(), {rows, columns});
  return format.slot({span_of(batch, strides)});
}

}  // namespace

Kernel plan_matmul(const Ints& batch, int64_t m, int64_t k, int64_t n, const Ints& a_strides, const Ints& b_strides,
                   const EpilogueSteps& steps, const std::string& dtype, bool is_coarse,
                   const std::optional<SequelStep>& sequel, bool sums_rows_of_a) {
  const FloatFormat format = factor_format(dtype, steps);
  const bool has_integers = dtype == "int32";
  Kernel kernel({operand_slot(format, batch, m, k, a_strides), operand_slot(format, batch, k, n, b_strides)},
                {format.slot({product(batch), m, n})});
  Epilogue epilogue(kernel, steps, n, format);
  require(!sequel || !has_integers, "a product of int32 takes no sequel");
  if (sequel) epilogue.follow_with(kernel, *sequel, product({product(batch), m}));
  if (sums_rows_of_a) {
    require(
        dtype == "float32" && !is_coarse && batch.empty() && std::min({m, k, n}) > 0 && (m == 1 || a_strides[0] == 1),
        "only an exact float32 product of two matrices with items can sum the rows of A, which must be transposed");
    kernel.slots.push_back(slot_of<float>({m}));
  }
  if (kernel.has_empty_outputs()) return kernel;
  const MatmulShape shape{format, batch, m, k, n, a_strides, b_strides};
  is_coarse = is_coarse && !has_integers && gains_by_coarseness(m, k, n);
  if (k == 0) {
    kernel.body = epilogue.of_zeros(product(batch) * m);
  } else if (format.is_half() || is_coarse) {
    kernel.body = narrow_matmul(kernel, shape, epilogue, is_coarse);
  } else {
    kernel.body = Matmul(kernel, shape, epilogue, has_integers, sums_rows_of_a);
  }
  return kernel;
}

}  // namespace sporo
