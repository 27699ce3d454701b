// What the shared code asks of the simulator and the compiler, which the runtime library lacks.
#include "cinn_like/api/simulated_card.h"
#include "cinn_like/compile.h"

namespace cinn_like {

absl::StatusOr<std::unique_ptr<Driver>> OpenSimulatedCard(const Gpu& /*card*/) {
  return absl::UnimplementedError("the runtime library has no simulator: link libcinn_like.so");
}

std::vector<absl::string_view> FusionRules() { return {}; }
std::vector<absl::string_view> OptionalPasses() { return {}; }

}  // namespace cinn_like
