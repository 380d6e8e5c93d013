// Lets benchmarks/fit_cost_model.py evaluate the estimates under other costs.
#pragma once

#include <map>
#include <string>

#include "conv/tuning.h"

namespace convops::cpu {

using NamedCosts = std::map<std::string, double>;

// The members of tuning::Costs.
NamedCosts fitted_conv_costs();

// Makes `conv_candidates`, on this thread, use these in place of the fitted ones of the same names.
// No call runs differently. Throws std::invalid_argument for an unknown name.
void try_conv_costs(const NamedCosts& changes);

const tuning::Costs& trial_costs();

}  // namespace convops::cpu
