// Ways to look at a graph that a pass has rewritten.
#pragma once

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <string>

#include "absl/strings/str_join.h"
#include "hlir/ops.h"
#include "hlir/reference/evaluate.h"
#include "passes/graph/find_attention.h"
#include "passes/graph/passes.h"

namespace cinn_like {

// For FindAttention.
inline bool FitsATile(int64_t columns) { return columns <= kWidestHead; }

// A node as a nested formula, such as "mul(x, 2)". A splat is its value and other constants are
// "constant"; a "~" marks an approximation and ".1" a second field.
inline std::string Formula(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  if (const auto* parameter = node.As<op::Parameter>()) return parameter->name;
  const Node& source = node.Is<op::View>() ? graph[node.operands[0]] : node;
  if (source.Is<op::Constant>() && source.type.rank() == 0) {
    return absl::StrCat(source.As<op::Constant>()->value.Get(0).ToDouble());
  }
  std::string name =
      node.Is(ScalarOp::kCast) ? std::string(Name(node.type.dtype)) : OpName(node.op);
  if (node.Is<op::Map>() && node.As<op::Map>()->approximate) name += "~";
  if (node.Is<op::Reduce>() && node.As<op::Reduce>()->field == 1) name += ".1";
  std::vector<std::string> operands;
  for (NodeId operand : node.operands) operands.push_back(Formula(graph, operand));
  return operands.empty() ? name : absl::StrCat(name, "(", absl::StrJoin(operands, ", "), ")");
}

inline std::string Formula(const Graph& graph) { return Formula(graph, graph.outputs()[0].node); }

inline int CountOps(const Graph& graph, absl::string_view name) {
  int count = 0;
  for (const Node& node : graph.nodes()) count += OpName(node.op) == name ? 1 : 0;
  return count;
}

// What the builder has so far, with these outputs. The builder can go on to make other graphs.
inline Graph GraphOf(const std::vector<Value>& outputs) {
  const Builder& builder = outputs[0].builder();
  EXPECT_EQ(builder.status(), absl::OkStatus());
  Graph graph = builder.graph();
  for (Value value : outputs)
    graph.AddOutput(absl::StrCat("y", graph.outputs().size()), value.id());
  return graph;
}

// Values in (-4, 4), and with `special` also zeros of both signs, infinities and NaN.
inline Tensor RandomTensor(DType dtype, std::vector<int64_t> shape, std::mt19937& random,
                           bool special) {
  constexpr std::array<double, 5> kSpecial = {0.0, -0.0, INFINITY, -INFINITY, NAN};
  Tensor tensor(dtype, std::move(shape));
  for (int64_t i = 0; i < tensor.size(); ++i) {
    double value = static_cast<double>(random() % 8000) / 1000 - 3.9995;
    if (special && random() % 8 == 0) value = kSpecial[random() % kSpecial.size()];
    tensor.Set(i, Scalar::FromDouble(dtype, dtype == kBool ? random() % 2 : value));
  }
  return tensor;
}

// A constant that differs from all those before it.
inline Value RandomConstant(Builder& b, DType dtype, std::vector<int64_t> shape) {
  std::mt19937 random(b.graph().size());
  return b.Constant(RandomTensor(dtype, std::move(shape), random, /*special=*/false));
}

inline NamedTensors RandomInputs(const Graph& graph, bool special = false) {
  std::mt19937 random(7);
  NamedTensors inputs;
  for (NodeId id : graph.inputs()) {
    const auto& [name, type] = *graph[id].As<op::Parameter>();
    inputs.push_back({name, RandomTensor(type.dtype, *StaticShape(type.shape), random, special)});
  }
  return inputs;
}

// With no `tolerance` the bits must agree, except among NaNs.
inline testing::AssertionResult SameResults(const Graph& before, const Graph& after,
                                            const NamedTensors& inputs, Numerics numerics,
                                            double tolerance = 0) {
  const NamedTensors expected = Evaluate(before, inputs, numerics).value();
  const NamedTensors actual = Evaluate(after, inputs, numerics).value();
  const auto failure = [&] {
    return testing::AssertionFailure() << ToString(before) << "became\n" << ToString(after);
  };
  if (expected.size() != actual.size()) return failure();
  for (size_t k = 0; k < expected.size(); ++k) {
    const auto& [name, want] = expected[k];
    const Tensor& got = actual[k].tensor;
    if (name != actual[k].name || want.TypeString() != got.TypeString()) return failure() << name;
    for (int64_t i = 0; i < want.size(); ++i) {
      const double a = want.Get(i).ToDouble();
      const double b = got.Get(i).ToDouble();
      if (want.Get(i) == got.Get(i) || (std::isnan(a) && std::isnan(b))) continue;
      if (std::abs(a - b) < tolerance * (1 + std::abs(a))) continue;
      return failure() << name << "[" << i << "] was " << a << " and is " << b;
    }
  }
  return testing::AssertionSuccess();
}

// For rewrites that round differently: each error is within `tolerance` of the largest result.
inline testing::AssertionResult CloseResults(const Graph& before, const Graph& after,
                                             double tolerance) {
  const NamedTensors inputs = RandomInputs(before);
  const std::vector<double> want = Evaluate(before, inputs).value()[0].tensor.ToDoubles();
  const std::vector<double> got = Evaluate(after, inputs).value()[0].tensor.ToDoubles();
  double scale = 0;
  for (double x : want) scale = std::max(scale, std::abs(x));
  for (size_t i = 0; i < want.size(); ++i) {
    if (std::abs(want[i] - got.at(i)) <= tolerance * scale) continue;
    return testing::AssertionFailure() << ToString(after) << want[i] << " became " << got[i];
  }
  return testing::AssertionSuccess();
}

}  // namespace cinn_like
