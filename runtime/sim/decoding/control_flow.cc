#include "runtime/sim/decoding/control_flow.h"

#include <algorithm>
#include <utility>

namespace cinn_like::sim {
namespace {

struct Node {
  int begin = 0;
  int end = 0;
  std::vector<int> successors;
  // Only the reachable ones.
  std::vector<int> predecessors;
  // In the order being built.
  int position = -1;
};

std::vector<Node> SplitIntoBlocks(std::vector<Op>& ops) {
  for (Op& op : ops) {
    op.ends_block |= op.diverts;
    for (const int target : op.targets) {
      if (target > 0) ops[target - 1].ends_block = true;
    }
  }
  std::vector<Node> nodes;
  std::vector<int> node_at(ops.size());
  for (int i = 0; i < ops.size(); ++i) {
    if (i == 0 || ops[i - 1].ends_block) nodes.push_back({.begin = i});
    nodes.back().end = i + 1;
    node_at[i] = static_cast<int>(nodes.size()) - 1;
  }
  for (Node& node : nodes) {
    const Op& last = ops[node.end - 1];
    for (const int target : last.targets) node.successors.push_back(node_at[target]);
    if (!last.diverts || last.guard != kNoSlot) node.successors.push_back(node_at[node.end]);
  }
  return nodes;
}

// Also fills in the predecessors.
std::vector<int> ReversePostorder(std::vector<Node>& nodes) {
  std::vector<int> order;
  std::vector<bool> seen(nodes.size());
  std::vector<std::pair<int, size_t>> stack = {{0, 0}};
  seen[0] = true;
  while (!stack.empty()) {
    const auto [node, edge] = stack.back();
    if (edge == nodes[node].successors.size()) {
      order.push_back(node);
      stack.pop_back();
      continue;
    }
    ++stack.back().second;
    const int successor = nodes[node].successors[edge];
    nodes[successor].predecessors.push_back(node);
    if (!seen[successor]) stack.emplace_back(successor, 0);
    seen[successor] = true;
  }
  std::ranges::reverse(order);
  return order;
}

// Moves the body of each loop up against its header, outer loops first.
void GatherLoops(std::vector<Node>& nodes, std::vector<int>& order) {
  for (int i = 0; i < order.size(); ++i) nodes[order[i]].position = i;
  std::vector<int> loop_of(nodes.size(), -1);
  for (int header = 0; header < order.size(); ++header) {
    int last = header;
    for (std::vector<int> pending = nodes[order[header]].predecessors; !pending.empty();) {
      const int node = pending.back();
      pending.pop_back();
      if (nodes[node].position <= header || loop_of[node] == header) continue;
      loop_of[node] = header;
      last = std::max(last, nodes[node].position);
      pending.insert(pending.end(), nodes[node].predecessors.begin(),
                     nodes[node].predecessors.end());
    }
    std::stable_partition(order.begin() + header + 1, order.begin() + last + 1,
                          [&](int node) { return loop_of[node] == header; });
    for (int i = header; i <= last; ++i) nodes[order[i]].position = i;
  }
}

}  // namespace

std::vector<BasicBlock> RankOps(std::vector<Op>& ops) {
  std::vector<Node> nodes = SplitIntoBlocks(ops);
  std::vector<int> order = ReversePostorder(nodes);
  GatherLoops(nodes, order);

  std::vector<BasicBlock> blocks;
  int rank = 0;
  for (const int index : order) {
    const Node& node = nodes[index];
    for (int i = node.begin; i < node.end; ++i) ops[i].rank = rank++;
    BasicBlock& block = blocks.emplace_back(BasicBlock{node.begin, node.end});
    for (const int other : node.predecessors) block.predecessors.push_back(nodes[other].position);
  }
  return blocks;
}

}  // namespace cinn_like::sim
