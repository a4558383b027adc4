// The executor: kernels that run in order over one list of buffers.
#pragma once

#include <memory>

#include "runtime/kernel.h"

namespace sporo {

class Program {
 public:
  struct Place {
    int64_t position, offset;  // in the caller's list, and in bytes
  };
  struct Need {
    Slot slot;
    bool written = false;
  };

  void append(std::shared_ptr<const Kernel> kernel, std::vector<Place> places);

  // What each buffer of the list must offer. The caller checks this once, so the steps check nothing.
  const std::vector<Need>& needs() const { return needs_; }

  // `step` follows the run, so after an exception it names the kernel that threw.
  void run(void* const* buffers, int64_t& step) const;

  // One kernel that runs all the steps, where the list is the inputs, the constants, the outputs and an arena.
  Kernel as_kernel(size_t input_count, const std::vector<const void*>& constants, const Ints& output_sizes) const;

 private:
  struct Step {
    std::shared_ptr<const Kernel> kernel;
    std::vector<Place> places;
  };

  void run_step(const Step& step, void* const* buffers, void** pointers, char* scratch, int threads) const;

  std::vector<Step> steps_;
  std::vector<Need> needs_;
  size_t most_buffers_ = 0;
};

}  // namespace sporo
