// Pattern kinds: how an op, or a group of ops, maps its operands' elements to its result's.
#pragma once

#include <cstdint>

#include "hlir/graph.h"

namespace cinn_like {

// From the easiest to fuse to the hardest. A group has the hardest kind among its ops.
enum class PatternKind : uint8_t {
  kElementwise,  // Element i from the operands' elements i.
  kBroadcast,    // An operand's element is read for several results.
  kInjective,    // Elements move: transposes, slices, concats, gathers, scatters.
  kReduction,    // Many elements fold into one. Scans and sorts count as such.
  kContraction,  // A reduction whose operands are also reused: dot.
};
inline constexpr int kPatternKinds = 5;

absl::string_view Name(PatternKind kind);
PatternKind KindOf(const Graph& graph, NodeId id);

// All that a condition function knows about one side of a fusion, at the typical sizes.
struct Pattern {
  PatternKind kind = PatternKind::kElementwise;
  // The points that its largest loop nest visits.
  int64_t elements = 1;
  // How many independent rows those points form.
  int64_t rows = 1;
  // The rows for which it takes the maximum and the sum of a softmax together, if it does.
  int64_t softmax_rows = 0;
  // The results of each reduction that its dots run with, if they do.
  int64_t reduced_rows = 0;
  // The most columns that its dots can have.
  int64_t columns = 1;
  // Whether it stores more bytes than it reads.
  bool widens = false;
  // Each of its elements reads a window of an input.
  bool slides = false;
  // Whether it reads what another group's dot stores.
  bool follows_contraction = false;
  // Whether the last bit of one of its dots or reductions can decide anything.
  bool has_sensitive_sum = false;
  // Whether it is a concat of many parts, each of which its reader would have to test for.
  bool has_many_parts = false;
  // Whether no input has a part in it, as in a dequantised weight.
  bool is_weight = false;
};

}  // namespace cinn_like
