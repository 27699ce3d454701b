#include "hlir/readers/graph/graph_step_ops.h"

#include "hlir/ops.h"
#include "hlir/readers/dimensions.h"
#include "hlir/readers/model_limits.h"

namespace cinn_like {
namespace {

bool HasBodies(const GraphCall& call, int count) {
  if (call.node.body_size() != count)
    call.builder.Fail(BadInput(call.node.op(), " takes ", count, count == 1 ? " body" : " bodies",
                               ", but has ", call.node.body_size()));
  return call.builder.status().ok();
}

Values NamedArgs(const GraphCall& call) {
  Values args;
  for (int i = 0; i < call.node.args_size(); ++i) args.push_back(call.Arg(i));
  return args;
}

}  // namespace

Values MakeIf(const GraphCall& call) {
  const Value condition = call.Arg(0, kBool);
  if (!HasBodies(call, 2)) return {};
  const auto* known = call.builder.graph()[condition.id()].As<op::Constant>();
  if (known != nullptr && known->value.dtype() == kBool && known->value.size() == 1)
    return call.body(known->value.Get(0).ToInt() != 0 ? 0 : 1, {});
  return Branch(condition, [&] { return call.body(0, {}); }, [&] { return call.body(1, {}); });
}

Values MakeLoop(const GraphCall& call) {
  LoopStart start{.has_condition = call.node.has_condition(), .carried = NamedArgs(call)};
  if (call.node.has_count()) start.trips = call.Extent(call.node.count(), 0);
  if (!HasBodies(call, 1)) return {};
  return Loop(call.builder, start, [&](Value trip, Values carried) {
    carried.insert(carried.begin(), trip);
    return call.body(0, carried);
  });
}

Value MakeSize(const GraphCall& call) {
  const Value x = call.Arg(0);
  if (call.node.has_axis()) {
    if (const std::optional<int> axis = NormalizeAxis(x, call.node.axis(), x.rank()))
      call.size = x.shape()[*axis];
  } else if (const Shape read = ReadSizes(Reshape(x, {}), kAnyExtent, kTypicalExtent);
             !read.empty()) {
    call.size = read[0];
  }
  return call.builder.Extent(call.size.value_or(0));
}

Values MakeCall(const GraphCall& call) {
  std::vector<Type> types;
  for (const std::string& text : call.node.types())
    types.push_back(call.Checked(ParseType(text, call.scope.dimensions)));
  if (const absl::Status named = CheckPublicName(call.node.function()); !named.ok())
    call.builder.Fail(named);
  return CallFunction(call.builder, call.node.function(), NamedArgs(call), types);
}

Value MakeDraw(const GraphCall& call) { return Draw(call.builder); }

}  // namespace cinn_like
