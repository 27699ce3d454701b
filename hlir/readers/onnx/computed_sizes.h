// Sizes that depend on the elements of tensors. A run reads them from the device, and from there on
// they are open dimensions like any other.
#pragma once

#include "absl/container/flat_hash_map.h"
#include "hlir/control_flow.h"
#include "hlir/readers/onnx/known_values.h"

namespace cinn_like {

// What a computed size may be. A run that computes another fails.
enum class Sign : uint8_t {
  kAny,
  kNotNegative,
  // Also one past the limits, which acts as the limit does: a slice's end, or a count of trips.
  kSaturating,
};

// For a count that has no bound of its own.
Expr AnyCount();

class ComputedSizes {
 public:
  ComputedSizes(Builder& builder, KnownValues& known) : builder_(builder), known_(known) {}

  // The elements of a short list of integers. It reads as little as it can, and each value once: of
  // [n, 4, n + 1] only n, so that what follows from that can be proved.
  Shape Of(Value list, Sign sign);
  // Whether Of would read all of `list` as it is.
  bool IsOpaque(Value list);
  // Whether only a run knows the size.
  bool IsComputed(Expr size) const;
  // The value of an integer scalar that is at most `most`, and not negative.
  Expr Count(Value count, Expr most);

 private:
  // A value that equals a node, and depends on the elements of no tensor.
  struct StandIn {
    Value value;
    // How many symbols the builder had once it was made, and the last of them.
    size_t symbols;
    Expr last;
  };

  Value StandInFor(Value x, Sign sign, int depth);
  std::optional<Value> Recall(NodeId id, bool saturates);
  bool CanFollow(NodeId id);

  Builder& builder_;
  KnownValues& known_;
  // By the node, and whether it saturates.
  absl::flat_hash_map<std::pair<NodeId, bool>, StandIn> stand_ins_;
};

}  // namespace cinn_like
