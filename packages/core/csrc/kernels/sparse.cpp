// Products with a sparse matrix, whose entries are a list of rows, columns and values in any order.
#include <atomic>

#include "kernels/indices.h"
#include "kernels/kernels.h"
#include "simd/dispatch.h"

namespace sporo {
namespace {

constexpr int64_t kBlock = 2048;  // entries that are checked at once, and are then still in the cache

struct Bounds {
  int64_t count, height, depth;

  bool hold(const simd::SparseEntries& entries) const {
    uint64_t outside = 0;  // in its top bit, which lets the loop use vectors on any processor
    for (int64_t i = entries.begin; i < entries.end; ++i) {
      const uint64_t row = entries.rows[i], column = entries.columns[i];
      outside |= row | column | (height - 1 - row) | (depth - 1 - column);
    }
    return !(outside >> 63);
  }

  // Raises the error for the first entry outside the matrix.
  void report(const int64_t* rows, const int64_t* columns) const {
    for (int64_t i = 0; i < count; ++i) {
      if (rows[i] < 0 || rows[i] >= height) outside_range("row", rows[i], 0, height);
      if (columns[i] < 0 || columns[i] >= depth) outside_range("column", columns[i], 0, depth);
    }
  }
};

}  // namespace

// A task owns some rows of the result, and adds their entries in the order of the list.
Kernel plan_sparse_product(int64_t count, int64_t height, int64_t depth, int64_t width, bool are_rows_sorted) {
  const Slot indices = slot_of<int64_t>({count});
  Kernel kernel({indices, indices, slot_of<float>({count}), slot_of<float>({depth, width})},
                {slot_of<float>({height, width})});
  const Bounds bounds{count, height, depth};
  kernel.can_fail = true;
  kernel.body = [=, &routines = simd::routines()](const Call& call) {
    const int64_t *rows = call.at<const int64_t>(0), *columns = call.at<const int64_t>(1);
    std::atomic<bool> are_inside = height > 0;
    const auto fill = [&](int64_t first_row, int64_t end_row) {
      const auto start = [&](int64_t row) { return std::lower_bound(rows, rows + count, row) - rows; };
      const int64_t last = are_rows_sorted && end_row < height ? start(end_row) : count;
      std::fill(call.at<float>(4) + first_row * width, call.at<float>(4) + end_row * width, 0.f);
      for (int64_t begin = are_rows_sorted && first_row ? start(first_row) : 0, end; begin < last; begin = end) {
        // No block divides a run of one row, so the sums do not depend on where the task began.
        for (end = std::min(last, begin + kBlock); end < last && rows[end] == rows[end - 1];) ++end;
        const simd::SparseEntries entries{rows, columns, begin, end, width};
        if (!bounds.hold(entries)) return void(are_inside = false);
        routines.add_sparse_rows(entries, call.at<const float>(2), call.at<const float>(3), first_row, end_row,
                                 call.at<float>(4));
      }
    };
    // With rows in no order, each task must look through the whole list. So there are few, and one if that is the work.
    const int64_t tasks = are_rows_sorted ? height : std::min<int64_t>({height, call.threads, 1 + width / 9});
    const double cycles = (count * (3 + width / 4.0) + height * (width / 8.0)) / std::max<int64_t>(tasks, 1);
    const int64_t each = tasks ? ceil_div(height, tasks) : 0;
    call.parallel_for(tasks, cycles, [&](int64_t begin, int64_t end, int) {
      fill(std::min(height, begin * each), std::min(height, end * each));
    });
    if (!are_inside) bounds.report(rows, columns);
  };
  return kernel;
}

Kernel plan_sampled_product(int64_t count, int64_t height, int64_t depth, int64_t width) {
  const Slot indices = slot_of<int64_t>({count});
  Kernel kernel({indices, indices, slot_of<float>({height, width}), slot_of<float>({depth, width})},
                {slot_of<float>({count})});
  kernel.can_fail = true;
  kernel.body = [=, &routines = simd::routines()](const Call& call) {
    const int64_t *rows = call.at<const int64_t>(0), *columns = call.at<const int64_t>(1);
    const Bounds bounds{count, height, depth};
    std::atomic<bool> are_inside = true;
    call.parallel_for(count, 8 + width / 4.0, [&](int64_t begin, int64_t end, int) {
      const simd::SparseEntries entries{rows, columns, begin, end, width};
      if (!bounds.hold(entries)) return void(are_inside = false);
      routines.sample_products(entries, call.at<const float>(2), call.at<const float>(3), call.at<float>(4));
    });
    if (!are_inside) bounds.report(rows, columns);
  };
  return kernel;
}

}  // namespace sporo
