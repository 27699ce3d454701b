// Our own graph format, proto/graph.proto, which docs/graph_format.md describes.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "hlir/builder.h"
#include "hlir/graph.h"
#include "hlir/readers/read_model.h"

namespace cinn_like {

// The version that we write, and the newest that we read.
inline constexpr int kGraphFormatVersion = 1;

enum class GraphEncoding : uint8_t { kText, kBinary };

// Takes the contents of a .pbtxt or a .pb file.
absl::StatusOr<Graph> ReadGraph(const std::string& contents, GraphEncoding encoding,
                                const ReadOptions& options = {});

// The same in two steps, for a graph that defines an op of another model.
struct GraphFile;
absl::StatusOr<std::shared_ptr<const GraphFile>> ParseGraphFile(const std::string& contents,
                                                                GraphEncoding encoding);
// Adds its nodes to `builder` and returns its outputs. Its inputs take the `operands` in order, and
// then each the attribute of its name. Its dimensions take their sizes from those.
std::vector<Value> ApplyGraph(const GraphFile& file, Builder& builder,
                              const std::vector<Value>& operands,
                              const std::map<std::string, Value>& attributes);

// Returns contents that read back as a structurally equal graph. They spell out the primitives. The
// graph has no steps.
absl::StatusOr<std::string> WriteGraph(const Graph& graph, GraphEncoding encoding);

}  // namespace cinn_like
