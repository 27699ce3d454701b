#include "runtime/program/program_file.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <xxhash.h>

#include <deque>
#include <filesystem>
#include <fstream>
#include <limits>
#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/hash/hash.h"
#include "hlir/source_files.h"
#include "runtime/program/program.h"
#include "runtime/program/program_check.h"
#include "runtime/system/files.h"
#include "runtime/system/little_endian.h"

namespace cinn_like {
namespace {

// As in PNG, the odd bytes catch a transfer that took the file for text.
constexpr absl::string_view kMagic = "\211CINN\r\n\032";
constexpr uint64_t kFormatVersion = 3;
// Later formats only add to it.
constexpr uint64_t kOldestFormatVersion = 2;
constexpr uint64_t kHeaderBytes = 32;
// Lets a CPU use constants in place.
constexpr uint64_t kSectionAlignment = 64;
// Protobuf cannot hold more, which is why constants have sections of their own.
constexpr size_t kMaxProgramBytes = std::numeric_limits<int32_t>::max();
// Not worth holding twice, even for a moment.
constexpr int64_t kLargeFileBytes = 1 << 20;

enum SectionKind : uint64_t { kProgram = 1, kConstant = 2, kConstantList = 3 };

struct Section {
  uint64_t kind;
  absl::string_view bytes;
};

uint64_t Checksum(absl::Span<const absl::string_view> parts) {
  const std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> state(XXH3_createState(),
                                                                       XXH3_freeState);
  XXH3_64bits_reset(state.get());
  for (absl::string_view part : parts) XXH3_64bits_update(state.get(), part.data(), part.size());
  return XXH3_64bits_digest(state.get());
}

uint64_t PaddingAfter(uint64_t offset) { return -offset % kSectionAlignment; }

absl::StatusOr<std::string> SerializeProgramSection(const proto::Program& program) {
  google::protobuf::Arena arena;
  proto::Program& stored = *google::protobuf::Arena::CreateMessage<proto::Program>(&arena);
  stored = program;
  if (stored.has_report()) {
    proto::Report& report = *stored.mutable_report();
    report.clear_device();
    report.clear_median_us();
    report.clear_host_us();
    report.clear_compile_ms();
    report.clear_dims();
    report.clear_arena_bytes();
    for (proto::LaunchReport& launch : *report.mutable_launches()) {
      launch.clear_simulated();
      launch.clear_ran_in_library();
    }
  }
  if (stored.ByteSizeLong() > kMaxProgramBytes) return BadInput("the kernels take over 2 GB");

  std::string bytes;
  {
    google::protobuf::io::StringOutputStream sink(&bytes);
    google::protobuf::io::CodedOutputStream stream(&sink);
    stream.SetSerializationDeterministic(true);
    stored.SerializeToCodedStream(&stream);
  }
  return bytes;
}

absl::Status Corrupt(absl::string_view cause) {
  return absl::DataLossError(absl::StrCat("the file is corrupt: ", cause));
}

// Checks the header, and returns what follows it.
absl::StatusOr<absl::string_view> CheckedBody(absl::string_view file) {
  if (file.substr(0, kMagic.size()) != kMagic.substr(0, file.size())) {
    return BadInput("not a compiled cinn_like program");
  }
  if (file.size() < kHeaderBytes) {
    return absl::DataLossError(
        absl::StrCat("the file is truncated: it has ", file.size(), " bytes"));
  }
  absl::string_view rest = file.substr(kMagic.size());
  const uint64_t version = *ConsumeInteger<uint64_t>(&rest);
  const uint64_t size = *ConsumeInteger<uint64_t>(&rest);
  const uint64_t checksum = *ConsumeInteger<uint64_t>(&rest);
  if (version > kFormatVersion) {
    return absl::FailedPreconditionError(
        absl::StrCat("the file is from a newer version of cinn_like: its format is ", version,
                     ", and this version reads format ", kFormatVersion));
  }
  if (version < kOldestFormatVersion) {
    return absl::FailedPreconditionError(absl::StrCat(
        "the file's format is ", version, ", which no release wrote: compile the model again"));
  }
  if (file.size() < size) {
    return absl::DataLossError(
        absl::StrCat("the file is truncated: it has ", file.size(), " of ", size, " bytes"));
  }
  if (file.size() > size) return Corrupt("it is longer than its header says");
  if (checksum != Checksum({rest})) return Corrupt("its checksum does not match");
  return rest;
}

absl::StatusOr<std::vector<Section>> ParseSections(absl::string_view file) {
  ASSIGN_OR_RETURN(absl::string_view table, CheckedBody(file));
  const uint64_t count = ConsumeInteger<uint64_t>(&table).value_or(0);
  std::vector<Section> sections;
  // Sections follow each other, so a small file cannot describe a large program.
  for (uint64_t end = kHeaderBytes; sections.size() < count;) {
    const std::optional kind = ConsumeInteger<uint64_t>(&table);
    const std::optional offset = ConsumeInteger<uint64_t>(&table);
    const std::optional size = ConsumeInteger<uint64_t>(&table);
    if (!kind || !offset || !size || *offset < end || *offset > file.size() ||
        *size > file.size() - *offset) {
      return Corrupt("a section is out of place");
    }
    sections.push_back({*kind, file.substr(*offset, *size)});
    end = *offset + *size;
  }
  return sections;
}

absl::StatusOr<proto::Program> ParseCode(absl::string_view bytes) {
  proto::Program code;
  if (bytes.size() <= kMaxProgramBytes &&
      code.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) {
    return code;
  }
  return Corrupt("it holds no readable program");
}

absl::StatusOr<std::vector<SharedBytes>> ListedConstants(absl::string_view list,
                                                         const std::vector<SharedBytes>& all) {
  std::vector<SharedBytes> constants;
  while (!list.empty()) {
    const uint64_t number = ConsumeInteger<uint64_t>(&list).value_or(all.size());
    if (number >= all.size()) return Corrupt("a program names a constant that it lacks");
    constants.push_back(all[number]);
  }
  return constants;
}

// Tells constants apart without reading all of them, where it can.
struct ConstantKey {
  absl::string_view bytes;

  friend bool operator==(const ConstantKey& a, const ConstantKey& b) {
    return a.bytes.size() == b.bytes.size() &&
           (a.bytes.data() == b.bytes.data() || a.bytes == b.bytes);
  }
  template <typename H>
  friend H AbslHashValue(H state, const ConstantKey& key) {
    constexpr size_t kSampleBytes = 1024;
    return H::combine(std::move(state), key.bytes.size(),
                      key.bytes.substr(key.bytes.size() / 2, kSampleBytes));
  }
};

// The sections point into the programs and into `storage`.
absl::StatusOr<std::vector<Section>> SectionsOf(absl::Span<const Program> programs,
                                                std::deque<std::string>& storage) {
  std::vector<Section> sections, constants;
  absl::flat_hash_map<ConstantKey, uint64_t> numbers;
  for (const Program& program : programs) {
    ASSIGN_OR_RETURN(std::string code, SerializeProgramSection(program.code));
    sections.push_back({kProgram, storage.emplace_back(std::move(code))});
    std::string& list = storage.emplace_back();
    for (const SharedBytes& constant : program.constants) {
      const auto [known, is_new] = numbers.try_emplace({constant.view()}, constants.size());
      if (is_new) constants.push_back({kConstant, constant.view()});
      AppendInteger(known->second, &list);
    }
    sections.push_back({kConstantList, list});
  }
  sections.insert(sections.end(), constants.begin(), constants.end());
  return sections;
}

// Reads into memory in which a CPU's kernels can use the constants where they lie.
absl::StatusOr<SharedBytes> ReadAligned(const std::string& path) {
  SourceFiles::Note(path);
  std::error_code not_regular;
  const auto size = static_cast<int64_t>(std::filesystem::file_size(path, not_regular));
  if (!not_regular && size >= kLargeFileBytes) {
    absl::StatusOr<HostMemory> memory = AllocateHostMemory(size);
    RETURN_IF_ERROR(Within(path, memory.status()));
    if (std::ifstream(path, std::ios::binary).read(memory->get(), size))
      return SharedBytes(*std::move(memory), size);
  }
  // This way takes pipes too, and says why a file cannot be read.
  ASSIGN_OR_RETURN(std::string bytes, ReadDataFile(path));
  std::vector whole = {SharedBytes(std::move(bytes))};
  RETURN_IF_ERROR(Within(path, PackForCpu(whole)));
  return whole.front();
}

}  // namespace

absl::Status SerializePrograms(
    absl::Span<const Program> programs,
    absl::FunctionRef<absl::Status(absl::Span<const absl::string_view>)> write) {
  std::deque<std::string> storage;
  ASSIGN_OR_RETURN(const std::vector<Section> sections, SectionsOf(programs, storage));

  static constexpr char kZeros[kSectionAlignment] = {};
  std::string header(kMagic), table;
  // The header and the table go first, once they are known.
  std::vector<absl::string_view> parts(2);
  AppendInteger<uint64_t>(sections.size(), &table);
  uint64_t end = kHeaderBytes + sizeof(uint64_t) * (1 + 3 * sections.size());
  for (const auto& [kind, bytes] : sections) {
    parts.insert(parts.end(), {absl::string_view(kZeros, PaddingAfter(end)), bytes});
    const uint64_t offset = end + PaddingAfter(end);
    for (const uint64_t field : {kind, offset, bytes.size()}) AppendInteger(field, &table);
    end = offset + bytes.size();
  }
  parts[1] = table;
  for (const uint64_t field : {kFormatVersion, end, Checksum(parts)}) AppendInteger(field, &header);
  parts[0] = header;
  return write(parts);
}

absl::Status SavePrograms(absl::Span<const Program> programs, const std::string& path) {
  return SerializePrograms(programs, [&](absl::Span<const absl::string_view> parts) {
    return WritePartsAtomically(path, parts);
  });
}

absl::StatusOr<std::vector<Program>> ParsePrograms(const SharedBytes& file) {
  ASSIGN_OR_RETURN(const std::vector<Section> sections, ParseSections(file.view()));
  std::vector<SharedBytes> constants;
  for (const auto& [kind, bytes] : sections) {
    if (kind == kConstant) constants.push_back(file.Part(bytes));
  }
  std::vector<Program> programs;
  for (const auto& [kind, bytes] : sections) {
    if (kind == kProgram) {
      ASSIGN_OR_RETURN(programs.emplace_back().code, ParseCode(bytes));
    } else if (kind == kConstantList && !programs.empty()) {
      ASSIGN_OR_RETURN(programs.back().constants, ListedConstants(bytes, constants));
    }
  }
  if (programs.empty()) return Corrupt("it holds no readable program");
  for (const Program& program : programs)
    RETURN_IF_ERROR(Within("invalid program", ValidateProgram(program)));
  return programs;
}

absl::StatusOr<std::vector<Program>> LoadProgramsFromMemory(absl::string_view file) {
  ASSIGN_OR_RETURN(HostMemory memory, AllocateHostMemory(std::ssize(file)));
  file.copy(memory.get(), file.size());
  return ParsePrograms(SharedBytes(std::move(memory), file.size()));
}

absl::StatusOr<std::vector<Program>> LoadPrograms(const std::string& path) {
  ASSIGN_OR_RETURN(const SharedBytes bytes, ReadAligned(path));
  absl::StatusOr<std::vector<Program>> programs = ParsePrograms(bytes);
  RETURN_IF_ERROR(Within(path, programs.status()));
  return programs;
}

}  // namespace cinn_like
