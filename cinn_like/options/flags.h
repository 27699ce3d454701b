// The flags of the command line and of the C API. Each is one row of the table in flags.cc.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/types/span.h"
#include "cinn_like/options/settings.h"
#include "hlir/status.h"

namespace cinn_like {

// What takes flags: the commands, then cinn_like_compile and cinn_like_session_create.
enum class Command : uint8_t { kCompile, kRun, kBench, kExplain, kApiCompile, kApiSession };
enum class Device : uint8_t { kAuto, kCuda, kCpu, kSimulator, kReference };

// A command with the values of its flags.
struct Invocation : Settings {
  Command command = Command::kRun;
  std::string model;
  Device device = Device::kAuto;
  // Whether the command opens it. One that runs nothing does so only if --device is given.
  bool opens_device = false;
  // Which card, for kCuda.
  int gpu = 0;
  int threads = 0;
  bool traps_on_fault = false;
  std::string report;
  std::string output;
  std::string dump_dir;
  std::string outputs;
  bool check = false;
  int64_t sample_blocks = 0;
  // Empty for none.
  std::string repro_dir;
  std::string trace;
  std::string why;
  std::string html;
  std::string dot;
};

struct GivenFlag;

struct Flag {
  bool IsTakenBy(Command command) const;

  absl::string_view name;
  // What the help shows after the name, such as "=FILE.json". A list's ends in "...". A flag whose
  // form is empty or "=true|false" needs no value.
  absl::string_view form;
  // A bit for each Command.
  int commands;
  absl::Status (*parse)(const GivenFlag& given, Invocation& invocation);
  absl::string_view help;
};

// In the order of the help.
absl::Span<const Flag> AllFlags();

struct GivenFlag {
  const Flag* flag;
  absl::string_view value;
};

// It points into the words that it was made of.
struct Arguments {
  // Knows --NAME=VALUE and --NAME VALUE, or --NAME and --noNAME for true and false. A name may have
  // dashes for its underscores, and one dash before it. No word after "--" is a flag.
  static absl::StatusOr<Arguments> Split(absl::Span<const std::string> words);

  bool Has(absl::string_view flag) const;
  // Refuses a flag that invocation.command does not take.
  absl::Status ApplyTo(Invocation& invocation) const;

  std::vector<GivenFlag> flags;
  std::vector<absl::string_view> others;
};

// For words that must all be flags.
absl::StatusOr<Invocation> ParseFlags(Command command, absl::Span<const std::string> words);

}  // namespace cinn_like
