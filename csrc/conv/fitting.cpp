#include "conv/fitting.h"

#include <algorithm>
#include <iterator>
#include <stdexcept>

namespace convops::cpu {
namespace {

using tuning::Costs;

struct Member {
  const char* name;
  double Costs::* value;
};

constexpr Member kMembers[] = {
    {"multiply", &Costs::multiply},
    {"inner_multiply", &Costs::inner_multiply},
    {"unaligned_load", &Costs::unaligned_load},
    {"dot_load", &Costs::dot_load},
    {"dot_row_load", &Costs::dot_row_load},
    {"stencil_load", &Costs::stencil_load},
    {"store", &Costs::store},
    {"copy", &Costs::copy},
    {"transpose", &Costs::transpose},
    {"read_weights", &Costs::read_weights},
    {"pack_weights", &Costs::pack_weights},
    {"stream_weights", &Costs::stream_weights},
    {"border_weights", &Costs::border_weights},
    {"write_weights", &Costs::write_weights},
    {"spread_vector", &Costs::spread_vector},
    {"reduce", &Costs::reduce},
    {"revisit", &Costs::revisit},
    {"element", &Costs::element},
    {"line", &Costs::line},
    {"pixel_pointer", &Costs::pixel_pointer},
    {"tile", &Costs::tile},
    {"segment", &Costs::segment},
    {"column", &Costs::column},
    {"spread_run", &Costs::spread_run},
    {"group", &Costs::group},
    {"layer", &Costs::layer},
    {"packer", &Costs::packer},
    {"slice", &Costs::slice},
    {"gemm_pixels_products", &Costs::gemm_pixels_products},
    {"stencil_reduce", &Costs::stencil_reduce},
    {"winograd_products", &Costs::winograd_products},
    {"fft", &Costs::fft},
    {"ragged_row", &Costs::ragged_row},
    {"winograd_point", &Costs::winograd_point},
    {"winograd_axis", &Costs::winograd_axis},
    {"winograd_axis_point", &Costs::winograd_axis_point},
    {"winograd_weight_point", &Costs::winograd_weight_point},
    {"winograd_repeat", &Costs::winograd_repeat},
    {"winograd_piece", &Costs::winograd_piece},
    {"fft_weight", &Costs::fft_weight},
};
static_assert(std::size(kMembers) * sizeof(double) == sizeof(Costs), "a cost is not listed");

thread_local Costs trial;

}  // namespace

NamedCosts fitted_conv_costs() {
  NamedCosts costs;
  for (const auto& [name, value] : kMembers) costs[name] = Costs{}.*value;
  return costs;
}

void try_conv_costs(const NamedCosts& changes) {
  Costs costs;
  for (const auto& [name, value] : changes) {
    const Member* member = std::ranges::find(kMembers, name, &Member::name);
    if (member == std::end(kMembers)) {
      throw std::invalid_argument("there is no cost named '" + name + "'");
    }
    costs.*member->value = value;
  }
  trial = costs;
}

const Costs& trial_costs() { return trial; }

}  // namespace convops::cpu
