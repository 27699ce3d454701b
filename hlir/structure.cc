#include "hlir/structure.h"

#include <algorithm>
#include <deque>
#include <map>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "hlir/expr_sizes.h"
#include "hlir/resize.h"

namespace cinn_like {
namespace {

// The stretch of a block before one of its steps, or after the last.
struct Stretch {
  // The one before the step whose body this is in, if any.
  Stretch* outer = nullptr;
  int depth = 0;
  int index = 0;
  bool is_in_loop = false;
  // The nodes from this one on were made within that loop, and it may make no trip.
  NodeId first_conditional = 0;
  // What it must leave in memory, with the values' names.
  std::map<NodeId, std::string> stored;
};

// Whether a node of constants costs its reader nothing: it is folded, or is arithmetic on
// positions.
bool IsLight(const Graph& graph, const Node& node) {
  constexpr int64_t kMostFoldedElements = 4096;
  if (node.Is<op::Map>() || node.Is<op::Gather>() || node.Is<op::Concat>())
    return StaticShape(node.type.shape) || !IsFloat(node.type.dtype);
  return IsView(node) || std::ranges::all_of(node.operands, [&](NodeId x) {
           return ProvablyAtMost(graph[x].type.elements(), kMostFoldedElements);
         });
}

// By an index, or by open sizes that turn out not to fit.
bool MayFail(const Graph& graph, const Node& node) {
  const auto* gather = node.As<op::Gather>();
  return (gather != nullptr && !gather->clamps) ||
         (!node.Is<op::Parameter>() && !StaticShape(node.type.shape)) ||
         std::ranges::any_of(node.operands,
                             [&](NodeId x) { return !StaticShape(graph[x].type.shape); });
}

class Splitter {
 public:
  explicit Splitter(const Graph& graph)
      : graph_(graph),
        homes_(graph.size()),
        depths_(graph.size()),
        is_free_(graph.size()),
        last_risks_(graph.size(), -1) {
    for (NodeId id : graph.inputs()) parameters_[graph[id].As<op::Parameter>()->name] = id;
    for (const auto& [name, id] : graph.outputs()) outputs_[name] = id;
  }

  Block Split() {
    Block root = *graph_.notes().structure;
    for (NodeId id : PublicInputs(graph_))
      root.parameters.push_back(graph_[id].As<op::Parameter>()->name);
    for (const Output& output : PublicOutputs(graph_)) root.results.push_back(output.name);
    root.checks = graph_.notes().checks;
    Survey(root, {});
    FindDepths();
    Place();
    for (auto& [name, stretch] : reads_) *name = Stored(outputs_.at(*name), stretch);
    // What a later stretch reads of an earlier one adds to that one's stores.
    for (size_t i = stretches_.size(); i-- > 0;) parts_[&stretches_[i]] = Extract(stretches_[i]);
    Weave(root);
    return root;
  }

 private:
  void Define(const std::vector<std::string>& values, const std::vector<SizeBinding>& bindings,
              int depth) {
    for (const std::string& value : values) depths_[parameters_.at(value)] = depth;
    for (const SizeBinding& binding : bindings) symbol_depths_[binding.symbol.atom()] = depth;
  }

  void Read(std::vector<std::string>& values, Stretch* stretch) {
    for (std::string& value : values) {
      const NodeId id = outputs_.at(value);
      homes_[id] = Common(homes_[id], stretch);
      reads_.emplace_back(&value, stretch);
    }
  }

  // Numbers the stretches in the order in which they are written.
  void Survey(Block& block, Stretch next) {
    Define(block.parameters, block.bindings, next.depth);
    for (Step& step : block.steps) {
      Stretch* const before = Begin(block, next);
      Read(step.operands, before);
      for (Block& body : step.bodies)
        Survey(body, {before, next.depth + 1, 0, step.kind == Step::kLoop, FirstConditional(step)});
      Define(step.results, step.bindings, next.depth);
      ++next.index;
    }
    Read(block.results, Begin(block, next));
  }

  NodeId FirstConditional(const Step& step) const {
    const bool runs = !step.has_condition && step.trips && ProvablyLess(0, *step.trips);
    return step.kind != Step::kLoop || runs ? graph_.size()
                                            : parameters_.at(step.bodies[0].parameters[0]);
  }

  Stretch* Begin(const Block& block, const Stretch& stretch) {
    Stretch* const added = &stretches_.emplace_back(stretch);
    blocks_[added] = &block;
    return of_block_[&block].emplace_back(added);
  }

  // The latest stretch that every way to either of these passes.
  Stretch* Common(Stretch* a, Stretch* b) const {
    if (a == nullptr) return b;
    while (blocks_.at(a) != blocks_.at(b)) {
      if (a->depth < b->depth) std::swap(a, b);
      a = a->outer;
    }
    return a->index <= b->index ? a : b;
  }

  // The deepest block that has a part in each node.
  void FindDepths() {
    std::vector<bool> from_constants(graph_.size());
    for (NodeId id = 0; id < graph_.size(); ++id) {
      Node node = graph_[id];
      ForEachSize(node.op, [&](Expr size) {
        for (const Atom* symbol : SymbolsOf(size))
          depths_[id] = std::max(depths_[id], symbol_depths_[symbol]);
      });
      from_constants[id] = !node.Is<op::Parameter>() && IsLight(graph_, node);
      if (MayFail(graph_, node)) last_risks_[id] = id;
      for (NodeId x : node.operands) {
        depths_[id] = std::max(depths_[id], depths_[x]);
        last_risks_[id] = std::max(last_risks_[id], last_risks_[x]);
        from_constants[id] = from_constants[id] && from_constants[x];
      }
      is_free_[id] = from_constants[id] || IsView(node);
    }
  }

  void Place() {
    for (NodeId id = graph_.size(); id-- > 0;) {
      Stretch*& home = homes_[id];
      if (home == nullptr) continue;
      for (Stretch* within = home; !is_free_[id] && within != nullptr; within = within->outer) {
        const NodeId first =
            within->is_in_loop ? parameters_.at(blocks_.at(within)->parameters[0]) : 0;
        const bool is_harmless =
            within == home && within->is_in_loop && last_risks_[id] < within->first_conditional;
        if (depths_[id] < within->depth && (id < first || is_harmless)) home = within->outer;
      }
      for (NodeId x : graph_[id].operands) homes_[x] = Common(homes_[x], home);
    }
  }

  // The name of a value that holds the node by the end of `reader`.
  std::string Stored(NodeId id, Stretch* reader) {
    const Node& node = graph_[id];
    if (const auto* parameter = node.As<op::Parameter>()) return parameter->name;
    if (IsView(node) && node.type == graph_[node.operands[0]].type && KeepsOrder(graph_, node))
      return Stored(node.operands[0], reader);
    std::string& name = (is_free_[id] ? reader : homes_[id])->stored[id];
    if (name.empty()) name = InnerName(--last_name_);
    return name;
  }

  Step Extract(Stretch& stretch) {
    Step part{Step::kCompute};
    const auto is_loaded = [&](NodeId id) {
      return graph_[id].Is<op::Parameter>() || (!is_free_[id] && homes_[id] != &stretch);
    };
    std::map<NodeId, NodeId> copies;
    std::vector<NodeId> pending;
    for (const auto& [id, name] : stretch.stored) pending.push_back(id);
    while (!pending.empty()) {
      const NodeId id = pending.back();
      pending.pop_back();
      if (copies.emplace(id, 0).second && !is_loaded(id))
        pending.insert(pending.end(), graph_[id].operands.begin(), graph_[id].operands.end());
    }
    const auto label = [&](NodeId id, size_t number) {
      return absl::StrCat(graph_[id].name, "#", number);
    };
    for (auto& [id, copy] : copies) {
      Node node = graph_[id];
      if (is_loaded(id)) {
        const std::string& value = part.operands.emplace_back(Stored(id, &stretch));
        node.op =
            op::Parameter{IsInnerName(value) ? label(id, part.operands.size()) : value, node.type};
        node.operands.clear();
      }
      for (NodeId& operand : node.operands) operand = copies.at(operand);
      copy = part.graph.Append(std::move(node));
    }
    for (const auto& [id, name] : stretch.stored) {
      part.results.push_back(name);
      part.types.push_back(graph_[id].type);
      part.graph.AddOutput(label(id, part.operands.size() + part.results.size()), copies.at(id));
    }
    return part;
  }

  // Puts the parts between the steps, and each check where its symbols first have values.
  void Weave(Block& block) {
    std::vector<std::vector<SizeCheck>> checks(block.steps.size() + 1);
    absl::flat_hash_map<const Atom*, size_t> known_from;
    for (size_t i = 0; i < block.steps.size(); ++i) {
      for (const SizeBinding& binding : block.steps[i].bindings)
        known_from[binding.symbol.atom()] = i + 1;
    }
    for (SizeCheck& check : std::exchange(block.checks, {})) {
      size_t from = 0;
      for (const Atom* symbol : SymbolsOf(check.slack)) from = std::max(from, known_from[symbol]);
      checks[from].push_back(std::move(check));
    }
    std::vector<Step> steps;
    for (size_t i = 0; i < checks.size(); ++i) {
      if (!checks[i].empty()) steps.push_back({.kind = Step::kCheck, .checks = checks[i]});
      Step& part = parts_.at(of_block_.at(&block)[i]);
      if (!part.results.empty()) steps.push_back(std::move(part));
      if (i == block.steps.size()) break;
      for (Block& body : block.steps[i].bodies) Weave(body);
      steps.push_back(std::move(block.steps[i]));
    }
    block.steps = std::move(steps);
  }

  const Graph& graph_;
  absl::flat_hash_map<std::string, NodeId> parameters_;
  absl::flat_hash_map<std::string, NodeId> outputs_;
  std::deque<Stretch> stretches_;
  absl::flat_hash_map<const Stretch*, const Block*> blocks_;
  absl::flat_hash_map<const Block*, std::vector<Stretch*>> of_block_;
  // Each name of a value that a step reads or a block gives, and the stretch before that.
  std::vector<std::pair<std::string*, Stretch*>> reads_;
  absl::flat_hash_map<const Stretch*, Step> parts_;
  absl::flat_hash_map<const Atom*, int> symbol_depths_;
  int64_t last_name_ = 0;

  // By node. A free one is computed again wherever it is read.
  std::vector<Stretch*> homes_;
  std::vector<int> depths_;
  std::vector<bool> is_free_;
  // The last of the nodes that it is made from, itself included, that may fail a run.
  std::vector<NodeId> last_risks_;
};

}  // namespace

void ForEachSize(Block& block, absl::FunctionRef<void(Expr&)> visit) {
  for (SizeBinding& binding : block.bindings) visit(binding.symbol);
  for (SizeCheck& check : block.checks) visit(check.slack);
  for (Step& step : block.steps) {
    for (SizeBinding& binding : step.bindings) visit(binding.symbol);
    for (Type& type : step.types) std::ranges::for_each(type.shape, visit);
    if (step.trips) visit(*step.trips);
    for (Block& body : step.bodies) ForEachSize(body, visit);
  }
}

std::vector<NodeId> PublicInputs(const Graph& graph) {
  std::vector<NodeId> inputs = graph.inputs();
  std::erase_if(inputs,
                [&](NodeId id) { return IsInnerName(graph[id].As<op::Parameter>()->name); });
  return inputs;
}

std::vector<Output> PublicOutputs(const Graph& graph) {
  std::vector<Output> outputs = graph.outputs();
  std::erase_if(outputs, [](const Output& output) { return IsInnerName(output.name); });
  return outputs;
}

Graph WithoutInnerValues(const Graph& graph) {
  Graph kept;
  std::vector<std::optional<NodeId>> copies(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    Node node = graph[id];
    bool is_inner = node.Is<op::Parameter>() && IsInnerName(node.As<op::Parameter>()->name);
    for (NodeId& operand : node.operands) {
      is_inner |= !copies[operand];
      operand = copies[operand].value_or(0);
    }
    if (!is_inner) copies[id] = kept.Append(std::move(node));
  }
  for (const auto& [name, id] : PublicOutputs(graph)) kept.AddOutput(name, *copies[id]);
  return kept;
}

Block SplitAtSteps(const Graph& graph) { return Splitter(graph).Split(); }

}  // namespace cinn_like
