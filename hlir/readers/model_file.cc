#include "hlir/readers/model_file.h"

#include <google/protobuf/io/zero_copy_stream_impl.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstdio>
#include <limits>
#include <memory>
#include <system_error>

#include "hlir/cancellation.h"
#include "hlir/source_files.h"

namespace cinn_like {
namespace {

constexpr absl::string_view kLfsPointerStart = "version https://git-lfs";
constexpr int64_t kLargestLfsPointer = 1024;
constexpr int kReadBlockBytes = 1 << 18;

absl::Status LastError() {
  const int error = errno;
  return {absl::ErrnoToStatusCode(error),
          absl::StrCat("cannot read: ", std::generic_category().message(error))};
}

using File = std::unique_ptr<FILE, int (*)(FILE*)>;

File Open(const std::string& path) { return {std::fopen(path.c_str(), "rbe"), std::fclose}; }

absl::Status ReadInto(char* bytes, const std::string& path, int64_t offset, int64_t count) {
  const File file = Open(path);
  if (file == nullptr || fseeko(file.get(), offset, SEEK_SET) != 0) return LastError();
  if (count == 0 || std::fread(bytes, 1, count, file.get()) == count) return absl::OkStatus();
  return std::ferror(file.get()) != 0 ? LastError() : BadInput("it shrank while it was read");
}

absl::StatusOr<std::string> ReadStart(const std::string& path, int64_t count) {
  std::string bytes(count, '\0');
  RETURN_IF_ERROR(ReadInto(bytes.data(), path, 0, count));
  return bytes;
}

absl::StatusOr<int64_t> MessageFileSize(const std::string& path) {
  ASSIGN_OR_RETURN(const int64_t size, ModelFileSize(path));
  if (size == 0) return BadInput("the file is empty");
  if (size > std::numeric_limits<int32_t>::max()) {
    return BadInput("has ", size, " bytes, more than the 2 GiB that Protobuf can read");
  }
  return size;
}

}  // namespace

absl::StatusOr<int64_t> ModelFileSize(const std::string& path) {
  struct stat info = {};
  if (stat(path.c_str(), &info) != 0) return LastError();
  if (S_ISDIR(info.st_mode)) return BadInput("is a folder, not a file");
  if (!S_ISREG(info.st_mode)) return BadInput("is not a regular file");
  SourceFiles::Note(path);
  if (info.st_size >= kLfsPointerStart.size() && info.st_size <= kLargestLfsPointer) {
    ASSIGN_OR_RETURN(const std::string start, ReadStart(path, kLfsPointerStart.size()));
    if (start == kLfsPointerStart) {
      return BadInput("is a Git LFS pointer, not the file itself; fetch it with `git lfs pull`");
    }
  }
  return info.st_size;
}

absl::StatusOr<Tensor> ReadModelTensor(const std::string& path, int64_t offset, DType dtype,
                                       const std::vector<int64_t>& shape) {
  Checkpoint();
  ASSIGN_OR_RETURN(const int64_t size, ModelFileSize(path));
  const int64_t count = CountElements(shape).value() * SizeOf(dtype);
  if (offset < 0 || offset > size || count > size - offset) {
    return BadInput("has ", size, " bytes, too few for ", count, " at offset ", offset);
  }
  Tensor tensor(dtype, shape);
  RETURN_IF_ERROR(ReadInto(tensor.data(), path, offset, count));
  return dtype == kBool ? Tensor::FromBytes(dtype, shape, tensor.bytes()) : tensor;
}

absl::StatusOr<std::string> ReadMessageFile(const std::string& path) {
  ASSIGN_OR_RETURN(const int64_t size, MessageFileSize(path));
  return ReadStart(path, size);
}

absl::StatusOr<bool> ParseMessageFile(const std::string& path,
                                      google::protobuf::MessageLite& message) {
  ASSIGN_OR_RETURN(const int64_t size, MessageFileSize(path));
  const File file = Open(path);
  if (file == nullptr) return LastError();
  google::protobuf::io::FileInputStream stream(fileno(file.get()), kReadBlockBytes);
  const bool parsed = message.ParseFromBoundedZeroCopyStream(&stream, static_cast<int>(size));
  errno = stream.GetErrno();
  if (errno != 0) return LastError();
  return parsed;
}

}  // namespace cinn_like
