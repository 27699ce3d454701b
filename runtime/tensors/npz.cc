#include "runtime/tensors/npz.h"

#include <zip.h>

#include <array>
#include <cstring>
#include <ctime>
#include <deque>
#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "runtime/system/host_capacity.h"
#include "runtime/tensors/npy.h"
#include "runtime/tensors/tensor_spec.h"

namespace cinn_like {
namespace {

template <auto kRelease>
struct ReleaseWith {
  void operator()(auto* handle) const { kRelease(handle); }
};
using Source = std::unique_ptr<zip_source_t, ReleaseWith<zip_source_free>>;
using Archive = std::unique_ptr<zip_t, ReleaseWith<zip_discard>>;
using Member = std::unique_ptr<zip_file_t, ReleaseWith<zip_fclose>>;

constexpr absl::string_view kSuffix = ".npy";
// Deflate cannot do better than 1032 to 1.
constexpr uint64_t kMaxCompression = 1032;

// The archive holds a reference of its own to `source`.
absl::StatusOr<Archive> OpenArchive(zip_source_t* source, int flags) {
  zip_error_t error;
  zip_error_init(&error);
  Archive archive(zip_open_from_source(source, flags, &error));
  const std::string cause = zip_error_strerror(&error);
  zip_error_fini(&error);
  if (archive == nullptr) return BadInput("not an .npz file, or a truncated one (", cause, ")");
  zip_source_keep(source);
  return archive;
}

// A small file could otherwise make us allocate all that it claims to hold, or list the same bytes
// as many members.
absl::StatusOr<std::vector<zip_stat_t>> ListMembers(zip_t* archive, uint64_t archive_size) {
  std::vector<zip_stat_t> members(zip_get_num_entries(archive, 0));
  uint64_t total = 0;
  for (size_t i = 0; i < members.size(); ++i) {
    if (zip_stat_index(archive, i, ZIP_FL_ENC_RAW, &members[i]) != 0) {
      return BadInput(zip_strerror(archive));
    }
    if (members[i].size > archive_size * kMaxCompression - total) {
      return BadInput("its members' recorded sizes are impossible: over ", kMaxCompression,
                      " times the file's");
    }
    total += members[i].size;
  }
  if (total <= HostMemoryBytes()) return members;
  return absl::ResourceExhaustedError(
      absl::StrCat("it unpacks to ", total, " bytes, too many for this host's memory"));
}

absl::StatusOr<Tensor> ReadMember(zip_t* archive, const zip_stat_t& info) {
  const Member member(zip_fopen_index(archive, info.index, 0));
  if (member == nullptr) return BadInput(zip_strerror(archive));
  const auto read = [&](char* to, int64_t count) {
    // libzip passes a count to zlib in 32 bits.
    constexpr int64_t kChunk = 1 << 30;
    for (int64_t done = 0; done < count;) {
      const int64_t got = zip_fread(member.get(), to + done, std::min(count - done, kChunk));
      if (got <= 0) return BadInput(got < 0 ? zip_file_strerror(member.get()) : "it ends early");
      done += got;
    }
    return absl::OkStatus();
  };
  ASSIGN_OR_RETURN(Tensor tensor, ReadNpy(info.size, read));
  // libzip checks the CRC only when a read finds the end.
  if (char extra; zip_fread(member.get(), &extra, 1) != 0) {
    return BadInput("it is corrupt (", zip_file_strerror(member.get()), ")");
  }
  return tensor;
}

// libzip reads a member's bytes only when the archive is closed.
struct PendingMember {
  Tensor tensor;
  std::string header;
};

absl::Status AddMember(zip_t* archive, const std::string& name, PendingMember& member) {
  if (absl::StrContains(name, '\0')) return BadInput("an .npz file cannot hold a name with a NUL");
  // To a program that unpacks the archive, a member's name is a path.
  if (absl::StrContains(absl::StrCat("/", absl::StrReplaceAll(name, {{"\\", "/"}})), "/../")) {
    return BadInput("an .npz file cannot safely hold a name with a '..' between slashes");
  }
  if (name.size() + kSuffix.size() > UINT16_MAX) {
    return BadInput("an .npz file cannot hold a name of ", name.size(), " bytes");
  }
  const std::array<zip_buffer_fragment_t, 2> fragments = {
      {{reinterpret_cast<uint8_t*>(member.header.data()), member.header.size()},
       {reinterpret_cast<uint8_t*>(member.tensor.data()), member.tensor.bytes().size()}}};
  zip_source_t* source =
      zip_source_buffer_fragment(archive, fragments.data(), member.tensor.size() > 0 ? 2 : 1, 0);
  const int64_t index =
      zip_file_add(archive, absl::StrCat(name, kSuffix).c_str(), source, ZIP_FL_ENC_GUESS);
  if (index < 0) zip_source_free(source);
  // A fixed date keeps the bytes repeatable. The format stores local time.
  std::tm date = {.tm_hour = 12, .tm_mday = 1, .tm_year = 80, .tm_isdst = -1};
  if (index < 0 || zip_set_file_compression(archive, index, ZIP_CM_STORE, 0) != 0 ||
      zip_file_set_mtime(archive, index, std::mktime(&date), 0) != 0) {
    return BadInput(zip_strerror(archive));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> Contents(zip_source_t* source) {
  zip_stat_t info;
  if (zip_source_stat(source, &info) == 0 && zip_source_open(source) == 0) {
    std::string bytes(info.size, '\0');
    const bool complete = zip_source_read(source, bytes.data(), bytes.size()) == std::ssize(bytes);
    zip_source_close(source);
    if (complete) return bytes;
  }
  return absl::InternalError(zip_error_strerror(zip_source_error(source)));
}

}  // namespace

absl::StatusOr<NamedTensors> ParseNpz(absl::string_view bytes) {
  if (bytes.empty()) return BadInput("the file is empty");
  const Source source(zip_source_buffer_create(bytes.data(), bytes.size(), 0, nullptr));
  ASSIGN_OR_RETURN(const Archive archive, OpenArchive(source.get(), ZIP_RDONLY));
  ASSIGN_OR_RETURN(const std::vector<zip_stat_t> members, ListMembers(archive.get(), bytes.size()));
  NamedTensors tensors;
  for (const zip_stat_t& info : members) {
    absl::string_view name = info.name;
    if (absl::EndsWith(name, "/")) continue;  // A folder, which some zip tools list.
    if (absl::EndsWithIgnoreCase(name, kSuffix)) name.remove_suffix(kSuffix.size());
    absl::StatusOr<Tensor> tensor = ReadMember(archive.get(), info);
    RETURN_IF_ERROR(Within(absl::StrCat("tensor '", name, "'"), tensor.status()));
    tensors.push_back({std::string(name), *std::move(tensor)});
  }
  return tensors;
}

absl::StatusOr<std::string> SerializeNpz(const NamedTensors& tensors) {
  // libzip writes nothing for an archive without members. This is the end record alone.
  if (tensors.empty()) return std::string("PK\5\6").append(18, '\0');

  std::deque<PendingMember> members;
  const Source source(zip_source_buffer_create(nullptr, 0, 0, nullptr));
  ASSIGN_OR_RETURN(Archive archive, OpenArchive(source.get(), ZIP_TRUNCATE));
  absl::flat_hash_map<absl::string_view, const Tensor*> added;
  for (const auto& [name, tensor] : tensors) {
    // A model may list one output twice.
    if (const auto [earlier, is_new] = added.emplace(name, &tensor); !is_new) {
      if (*earlier->second == tensor) continue;
      return BadInput("two different tensors are named '", name, "'");
    }
    ASSIGN_OR_RETURN(const Tensor stored, CastTensor(tensor, NumpyType(tensor.dtype())));
    members.push_back({stored, NpyHeader(stored)});
    RETURN_IF_ERROR(Within(absl::StrCat("tensor '", name, "'"),
                           AddMember(archive.get(), name, members.back())));
  }
  if (zip_close(archive.get()) != 0) return absl::InternalError(zip_strerror(archive.get()));
  std::ignore = archive.release();  // Closing freed it.
  return Contents(source.get());
}

}  // namespace cinn_like
