// ONNX models from a few nodes, for the importer's tests.
#pragma once

#include <limits>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "hlir/readers/onnx/call.h"
#include "hlir/readers/onnx/import.h"
#include "tests/hlir/readers/graph_text.h"

namespace cinn_like {

inline constexpr int kOnnxFloat = 1;
inline constexpr int64_t kHighest = std::numeric_limits<int64_t>::max();

inline Tensor List(const Ints& ints) {
  Tensor tensor(kI64, {std::ssize(ints)});
  for (int i = 0; i < ints.size(); ++i) tensor.Set(i, Scalar::FromInt(kI64, ints[i]));
  return tensor;
}

// A node that is named as its output.
inline OnnxNode NodeOf(const std::string& output, const std::string& type,
                       std::vector<std::string> inputs, OnnxAttributes attributes = {}) {
  return {output, type, std::move(inputs), {output}, std::move(attributes)};
}

// From the input x, float32[batch, 6], to the output y.
inline OnnxModel ModelOf(std::vector<OnnxNode> nodes,
                         const std::map<std::string, Ints>& lists = {}) {
  OnnxModel model{{.inputs = {{"x", kOnnxFloat, {{"batch", int64_t{6}}}}},
                   .outputs = {{"y"}},
                   .nodes = std::move(nodes)},
                  /*opset=*/18};
  for (const auto& [name, ints] : lists) model.initializers.emplace(name, List(ints));
  return model;
}

inline std::string Import(const OnnxModel& model, const ReadOptions& options = {}) {
  return ResultOf(ImportOnnx(model, options));
}

}  // namespace cinn_like
