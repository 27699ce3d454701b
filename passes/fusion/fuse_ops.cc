#include <algorithm>
#include <tuple>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "passes/analysis/dot_traits.h"
#include "passes/fusion/plan.h"
#include "passes/graph/find_attention.h"
#include "passes/graph/weights.h"

namespace cinn_like {
namespace {

// Where a node is read. Two uses with the same `path` are in one group and at one position, so a
// node whose uses all agree adds a single term there.
struct Use {
  static constexpr int kNone = -1;
  static constexpr int kSeveral = -2;

  int path = kNone;
  int group = 0;
  // The reading op, with the views on the way to it.
  Pattern reader;
  // Whether anything but maps and reshapes lies between here and what the group stores.
  bool is_moved = false;

  void Join(const Use& other) {
    if (path == kNone) *this = other;
    if (path != other.path) path = kSeveral;
  }
};

Pattern PatternOf(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  const int64_t elements = Typical(WrittenType(graph, id).elements());
  Pattern pattern{KindOf(graph, id), elements, elements};
  if (IsReduction(node)) pattern.elements = TypicalElements(graph[node.operands[0]]);
  return pattern;
}

// At least the terms, and the operands, that a node adds to a group.
int WeightOf(const Graph& graph, const Node& node) {
  int weight = 1;
  for (NodeId operand : node.operands) {
    weight += node.Is<op::Concat>() ? 6 : 1;
    for (; IsView(graph[operand]); ++weight) {
      operand = graph[operand].operands[0];
    }
  }
  return weight;
}

// For each node, whether it narrows a dot's wide sum, once that has had its scale and bias. If a
// reader absorbed it, the dot would have to store twice as many bytes.
std::vector<bool> EndsOfWideSums(const Graph& graph) {
  std::vector<bool> wide(graph.size());
  std::vector<bool> ends(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    const bool follows = (node.Is<op::Map>() || IsView(node)) &&
                         std::ranges::any_of(node.operands, [&](NodeId x) { return wide[x]; });
    wide[id] = node.Is<op::Dot>() ? node.As<op::Dot>()->sum == op::Dot::kWide
                                  : follows && node.type.dtype == kF32;
    ends[id] = follows && IsNarrowFloat(node.type.dtype);
  }
  return ends;
}

class OpFusion {
 public:
  OpFusion(const Graph& graph, const Policy& policy)
      : graph_(graph),
        policy_(policy),
        ends_wide_sum_(EndsOfWideSums(graph)),
        is_weight_(FromConstants(graph)),
        uses_(graph.size()) {
    for (const Output& output : graph.outputs())
      uses_[StorageOf(graph, output.node)].path = Use::kSeveral;
    for (NodeId id = graph.size(); id-- > 0;) Visit(id);
  }

  std::vector<GroupRequest> Groups() && {
    std::vector<GroupRequest> groups;
    for (GroupRequest& request : requests_) {
      std::ranges::reverse(request.members);
      std::ranges::reverse(request.stores);
      if (IsRefused(request)) {
        // Merging joins as many of them again as one index can reach.
        for (NodeId member : std::exchange(request.members, request.stores)) {
          if (!std::ranges::binary_search(request.stores, member))
            groups.push_back({.members = {member}, .stores = {member}});
        }
      }
      groups.push_back(std::move(request));
    }
    std::ranges::sort(groups, {}, [](const GroupRequest& request) { return request.stores[0]; });
    return groups;
  }

 private:
  // The weights keep a group within all its limits but that on its indices, and a softmax is only
  // taken for that of an attention.
  bool IsRefused(const GroupRequest& request) const {
    if (request.members == request.stores) return false;
    const OrRefusal<Group> made = MakeGroup(graph_, request);
    const auto* group = std::get_if<Group>(&made);
    return group == nullptr || (group->dot && WhyNotTiled(graph_, *group));
  }

  // A softmax moves into its dot as a whole, if nothing else reads any of it.
  void InlineSoftmax(NodeId dot, int group) {
    const std::optional<FoundSoftmax> softmax = SoftmaxBefore(graph_, dot);
    const auto is_kept = [&](NodeId id) { return policy_.restraints.kept.contains(id); };
    if (!softmax || !softmax->is_private || std::ranges::any_of(softmax->nodes, is_kept) ||
        !FusesSoftmax(graph_[dot].type.shape.back().range().max, policy_))
      return;
    for (NodeId id : softmax->nodes) inlined_[id] = group;
    uses_[softmax->scores].path = Use::kSeveral;
    for (NodeId mask : softmax->masks) uses_[mask].path = Use::kSeveral;
  }

  void Visit(NodeId id) {
    const Node& node = graph_[id];
    Use use = uses_[id];
    if (const auto found = inlined_.find(id); found != inlined_.end()) {
      if (IsComputed(node)) requests_[found->second].members.push_back(id);
      return;
    }
    if (use.path == Use::kNone || node.operands.empty() || LiesInInput(node)) return;
    Pattern pattern = PatternOf(graph_, id);
    pattern.is_weight = is_weight_[id];
    pattern.has_many_parts =
        use.is_moved && node.Is<op::Concat>() && node.operands.size() > kMostTestedParts;
    if (IsComputed(node)) {
      const int weight = WeightOf(graph_, node);
      if (use.path == Use::kSeveral || policy_.restraints.kept.contains(id) || ends_wide_sum_[id] ||
          IsOnlyStored(node) || weights_[use.group] + weight >= kMaxOperands ||
          !Propose(Relation::kVertical, pattern, use.reader, policy_).Has(Placement::kInline)) {
        use = StartGroup(id);
      }
      requests_[use.group].members.push_back(id);
      weights_[use.group] += weight;
      use.reader = pattern;
      InlineSoftmax(id, use.group);
    } else {
      use.reader.kind = std::max(use.reader.kind, pattern.kind);
      use.reader.elements = std::max(use.reader.elements, pattern.elements);
    }
    use.is_moved |= pattern.kind != PatternKind::kElementwise;
    const bool same_position = node.Is<op::Map>() || node.Is<op::Reshape>() ||
                               node.Is<op::Words>() || node.Is<op::Reduce>() ||
                               OrderedAxis(node) >= 0;
    for (NodeId operand : node.operands) {
      if (use.path != Use::kSeveral && !same_position) use.path = paths_++;
      uses_[operand].Join(use);
    }
    // A scatter is a store into what is already in memory.
    if (node.Is<op::Scatter>()) uses_[node.operands[0]].path = Use::kSeveral;
    // A selection's row must fit on chip, so only a back end can say what else it has room for.
    if (node.Is<op::WeightedSelect>()) {
      for (NodeId operand : node.operands) uses_[operand].path = Use::kSeveral;
    }
  }

  Use StartGroup(NodeId root) {
    const Node& node = graph_[root];
    const auto* reduce = node.As<op::Reduce>();
    Use use{.path = paths_++, .group = static_cast<int>(requests_.size())};
    if (reduce != nullptr) {
      // The fields of one reduction are one stage.
      use = reductions_.try_emplace({node.operands[0], reduce->combiner, reduce->axes}, use)
                .first->second;
    }
    if (use.group == requests_.size()) {
      requests_.emplace_back();
      weights_.push_back(0);
    }
    requests_[use.group].stores.push_back(root);
    return use;
  }

  const Graph& graph_;
  const Policy& policy_;
  const std::vector<bool> ends_wide_sum_;
  const std::vector<bool> is_weight_;
  std::vector<Use> uses_;
  std::vector<GroupRequest> requests_;
  std::vector<int> weights_;
  absl::flat_hash_map<std::tuple<NodeId, Combiner, std::vector<int>>, Use> reductions_;
  // The group of each node that is part of an inlined softmax.
  absl::flat_hash_map<NodeId, int> inlined_;
  int paths_ = 0;
};

}  // namespace

std::vector<GroupRequest> FuseOps(const Graph& graph, const Policy& policy) {
  return OpFusion(graph, policy).Groups();
}

}  // namespace cinn_like
