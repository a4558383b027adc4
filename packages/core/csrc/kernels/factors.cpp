// LU, Cholesky, QR and singular factors of small matrices, and what follows from them, in double precision.
#include <cfloat>
#include <cmath>
#include <numeric>

#include "kernels/kernels.h"

namespace sporo {
namespace {

struct Matrix {
  double* items;
  int64_t rows, columns;

  double* operator[](int64_t row) const { return items + row * columns; }
  double* begin() const { return items; }
  double* end() const { return items + rows * columns; }
  void fill(double value) const { std::fill(begin(), end(), value); }
  void swap_rows(int64_t a, int64_t b) const {
    if (a != b) std::swap_ranges((*this)[a], (*this)[a + 1], (*this)[b]);
  }
  void make_identity() const {
    fill(0);
    for (int64_t i = 0; i < std::min(rows, columns); ++i) (*this)[i][i] = 1;
  }
  bool is_finite() const {
    return std::all_of(begin(), end(), [](double x) { return std::isfinite(x); });
  }
};

inline void add_multiple(double* __restrict to, double factor, const double* __restrict from, int64_t count) {
  for (int64_t i = 0; i < count; ++i) to[i] += factor * from[i];
}

inline double dot(const double* a, const double* b, int64_t count) { return std::inner_product(a, a + count, b, 0.0); }

// Gaussian elimination with row exchanges. It leaves U in the upper triangle of `a` and the negated multipliers below,
// does the same to the rows of `b`, and gives the sign of the permutation.
double eliminate(Matrix a, Matrix b = {}) {
  double sign = 1;
  for (int64_t k = 0; k < a.rows; ++k) {
    int64_t pivot = k;
    for (int64_t i = k + 1; i < a.rows; ++i) {
      if (std::abs(a[i][k]) > std::abs(a[pivot][k]) || std::isnan(a[i][k])) pivot = i;
    }
    if (pivot != k) a.swap_rows(k, pivot), b.swap_rows(k, pivot), sign = -sign;
    for (int64_t i = k + 1; i < a.rows && a[k][k] != 0; ++i) {
      const double factor = a[i][k] = -a[i][k] / a[k][k];
      add_multiple(a[i] + k + 1, factor, a[k] + k + 1, a.rows - k - 1);
      if (factor != 0) add_multiple(b[i], factor, b[k], b.columns);
    }
  }
  return sign;
}

// Whether a pivot is so much smaller than the terms that were subtracted from it that it may be only their rounding.
bool has_doubtful_pivot(Matrix factors) {
  for (int64_t k = 1; k < factors.rows; ++k) {
    double terms = 0;
    for (int64_t j = 0; j < k; ++j) terms += std::abs(factors[k][j] * factors[j][k]);
    if (std::abs(factors[k][k]) < 1e-10 * terms) return true;
  }
  return false;
}

constexpr uint64_t kPrime = 4294967291;

// Of the integer x * 2**1126, for any finite x.
uint64_t residue(double x) {
  int exponent = 0;
  const int64_t digits = std::ldexp(std::frexp(x, &exponent), DBL_MANT_DIG);
  uint64_t result = digits % int64_t{kPrime} + kPrime;
  for (uint64_t power = 2, bits = exponent + 1073; bits; power = power * power % kPrime, bits /= 2) {
    if (bits % 2) result = result % kPrime * power % kPrime;
  }
  return result % kPrime;
}

// By elimination modulo a prime, where nothing is rounded. It overwrites `a`.
bool is_exactly_singular(Matrix a) {
  if (!a.is_finite()) return false;
  for (double& x : a) x = residue(x);
  for (int64_t k = 0; k < a.rows; ++k) {
    int64_t row = k;
    while (row < a.rows && a[row][k] == 0) ++row;
    if (row == a.rows) return true;
    a.swap_rows(k, row);
    for (int64_t i = k + 1; i < a.rows; ++i) {
      const uint64_t pivot = a[k][k], factor = kPrime - a[i][k];
      for (int64_t j = k + 1; j < a.rows; ++j) {
        a[i][j] = (pivot * uint64_t(a[i][j]) % kPrime + factor * uint64_t(a[k][j])) % kPrime;
      }
    }
  }
  return false;
}

// `eliminate`, but it gives 0 where rounding has hidden that the matrix is singular.
double factorize(Matrix a, Matrix spare, Matrix b = {}) {
  std::copy(a.begin(), a.end(), spare.begin());
  const double sign = eliminate(a, b);
  return has_doubtful_pivot(a) && is_exactly_singular(spare) ? 0 : sign;
}

// Solves with one triangle of `a`.
void substitute(Matrix a, Matrix b, Matrix out, bool is_lower) {
  for (int64_t step = 0; step < a.rows; ++step) {
    const int64_t i = is_lower ? step : a.rows - 1 - step, first = is_lower ? 0 : i + 1;
    const double pivot = a[i][i];
    if (pivot == 0) return out.fill(NAN);
    for (int64_t k = first; k < first + step; ++k) {
      if (a[i][k] != 0) add_multiple(b[i], -a[i][k], out[k], b.columns);
    }
    std::transform(b[i], b[i + 1], out[i], [=](double x) { return x / pivot; });
  }
}

void solve(Matrix a, Matrix b, Matrix out, Matrix spare) {
  if (factorize(a, spare, b) == 0) return out.fill(NAN);
  substitute(a, b, out, /*is_lower=*/false);
}

// As fraction * 2**exponent, so that no partial product overflows.
std::pair<double, int> determinant(Matrix a, Matrix spare) {
  double fraction = factorize(a, spare);
  int exponent = 0;
  for (int64_t i = 0; i < a.rows; ++i) {
    int own = 0, carried = 0;
    fraction = std::frexp(fraction * std::frexp(a[i][i], &own), &carried);
    if (std::isfinite(fraction)) exponent += own + carried;
  }
  return {fraction + 0.0, exponent};  // no negative zero
}

// With E a = U, the adjugate of `a` is that of U times E, but for the sign. This is back substitution on E with each
// row multiplied through by the pivots from its own on. It never divides, so a singular matrix is no special case.
void cofactors(Matrix a, Matrix out, Matrix rows) {
  if (!a.is_finite()) return out.fill(NAN);
  const int64_t size = a.rows;
  rows.make_identity();
  double earlier_pivots = eliminate(a, rows), later_pivots = 1;
  for (int64_t i = size; i--;) {
    for (int64_t j = 0; j < size; ++j) rows[i][j] *= later_pivots;
    double between = 1;
    for (int64_t k = i + 1; k < size; between *= a[k][k], ++k) add_multiple(rows[i], -a[i][k] * between, rows[k], size);
    later_pivots *= a[i][i];
  }
  for (int64_t i = 0; i < size; earlier_pivots *= a[i][i], ++i) {
    for (int64_t j = 0; j < size; ++j) out[j][i] = rows[i][j] * earlier_pivots;
  }
}

void cholesky(Matrix a, Matrix out) {
  out.fill(0);
  for (int64_t j = 0; j < a.rows; ++j) {
    for (int64_t i = j; i < a.rows; ++i) {
      const double rest = a[i][j] - dot(out[i], out[j], j);
      if (i == j && !(rest > 0)) return out.fill(NAN);
      out[i][j] = i == j ? std::sqrt(rest) : rest / out[j][j];
    }
  }
}

// Multiplies the columns of `a` from `first` on by I - scale * v v', where v is column k of `vectors`.
void reflect(Matrix a, int64_t first, Matrix vectors, int64_t k, double scale, double* sums) {
  const int64_t count = a.columns - first;
  std::fill_n(sums, count, 0.0);
  for (int64_t i = 0; i < a.rows; ++i) {
    if (vectors[i][k] != 0) add_multiple(sums, vectors[i][k], a[i] + first, count);
  }
  for (int64_t i = 0; i < a.rows; ++i) {
    if (vectors[i][k] != 0) add_multiple(a[i] + first, -scale * vectors[i][k], sums, count);
  }
}

// Householder's method, with LAPACK's signs. It leaves R in the upper triangle of `a`.
void triangulate(Matrix a, Matrix vectors, double* scales, double* sums) {
  vectors.make_identity();
  for (int64_t k = 0; k < vectors.columns; ++k) {
    double largest = 0, squares = 0;
    for (int64_t i = k + 1; i < a.rows; ++i) {
      if (std::abs(a[i][k]) > largest || std::isnan(a[i][k])) largest = std::abs(a[i][k]);
    }
    scales[k] = 0;
    if (largest == 0) continue;
    for (int64_t i = k + 1; i < a.rows; ++i) squares += (a[i][k] / largest) * (a[i][k] / largest);
    const double head = a[k][k], pivot = -std::copysign(std::hypot(head, largest * std::sqrt(squares)), head);
    for (int64_t i = k + 1; i < a.rows; ++i) vectors[i][k] = a[i][k] / (head - pivot);
    scales[k] = (pivot - head) / pivot, a[k][k] = pivot;
    reflect(a, k + 1, vectors, k, scales[k], sums);
  }
}

void multiply_reflections(Matrix vectors, const double* scales, Matrix out, double* sums) {
  out.make_identity();
  for (int64_t k = vectors.columns; k--;) reflect(out, 0, vectors, k, scales[k], sums);
}

void pack_reflections(Matrix a, Matrix packed, Matrix scales, Matrix vectors, Matrix sums) {
  triangulate(a, vectors, scales[0], sums[0]);
  for (int64_t i = 0; i < a.rows; ++i) {
    for (int64_t j = 0; j < a.columns; ++j) packed[i][j] = j < i ? vectors[i][j] : a[i][j];
  }
}

void orthogonalize(Matrix a, Matrix q, Matrix r, Matrix scales, Matrix vectors, Matrix sums) {
  if (!a.is_finite()) return q.fill(NAN), r.fill(NAN);
  triangulate(a, vectors, scales[0], sums[0]);
  multiply_reflections(vectors, scales[0], q, sums[0]);
  for (int64_t i = 0; i < r.rows; ++i) {
    for (int64_t j = 0; j < r.columns; ++j) r[i][j] = j < i ? 0 : a[i][j];
  }
}

// One-sided Jacobi rotations. `lines` starts with the rows or the columns of `a`, whichever are fewer, divided by the
// power of two that is returned. Pairs of them are turned until all are orthogonal, and their lengths are then the
// singular values. Any further columns of `lines` start as an identity matrix, and so record the turns.
double turn_apart(Matrix a, Matrix lines) {
  constexpr int kMostSweeps = 40;
  constexpr double kNegligible = 1e-120;  // a squared length, where the largest is about 1
  const int64_t length = std::max(a.rows, a.columns);
  double largest = DBL_MIN;
  for (const double x : a) largest = std::max(largest, std::abs(x));
  const double unit = std::ldexp(1.0, std::ilogb(largest)), tolerance = length * DBL_EPSILON * DBL_EPSILON;
  for (int64_t i = 0; i < lines.rows; ++i) {
    for (int64_t j = 0; j < length; ++j) lines[i][j] = (a.rows > a.columns ? a[j][i] : a[i][j]) / unit;
    for (int64_t j = length; j < lines.columns; ++j) lines[i][j] = j - length == i;
  }
  bool has_turned = true;
  for (int sweep = 0; has_turned && sweep < kMostSweeps; ++sweep) {
    has_turned = false;
    // Pairs with one sum of numbers share no line, so the processor overlaps their roots and divisions.
    for (int64_t sum = 1; sum < 2 * lines.rows - 2; ++sum) {
      for (int64_t i = std::max<int64_t>(sum - lines.rows + 1, 0); 2 * i < sum; ++i) {
        double* __restrict x = lines[i], * __restrict y = lines[sum - i];
        double xx = 0, yy = 0, xy = 0;
        for (int64_t k = 0; k < length; ++k) xx += x[k] * x[k], yy += y[k] * y[k], xy += x[k] * y[k];
        if (xy * xy <= tolerance * xx * yy || std::min(xx, yy) < kNegligible) continue;
        const double gap = (yy - xx) / 2, tangent = xy / (gap + std::copysign(std::sqrt(gap * gap + xy * xy), gap));
        const double cosine = 1 / std::sqrt(1 + tangent * tangent), sine = cosine * tangent;
        for (int64_t k = 0; k < lines.columns; ++k) {
          const double first = x[k], second = y[k];
          x[k] = cosine * first - sine * second, y[k] = sine * first + cosine * second;
        }
        has_turned = true;
      }
    }
  }
  return unit;
}

// Of a line whose squares may underflow.
double length_of(const double* line, int64_t count) {
  const double squares = dot(line, line, count);
  if (squares > DBL_MIN / DBL_EPSILON) return std::sqrt(squares);
  return std::accumulate(line, line + count, 0.0, [](double total, double x) { return std::hypot(total, x); });
}

void singular_values(Matrix a, Matrix out, Matrix lines) {
  if (!a.is_finite()) return out.fill(NAN);
  const double unit = turn_apart(a, lines);
  for (int64_t i = 0; i < lines.rows; ++i) out[0][i] = unit * length_of(lines[i], lines.columns);
  std::sort(out.begin(), out.end(), std::greater<>());
}

void pseudo_inverse(Matrix a, double atol, double rtol, Matrix out, Matrix lines, Matrix values) {
  if (!a.is_finite()) return out.fill(NAN);
  const int64_t length = lines.columns - lines.rows;
  const double unit = turn_apart(a, lines);
  for (int64_t i = 0; i < lines.rows; ++i) values[0][i] = length_of(lines[i], length);
  const double largest = *std::max_element(values.begin(), values.end());
  out.fill(0);
  for (int64_t i = 0; i < lines.rows; ++i) {
    const double value = values[0][i];
    if (!(value > 0 && value * unit > atol && value > rtol * largest)) continue;
    for (int64_t j = 0; j < length; ++j) lines[i][j] /= value;
    const double *left = lines[i], *right = lines[i] + length;
    if (a.rows <= a.columns) std::swap(left, right);
    for (int64_t row = 0; row < out.rows; ++row) add_multiple(out[row], right[row] / (value * unit), left, out.columns);
  }
}

// What is done for each item of a batch. Its matrices are the inputs, the outputs, and then any to work in.
struct Method {
  size_t inputs, outputs;
  std::vector<Ints> shapes;
  void (*run)(const Matrix*);
};

Method method_of(const std::string& name, int64_t rows, int64_t columns, int64_t count) {
  const int64_t rank = std::min(rows, columns);
  const Ints whole{rows, columns}, square{rows, rows}, one{1, 1}, sides{rows, count}, thin{rows, rank};
  using M = const Matrix*;
  if (name == "solve") return {2, 1, {square, sides, sides, square}, [](M m) { solve(m[0], m[1], m[2], m[3]); }};
  if (name == "lower") return {2, 1, {square, sides, sides}, [](M m) { substitute(m[0], m[1], m[2], true); }};
  if (name == "upper") return {2, 1, {square, sides, sides}, [](M m) { substitute(m[0], m[1], m[2], false); }};
  if (name == "cofactors") return {1, 1, {square, square, square}, [](M m) { cofactors(m[0], m[1], m[2]); }};
  if (name == "cholesky") return {1, 1, {square, square}, [](M m) { cholesky(m[0], m[1]); }};
  if (name == "determinant") {
    const auto run = [](M m) {
      const auto [fraction, exponent] = determinant(m[0], m[2]);
      m[1].fill(std::ldexp(fraction, exponent));
    };
    return {1, 1, {square, one, square}, run};
  }
  if (name == "log_determinant") {
    const auto run = [](M m) {
      const auto [fraction, exponent] = determinant(m[0], m[3]);
      m[1].fill(fraction > 0 ? 1 : fraction < 0 ? -1 : fraction);
      m[2].fill(std::log(std::abs(fraction)) + exponent * M_LN2);
    };
    return {1, 2, {square, one, one, square}, run};
  }
  if (name == "reflections") {
    const auto run = [](M m) { pack_reflections(m[0], m[1], m[2], m[3], m[4]); };
    return {1, 2, {whole, whole, {1, rank}, thin, {1, columns}}, run};
  }
  if (name == "reflected") {
    const auto run = [](M m) { multiply_reflections(m[0], m[1][0], m[2], m[3][0]); };
    return {2, 1, {whole, {1, columns}, sides, {1, count}}, run};
  }
  if (name == "orthogonalize") {
    const auto run = [](M m) { orthogonalize(m[0], m[1], m[2], m[3], m[4], m[5]); };
    return {1, 2, {whole, thin, {rank, columns}, {1, rank}, thin, {1, columns}}, run};
  }
  if (name == "singular_values") {
    return {1, 1, {whole, {1, rank}, {rank, rows + columns - rank}}, [](M m) { singular_values(m[0], m[1], m[2]); }};
  }
  if (name == "truncated") {
    const auto run = [](M m) { pseudo_inverse(m[0], m[1][0][0], m[2][0][0], m[3], m[4], m[5]); };
    return {3, 1, {whole, one, one, {columns, rows}, {rank, rows + columns}, {1, rank}}, run};
  }
  refuse("factors: there is no operation '" + name + "'");
}

template <class T>
Kernel plan_method(const Method& method, int64_t batch, double cycles_each) {
  constexpr size_t kMostMatrices = 6;
  std::vector<Slot> inputs, outputs;
  for (size_t i = 0; i < method.inputs + method.outputs; ++i) {
    (i < method.inputs ? inputs : outputs).push_back(slot_of<T>({batch, method.shapes[i][0], method.shapes[i][1]}));
  }
  Kernel kernel(inputs, outputs);
  std::vector<Part<double>> parts;
  for (const Ints& shape : method.shapes) parts.emplace_back(kernel.thread_scratch, shape);
  if (kernel.has_empty_outputs()) return kernel;
  kernel.body = [=](const Call& call) {
    call.parallel_for(batch, cycles_each, [&](int64_t begin, int64_t end, int thread) {
      Matrix matrices[kMostMatrices];
      for (size_t i = 0; i < parts.size(); ++i) {
        matrices[i] = {parts[i].in(call.local<char>(thread)), method.shapes[i][0], method.shapes[i][1]};
      }
      const auto size = [&](size_t i) { return matrices[i].rows * matrices[i].columns; };
      for (int64_t item = begin; item < end; ++item) {
        for (size_t i = 0; i < method.inputs; ++i) {
          std::copy_n(call.at<const T>(i) + item * size(i), size(i), matrices[i].begin());
        }
        method.run(matrices);
        for (size_t i = method.inputs; i < method.inputs + method.outputs; ++i) {
          std::copy_n(matrices[i].begin(), size(i), call.at<T>(i) + item * size(i));
        }
      }
    });
  };
  return kernel;
}

}  // namespace

Kernel plan_factors(const std::string& operation, const std::string& dtype, int64_t batch, int64_t rows,
                    int64_t columns, int64_t count) {
  require(dtype == "float32" || dtype == "float64", "factors: the dtype must be float32 or float64");
  const double cycles = 1.0 * rows * columns * (10.0 + std::min(rows, columns) + count);
  const auto plan = dtype == "float32" ? plan_method<float> : plan_method<double>;
  return plan(method_of(operation, rows, columns, count), batch, cycles);
}

}  // namespace sporo
