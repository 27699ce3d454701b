// Adds the nodes of a graph file to a Builder, with the bodies of its branches and loops.
#pragma once

#include <google/protobuf/text_format.h>

#include <string>

#include "hlir/readers/graph/graph_ops.h"
#include "hlir/readers/model_limits.h"

namespace cinn_like {

using SourceLines = google::protobuf::TextFormat::ParseInfoTree;

// Calls `read` with each entry of the field `kind` of a Parent and its lines, and says where a
// failure is. A binary file has no lines, so those may be null.
template <typename Parent, typename Entry, typename Read>
absl::Status ReadEntries(const std::string& kind,
                         const google::protobuf::RepeatedPtrField<Entry>& entries,
                         const SourceLines* lines, const Read& read) {
  const auto* field = Parent::descriptor()->FindFieldByName(kind);
  for (int i = 0; i < entries.size(); ++i) {
    const std::string& name = entries[i].name();
    const absl::Status status =
        name.empty()
            ? BadInput("has no name")
            : read(entries[i], lines != nullptr ? lines->GetTreeForNested(field, i) : nullptr);
    if (status.ok()) continue;
    // A list of entries in brackets has one line for all of them.
    const bool located =
        lines != nullptr && lines->GetLocation(field, entries.size() - 1).line >= 0;
    const std::string line =
        located ? absl::StrCat("line ", lines->GetLocation(field, i).line + 1, ": ") : "";
    const std::string label = name.empty() ? "" : absl::StrCat(" '", LabelFor(name), "'");
    return Within(absl::StrCat(line, kind, label), status);
  }
  return absl::OkStatus();
}

class NodeReader {
 public:
  // With a `label`, all primitives have that name and not their node's.
  explicit NodeReader(Builder& builder, std::string label = "")
      : builder_(builder), label_(std::move(label)) {}

  GraphScope& scope() { return scope_; }
  absl::Status Define(const std::string& name, Value value);
  absl::Status Add(const proto::Graph::Node& node, const SourceLines* lines);
  absl::Status CheckClaim(const std::string& claim, Value value) const;

 private:
  Values BuildBody(const proto::Graph::Body& body, const SourceLines* lines,
                   const Values& arguments);
  absl::StatusOr<Values> AddBody(const proto::Graph::Body& body, const SourceLines* lines,
                                 const Values& arguments);

  Builder& builder_;
  const std::string label_;
  GraphScope scope_;
  // In order, so that a body's can be forgotten at its end.
  std::vector<std::string> defined_;
  std::vector<std::string> sized_;
};

}  // namespace cinn_like
