// Fixed-width integers in our binary files, and in NumPy's and safetensors'.
#pragma once

#include <bit>
#include <cstring>
#include <optional>
#include <string>

#include "absl/strings/string_view.h"

namespace cinn_like {

static_assert(std::endian::native == std::endian::little, "tensors and files are little-endian");

template <typename Integer>
void AppendInteger(Integer value, std::string* bytes) {
  bytes->append(reinterpret_cast<const char*>(&value), sizeof(value));
}

// Takes an integer off the front of `bytes`, unless they are too few.
template <typename Integer>
std::optional<Integer> ConsumeInteger(absl::string_view* bytes) {
  if (bytes->size() < sizeof(Integer)) return std::nullopt;
  Integer value;
  std::memcpy(&value, bytes->data(), sizeof(value));
  bytes->remove_prefix(sizeof(value));
  return value;
}

}  // namespace cinn_like
