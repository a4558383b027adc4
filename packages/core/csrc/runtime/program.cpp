#include "runtime/program.h"

namespace sporo {

void Program::append(std::shared_ptr<const Kernel> kernel, std::vector<Place> places) {
  constexpr int64_t kMaxBuffers = 1 << 24;
  const auto fail = [&](const std::string& problem) {
    refuse("Program: step " + std::to_string(steps_.size()) + " " + problem);
  };
  if (places.size() != kernel->slots.size()) {
    fail("needs " + std::to_string(kernel->slots.size()) + " buffers, not " + std::to_string(places.size()));
  }
  for (size_t i = 0; i < places.size(); ++i) {
    const auto [position, offset] = places[i];
    const Slot& slot = kernel->slots[i];
    if (position < 0 || position >= kMaxBuffers) fail("has the bad position " + std::to_string(position));
    if (offset < 0 || offset > kMaxSize || offset % slot.alignment) {
      fail("has the negative, huge or misaligned offset " + std::to_string(offset));
    }
    needs_.resize(std::max<size_t>(needs_.size(), position + 1));
    needs_[position].slot.include({offset + slot.bytes, slot.alignment});
    needs_[position].written |= i >= kernel->input_count;
  }
  most_buffers_ = std::max(most_buffers_, places.size());
  steps_.push_back({std::move(kernel), std::move(places)});
}

void Program::run(void* const* buffers, int64_t& step) const {
  const int threads = thread_count();
  int64_t scratch_bytes = 0;
  for (const Step& each : steps_) scratch_bytes = std::max(scratch_bytes, each.kernel->scratch_bytes(threads));
  const Scratch scratch(scratch_bytes), table(most_buffers_ * sizeof(void*));
  void** pointers = reinterpret_cast<void**>(table.data());
  for (step = 0; step < static_cast<int64_t>(steps_.size()); ++step) {
    const auto& [kernel, places] = steps_[step];
    for (size_t i = 0; i < places.size(); ++i) {
      pointers[i] = static_cast<char*>(buffers[places[i].position]) + places[i].offset;
    }
    kernel->run(pointers, scratch.data(), threads);
  }
}

}  // namespace sporo
