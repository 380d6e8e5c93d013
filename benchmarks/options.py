"""The command-line options that suites share."""

from argparse import ArgumentParser, Namespace
from dataclasses import dataclass, fields

from .layers import ORDERS, PASSES, Layer


@dataclass(frozen=True)
class Options:
    """An empty filter lets everything through."""

    families: tuple[str, ...] = ()
    names: tuple[str, ...] = ()
    batches: tuple[int, ...] = ()
    passes: tuple[str, ...] = PASSES
    orders: tuple[str, ...] = ORDERS
    budget: float = 0.2
    algorithms: bool = False
    onnxruntime: bool = False
    seed: int = 0
    count: int = 40

    @classmethod
    def from_arguments(cls, arguments: Namespace) -> "Options":
        return cls(**{field.name: getattr(arguments, field.name) for field in fields(cls)})

    @property
    def is_narrowed(self) -> bool:
        filters = (self.families, self.names, self.batches, self.passes, self.orders)
        return filters != ((), (), (), PASSES, ORDERS)

    def wants_name(self, name: str) -> bool:
        return not self.names or any(part in name for part in self.names)

    def wants(self, layer: Layer) -> bool:
        return (
            self.wants_name(layer.name)
            and (not self.families or layer.family in self.families)
            and (not self.batches or layer.batch in self.batches)
        )


def add_options(parser: ArgumentParser) -> None:
    def add_list(flag: str, field: str, text: str, item=str, choices=None) -> None:
        def parse(argument: str) -> tuple:
            values = tuple(map(item, argument.split(",")))
            if choices and not set(values) <= set(choices):
                parser.error(f"{flag} takes {', '.join(choices)}; got {argument!r}")
            return values

        parser.add_argument(flag, dest=field, type=parse, metavar="A,B", help=text)

    add_list("--family", "families", "only these families of layers")
    add_list("--name", "names", "only the rows whose names hold one of these")
    add_list("--batch", "batches", "only these batch sizes", item=int)
    add_list("--pass", "passes", f"of {', '.join(PASSES)}", choices=PASSES)
    add_list("--order", "orders", f"of {', '.join(ORDERS)}", choices=ORDERS)
    add = parser.add_argument
    add("--budget", type=float, help="seconds for one measurement (default: %(default)s)")
    add("--algorithms", action="store_true", help="time each algorithm beside its estimate")
    add("--onnxruntime", action="store_true", help="time its forward pass as well, in C order")
    add("--seed", type=int, help="of the random sweep (default: %(default)s)")
    add("--count", type=int, help="layers in the random sweep (default: %(default)s)")
    parser.set_defaults(**vars(Options()))
