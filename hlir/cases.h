#pragma once

namespace cinn_like {

// For std::visit, with one lambda for each alternative.
template <typename... Lambdas>
struct Cases : Lambdas... {
  using Lambdas::operator()...;
};
template <typename... Lambdas>
Cases(Lambdas...) -> Cases<Lambdas...>;

}  // namespace cinn_like
