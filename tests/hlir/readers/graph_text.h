// Graphs from a few lines of text, for the readers' tests.
#pragma once

#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "hlir/readers/graph/graph_format.h"
#include "hlir/reference/evaluate.h"
#include "hlir/structure.h"

namespace cinn_like {

// `body` starts on line 1.
inline absl::StatusOr<Graph> FromText(const std::string& body, const ReadOptions& options = {}) {
  return ReadGraph("version: 1 " + body, GraphEncoding::kText, options);
}

// The type of the first output, or the error.
inline std::string ResultOf(const absl::StatusOr<Graph>& graph) {
  if (!graph.ok()) return std::string(graph.status().message());
  return (*graph)[PublicOutputs(*graph)[0].node].type.ToString();
}

// The elements of the first output.
inline std::vector<double> ValuesOf(const absl::StatusOr<Graph>& graph,
                                    const NamedTensors& inputs = {}) {
  const absl::StatusOr<NamedTensors> outputs =
      graph.ok() ? Evaluate(*graph, inputs) : graph.status();
  EXPECT_TRUE(outputs.ok()) << outputs.status();
  return outputs.ok() ? (*outputs)[0].tensor.ToDoubles() : std::vector<double>();
}

}  // namespace cinn_like
