#include "runtime/tensors/tensor_files.h"

#include <filesystem>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "runtime/system/files.h"
#include "runtime/tensors/npy.h"
#include "runtime/tensors/npz.h"
#include "runtime/tensors/safetensors.h"

namespace cinn_like {
namespace {

// Both a name and a path may contain '=', so the split goes where it leaves a file that exists.
absl::StatusOr<NamedTensor> ReadListItem(const std::string& item) {
  size_t split = item.find('=');
  if (split == item.npos) return BadInput("'", item, "' needs its input's name: write NAME=", item);
  for (size_t at = split; at != item.npos; at = item.find('=', at + 1)) {
    if (std::error_code error; std::filesystem::exists(item.substr(at + 1), error)) {
      split = at;
      break;
    }
  }
  ASSIGN_OR_RETURN(Tensor tensor, ParseFile(item.substr(split + 1), ParseNpy));
  return NamedTensor{item.substr(0, split), std::move(tensor)};
}

// Only a comma after ".npy" ends an item, so names and paths may contain commas too.
absl::StatusOr<NamedTensors> ReadList(absl::string_view list) {
  NamedTensors tensors;
  std::string item;
  for (absl::string_view piece : absl::StrSplit(list, ',')) {
    absl::StrAppend(&item, item.empty() ? "" : ",", piece);
    if (!absl::EndsWithIgnoreCase(item, ".npy")) continue;
    ASSIGN_OR_RETURN(tensors.emplace_back(), ReadListItem(std::exchange(item, "")));
  }
  if (!item.empty() || tensors.empty()) {
    return BadInput("'", item, "' is not FILE.npz, FILE.safetensors or NAME=FILE.npy,...");
  }
  return tensors;
}

}  // namespace

absl::StatusOr<NamedTensors> ReadTensors(const std::string& source) {
  if (absl::EndsWithIgnoreCase(source, ".npz")) return ParseFile(source, ParseNpz);
  if (absl::EndsWithIgnoreCase(source, ".safetensors")) return ParseFile(source, ParseSafetensors);
  return ReadList(source);
}

absl::Status WriteNpz(const NamedTensors& tensors, const std::string& path) {
  const absl::StatusOr<std::string> archive = SerializeNpz(tensors);
  return archive.ok() ? WriteFileAtomically(path, *archive) : Within(path, archive.status());
}

}  // namespace cinn_like
