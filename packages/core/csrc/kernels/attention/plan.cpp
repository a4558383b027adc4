// Checks the shapes of an attention, and chooses its pass.
#include "kernels/attention/attention.h"

namespace sporo {
namespace {

void check(const AttentionShape& shape, size_t strides, size_t wanted) {
  const auto& [batch, group, queries, keys, width, value_width] = shape;
  require(product({product(batch), queries, keys}) > 0 && width > 0 && value_width > 0 && group > 0,
          "attention: every size must be positive");
  require(std::max({queries, keys, group}) < INT32_MAX, "attention: a sequence must be shorter than 2^31");
  require((batch.empty() ? 1 : batch.back()) % group == 0, "attention: the heads must divide into groups");
  require(strides == wanted, "attention: the query, key, value, mask, output and any gradient need strides");
}

}  // namespace

Kernel plan_attention(const AttentionShape& shape, const std::vector<Ints>& strides, const AttentionOptions& options,
                      const AttentionStorage& storage) {
  check(shape, strides.size(), 5);
  const attention::Attention heads(shape, strides, options, storage);
  return heads.has_few_queries() ? attention::plan_few_queries(heads) : attention::plan_forward(heads);
}

Kernel plan_attention_grad(const AttentionShape& shape, const std::vector<Ints>& strides,
                           const AttentionOptions& options, const AttentionStorage& storage) {
  check(shape, strides.size(), 6);
  return attention::plan_backward({shape, strides, options, storage}, strides[5]);
}

}  // namespace sporo
