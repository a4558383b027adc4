// How a kernel that computes in float32 reads and writes its arrays. Halves are converted a piece at a time, in room
// that stays in the cache. float32 is used where it is.
#pragma once

#include "kernels/dtype.h"
#include "runtime/kernel.h"
#include "simd/dispatch.h"

namespace sporo {

// Rows of adjacent items within an array.
struct Piece {
  int64_t first, rows, width, stride;
};

class FloatFormat {
 public:
  static constexpr int64_t kRoom = 4096;  // items of a piece, where a kernel is free to choose

  explicit FloatFormat(const std::string& dtype) : FloatFormat(parse_dtype(dtype)) {}
  explicit FloatFormat(DType type = DType::float32) : type_(type) {
    require(info(type).computed_as == DType::float32, "this kernel takes float32, float16 or bfloat16");
    if (type == DType::float32) return;
    widen_ = simd::routines().conversion(type, DType::float32);
    round_ = simd::routines().conversion(DType::float32, type);
  }

  DType type() const { return type_; }
  bool is_half() const { return widen_; }
  int64_t item_size() const { return is_half() ? 2 : 4; }
  Slot slot(const Ints& shape) const { return slot_of(item_size(), shape); }
  void* at(void* array, int64_t item) const { return static_cast<char*>(array) + item * item_size(); }
  // Of the rows that `read` and `target` give.
  int64_t stride(const Piece& piece) const { return is_half() ? piece.width : piece.stride; }

  // Calls visit(part, its first row) for parts of a piece that each fit in kRoom items, if they need room.
  template <class Visit>
  void for_each_part(const Piece& whole, const Visit& visit) const {
    const int64_t width = is_half() ? std::min(whole.width, kRoom) : whole.width;
    const int64_t height = is_half() ? kRoom / width : whole.rows;
    for (int64_t row = 0; row < whole.rows; row += height) {
      for (int64_t column = 0; column < whole.width; column += width) {
        visit(Piece{whole.first + row * whole.stride + column, std::min(height, whole.rows - row),
                    std::min(width, whole.width - column), whole.stride},
              row);
      }
    }
  }

  const float* read(const void* array, const Piece& piece, float* room) const {
    if (!is_half()) return static_cast<const float*>(array) + piece.first;
    convert(widen_, const_cast<void*>(array), piece, room, /*result=*/1);
    return room;
  }

  simd::Upcoming upcoming(void* array, const Piece& piece) const {
    const int64_t per_float = sizeof(float) / item_size();
    return {static_cast<const float*>(at(array, piece.first)), nullptr, piece.stride / per_float, piece.rows,
            ceil_div(piece.width, per_float)};
  }

  // Where to compute a piece, before `write` is called for it.
  float* target(void* array, const Piece& piece, float* room) const {
    return is_half() ? room : static_cast<float*>(array) + piece.first;
  }

  void write(void* array, const Piece& piece, float* room) const {
    if (is_half()) convert(round_, array, piece, room, /*result=*/0);
  }

  // Writes results that were computed elsewhere, in rows that are `stride` apart.
  void store(void* array, const Piece& piece, float* results, int64_t stride) const {
    for (int64_t row = 0; row < piece.rows; ++row, results += stride) {
      const Piece line{piece.first + row * piece.stride, 1, piece.width, piece.width};
      is_half() ? write(array, line, results) : void(std::copy_n(results, line.width, target(array, line, nullptr)));
    }
  }

  // The same for results that are transposed: `piece.width` rows of `piece.rows`.
  void store_transposed(void* array, const Piece& piece, const float* results, int64_t stride) const {
    const auto transpose = simd::routines().transpose;
    if (!is_half())
      return transpose(results, stride, target(array, piece, nullptr), piece.stride, piece.width, piece.rows);
    constexpr int64_t kHeight = 16, kWidth = kRoom / kHeight;
    alignas(64) float room[kRoom];
    for (int64_t column = 0; column < piece.width; column += kWidth) {
      for (int64_t row = 0; row < piece.rows; row += kHeight) {
        const Piece part{piece.first + row * piece.stride + column, std::min(kHeight, piece.rows - row),
                         std::min(kWidth, piece.width - column), piece.stride};
        transpose(results + column * stride + row, stride, room, part.width, part.width, part.rows);
        write(array, part, room);
      }
    }
  }

 private:
  static void convert(simd::Operation operation, void* array, Piece piece, float* room, int32_t result) {
    if (piece.stride == piece.width) piece.width *= piece.rows, piece.rows = 1;
    const simd::Step step{operation, result, {1 - result}, {1}};
    for (int64_t row = 0; row < piece.rows; ++row) {
      void* const values[] = {static_cast<uint16_t*>(array) + piece.first + row * piece.stride,
                              room + row * piece.width};
      operation(step, values, piece.width);
    }
  }

  DType type_;
  simd::Operation widen_ = nullptr, round_ = nullptr;
};

}  // namespace sporo
