#include "runtime/kernel.h"

namespace sporo {

Slot slot_of(int64_t item_size, const Ints& shape) {
  const int64_t count = product(shape);
  if (item_size > kMaxSize / std::max<int64_t>(count, 1))
    refuse("the sizes " + to_text(shape) + " are too large for an array");
  return {count * item_size, count ? std::min<int64_t>(item_size & -item_size, 8) : 1};
}

Kernel::Kernel(const std::vector<Slot>& inputs, const std::vector<Slot>& outputs)
    : slots(inputs), input_count(inputs.size()) {
  slots.insert(slots.end(), outputs.begin(), outputs.end());
}

size_t Kernel::add_input(Slot slot) {
  slots.insert(slots.begin() + input_count, slot);
  return input_count++;
}

bool Kernel::has_empty_outputs() const {
  return std::all_of(slots.begin() + input_count, slots.end(), [](const Slot& slot) { return slot.bytes == 0; });
}

}  // namespace sporo
