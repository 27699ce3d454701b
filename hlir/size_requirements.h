// Lets a graph be built from shapes that fit at only some sizes, as those of a skip connection do.
//
// In a Builder that has SizeRequirements, an op accepts open extents that it cannot prove equal. It
// records what must hold, and views one operand at the other's extent. Whoever builds such a graph
// must see to it that the requirements are checked before it runs.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "hlir/model_notes.h"
#include "hlir/op.h"

namespace cinn_like {

struct SizeRequirement : SizeCheck {
  // If that is all it asks, the extents that must be equal.
  std::optional<std::pair<Expr, Expr>> equal;
};

// Of two extents that are equal, the one that is simpler to compute.
Expr SimplerExtent(Expr a, Expr b);

// Each Require function returns false, and records nothing, if it can prove that no size fits.
class SizeRequirements {
 public:
  // Without `dimensions_stretch`, a dimension that meets another extent in a broadcast equals it.
  explicit SizeRequirements(bool dimensions_stretch = true)
      : dimensions_stretch_(dimensions_stretch) {}

  // Forgets the requirements, in order to build the same model again. Settled extents stay.
  void Restart();
  // The node that requires things from now on.
  void SetNode(std::string node) { node_ = std::move(node); }

  bool RequireNonNegative(Expr slack) { return Record(slack, std::nullopt); }
  bool RequireEqual(Expr a, Expr b);
  bool RequireSameElements(Shape a, Shape b);
  // That `from` is 1 or `to`.
  bool RequireBroadcast(Expr from, Expr to);
  // Whether RequireBroadcast lets the two differ.
  bool MayStretch(Expr from, Expr to) const;
  // The extent that both broadcast to, which it requires of them.
  std::optional<Expr> Broadcast(Expr a, Expr b);

  // Forgets those from this place in all() on, and returns them.
  std::vector<SizeRequirement> TakeFrom(size_t first);
  void Add(const SizeRequirement& requirement) {
    if (slacks_.insert(requirement.slack).second) all_.push_back(requirement);
  }

  // Each once, in the order in which they came.
  const std::vector<SizeRequirement>& all() const { return all_; }
  // How often a later node has shown which operand of a broadcast has the result's extent. If that
  // has grown, building the model again gives a simpler graph.
  size_t settled_count() const { return settled_.size(); }

 private:
  bool Record(Expr slack, std::optional<std::pair<Expr, Expr>> equal);
  Expr JointExtent(Expr a, Expr b);
  std::optional<Expr> GreaterUnlessEmpty(Expr a, Expr b);
  Shape MembersOf(Expr extent) const;
  bool Covers(Expr joint, Expr part) const;

  const bool dimensions_stretch_;
  std::string node_;
  std::vector<SizeRequirement> all_;
  absl::flat_hash_set<Expr> slacks_;
  // By the extent of a broadcast in which either operand may be the one that stretches: the extents
  // that have gone into it, and the one of them that it has turned out to equal.
  absl::flat_hash_map<Expr, Shape> members_;
  absl::flat_hash_map<Expr, Expr> settled_;
};

}  // namespace cinn_like
