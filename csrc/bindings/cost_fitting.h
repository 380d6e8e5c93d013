// The private functions behind benchmarks/fit_cost_model.py.
#pragma once

#include <pybind11/pybind11.h>

#include <string>

#include "conv/fitting.h"

namespace convops::bindings {

inline void bind_cost_fitting(pybind11::module_& m) {
  m.def("fitted_conv_costs", [] {
    pybind11::dict costs;
    for (const auto& [name, value] : cpu::fitted_conv_costs()) costs[name.c_str()] = value;
    return costs;
  });
  m.def("try_conv_costs", [](const pybind11::dict& changes) {
    cpu::NamedCosts costs;
    for (const auto& [name, value] : changes)
      costs[name.cast<std::string>()] = value.cast<double>();
    cpu::try_conv_costs(costs);
  });
}

}  // namespace convops::bindings
