#pragma once

#include "gradcheck/detail/codec.hpp"

// Calls a user's function with the types that it asks for, whichever the inputs were given in.
namespace gradcheck::inline cpp::detail {

/// Stands for a parameter of a generic lambda, which takes an input as it was given.
struct AsGiven {};

template <class Function>
struct ParametersOf;
template <class Returned, class... Parameters>
struct ParametersOf<std::function<Returned(Parameters...)>> {
  using Types = std::tuple<Parameters...>;
};

template <class F, class... Given>
auto parameter_types() {
  if constexpr (requires(std::decay_t<F> f) { std::function{std::move(f)}; }) {
    return std::type_identity<
        typename ParametersOf<decltype(std::function{std::declval<std::decay_t<F>>()})>::Types>();
  } else {
    return std::type_identity<std::tuple<std::conditional_t<true, AsGiven, Given>...>>();
  }
}

/// Memory behind a parameter of type P.
template <class P>
struct Storage {
  using Plain = std::remove_cvref_t<P>;
  using Held = Owned<std::conditional_t<std::is_pointer_v<Plain>,
                                        std::vector<std::remove_cv_t<std::remove_pointer_t<Plain>>>, Plain>>;

  explicit Storage(const Extent& shape) {
    Codec<Held>::resize(held, shape);
    if constexpr (requires { requires Plain::extent != std::dynamic_extent; }) held.resize(Plain::extent);
  }

  decltype(auto) get() {
    if constexpr (std::is_pointer_v<Plain>) {
      return held.data();
    } else if constexpr (Sequence<Plain> && !std::is_same_v<Plain, Held>) {
      return Plain(held.data(), held.size());
    } else if constexpr (requires { Codec<Plain>::view(held); }) {
      return Codec<Plain>::view(held);
    } else {
      return (held);
    }
  }

  Held held{};
};

/// An input, as a parameter of type P takes it.
template <class P, class Given>
class Passed {
 public:
  static constexpr bool is_direct = std::is_same_v<P, AsGiven> || std::is_convertible_v<Given&, P>;

  explicit Passed(Given& given) : given_(given) {}

  decltype(auto) get() {
    if constexpr (is_direct) {
      return (given_);
    } else if constexpr (is_constant<Given>()) {
      return given_.data();
    } else {
      const Arrays arrays = arrays_of(given_);
      const std::vector<double> values = flattened(arrays);
      Storage<P>& copy = copy_.emplace(arrays.size() == 1 ? arrays[0].shape : Extent{values.size()});
      if (const std::size_t room = flattened(arrays_of(copy.held)).size(); room != values.size())
        throw Misuse("a parameter takes " + std::to_string(room) + " numbers, but there are " +
                     std::to_string(values.size()));
      const double* from = values.data();
      CodecOf<decltype(copy.held)>::write(copy.held, from);
      return copy.get();
    }
  }

 private:
  Given& given_;
  std::optional<std::conditional_t<is_direct || is_constant<Given>(), AsGiven, Storage<P>>> copy_;
};

template <class T>
constexpr bool is_optional = false;
template <class T>
constexpr bool is_optional<std::optional<T>> = true;

/// A function F that is called with the Given. Any further parameters are buffers for its result.
template <class F, class... Given>
class Caller {
  using Parameters = typename decltype(parameter_types<F, Given...>())::type;
  static constexpr std::size_t given = sizeof...(Given);
  static_assert(std::tuple_size_v<Parameters> >= given,
                "gradcheck calls the function with each input, and a vjp with dy and then each input");
  static constexpr std::size_t buffers = std::tuple_size_v<Parameters> - given;

  template <std::size_t K>
  using Parameter = std::tuple_element_t<K, Parameters>;

  template <std::size_t... In, std::size_t... Out>
  static auto returned_by(std::index_sequence<In...>, std::index_sequence<Out...>) -> std::remove_cvref_t<
      std::invoke_result_t<F&, decltype(std::declval<Passed<Parameter<In>, Given>&>().get())...,
                           decltype(std::declval<Storage<Parameter<given + Out>>&>().get())...>>;

 public:
  using Returned =
      decltype(returned_by(std::make_index_sequence<given>(), std::make_index_sequence<buffers>()));
  static constexpr bool returns_floats = !std::is_void_v<Returned> && !std::is_integral_v<Returned>;

  /// `keep` sees the result while the arguments live, which an expression template needs.
  static bool call(F& function, const Room& room, Invocation& invocation, const auto& keep,
                   Given&... inputs) {
    return [&]<std::size_t... In, std::size_t... Out>(std::index_sequence<In...>,
                                                      std::index_sequence<Out...>) {
      std::tuple<Passed<Parameter<In>, Given>...> passed{Passed<Parameter<In>, Given>(inputs)...};
      [[maybe_unused]] std::tuple<Storage<Parameter<given + Out>>...> outs{
          Storage<Parameter<given + Out>>(shape_in(room, Out))...};
      const auto take = [&]([[maybe_unused]] const auto& returned) {
        using Type = std::remove_cvref_t<decltype(returned)>;
        if constexpr (is_optional<Type> || std::is_same_v<Type, bool>) {
          if (!returned) return false;
        }
        if constexpr (is_optional<Type>) {
          read(*returned, invocation.returned, keep);
        } else if constexpr (!std::is_integral_v<Type>) {
          read(returned, invocation.returned, keep);
        }
        (CodecOf<decltype(std::get<Out>(outs).held)>::read(std::get<Out>(outs).held, invocation.written),
         ...);
        return true;
      };
      if constexpr (std::is_void_v<Returned>) {
        function(std::get<In>(passed).get()..., std::get<Out>(outs).get()...);
        return take(true);
      } else {
        return take(function(std::get<In>(passed).get()..., std::get<Out>(outs).get()...));
      }
    }
    (std::make_index_sequence<given>(), std::make_index_sequence<buffers>());
  }

  /// Whether the function takes each input as floats, whatever it was given in.
  static std::array<bool, given> takes_float32() {
    return []<std::size_t... In>(std::index_sequence<In...>) {
      return std::array<bool, given>{holds_float32<std::remove_cvref_t<Parameter<In>>>()...};
    }
    (std::make_index_sequence<given>());
  }

 private:
  template <class T>
  static constexpr bool holds_float32() {
    if constexpr (Sequence<T>) {
      return holds_float32<ItemOf<T>>();
    } else {
      return std::is_same_v<std::remove_cv_t<std::remove_pointer_t<T>>, float>;
    }
  }

  template <class T>
  static void read(const T& result, Arrays& arrays, const auto& keep) {
    Codec<T>::read(result, arrays);
    keep(result);
  }

  static const Extent& shape_in(const Room& room, std::size_t buffer) {
    if (buffers > 1 && buffers != room.parts.size())
      throw Misuse("a function may write to one buffer, and a derivative also to one for each float input");
    const Extent& shape = buffers > 1 ? room.parts[buffer] : room.whole;
    using First = std::remove_cvref_t<Parameter<buffers == 0 ? 0 : given>>;
    constexpr bool is_view = std::is_pointer_v<First> || requires {
      requires First::extent == std::dynamic_extent;
    };
    if (is_view && shape == Extent{0})
      throw Misuse("the function writes to a buffer, so give the number of its outputs in Options::outputs");
    return shape;
  }
};

/// An upstream gradient has the type of the result, but is dense.
template <class T>
auto upstream_like(const T& result) {
  if constexpr (is_optional<T>) {
    return upstream_like(*result);
  } else if constexpr (requires { Codec<T>::dense(result); }) {
    return Codec<T>::dense(result);
  } else {
    return Codec<T>::own(result);
  }
}

template <Derivative Kind, class F, class D, class... Inputs>
Result check_owned(F& function, D& derivative, const Options& options, Inputs... inputs) {
  static_assert(!(is_constant<Inputs>() && ...), "no input holds floats; write 2.0 rather than 2");
  using Forward = Caller<F, Inputs...>;
  using Output = std::conditional_t<Forward::returns_floats, typename Forward::Returned, std::vector<double>>;

  Problem problem{Kind, {{arrays_of(inputs), is_constant<Inputs>()}...}};
  const auto takes_float32 = Forward::takes_float32();
  for (std::size_t k = 0; k < sizeof...(Inputs); ++k) {
    for (Array& array : problem.arguments[k].arrays) array.is_float32 = array.is_float32 || takes_float32[k];
  }
  const auto move_to = [&](const double* x) { (Codec<Inputs>::write(inputs, x), ...); };
  const auto ignore = [](const auto& /*result*/) {};

  // The library calls the function before each call of the derivative, so this has its shape.
  [[maybe_unused]] std::optional<decltype(upstream_like(std::declval<Output>()))> dy;
  problem.function = [&](Invocation& invocation) {
    move_to(invocation.x);
    const Room& room = Forward::returns_floats ? *invocation.for_derivative : *invocation.for_values;
    const auto keep = [&]([[maybe_unused]] const auto& result) {
      if constexpr (Kind == Derivative::vjp) dy.emplace(upstream_like(result));
    };
    const bool has_run = Forward::call(function, room, invocation, keep, inputs...);
    if constexpr (!Forward::returns_floats) keep(flattened(invocation.written));
    return has_run;
  };
  problem.derivative = [&](Invocation& invocation) {
    move_to(invocation.x);
    const Room& room = *invocation.for_derivative;
    if constexpr (Kind == Derivative::vjp) {
      using Upstream = typename decltype(dy)::value_type;
      const double* from = invocation.dy;
      Codec<Upstream>::write(*dy, from);
      return Caller<D, Upstream, Inputs...>::call(derivative, room, invocation, ignore, *dy, inputs...);
    } else {
      return Caller<D, Inputs...>::call(derivative, room, invocation, ignore, inputs...);
    }
  };
  return solve(problem, options);
}

template <Derivative Kind, class F, class D, class... Inputs>
Result check_all(F& function, D& derivative, const Options& options, const Inputs&... inputs) {
  return check_owned<Kind>(function, derivative, options, Codec<Inputs>::own(inputs)...);
}

/// For any number of inputs, after which there may be options.
template <Derivative Kind, class F, class D, class... Rest>
Result check_many(F& function, D& derivative, const Rest&... rest) {
  constexpr std::size_t last = sizeof...(Rest) - 1;
  if constexpr (std::is_same_v<std::tuple_element_t<last, std::tuple<Rest...>>, Options>) {
    const auto all = std::tie(rest...);
    return [&]<std::size_t... In>(std::index_sequence<In...>) {
      return check_all<Kind>(function, derivative, std::get<last>(all), std::get<In>(all)...);
    }
    (std::make_index_sequence<last>());
  } else {
    return check_all<Kind>(function, derivative, Options(), rest...);
  }
}

template <class T>
concept NotOptions = !std::is_same_v<T, Options>;

template <class T>
concept CostFunction = requires(const T& cost) {
  cost.parameter_block_sizes();
}
|| requires(const T& cost) { cost->parameter_block_sizes(); };

template <class T>
concept PlainFunction = !CostFunction<std::remove_cvref_t<T>>;

}  // namespace gradcheck::inline cpp::detail
