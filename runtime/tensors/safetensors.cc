#include "runtime/tensors/safetensors.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <optional>
#include <vector>

#include "runtime/system/little_endian.h"

namespace cinn_like {
namespace {

using Json = nlohmann::json;

// In the order of DType. The format has no integers of 4 bits, so they come as I8 and U8.
constexpr std::array<absl::string_view, kAllDTypes.size()> kTypeNames = {
    "BOOL", "I8",   "I16", "I32", "I64", "U8", "U16",     "U32",    "U64",
    "F16",  "BF16", "F32", "F64", "I8",  "U8", "F8_E4M3", "F8_E5M2"};
// The format's own limit.
constexpr uint64_t kMaxHeaderBytes = 100'000'000;
// Each value takes tens of bytes once it is parsed. A header needs 3 levels, and about 7 values for
// each tensor.
constexpr int kMaxHeaderDepth = 16;
constexpr int kMaxHeaderValues = 1 << 22;

absl::Status CheckHeaderLimits(absl::string_view json) {
  int depth = 0, values = 0;
  bool in_string = false;
  for (size_t i = 0; i < json.size(); ++i) {
    const char c = json[i];
    if (c == '"') in_string = !in_string;
    if (in_string) {
      if (c == '\\') ++i;
      continue;
    }
    const bool opens = c == '[' || c == '{';
    if (c == ']' || c == '}') --depth;
    if (opens && ++depth > kMaxHeaderDepth) {
      return BadInput("its header is nested beyond the limit of ", kMaxHeaderDepth, " levels");
    }
    if ((opens || c == ',') && ++values > kMaxHeaderValues) {
      return BadInput("its header has over ", kMaxHeaderValues, " values, which is the limit");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<int64_t>> IntegerList(const Json& entry, const char* key) {
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array() ||
      !std::all_of(list->begin(), list->end(), std::mem_fn(&Json::is_number_integer))) {
    return BadInput("'", key, "' is not a list of integers");
  }
  return list->get<std::vector<int64_t>>();
}

absl::StatusOr<Tensor> ParseEntry(const Json& entry, absl::string_view data) {
  const auto type = entry.find("dtype");
  if (type == entry.end() || !type->is_string()) return BadInput("it has no 'dtype'");
  const auto& type_name = type->get_ref<const std::string&>();
  const auto known = std::ranges::find(kTypeNames, absl::string_view(type_name));
  if (known == kTypeNames.end()) return BadInput("its type '", type_name, "' is not supported");

  ASSIGN_OR_RETURN(std::vector<int64_t> shape, IntegerList(entry, "shape"));
  ASSIGN_OR_RETURN(const std::vector<int64_t> range, IntegerList(entry, "data_offsets"));
  if (range.size() != 2 || range[0] < 0 || range[0] > range[1]) {
    return BadInput("'data_offsets' is not a range");
  }
  if (range[1] > std::ssize(data)) return BadInput("the file ends before its data does");
  return Tensor::FromBytes(kAllDTypes[known - kTypeNames.begin()], std::move(shape),
                           data.substr(range[0], range[1] - range[0]));
}

}  // namespace

absl::StatusOr<NamedTensors> ParseSafetensors(absl::string_view file) {
  const std::optional length = ConsumeInteger<uint64_t>(&file);
  if (!length || *length > file.size() || *length > kMaxHeaderBytes) {
    return BadInput("not a .safetensors file, or a truncated one");
  }
  RETURN_IF_ERROR(CheckHeaderLimits(file.substr(0, *length)));
  const Json header = Json::parse(file.begin(), file.begin() + *length, /*cb=*/nullptr,
                                  /*allow_exceptions=*/false);
  if (!header.is_object()) return BadInput("its header is not a JSON object");

  const absl::string_view data = file.substr(*length);
  NamedTensors tensors;
  uint64_t claimed = 0;
  for (const auto& [name, entry] : header.items()) {
    if (name == "__metadata__") continue;
    absl::StatusOr<Tensor> tensor = ParseEntry(entry, data);
    RETURN_IF_ERROR(Within(absl::StrCat("tensor '", name, "'"), tensor.status()));
    // Otherwise a small file could fill the memory with copies of the same bytes.
    claimed += tensor->byte_size();
    if (claimed > data.size()) return BadInput("tensor '", name, "' overlaps another");
    tensors.push_back({name, *std::move(tensor)});
  }
  return tensors;
}

}  // namespace cinn_like
