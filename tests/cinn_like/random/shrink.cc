#include "tests/cinn_like/random/shrink.h"

#include <algorithm>
#include <cmath>
#include <optional>

namespace cinn_like::random {
namespace {

// What `outputs` need of `whole`, with the node `cut`, if any, as the input `name`.
Graph Part(const Graph& whole, const std::vector<Output>& outputs, NodeId cut = -1,
           const std::string& name = "") {
  std::vector<bool> needed(whole.size());
  for (const Output& output : outputs) needed[output.node] = true;
  for (NodeId id = whole.size(); id-- > 0;) {
    if (!needed[id] || id == cut) continue;
    for (NodeId operand : whole[id].operands) needed[operand] = true;
  }
  Graph part;
  std::vector<NodeId> copies(whole.size());
  for (NodeId id = 0; id < whole.size(); ++id) {
    if (!needed[id]) continue;
    std::vector<NodeId> operands = whole[id].operands;
    for (NodeId& operand : operands) operand = copies[operand];
    copies[id] = id == cut ? part.Add(op::Parameter{name, whole[id].type}, {}, name).value()
                           : part.Add(whole[id].op, operands, whole[id].name).value();
  }
  for (const Output& output : outputs) part.AddOutput(output.name, copies[output.node]);
  return part;
}

Case With(const Graph& graph, Case old) {
  for (Run& run : old.runs) {
    std::erase_if(run.inputs, [&](const NamedTensor& input) {
      return std::ranges::none_of(graph.inputs(), [&](NodeId id) {
        return graph[id].As<op::Parameter>()->name == input.name;
      });
    });
  }
  return {graph, std::move(old.runs), old.numerics};
}

// The node's value in each run, if every plan must agree on it.
std::optional<std::vector<Tensor>> WholeValues(const Case& given, NodeId id) {
  const Graph graph = Part(given.graph, {{"value", id}});
  const auto is_fraction = [](double x) { return std::isfinite(x) && x != std::floor(x); };
  std::vector<Tensor> values;
  for (const Run& run : given.runs) {
    const absl::StatusOr<NamedTensors> answer = AnswerTo(run, graph, given.numerics);
    if (!answer.ok() || std::ranges::any_of(answer->front().tensor.ToDoubles(), is_fraction))
      return std::nullopt;
    values.push_back(answer->front().tensor);
  }
  return values;
}

class Shrinker {
 public:
  Shrinker(Case failing, const std::function<bool(const Case&)>& still_fails)
      : best_(std::move(failing)), still_fails_(still_fails) {}

  Case Run() && {
    DropRuns();
    FixSizes();
    DropOutputs();
    while (EndEarly() || StartLate()) DropOutputs();
    return std::move(best_);
  }

 private:
  bool Offer(Case smaller) {
    if (!still_fails_(smaller)) return false;
    best_ = std::move(smaller);
    return true;
  }

  void DropRuns() {
    for (int64_t i = std::ssize(best_.runs); i-- > 0 && best_.runs.size() > 1;) {
      Case smaller = best_;
      smaller.runs.erase(smaller.runs.begin() + i);
      Offer(std::move(smaller));
    }
  }

  void FixSizes() {
    if (best_.runs.size() > 1 || best_.runs[0].sizes.empty()) return;
    if (const absl::StatusOr<Graph> fixed = AtSizesOf(best_.runs[0], best_.graph); fixed.ok())
      Offer({*fixed, {{{}, best_.runs[0].inputs}}, best_.numerics});
  }

  void DropOutputs() {
    for (int64_t i = std::ssize(best_.graph.outputs()); i-- > 0;) {
      std::vector<Output> outputs = best_.graph.outputs();
      outputs.erase(outputs.begin() + i);
      if (!outputs.empty()) Offer(With(Part(best_.graph, outputs), best_));
    }
  }

  bool EndEarly() {
    const Graph graph = best_.graph;
    for (size_t i = 0; i < graph.outputs().size(); ++i) {
      std::vector<Output> outputs = graph.outputs();
      for (NodeId id = 0; id < graph.outputs()[i].node; ++id) {
        if (graph[id].operands.empty() || graph.IsOutput(id)) continue;
        outputs[i] = {absl::StrCat("end", names_++), id};
        Graph part = Part(graph, outputs);
        if (part.size() < graph.size() && WholeValues(best_, id) && Offer(With(part, best_)))
          return true;
      }
    }
    return false;
  }

  bool StartLate() {
    const Graph graph = best_.graph;
    for (NodeId id = graph.size(); id-- > 0;) {
      if (graph[id].operands.empty() || graph.IsOutput(id)) continue;
      const std::optional<std::vector<Tensor>> values = WholeValues(best_, id);
      if (!values) continue;
      const std::string name = absl::StrCat("start", names_++);
      Case fed = best_;
      for (size_t i = 0; i < fed.runs.size(); ++i)
        fed.runs[i].inputs.push_back({name, (*values)[i]});
      if (Offer(With(Part(graph, graph.outputs(), id, name), std::move(fed)))) return true;
    }
    return false;
  }

  Case best_;
  const std::function<bool(const Case&)>& still_fails_;
  int names_ = 0;
};

}  // namespace

Case Shrink(Case failing, const std::function<bool(const Case&)>& still_fails) {
  return Shrinker(std::move(failing), still_fails).Run();
}

}  // namespace cinn_like::random
