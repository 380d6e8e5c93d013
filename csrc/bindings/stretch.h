// A stretch of kernel calls that Python has made once, and that then run again without it.
//
// While a step is recorded, each driver that it calls is noted with its arguments. An array among
// those is noted as a place in one of the routine's arrays, which may lie elsewhere in a later run.
#pragma once

#include <algorithm>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "bindings/numpy_array.h"

#include "bindings/kernel_call.h"
#include "conv/pipeline.h"
#include "core/ctc_problem.h"
#include "core/log_weights.h"

namespace convops::bindings {

// Calls `visit` on each Array that an argument of a driver holds. Any other pointer would dangle.
template <class Visit>
struct EachArray {
  const Visit& visit;

  void operator()(Array& array) const {
    if (array.data != nullptr) visit(array);
  }
  void operator()(std::vector<Array>& arrays) const { std::ranges::for_each(arrays, *this); }
  void operator()(Epilogue& e) const { (*this)(e.bias), (*this)(e.residual); }
  void operator()(Quantization& q) const { (*this)(q.scale), (*this)(q.zero_point); }
  void operator()(Quantizations& q) const {
    (*this)(q.first), (*this)(q.second), (*this)(q.result), (*this)(q.residual);
  }
  void operator()(ConvArrays& a) const { (*this)(a.result), (*this)(a.first), (*this)(a.second); }
  void operator()(cpu::PipelineArrays& a) const {
    (*this)(a.y), (*this)(a.x), (*this)(a.residual), (*this)(a.weights), (*this)(a.biases);
  }
  void operator()(LogWeights& weights) const { (*this)(weights.codes); }
  void operator()(CtcProblem& p) const {
    (*this)(p.labels), (*this)(p.input_lengths), (*this)(p.label_lengths);
  }
  void operator()(const auto& /*option*/) const {}
};

class Stretch {
 public:
  // Runs `kernel(*arrays)`. It joins the stretch, and this returns true, if it gave its drivers no
  // memory but those arrays. `slots` are the arrays' indices in the routine's list.
  // Arrays with equal `owners` keep their distance from run to run, and so may overlap.
  bool record(const pybind11::function& kernel, const pybind11::tuple& arrays,
              const std::vector<int>& slots, const std::vector<int>& owners) {
    Step step;
    for (std::size_t i = 0; i < arrays.size(); ++i) {
      const auto array = arrays[i].cast<pybind11::array>();
      step.arrays.push_back(
          {.slot = slots.at(i),
           .owner = owners.at(i),
           .first = static_cast<const char*>(array.data()),
           .range = AddressRange::of(array.data(), array.itemsize(), static_cast<int>(array.ndim()),
                                     array.shape(), array.strides(), 1)});
    }
    {
      const Recording recording(&step);
      kernel(*arrays);
    }
    if (!step.is_whole) return false;
    calls_.insert(calls_.end(), step.calls.begin(), step.calls.end());
    slots_.insert(slots_.end(), slots.begin(), slots.end());
    return true;
  }

  // Whether its plans are still those for the threads, the vector path and the forced algorithm.
  bool is_current() const { return runtime_ == cpu::Runtime{}; }

  // `arrays` is the routine's list, with the layouts that were recorded.
  void run(const pybind11::list& arrays) const {
    std::vector<char*> firsts(arrays.size());
    for (const int slot : slots_) {
      firsts.at(slot) = pybind11::detail::array_proxy(PyList_GET_ITEM(arrays.ptr(), slot))->data;
    }
    const KernelCall without_gil;
    for (const Call& call : calls_) call(firsts.data());
  }

  // Every call of a driver goes through here, with the GIL. `make_driver()` runs without it.
  template <class MakeDriver, class... Arguments>
  static void call(const MakeDriver& make_driver, const Arguments&... arguments) {
    Step* const step = recorded_step;
    const Recording paused(nullptr);  // A signal handler may make calls of its own.
    const KernelCall without_gil;
    const auto driver = make_driver();
    driver(arguments...);
    if (step != nullptr) step->add(driver, arguments...);
  }

 private:
  using Call = std::function<void(char* const* firsts)>;

  struct Place {
    int slot;
    Index offset;  // in bytes, from the array's first element
  };

  struct Step {
    struct Known {
      int slot, owner;
      const char* first;
      AddressRange range;
    };

    std::optional<Place> find(const Array& array) const {
      const auto address = reinterpret_cast<std::uintptr_t>(array.data);
      const Known* found = nullptr;
      for (const Known& known : arrays) {
        if (!known.range.meets({address, address + 1})) continue;
        if (found != nullptr && found->owner != known.owner) return std::nullopt;
        found = &known;
      }
      if (found == nullptr) return std::nullopt;
      return Place{found->slot, static_cast<const char*>(array.data) - found->first};
    }

    template <class Driver, class... Arguments>
    // NOLINTNEXTLINE(performance-unnecessary-value-param): EachArray visits mutable arrays.
    void add(const Driver& driver, Arguments... arguments) {
      std::vector<Place> places;
      const auto note = [&](const Array& array) {
        const std::optional<Place> place = find(array);
        is_whole = is_whole && place.has_value();
        places.push_back(place.value_or(Place{}));
      };
      (EachArray<decltype(note)>{note}(arguments), ...);
      calls.emplace_back(
          [=](char* const* firsts) { replay(driver, places, firsts, arguments...); });
    }

    std::vector<Known> arrays;
    std::vector<Call> calls;
    bool is_whole = true;
  };

  // It moves the arrays in its own copies of the arguments, so that calls may run at once.
  // NOLINTBEGIN(performance-unnecessary-value-param)
  template <class Driver, class... Arguments>
  static void replay(const Driver& driver, const std::vector<Place>& places, char* const* firsts,
                     Arguments... arguments) {
    const Place* place = places.data();
    const auto move = [&](Array& array) {
      array.data = firsts[place->slot] + place->offset;
      ++place;
    };
    (EachArray<decltype(move)>{move}(arguments), ...);
    driver(arguments...);
  }
  // NOLINTEND(performance-unnecessary-value-param)

  static inline thread_local Step* recorded_step = nullptr;

  class Recording {
   public:
    explicit Recording(Step* step) : outer_(std::exchange(recorded_step, step)) {}
    ~Recording() { recorded_step = outer_; }
    Recording(const Recording&) = delete;
    Recording& operator=(const Recording&) = delete;

   private:
    Step* const outer_;
  };

  const cpu::Runtime runtime_;
  std::vector<Call> calls_;
  std::vector<int> slots_;
};

}  // namespace convops::bindings
