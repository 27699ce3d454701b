#include <map>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "cinn_like/cli/drawings.h"
#include "cinn_like/cli/words.h"
#include "proto/report.pb.h"

namespace cinn_like::cli {
namespace {

using absl::StrAppend;
using absl::StrCat;

constexpr size_t kMostNames = 12;
// Graphviz reads strings of up to 16 kB.
constexpr size_t kLongestName = 400;

// For the inside of a quoted string, where a backslash or an ampersand would start an escape.
std::string Escaped(absl::string_view text) {
  size_t end = std::min(text.size(), kLongestName);
  while (end < text.size() && end > 0 && (text[end] & 0xC0) == 0x80) --end;
  return absl::StrReplaceAll(Shown(text.substr(0, end)),
                             {{"\\", "\\\\"}, {"\"", "\\\""}, {"&", "&amp;"}});
}

// As in page/style.css.
absl::string_view ColourOf(const std::string& kind) {
  const std::map<std::string, absl::string_view> colours = {{"elementwise", "#d7f2e3"},
                                                            {"broadcast", "#d3f0f3"},
                                                            {"injective", "#fbefc9"},
                                                            {"reduction", "#fde2d2"},
                                                            {"contraction", "#dde5fd"}};
  return colours.contains(kind) ? colours.at(kind) : "#f1def7";
}

std::string NodeLabel(const proto::GroupReport& group) {
  std::string label = StrCat(group.launch() + 1, ": ", Escaped(group.pattern_kind()), ", ",
                             Bytes(group.bytes_moved()), "\\n");
  std::set<std::string> names;
  for (const proto::OpReport& op : group.ops()) {
    if (!op.view() && names.insert(op.name()).second && names.size() <= kMostNames)
      StrAppend(&label, Escaped(op.name()), "\\l");
  }
  if (names.size() > kMostNames) StrAppend(&label, "and ", names.size() - kMostNames, " more\\l");
  return label;
}

}  // namespace

std::string Graphviz(const proto::Report& report) {
  std::string text =
      "digraph plan {\n  node [fontname=Helvetica fontsize=11]\n  edge [fontname=Helvetica "
      "fontsize=9]\n";
  for (int i = 0; i < report.tensors_size(); ++i) {
    const proto::TensorReport& tensor = report.tensors(i);
    if (tensor.role() == "input" || tensor.role() == "output")
      StrAppend(&text, "  tensor", i, " [label=\"", Escaped(tensor.name()), "\\n",
                Escaped(tensor.type()), "\"]\n");
  }
  for (int i = 0; i < report.groups_size(); ++i) {
    const proto::GroupReport& group = report.groups(i);
    StrAppend(&text, "  group", i, R"( [shape=box style="rounded,filled" fillcolor=")",
              ColourOf(group.pattern_kind()), "\" label=\"", NodeLabel(group), "\" tooltip=\"",
              Escaped(group.schedules(0).description()), "\"]\n");
    for (int tensor : group.reads()) {
      if (report.tensors(tensor).role() == "input")
        StrAppend(&text, "  tensor", tensor, " -> group", i, "\n");
    }
    for (int tensor : group.writes()) {
      if (report.tensors(tensor).role() == "output")
        StrAppend(&text, "  group", i, " -> tensor", tensor, "\n");
    }
  }
  for (const proto::RefusalReport& cut : report.refusals()) {
    if (cut.siblings()) continue;
    StrAppend(&text, "  group", cut.producer_group(), " -> group", cut.consumer_group(),
              " [label=\" ", Bytes(cut.bytes()), "\\l ", Escaped(cut.rule()), "\\l\" tooltip=\"",
              Escaped(cut.reason()), "\"]\n");
  }
  return text + "}\n";
}

}  // namespace cinn_like::cli
