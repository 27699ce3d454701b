// How a model file becomes programs. The flags that set these are in flags.cc.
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
  // These take the values of --dims, --target and --in_place.
  absl::Status AddDims(absl::string_view text);
  absl::Status AddTargets(absl::string_view text);
  absl::Status AddInPlace(absl::string_view text);
  absl::Status AddOps(absl::string_view text);

  std::map<std::string, int64_t> dims;
  std::map<std::string, OpenDimension> open_dims;
  // The GPUs in rising order, then the CPUs.
  std::vector<Target> targets;
  Numerics numerics = Numerics::kDefault;
  std::optional<DType> precision;
  // 4 or 8 for --precision=int4 or int8, which leave `precision` alone.
  int weight_bits = 0;
  bool tf32 = false;
  bool libraries = true;
  bool tune = false;
  // The SMs that resident grids leave to other work, both as they are planned and as they run.
  int reserved_sms = 0;
  // Nothing for the default, and empty for no cache.
  std::optional<std::string> cache_dir;
  std::string inputs;
  std::string weights;
  // See ReadOptions.
  std::set<std::string> as_inputs;
  bool invents_inputs = false;
  std::map<std::string, std::string> ops;
  // See CompileOptions.
  std::map<std::string, std::string> in_place;
  // See MakeRoomInCaches. 0 leaves the model as it is.
  int64_t capacity = 0;
  Controls controls;
};

}  // namespace cinn_like
