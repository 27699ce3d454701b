#include "hlir/readers/read_model.h"

#include <filesystem>
#include <limits>
#include <new>
#include <optional>
#include <utility>

#include "absl/strings/match.h"
#include "hlir/readers/graph/graph_format.h"
#include "hlir/readers/model_bytes.h"
#include "hlir/readers/model_file.h"
#include "hlir/readers/onnx/import.h"

namespace cinn_like {
namespace {

// `bytes` stand in for the file's.
absl::StatusOr<Graph> ReadByExtension(const std::string& path,
                                      std::optional<absl::string_view> bytes,
                                      const ReadOptions& options) {
  if (bytes && bytes->size() > std::numeric_limits<int32_t>::max())
    return BadInput("has ", bytes->size(), " bytes, more than the 2 GiB that Protobuf can read");
  if (absl::EndsWithIgnoreCase(path, ".onnx")) {
    ASSIGN_OR_RETURN(const OnnxModel model, bytes ? ParseOnnxModel(*bytes) : LoadOnnxModel(path));
    return ImportOnnx(model, options);
  }
  const bool text = absl::EndsWithIgnoreCase(path, ".pbtxt");
  if (!text && !absl::EndsWithIgnoreCase(path, ".pb")) {
    return BadInput("the extension is not that of a model: .onnx, .pb or .pbtxt");
  }
  ASSIGN_OR_RETURN(const std::string contents, bytes ? std::string(*bytes) : ReadMessageFile(path));
  return ReadGraph(contents, text ? GraphEncoding::kText : GraphEncoding::kBinary, options);
}

// A message may quote a list or a name of any length.
absl::Status Abridged(const absl::Status& status) {
  constexpr size_t kMostAtEachEnd = 8192;
  const absl::string_view text = status.message();
  if (text.size() <= 2 * kMostAtEachEnd) return status;
  return {status.code(), absl::StrCat(text.substr(0, kMostAtEachEnd), " ... ",
                                      text.substr(text.size() - kMostAtEachEnd))};
}

// Names `path` in any failure. A file within all limits may still be too much for this machine.
template <typename Read>
auto ReadFrom(const std::string& path, Read read) -> decltype(read()) {
  try {
    auto result = read();
    RETURN_IF_ERROR(Within(path, Abridged(result.status())));
    return result;
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError(absl::StrCat(path, ": not enough memory to read it"));
  }
}

}  // namespace

absl::StatusOr<Graph> ReadModel(const std::string& path, const ReadOptions& options) {
  return ReadFrom(path, [&] { return ReadByExtension(path, std::nullopt, options); });
}

absl::StatusOr<Graph> ReadModelBytes(const std::string& name, absl::string_view bytes,
                                     const ReadOptions& options) {
  return ReadFrom(name, [&] { return ReadByExtension(name, bytes, options); });
}

absl::StatusOr<NamedTensors> ReadOnnxTensorFolder(const std::string& folder,
                                                  const std::string& model_path) {
  // Tensors that all have names spare us reading the model twice.
  absl::StatusOr<NamedTensors> named = ReadOnnxTensorFolder(folder, std::vector<std::string>());
  if (named.ok() && !named->empty()) return named;
  std::vector<std::string> names;
  if (absl::EndsWithIgnoreCase(model_path, ".onnx")) {
    // Not through ReadModel, since the graph may need these very tensors for its shapes.
    ASSIGN_OR_RETURN(const OnnxModel model,
                     ReadFrom(model_path, [&] { return LoadOnnxModel(model_path); }));
    for (const OnnxDeclaration& input : model.inputs) names.push_back(input.name);
  } else {
    ASSIGN_OR_RETURN(const Graph graph, ReadModel(model_path));
    for (NodeId id : graph.inputs()) names.push_back(graph[id].As<op::Parameter>()->name);
  }
  return ReadOnnxTensorFolder(folder, names);
}

absl::StatusOr<NamedTensors> ReadOnnxTensorFolder(const std::string& folder,
                                                  const std::vector<std::string>& input_names) {
  NamedTensors tensors;
  for (size_t i = 0;; ++i) {
    const std::string path = std::filesystem::path(folder) / absl::StrCat("input_", i, ".pb");
    if (std::error_code error; !std::filesystem::exists(path, error)) break;
    ASSIGN_OR_RETURN(NamedTensor named, ReadFrom(path, [&] { return LoadOnnxTensor(path); }));
    if (named.name.empty()) {
      if (i >= input_names.size()) {
        return BadInput(path, ": has no name, and the model has no input ", i);
      }
      named.name = input_names[i];
    }
    tensors.push_back(std::move(named));
  }
  if (tensors.empty() && !input_names.empty()) return BadInput(folder, ": has no input_0.pb");
  return tensors;
}

}  // namespace cinn_like
