// Reads the programs of older `.cinn` files.
#pragma once

#include <optional>

#include "absl/strings/string_view.h"
#include "proto/program.pb.h"

namespace cinn_like {

// Nothing if `bytes` are not a program of format version 1. The result is not yet validated.
std::optional<proto::Program> MigrateVersion1(absl::string_view bytes);

}  // namespace cinn_like
