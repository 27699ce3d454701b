// Turns a model file into a Graph. Every message names the file, the node and the cause.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "hlir/graph.h"
#include "hlir/status.h"
#include "hlir/tensor.h"

namespace cinn_like {

// What fixes a model's symbolic dimensions. One that neither field binds takes its default size if
// the model gives it one, and otherwise stays a symbol.
struct ReadOptions {
  // Sizes by name. A name that the model lacks is an error.
  std::map<std::string, int64_t> dims;
  // The tensors that the model will run on; some may be missing. One whose value decides a shape
  // becomes a constant of the graph, and is taken out of this list. Of the rest only shapes count.
  NamedTensors* inputs = nullptr;
  // The dimensions that are not to take their default sizes.
  std::set<std::string> open;
  // Inputs that are not to take their default values, like those that `inputs` has.
  std::set<std::string> as_inputs;
  // The caller will make up the inputs, so a dimension that meets another size in a broadcast takes
  // that size, and does not stay open for the sake of a size of 1.
  bool invents_inputs = false;
  // ONNX ops that the user defines, by domain and name: each with the path of a graph of ours, or
  // with none if it is a function that a session will be given.
  std::map<std::string, std::string> ops;
};

// Chooses the format by the extension, in any case: .onnx, or our own graph as .pb or .pbtxt.
absl::StatusOr<Graph> ReadModel(const std::string& path, const ReadOptions& options = {});

// Reads input_0.pb, input_1.pb, ... from `folder`, as ONNX's test data lays them out. A tensor
// without a name takes that of the input of the model at `model_path` in the same position.
absl::StatusOr<NamedTensors> ReadOnnxTensorFolder(const std::string& folder,
                                                  const std::string& model_path);

// The same for a model that is read already: `input_names` are its inputs, in order.
absl::StatusOr<NamedTensors> ReadOnnxTensorFolder(const std::string& folder,
                                                  const std::vector<std::string>& input_names);

}  // namespace cinn_like
