// Multiplies bfloat16 pairs with the NEON loops, and compares with sums in double. Exits with 77 if it lacks BFDOT.
#include <cmath>
#include <cstdio>
#include <random>
#include <vector>

#include "simd/vector.h"

using namespace sporo::simd;

// To the nearest, by another way than the engine's.
double as_bfloat16(float x) {
  int exponent;
  const double fraction = std::frexp(x, &exponent);
  return std::ldexp(std::nearbyint(fraction * 256), exponent - 8);
}

int main() {
  Routines routines{};
  neon::add_products(routines), neon::add_words(routines);
  if (!routines.pairs.multiply) return 77;
  std::mt19937 random(0);
  std::normal_distribution<float> normal;
  for (int trial = 0; trial < 200; ++trial) {
    const int64_t m = 1 + random() % 20, k = 1 + random() % 70, n = 1 + random() % 40, length = (k + 1) / 2;
    std::vector<float> a(m * k), b(k * n), a_words(m * length), b_words(length * 48), c(m * n);
    for (float& x : a) x = normal(random);
    for (float& x : b) x = normal(random);
    routines.pairs.make({a.data(), DType::float32, m, k, false, k, a_words.data(), length, nullptr, nullptr, nullptr});
    routines.pairs.make({b.data(), DType::float32, n, k, true, n, b_words.data(), 48, nullptr, nullptr, nullptr});
    const Segment whole{0, 0};
    Product product{};
    product.rows = m, product.columns = product.c_row_stride = n, product.c = c.data();
    product.a = a_words.data(), product.a_row_stride = product.length = length, product.a_step = 1;
    product.b = b_words.data(), product.b_row_stride = 48, product.b_panel_stride = neon::kPanelWidth;
    product.segments = &whole, product.segment_count = 1;
    routines.pairs.multiply(product);
    for (int64_t i = 0; i < m * n; ++i) {
      double sum = 0;
      for (int64_t j = 0; j < k; ++j) sum += as_bfloat16(a[i / n * k + j]) * as_bfloat16(b[j * n + i % n]);
      if (!(std::abs(c[i] - sum) <= 3e-5)) return std::printf("%g should be %g\n", c[i], sum), 1;
    }
  }
}
