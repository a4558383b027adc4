#include "simd/vector.h"

#define SPORO_QUOTE(name) #name
#define SPORO_NAME(name) SPORO_QUOTE(name)

namespace sporo::simd::SPORO_ISA {

Routines collect() {
  Routines routines{};
  routines.name = SPORO_NAME(SPORO_ISA);
  routines.lanes = kLanes;
  routines.panel_width = kPanelWidth;
  add_activations(routines);
  add_arithmetic(routines);
  add_attention(routines);
  add_columns(routines);
  add_conversions(routines);
  add_depthwise(routines);
  add_distances(routines);
  add_epilogue(routines);
  add_fourier(routines);
  add_functions(routines);
  add_half_products(routines);
  add_normalization(routines);
  add_ordering(routines);
  add_packing(routines);
  add_pooling(routines);
  add_products(routines);
  add_quantized(routines);
  add_random(routines);
  add_recurrent(routines);
  add_reductions(routines);
  add_sparse(routines);
  add_winograd(routines);
  add_words(routines);
  return routines;
}

}  // namespace sporo::simd::SPORO_ISA
