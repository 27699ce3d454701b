// How figures and the model's names are written for a person.
#pragma once

#include <cstdint>
#include <string>

#include "absl/strings/string_view.h"

namespace cinn_like::proto {
class LaunchReport;
class Report;
}  // namespace cinn_like::proto

namespace cinn_like::cli {

// A model's names are text: none can move the terminal's cursor.
std::string Shown(absl::string_view text);
// The same for a message that quotes names. Its own line feeds and backslashes stay.
std::string ShownMessage(absl::string_view text);
// As one word of a shell's command, which is then only text too.
std::string ShellWord(absl::string_view text);
// In lines of at most 100 columns, each after `indent` spaces.
std::string Wrapped(absl::string_view text, size_t indent);

std::string Bytes(int64_t count);
std::string Duration(double microseconds);
std::string Launches(int count);
// A launch's nodes. If not all fit in about `width` columns, its groups' own names come first.
std::string Ops(const proto::Report& report, int launch, size_t width);
// A line that says which branches and loops a launch is in, if the one before it is in others.
std::string Place(const proto::Report& report, int launch);
std::string Heading(const proto::Report& report);

int64_t TotalBytes(const proto::Report& report);
// How a kind of processor is spoken of.
struct Dialect {
  const char* source_extension;
  const char* how_timed;
  const char* attainable_bandwidth;
  bool has_host;
  std::string (*resources)(const proto::LaunchReport&);
};
Dialect DialectOf(absl::string_view target);

}  // namespace cinn_like::cli
