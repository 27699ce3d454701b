#include "tests/fuzz/readers.h"

#include <glog/logging.h>
#include <google/protobuf/stubs/logging.h>
#include <google/protobuf/text_format.h>
#include <xxhash.h>

#include <algorithm>

#include "absl/strings/match.h"
#include "hlir/readers/graph/graph_format.h"
#include "hlir/readers/model_bytes.h"
#include "runtime/executor/layout.h"
#include "runtime/program/program.h"
#include "runtime/program/program_file.h"
#include "runtime/program/signature.h"
#include "runtime/sim/decoding/cubin.h"
#include "runtime/sim/decoding/kernel_decoder.h"
#include "runtime/sim/decoding/ptx_parser.h"
#include "runtime/system/little_endian.h"
#include "runtime/tensors/npy.h"
#include "runtime/tensors/npz.h"
#include "runtime/tensors/safetensors.h"

namespace cinn_like {
namespace {

// Models -----------------------------------------------------------------------------------------

bool HasOpenInput(const Graph& graph) {
  return std::ranges::any_of(graph.inputs(),
                             [&](NodeId id) { return !StaticShape(graph[id].type.shape); });
}

// `name` gives the format. A model that leaves something open is read again, with tensors for
// inputs that many seeds have.
absl::Status ReadModelAs(const std::string& name, absl::string_view bytes) {
  const absl::StatusOr<Graph> graph = ReadModelBytes(name, bytes);
  if (graph.ok() ? HasOpenInput(*graph) : absl::StrContains(graph.status().message(), "--inputs")) {
    NamedTensors inputs = {{"x", Tensor(kF32, {2, 3, 4})},
                           {"image", Tensor(kF32, {2, 4, 6, 5})},
                           {"lengths", Tensor::FromDoubles(kI64, {2}, {1, 2})}};
    ReadModelBytes(name, bytes, {.inputs = &inputs}).IgnoreError();
  }
  RETURN_IF_ERROR(graph.status());
  return WriteGraph(*graph, GraphEncoding::kBinary).status();
}

absl::Status ReadGraphFile(absl::string_view bytes) {
  const absl::Status binary = ReadModelAs("graph.pb", bytes);
  return binary.ok() ? binary : ReadModelAs("graph.pbtxt", bytes);
}

absl::Status ReadOnnxFile(absl::string_view bytes) { return ReadModelAs("model.onnx", bytes); }

// Tensors ----------------------------------------------------------------------------------------

absl::Status ReadNpyFile(absl::string_view bytes) {
  ASSIGN_OR_RETURN(const Tensor tensor, ParseNpy(bytes));
  CHECK(ParseNpy(absl::StrCat(NpyHeader(tensor), tensor.bytes())).value() == tensor);
  return absl::OkStatus();
}

absl::Status ReadNpzFile(absl::string_view bytes) {
  ASSIGN_OR_RETURN(const NamedTensors tensors, ParseNpz(bytes));
  return SerializeNpz(tensors).status();
}

absl::Status ReadSafetensorsFile(absl::string_view bytes) {
  return ParseSafetensors(bytes).status();
}

// Programs ---------------------------------------------------------------------------------------

constexpr absl::string_view kProgramMagic = "\211CINN\r\n\032";
constexpr size_t kProgramHeaderBytes = 32;

// A file with a true size and checksum, which no mutation would hit upon.
std::string Sealed(uint64_t version, absl::string_view body) {
  std::string file(kProgramMagic);
  for (const uint64_t field :
       {version, kProgramHeaderBytes + body.size(), XXH3_64bits(body.data(), body.size())}) {
    AppendInteger(field, &file);
  }
  return absl::StrCat(file, body);
}

// A body whose sections are `code`, a list of one constant, and that constant.
std::string BodyAround(absl::string_view code) {
  const std::string list(sizeof(uint64_t), '\0'), constant(4096, '\1');
  const std::pair<uint64_t, absl::string_view> sections[] = {{1, code}, {3, list}, {2, constant}};
  std::string body;
  AppendInteger<uint64_t>(std::size(sections), &body);
  uint64_t offset = kProgramHeaderBytes + sizeof(uint64_t) * (1 + 3 * std::size(sections));
  for (const auto& [kind, bytes] : sections) {
    for (const uint64_t field : {kind, offset, bytes.size()}) AppendInteger(field, &body);
    offset += bytes.size();
  }
  return absl::StrCat(body, code, list, constant);
}

// Finds its sizes as a run does: from the typical ones, and from shapes that fit or nearly fit.
absl::Status ResolveSizes(const Program& program) {
  ASSIGN_OR_RETURN(const Sizes typical, TypicalSizes(program.code));
  ASSIGN_OR_RETURN(std::vector<TensorSpec> given, InputSpecs(program.code, typical));
  for (TensorSpec& input : given) {
    for (int64_t& extent : input.shape) {
      ++extent;
      const absl::StatusOr<Sizes> sizes = SizesForShapes(program.code, given);
      if (sizes.ok()) LayOut(program.code, program.ConstantBytes(), *sizes).IgnoreError();
      --extent;
    }
  }
  return LayOut(program.code, program.ConstantBytes(), typical).status();
}

// Takes a whole file, or only the message of its program, in either encoding.
absl::Status ReadProgramFile(absl::string_view bytes) {
  const google::protobuf::LogSilencer only_a_guess_at_the_encoding;
  std::string file(bytes);
  if (proto::Program code; absl::StartsWith(file, kProgramMagic)) {
    absl::Status unsealed = ParsePrograms(SharedBytes(file)).status();
    if (file.size() < kProgramHeaderBytes) return unsealed;
    file = Sealed(bytes[kProgramMagic.size()], bytes.substr(kProgramHeaderBytes));
  } else if (google::protobuf::TextFormat::ParseFromString(file, &code)) {
    file = Sealed(2, BodyAround(code.SerializeAsString()));
  } else {
    file = Sealed(2, BodyAround(bytes));
  }
  ASSIGN_OR_RETURN(const std::vector<Program> programs, ParsePrograms(SharedBytes(file)));
  for (const Program& program : programs) RETURN_IF_ERROR(ResolveSizes(program));
  return absl::OkStatus();
}

// Takes PTX, or the machine code in which the simulator looks up a kernel's registers.
absl::Status ReadKernelFile(absl::string_view bytes) {
  if (absl::StartsWith(bytes, "\177ELF")) {
    return sim::RegistersPerThread(bytes, "k") != 0 ? absl::OkStatus() : BadInput("no such kernel");
  }
  ASSIGN_OR_RETURN(const sim::Module module, sim::ParsePtx(bytes));
  for (const auto& [name, function] : module.functions) {
    if (function.is_entry) RETURN_IF_ERROR(sim::DecodeKernel(module, name).status());
  }
  return absl::OkStatus();
}

constexpr FuzzedReader kReaders[] = {
    {"graph", ReadGraphFile, "cinn_like.proto.Graph"},
    {"onnx", ReadOnnxFile, "onnx.ModelProto"},
    {"npy", ReadNpyFile},
    {"npz", ReadNpzFile},
    {"safetensors", ReadSafetensorsFile},
    {"cinn", ReadProgramFile, "cinn_like.proto.Program"},
    {"ptx", ReadKernelFile},
};

}  // namespace

const FuzzedReader* FindFuzzedReader(absl::string_view name) {
  const FuzzedReader* found = std::ranges::find(kReaders, name, &FuzzedReader::name);
  return found != std::end(kReaders) ? found : nullptr;
}

}  // namespace cinn_like
