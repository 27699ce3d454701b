#include "hlir/readers/onnx/external_data.h"

#include <algorithm>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "hlir/readers/model_file.h"

namespace cinn_like {
namespace {

namespace fs = std::filesystem;

// A small model could otherwise fill the memory with overlapping parts of one file.
constexpr int64_t kMostReadings = 4;

bool IsInside(const fs::path& file, const fs::path& folder) {
  const fs::path relative = file.lexically_relative(folder);
  return !relative.empty() && *relative.begin() != "..";
}

bool IsRepository(const fs::path& folder) {
  const std::string name = folder.filename();
  return name.starts_with("models--") || name.starts_with("datasets--") ||
         name.starts_with("spaces--");
}

// In Hugging Face's cache, a repository's files are links to REPOSITORY/blobs/HASH, and that may be
// a link to blobs/XX/HASH beside the repository, which all repositories share. XX starts the hash.
bool IsBlobOf(const fs::path& file, const fs::path& repository) {
  const std::string hash = file.filename();
  return hash.size() > 2 && std::ranges::all_of(hash, absl::ascii_isxdigit) &&
         (file.parent_path() == repository / "blobs" ||
          file.parent_path() == repository.parent_path() / "blobs" / hash.substr(0, 2));
}

// Whether `file` is a blob of a repository that the links from `model` lead through.
bool IsBlobOfSameCache(const fs::path& file, fs::path model) {
  constexpr int kMostLinks = 40;
  std::error_code error;
  for (int links = 0; links < kMostLinks && fs::is_symlink(model, error); ++links) {
    const fs::path target = model.parent_path() / fs::read_symlink(model, error);
    const fs::path folder = fs::canonical(target.parent_path(), error);
    if (error) return false;
    model = folder / target.filename();
    const fs::path repository = folder.parent_path();
    if (folder.filename() == "blobs" && IsRepository(repository) && IsBlobOf(file, repository))
      return true;
  }
  return false;
}

// A model is not trusted to name the user's other files, whether directly or through a link.
absl::StatusOr<std::string> ExternalPath(const std::string& location, const std::string& owner) {
  if (owner.empty()) return BadInput("cannot be found for a model that is not in a file");
  const absl::Status outside = BadInput("is outside the model's folder");
  const fs::path relative = fs::path(location).lexically_normal();
  if (relative.empty() || location.find('\0') != std::string::npos) {
    return BadInput("is not a file name");
  }
  if (relative.is_absolute() || *relative.begin() == "..") return outside;
  std::error_code error;
  const fs::path folder = fs::canonical(fs::absolute(owner, error).parent_path(), error);
  const fs::path file = fs::canonical(folder / relative, error);
  if (error) return BadInput("cannot read: ", error.message());
  // A model and its data may be links into one other folder.
  const fs::path linked_folder = fs::canonical(owner, error).parent_path();
  if (IsInside(file, folder) || IsInside(file, linked_folder) ||
      IsBlobOfSameCache(file, folder / fs::path(owner).filename())) {
    return file.string();
  }
  return outside;
}

}  // namespace

absl::StatusOr<Tensor> ExternalData::Read(const std::string& location, int64_t offset, DType dtype,
                                          const std::vector<int64_t>& shape) {
  ASSIGN_OR_RETURN(const std::string path, ExternalPath(location, model_path_));
  File& file = files_[path];
  const std::tuple key(offset, dtype, CountElements(shape).value());
  if (const auto read = file.tensors.find(key); read != file.tensors.end()) {
    return read->second.Reshaped(shape);
  }
  ASSIGN_OR_RETURN(const int64_t size, ModelFileSize(path));
  if (file.bytes_read / kMostReadings > size) {
    return BadInput("its tensors overlap, and pass the limit of ", kMostReadings,
                    " times its size");
  }
  ASSIGN_OR_RETURN(const Tensor tensor, ReadModelTensor(path, offset, dtype, shape));
  file.bytes_read += tensor.byte_size();
  return file.tensors[key] = tensor;
}

}  // namespace cinn_like
