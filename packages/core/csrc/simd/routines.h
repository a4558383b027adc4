// The inner loops, which are compiled once for each instruction set.
//
// Those objects must share no code, or the linker could hand an AVX-512 copy of a function to any machine. So this
// header holds plain data only, they include no C++ library header, and all else is inside their own namespace.
#pragma once

#include <stdint.h>

#include "simd/attention.h"
#include "simd/columns.h"
#include "simd/narrow.h"
#include "simd/searching.h"
#include "simd/sequences.h"

namespace sporo::simd {

enum class DType : uint8_t {
  boolean,
  int8,
  int16,
  int32,
  int64,
  uint8,
  uint16,
  uint32,
  float16,
  bfloat16,
  float32,
  float64
};

// Element-wise operations may read and write up to the end of a block. A scalar operand is one block of copies.
constexpr int64_t kBlockBytes = 128;

struct Step;
// Computes `count` items. `values` holds the address of each operand. Returns false after a division by zero.
using Operation = bool (*)(const Step& step, void* const* values, int64_t count);

struct Step {
  Operation operation;
  int32_t result, arguments[5];
  uint8_t moves[5];  // 1, or 0 for a scalar
  // An array whose next `count` items the step may fetch into the cache as it works, unless their size is 0.
  uint8_t upcoming_item_size = 0;
  int32_t upcoming = 0;
};

// A step over rows of at least kShortestRowBytes, of which it touches exactly the items. The result is dense. An
// argument that does not move has one item for each row.
struct RowStep;
using RowOperation = void (*)(const RowStep& step, void* const* values, int64_t rows, int64_t length);
constexpr int64_t kShortestRowBytes = 64;

struct RowStep {
  RowOperation operation;
  int32_t result, arguments[5];
  uint8_t moves[5];
  int64_t row_strides[5];
};

struct NamedOperation {
  const char* name;  // null ends a list
  DType type;
  int arity;
  Operation operation;
  RowOperation on_rows = nullptr;
};

enum class Reduction { sum, prod, max, min };
constexpr int64_t kMaxReducedColumns = 1024, kMaxReducedRows = 16384;
constexpr int64_t kNarrowColumns = 64;  // rows of fewer are reduced several at a time, if they touch

// Reduces `size` rows of `columns` items to one row, `repeats` times. The results are dense, and those of a
// single repeat may replace its first row.
struct Columns {
  const void* in;
  void* out;
  int64_t size, columns, row_stride, repeats, repeat_stride;
  int64_t* positions = nullptr;  // of the extremes, laid out like the results. Only a locator writes them
};
using Reducer = void (*)(const Columns&);

// What is summed for each item. A `number` is the item, or zero for a NaN.
enum class Term { square, magnitude, exponential, number };
// Writes the squares or the exponentials of the items less their centres densely to `out`, and up to a vector more. The
// centres are laid out like the results of a reduction.
using TermWriter = void (*)(const Columns&, const void* centres);

// The logarithm of a row's sum of exponentials is max + log(sum).
struct RowExponentials {
  float max;
  double sum;
};

struct Matrix {
  const float* data;
  int64_t row_stride, column_stride;
};

// Rows of adjacent items, to be copied into panels of `width` columns. Each is filled up with zeros to a whole vector.
struct Gather {
  const float* in;
  const int64_t* row_offsets;  // or null for row_stride
  int64_t row_stride, rows, columns;
  float* out;
  int64_t width, panel_stride;
};

// A stretch of the summed axis: where it starts in a row of A, and at which row of B.
struct Segment {
  int64_t a_offset, b_row;
};

// Rows of memory that will be read soon.
struct Upcoming {
  const float* data;
  const int64_t* offsets;  // or null for stride
  int64_t stride, count, length;
};

enum class Activation : uint8_t { none, relu, relu6 };

// result = activation(((sum + bias) - mean) * scale + shift + residual). Null leaves a step out. A result of halves is
// rounded wherever separate kernels would round it: after the bias, the shift and the residual.
struct Epilogue {
  const float *bias, *mean, *scale, *shift;  // one for each column
  const void* residual;                      // of the result's type, and laid out like it
  Activation activation;
  DType type = DType::float32;  // of the result, whose offsets count such items
};

// Sums in memory that go through an epilogue. Row i of the result starts at out + column + offsets[i], or + i * stride.
struct Unfinished {
  const float* sums;
  int64_t sum_stride, rows, columns;
  void* out;
  const int64_t* offsets;
  int64_t stride, column;
};

// C[i][j] (+)= sum over segments s and k < length of A[i][s.a_offset + k * a_step] * B[s.b_row + k][j].
// Every item is one chain of multiply-adds in that order, wherever it falls in a tile.
struct Product {
  int64_t rows, columns;
  const float* a;
  const int64_t* a_rows;  // each row's offset, or null for a_row_stride
  int64_t a_row_stride, a_step;
  const Segment* segments;
  int64_t segment_count, length;  // the length is at least 1
  const float* b;  // panels of Routines::panel_width columns; the last one is readable up to a whole vector
  int64_t b_row_stride, b_panel_stride;
  void* c;
  const int64_t* c_rows;
  int64_t c_row_stride;
  bool accumulate;  // only in float32
  Epilogue epilogue;
  Upcoming upcoming[2];
  const float *row_steps, *column_steps;  // what a unit stands for, where the words hold integers of 16 bits
};

constexpr int64_t kLongestShorts = 512;  // items of a line that may share a step

// Of lines that become integers. Each array has an entry for each line, and is filled up to a whole vector of lines.
struct LineMeasures {
  float* steps;    // what a unit stands for
  float* squares;  // the sum of the items' squares
  float* losses;   // the same for what they would lose by rounding to bfloat16
};

// Rows of A or columns of B that become *words*, the items of the micro-kernel. A word is a float, or two neighbours
// of a line, of which an odd last one is joined with zero. The words are laid out as the items are.
struct LineBlock {
  const void* in;
  DType type;
  int64_t lines, depth;
  bool is_across;  // the lines are adjacent, and not a line's items
  int64_t stride;  // of the other axis
  float* words;
  int64_t word_stride;
  LineMeasures measures;  // only for integers
  float* room;            // likewise: for all the items, up to a whole vector of lines
};

// Null where the processor gains nothing by such words.
struct WordLoops {
  void (*make)(const LineBlock&);
  void (*multiply)(const Product&);
};

// sums[tap.b_row][channel] += the sum over pixels of grad[pixel][channel] * image[pixel][tap.a_offset + channel]
struct TapSums {
  const void *grad, *image;
  DType type;
  const int64_t *grad_rows, *image_rows;
  const Segment* taps;
  int64_t pixels, tap_count, channels;
  float* sums;  // rows of whole vectors
  int64_t sum_stride;
};

constexpr int64_t kGranule = 16;  // channels that stay together in a Winograd plane: one cache line

// One matrix for each point of a Winograd tile. Its columns are stored in granules.
struct Planes {
  float* data;
  int64_t plane_stride, row_stride, granule_stride;
};

// Where a tile's corner would be in an image, and which of its rows and columns are inside.
struct TilePlace {
  int64_t offset;
  int8_t top, bottom, left, right;
};

struct Tiles {
  const TilePlace* places;
  int64_t count, channels, row_step, column_step;
  DType type;  // of the image
};

// The bits of a float without its sign. They order as sizes do, with NaN above infinity.
using Magnitude = int32_t;
constexpr Magnitude kDoubling = 1 << 23, kInfinite = 255 * kDoubling;
constexpr Magnitude kSwamping = 8 * kDoubling;  // a result this far below its tile's terms has lost too many digits
constexpr int64_t kRowClasses = 8;              // of weights, by the remainder of their row

// `output` and the weights work on one panel. Taps are (row, tap, column of the panel).
//
// `output` also gives the swamped pixels of each tile: bit 4 i + j stands for row i and column j. `weight_grad` also
// sums a witness for each filter, (row, column of the panel), which is as large as the terms that cancel in its taps.
struct WinogradTransforms {
  void (*input)(const Tiles&, const void* image, const Planes&);
  void (*output_grad)(const Tiles&, const void* image, const Planes&);
  void (*weights)(const float* taps, int64_t tap_step, int64_t rows, int64_t columns, const Planes&);
  void (*output)(const Planes&, const Tiles&, const Epilogue&, void* image, uint16_t* swamped);
  void (*weight_grad)(const Planes&, int64_t rows, int64_t columns, bool accumulate, float* taps, float* witnesses);
};

// C (+)= A B in each plane. The rows of A are a granule apart, and B and C are one panel.
struct PlaneProducts {
  int64_t planes, rows, columns, depth;
  Planes a, b, c;
  bool accumulate;
  Upcoming upcoming;
};

constexpr int32_t kNoPosition = -1;  // of the maximum of a window that holds only padding

// Pixels along a line whose windows have the same taps. Steps and taps count pixels, and the first tap is 0.
struct PoolLine {
  const void* image;
  void* out;
  DType type;
  int32_t* positions;
  const int64_t* taps;
  int64_t tap_count, channels, first, count, source_step, target_step;
};

constexpr int64_t kMaxNormWidth = 1024;

// Rows of a normalization, with coefficients for each column. `other` is the residual, or null, or else the gradient.
//   forward:  out = activation((x - mean) * scale + shift + residual)
//   backward: out = grad * scale - offset - (x - mean) * slope, with the gradient taken back through the activation
struct NormBlock {
  const void *x, *other;
  void* out;
  DType type;  // of all three. The residual and the activation meet a result that is rounded to it
  int64_t rows, width, stride;
  const float *mean, *scale, *shift, *offset, *slope;
  Activation activation;
  bool is_by_row;  // the coefficients and the sums are those of the rows instead, and the width has no limit
};

// Dense rows of a layer normalization. The forward pass writes the statistics, and the backward pass reads them.
struct NormRows {
  const float *x, *weight;
  float *out, *mean, *variance;
  int64_t rows, width;
  float epsilon;
  bool centres;  // otherwise the mean is taken for zero, as in RMS norm
};

// Copies `rows` of `length` items, in that order unless it transposes. Strides count items.
struct Move {
  const void* in;
  void* out;
  int64_t item_size, rows, length;
  int64_t in_row_stride, in_stride, out_row_stride, out_stride;
  bool transposes;  // `in_row_stride` and `out_stride` are 1
};

// As many lines as a vector has lanes, or fewer. Where one side is real, the other has length / 2 + 1 points.
struct FourierLines {
  struct Side {
    void* numbers;
    int64_t parts, line_stride, point_stride;  // a real side has one part, and the strides count parts
  } in, out;
  int64_t count, length, padded;  // with Bluestein's method, the passes run on more points than a line has
  const int64_t* radices;         // 2, 4 or odd, whose product is `padded`
  const void* roots;              // exp(-2 pi i k / padded), or their conjugates for the inverse
  const void *chirp, *filter;     // Bluestein's factors for each point, and for each frequency of the padded line
  void* scratch;                  // 4 * padded vectors
  void (*transpose)(const float*, int64_t, float*, int64_t, int64_t, int64_t);
};

// Some entries of a sparse matrix, for a product with dense rows of `width` floats.
struct SparseEntries {
  const int64_t *rows, *columns;
  int64_t begin, end, width;
};

struct Routines {
  const char* name;
  int64_t lanes, panel_width;  // floats in a vector, and in a row of the widest tile

  const NamedOperation *arithmetic, *functions, *activations;
  const NamedOperation* fused;  // named by their formula, with _ for each argument; the largest come first
  // Where steps form an update of Adam, makes the first run them all and the others do nothing. No bit changes.
  void (*join_steps)(Step* steps, int64_t count);
  Operation (*conversion)(DType from, DType to);  // null unless it is a single step

  Reducer (*reducer)(Reduction, DType from, DType to);  // these three give null for items that must be widened first
  Reducer (*locator)(Reduction, DType);
  Reducer (*term_reducer)(Term, DType);  // for terms with no centres, other than exponentials
  TermWriter (*term_writer)(Term, DType);

  KeyLoops<uint32_t> narrow_keys;
  KeyLoops<uint64_t> wide_keys;
  void (*sort_few)(uint64_t* entries, int64_t count);  // up to kFewKeys, stably, by their top 32 bits
  DistanceLoops float_distances, double_distances;

  // out[j * out_stride + i] = in[i * in_stride + j], for any 4-byte items. Up to 8 rows, or 4 if that is a vector,
  // are written in the order of j.
  void (*transpose)(const float* in, int64_t in_stride, float* out, int64_t out_stride, int64_t rows, int64_t columns);
  void (*move)(const Move&);
  // Copies a matrix to rows `out_stride` apart, each filled up with zeros to a whole vector.
  void (*pack)(Matrix in, int64_t rows, int64_t columns, float* out, int64_t out_stride);
  void (*gather)(const Gather&);
  void (*multiply)(const Product&);
  // out[i] = the dot product of `vector` and row i of `matrix`.
  void (*dot_rows)(const float* matrix, int64_t row_stride, int64_t rows, const float* vector, int64_t length,
                   float* out);
  // The same where the items are really int32, which the routines above only move. There is no epilogue.
  decltype(multiply) multiply_integers;
  decltype(dot_rows) dot_integer_rows;
  void (*finish)(const Epilogue&, const Unfinished&);
  // Words that are floats; two bfloat16, whose products take subnormal numbers for zero; and two integers of 16 bits.
  WordLoops floats, pairs, shorts;
  // Biased, of the items in some rows that are not zero.
  int (*least_exponent)(const uint16_t* bfloat16s, int64_t stride, int64_t rows, int64_t columns);
  HalfLoops float16_rows, bfloat16_rows;
  QuantizedLoops int8_weights, int4_weights;

  // out[row] += value * dense[column], for the entries whose row is in a range.
  void (*add_sparse_rows)(const SparseEntries&, const float* values, const float* dense, int64_t first_row,
                          int64_t end_row, float* out);
  // out[entry] = the dot product of left[row] and right[column].
  void (*sample_products)(const SparseEntries&, const float* left, const float* right, float* out);

  // C[i][j] = the sum over segments s of A[i][s.a_offset + j] * B[s.b_row][j]. B is one panel, as wide as C.
  void (*correlate_channels)(const Product&, DType of_a);
  void (*sum_taps)(const TapSums&);

  WinogradTransforms winograd_2, winograd_4;
  void (*multiply_planes)(const PlaneProducts&);
  void (*multiply_transposed_planes)(const PlaneProducts&);  // A is one granule wide, and used transposed
  // Raises `peaks`, (class, column of the panel), to the largest weight of each tap and then of each class of rows.
  void (*raise_weight_peaks)(const float* taps, int64_t rows, int64_t columns, Magnitude* peaks);
  // Finds the largest tap or witness of each row and each column of a panel, and counts the swamped taps.
  int64_t (*survey_filters)(const float* taps, const float* witnesses, int64_t rows, int64_t columns,
                            Magnitude* row_peaks, Magnitude* column_peaks);

  // These add to each column's sums, which fill whole vectors: of x - mean and its square, and of grad and
  // grad * (x - mean).
  void (*sum_moments)(const NormBlock&, double* first, double* second);
  void (*sum_gradients)(const NormBlock&, double* first, double* second);
  void (*normalize)(const NormBlock&);
  void (*normalize_grad)(const NormBlock&);
  void (*normalize_rows)(const NormRows&, const float* bias);
  void (*normalize_rows_grad)(const NormRows&, const float* grad, float* weight_sums, float* bias_sums);

  void (*max_pool)(const PoolLine&);
  void (*sum_pool)(const PoolLine&);

  // Also stores exp(row - max), unless `out` is null.
  RowExponentials (*exponentials)(const float* row, int64_t width, float* out);
  // From the gradient of y, the softmax of a row or its logarithm, to that of the row.
  void (*softmax_grad)(const float* grad, const float* y, int64_t width, bool log, float* out);
  // out = (row - first) * scale - second
  void (*shift_and_scale)(const float* row, int64_t width, float first, float scale, float second, float* out);

  ColumnLoops columns;

  void (*step_cell)(Cell, const CellStep&);
  void (*step_cell_grad)(Cell, const CellStepGrad&);

  AttentionLoops attention;

  void (*float_fourier)(const FourierLines&);
  void (*double_fourier)(const FourierLines&);

  // Writes four floats for each counter in [first, first + count).
  void (*philox)(uint64_t seed, uint64_t draw, uint64_t first, int64_t count, float* out);
};

}  // namespace sporo::simd
