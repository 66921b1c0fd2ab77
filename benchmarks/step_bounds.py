"""The arithmetic and memory traffic of each step that `benchmarks.steps` times in the volume streams."""

import sys
from collections import Counter
from collections.abc import Mapping
from traceback import walk_stack
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import flop_registry

from benchmarks.harness import Scorecard
from benchmarks.steps import QUASIRAW, VBM
from benchmarks.structures_runs import head
from brainprep.engines.native.files import to_ras
from brainprep.engines.native.quasiraw import run_quasiraw
from brainprep.engines.native.vbm import run_vbm
from brainprep.templates.prepare import prepare_templates

OPERATIONS_A_SECOND, BYTES_A_SECOND = 100e9, 20e9  # one core, with vector instructions


class Work(TorchDispatchMode):
    """Counts the operations of convolutions and matrix products, and the bytes that each call writes."""

    def __init__(self, steps: Mapping[str, tuple[str, ...]]) -> None:
        super().__init__()
        self.step_of = {function: step for step, functions in steps.items() for function in functions}
        self.operations: Counter[str] = Counter()
        self.written: Counter[str] = Counter()

    def __torch_dispatch__(self, call: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = call(*args, **kwargs)
        if call.is_view or "empty" in call.name():
            return result
        callers = (frame.f_code.co_name for frame, _ in walk_stack(sys._getframe()))
        step = next((self.step_of[name] for name in callers if name in self.step_of), "The rest")
        self.written[step] += sum(x.nbytes for x in tree_leaves(result) if isinstance(x, torch.Tensor))
        if count := flop_registry.get(call.overloadpacket):
            self.operations[step] += count(*args, **kwargs, out_val=result)
        return result

    def report(self, card: Scorecard, name: str) -> None:
        for step, written in self.written.items():
            operations = self.operations[step]
            card.note(
                f"{name}: {step} ({operations / 1e9:.1f} GFLOP, {written / 1e9:.2f} GB), least s",
                max(operations / OPERATIONS_A_SECOND, written / BYTES_A_SECOND),
            )


def main() -> None:
    card, image = Scorecard(), head("aomic")
    prepare_templates()
    scan = to_ras(np.asarray(image.dataobj, np.float32), image.affine)
    first = run_quasiraw(scan)
    run_vbm(first.corrected, first.mask, first.to_template)  # loads the templates
    with Work(QUASIRAW) as work:
        run_quasiraw(scan)
    work.report(card, "Quasi-raw")
    with Work(VBM) as work:
        run_vbm(first.corrected, first.mask, first.to_template)
    work.report(card, "VBM")
    card.finish()


if __name__ == "__main__":
    main()
