// A check that stays in a Program.
#include <cstring>

#include "kernels/kernels.h"

namespace sporo {

Kernel plan_require(int64_t count, const std::string& message) {
  Kernel kernel({slot_of<uint8_t>({count})}, {slot_of<uint8_t>({count})});
  kernel.can_fail = true;
  if (kernel.has_empty_outputs()) return kernel;
  kernel.body = [=](const Call& call) {
    if (std::memchr(call.at<const char>(0), 0, count)) refuse(message);
    std::memset(call.at<char>(1), 1, count);
  };
  return kernel;
}

}  // namespace sporo
