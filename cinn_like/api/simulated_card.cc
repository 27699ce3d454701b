#include "cinn_like/api/simulated_card.h"

#include "runtime/sim/simulator.h"

namespace cinn_like {

absl::StatusOr<std::unique_ptr<Driver>> OpenSimulatedCard(const Gpu& card) {
  return std::make_unique<Simulator>(card);
}

}  // namespace cinn_like
