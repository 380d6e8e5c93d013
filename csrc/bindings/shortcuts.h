// Repeats a layer's call without Python. Checking a call takes longer than a small kernel runs, and
// its outcome depends only on the options and on the operands' dtypes, shapes and strides. So
// Python checks each such combination once, and `remember`s what it came to.
//
// A call is a tuple: two operands, the bias or None, `out` or None, and then any options.
#pragma once

#include <string>
#include <string_view>
#include <unordered_map>

#include "bindings/call_path.h"
#include "bindings/kernel_call.h"
#include "conv/conv.h"

namespace convops::bindings {

class Shortcuts {
 public:
  enum class Primitive : int { forward, backward_input, backward_weight, backward_weight_swapped };

  // The result of `call`, or None if Python has to see it.
  pybind11::object repeat(const pybind11::tuple& call) const {
    Fingerprint key;
    const auto found = describe(call, key) ? known_.find(key.view()) : known_.end();
    if (found == known_.end()) return pybind11::none();
    const Shortcut shortcut = found->second;  // another thread may clear the table meanwhile

    const auto operand = [&](int i) { return pybind11::handle(PyTuple_GET_ITEM(call.ptr(), i)); };
    const auto a = operand(0).cast<Array>(), b = operand(1).cast<Array>();
    const Epilogue epilogue{
        operand(kBias).cast<Array>(), {}, shortcut.activation, shortcut.accumulate};
    const bool has_out = !operand(kOut).is_none();
    auto result = has_out ? pybind11::reinterpret_borrow<pybind11::array>(operand(kOut))
                          : shortcut.allocate();
    const auto y = result.cast<Array>();
    if (has_out && (!result.writeable() || may_overlap(y, a) || may_overlap(y, b) ||
                    may_overlap(y, epilogue.bias))) {
      return pybind11::none();
    }
    shortcut.run(a, b, y, epilogue);
    return result;
  }

  // Notes that `call` came to one call of a primitive, which filled the dense `result` or `out`.
  void remember(const pybind11::tuple& call, int primitive, const ConvProblem& problem,
                const Activation& activation, bool accumulate, const pybind11::array& result) {
    Fingerprint key;
    if (!describe(call, key) || !is_plain(result.ptr()) || result.ndim() > kMaxRank) return;
    Shortcut shortcut{static_cast<Primitive>(primitive),
                      problem,
                      activation,
                      accumulate,
                      result.dtype().num(),
                      static_cast<int>(result.ndim()),
                      result.nbytes()};
    std::copy_n(result.shape(), shortcut.rank, shortcut.shape);
    std::copy_n(result.strides(), shortcut.rank, shortcut.strides);
    if (known_.size() >= kMaxKnown) known_.clear();
    known_.emplace(key.view(), shortcut);
  }

 private:
  static constexpr int kBias = 2, kOut = 3, kOptions = 4;
  static constexpr std::size_t kMaxKnown = 1024;

  struct Shortcut {
    Primitive primitive;
    ConvProblem problem;
    Activation activation;
    bool accumulate;
    int type, rank;
    Py_intptr_t bytes, shape[kMaxRank] = {}, strides[kMaxRank] = {};

    pybind11::array allocate() const {
      PyObject* array = new_result(pybind11::dtype(type).ptr(), rank, shape, strides, bytes);
      if (array == nullptr) throw pybind11::error_already_set();
      return pybind11::reinterpret_steal<pybind11::array>(array);
    }

    void run(const Array& a, const Array& b, const Array& y, const Epilogue& epilogue) const {
      const KernelCall kernel;
      switch (primitive) {
        case Primitive::forward:
          return cpu::conv_forward(problem, a, b, y, epilogue);
        case Primitive::backward_input:
          return cpu::conv_backward_input(problem, a, b, y, epilogue);
        case Primitive::backward_weight:
          return cpu::conv_backward_weight(problem, a, b, y, accumulate);
        case Primitive::backward_weight_swapped:
          return cpu::conv_backward_weight(problem, b, a, y, accumulate);
      }
    }
  };

  struct Hash : std::hash<std::string_view> {
    using is_transparent = void;
  };

  static bool describe(const pybind11::tuple& call, Fingerprint& key) {
    const Py_ssize_t count = PyTuple_GET_SIZE(call.ptr());
    for (Py_ssize_t i = 0; i < count; ++i) {
      PyObject* item = PyTuple_GET_ITEM(call.ptr(), i);
      if (!(i < kOptions && item != Py_None ? key.add_layout(item) : key.add(item))) return false;
    }
    return count >= kOptions;
  }

  std::unordered_map<std::string, Shortcut, Hash, std::equal_to<>> known_;
};

inline void bind_shortcuts(pybind11::module_& m) {
  static Shortcuts& shortcuts = *new Shortcuts;  // a daemon thread may outlive static objects
  m.def("repeat", [](const pybind11::tuple& call) { return shortcuts.repeat(call); });
  m.def("remember",
        [](const pybind11::tuple& call, int primitive, const ConvProblem& problem,
           const Activation& activation, bool accumulate, const pybind11::array& result) {
          shortcuts.remember(call, primitive, problem, activation, accumulate, result);
        });
}

}  // namespace convops::bindings
