"""Linear models to and from python-control, which the extra `control` installs."""

from typing import Any

import numpy as np

from mpcc_hybrid.models.families.linear import Linear, LinearModel
from mpcc_hybrid.models.model import Model


def to_control(model: Model) -> Any:
    """A `Linear` model as a discrete-time `control.StateSpace`, in the user's units and with the model's state.

    python-control has no offsets, so its signals are the deviations from any one run of the model, such as a steady
    state.
    """
    if not isinstance(model.family, Linear) or model.family.binary:
        raise TypeError(f"Only a Linear model has the matrices A, B, C and D, not {model.family}.")
    import control

    slopes = model.graph.factory("slopes", ["x", "u"], [f"jac:{f}:{v}" for f in ("x_next", "y") for v in "xu"])
    matrices = (matrix.full() for matrix in slopes(np.zeros(model.equations.states), model.inputs.mean))
    names = {"inputs": model.input_names, "outputs": model.output_names, "states": model.state_names}
    # To python-control a dot separates a system's name from a signal's.
    return control.ss(*matrices, model.dt, **{k: [name.replace(".", "_") for name in v] for k, v in names.items()})


def from_control(system: Any, dt: float | None = None) -> Model:
    """The model of a python-control state-space system or transfer function.

    One in continuous time is sampled at `dt`, with the input held. One in discrete time keeps its own sample time.
    """
    import control

    system = control.ss(system)
    if system.isctime(strict=True):
        if dt is None:
            raise ValueError("The system is in continuous time. Give the sample time dt.")
        system = system.sample(dt)
    own = None if system.dt is True else system.dt
    if own and dt and not np.isclose(own, dt):
        raise ValueError(f"The system's sample time is {own:g}, not {dt:g}.")
    names = {"input_names": system.input_labels, "output_names": system.output_labels}
    return LinearModel(system.A, system.B, system.C, system.D, own or dt or 1.0, **names)
