// How a model file becomes programs, in the words that the command line and the C API share.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "cinn_like/options/controls.h"
#include "hlir/graph.h"
#include "hlir/status.h"
#include "hlir/target.h"

namespace cinn_like {

// What --dims says of a dimension that it leaves open.
struct OpenDimension {
  Range range;
  std::optional<int64_t> typical;
};

struct Settings {
  // Takes a flag of docs/command_line.md, by its name without the dashes.
  absl::Status Set(absl::string_view flag, absl::string_view value);

  std::map<std::string, int64_t> dims;
  std::map<std::string, OpenDimension> open_dims;
  // The GPUs in rising order, then the CPUs.
  std::vector<Target> targets;
  Numerics numerics = Numerics::kDefault;
  std::optional<DType> precision;
  bool tf32 = false;
  bool libraries = true;
  bool tune = false;
  // The SMs that resident grids leave to other work, both as they are planned and as they run.
  int reserved_sms = 0;
  // Nothing for the default, and empty for no cache.
  std::optional<std::string> cache_dir;
  std::string inputs;
  // See ReadOptions.
  std::set<std::string> as_inputs;
  bool invents_inputs = false;
  // See CompileOptions. Only the C API takes it, since only its caller owns the tensors.
  std::map<std::string, std::string> in_place;
  Controls controls;
};

// The value of --threads, which belongs to a run and not to a compilation.
absl::StatusOr<int> ParseThreads(absl::string_view value);

// The flags of the command line that Settings::Set takes.
inline constexpr absl::string_view kSettingFlags[] = {
    "target", "dims",      "numerics", "precision",   "tf32", "libraries",
    "tune",   "cache_dir", "inputs",   "as_inputs",   "keep", "disable",
    "fusion", "schedule",  "dump_ir",  "reserved_sms"};

}  // namespace cinn_like
