"""The `Result` class that `qnet.run` and `qnet.load` return."""

from typing import TYPE_CHECKING, Any

from qnet.results.accuracy import parse_target
from qnet.results.measured_traffic import describe_wire_bytes, sum_broadcast_bytes
from qnet.results.recording import Recording
from qnet.results.summary import collect_details, compute_rank_totals, compute_totals

if TYPE_CHECKING:
    from pandas import DataFrame


class Result(Recording):
    """A run's recorded data and the statistics derived from it. Slow imports are deferred to first use."""

    def __repr__(self) -> str:
        return f"<qnet result '{self.name}' in {self.path}: {self.status}, {self.iterations} iterations>"

    @property
    def measured_wire_bytes(self) -> int | None:
        """Ethernet bytes of the loop on the ranks' TCP connections; None if there are none."""
        return describe_wire_bytes(self, 0)["measured_wire_bytes"]

    @property
    def broadcast_bytes(self) -> int | None:
        """The payload with a message to several neighbours counted once."""
        return sum_broadcast_bytes(self)

    def cost_to_reach(self, accuracy: str) -> dict[str, Any]:
        """The `iteration`, `bytes` and `seconds` at which a level such as `-30dB` was first reached."""
        return parse_target(accuracy, list(self.curves)).compute_cost(self)

    def summary(self) -> dict[str, Any]:
        """The fields of `qnet report --json`, except `to_accuracy` and `posterior`."""
        return compute_totals(self) | collect_details(self)

    def frames(self) -> dict[str, DataFrame]:
        """`curves`, `edges` and `ranks`, with the columns of a report's CSV files."""
        import pandas as pd

        names = ["measure", "iteration", "bytes", "seconds", "mean", "low", "high"]
        data = [(c.measure, c.iterations, c.bytes, c.seconds, c.mean, *c.band) for c in self.curves.values()]
        curves = [pd.DataFrame(dict(zip(names, columns, strict=True))) for columns in data]
        labels, (senders, receivers) = pd.array(self.labels, "str"), self.manifest["links"].T
        messages, payloads = self.link_traffic
        edges = {"from": labels[senders], "to": labels[receivers], "messages": messages, "bytes": payloads}
        return {
            "curves": pd.concat(curves, ignore_index=True) if curves else pd.DataFrame(columns=names),
            "edges": pd.DataFrame(edges),
            "ranks": pd.DataFrame(compute_rank_totals(self)),
        }

    def diagnostics(self, reference: Result | None = None, *, run_code: bool = False) -> dict[str, Any]:
        """For a sampler: R-hat, effective sample size, a verdict, and the distance from a reference run."""
        from qnet.results.posterior.diagnostics import compute_diagnostics

        return compute_diagnostics(self, reference, run_code=run_code)

    def to_arviz(self) -> Any:
        """The draws as a DataTree whose `posterior` has one variable, `theta` (chain × draw × parameter)."""
        from qnet.results.posterior.draws import get_draws
        from qnet.results.posterior.mixing import import_arviz

        theta = get_draws(self).values
        return import_arviz().from_dict({"posterior": {"theta": theta}}, dims={"theta": ["parameter"]})
