"""Count the ReLU units that no example activates."""

from torch import Tensor, nn

from parity.compute import torch_private

from .graph import Graph


class ReluUnits:
    """Remembers, from chunk to chunk, which of a model's ReLU units have been active."""

    def __init__(self, model: nn.Module) -> None:
        self._channels_first = any(isinstance(module, nn.Conv1d) for module in model.modules())
        self._alive: dict[tuple[int, int], Tensor] = {}

    def note(self, graph: Graph) -> None:
        """Read the ReLUs' outputs from a graph, where functional ReLUs appear as well as modules."""
        outputs = (torch_private.saved_result(node).detach() for node in graph.nodes if node.name() == "ReluBackward0")
        for index, output in enumerate(each for each in outputs if each.numel()):
            units = self._peaks(output) != 0
            self._alive[index, len(units)] = units | self._alive.get((index, len(units)), False)

    def dead_share(self) -> float:
        """Return the share of units that were never active, or 0 if there are none."""
        dead = sum(int((~each).sum()) for each in self._alive.values())
        return dead / max(sum(map(len, self._alive.values())), 1)

    def _peaks(self, output: Tensor) -> Tensor:
        """Return each unit's largest output. Three axes are a sequence of features, unless the model has a Conv1d."""
        if output.ndim < 2:
            return output.amax().reshape(1)
        unit_axis = 1 if output.ndim > 3 or self._channels_first else output.ndim - 1
        return output.amax([axis for axis in range(output.ndim) if axis != unit_axis])
