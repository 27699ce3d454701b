// Our own graph format, proto/graph.proto, which docs/graph_format.md describes.
#pragma once

#include <cstdint>
#include <string>

#include "hlir/graph.h"
#include "hlir/readers/read_model.h"

namespace cinn_like {

// The version that we write, and the newest that we read.
inline constexpr int kGraphFormatVersion = 1;

enum class GraphEncoding : uint8_t { kText, kBinary };

// Takes the contents of a .pbtxt or a .pb file.
absl::StatusOr<Graph> ReadGraph(const std::string& contents, GraphEncoding encoding,
                                const ReadOptions& options = {});

// Returns contents that read back as a structurally equal graph. They spell out the primitives.
absl::StatusOr<std::string> WriteGraph(const Graph& graph, GraphEncoding encoding);

}  // namespace cinn_like
